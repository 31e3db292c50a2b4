use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use serde::de::value::{BytesDeserializer, Error, SeqDeserializer};

use super::*;

pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(91), failure_persistence: None, ..Default::default() }
}

fn hex(text: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
    (0..text.len()).step_by(2).map(byte).collect()
}

fn payload(frame: &[u8]) -> &[u8] {
    Frame::parse(frame, 0).unwrap().unwrap().payload
}

fn nested(depth: usize) -> TableBuf {
    let wrap = |inner: TableBuf, _| TableBuf::new().with("t", Value::Table(inner.as_table()));
    (1..depth).fold(TableBuf::new(), wrap)
}

/// The bytes are pamqp's.
#[test]
fn methods_match_another_implementation() {
    let arguments = TableBuf::new().with("x-max-length", Value::I32(70_000));
    let declare = Method::QueueDeclare {
        queue: b"jobs",
        passive: false,
        durable: true,
        exclusive: false,
        auto_delete: true,
        nowait: false,
        arguments: arguments.as_table(),
    };
    let (exchange, routing_key) = (b"logs", b"a.b");
    let deliver = Method::BasicDeliver {
        consumer_tag: b"ctag",
        delivery_tag: 258,
        redelivered: true,
        exchange,
        routing_key,
    };
    for (method, bytes) in [
        (
            declare,
            "010003000000220032000a0000046a6f62730a000000120c782d6d61782d6c656e6774684900011170ce",
        ),
        (
            Method::BasicPublish { exchange, routing_key, mandatory: true, immediate: false },
            "01000300000010003c00280000046c6f677303612e6201ce",
        ),
        (deliver, "0100030000001b003c003c0463746167000000000000010201046c6f677303612e62ce"),
        (
            Method::BasicNack { delivery_tag: 7, multiple: false, requeue: true },
            "0100030000000d003c0078000000000000000702ce",
        ),
        (Method::ConnectionOpen { virtual_host: b"/" }, "01000300000008000a0028012f0000ce"),
        (Method::ExchangeUnbindOk {}, "0100030000000400280033ce"),
    ] {
        let (bytes, mut ours) = (hex(bytes), Vec::new());
        method.encode(3, &mut ours);
        assert_eq!(ours, bytes, "{}", method.name());
        assert_eq!(Method::decode(payload(&bytes)), Ok(method));
    }
}

/// The bytes are pamqp's.
#[test]
fn a_content_header_matches_another_implementation() {
    let bytes = hex(concat!(
        "02000300000051003c00000000000000000005b8c80a746578742f706c61696e0000002401614100",
        "000009740156530000000173016444020000007d01744600000005016e73ff380204016d00000000",
        "6553f10003617070ce",
    ));
    let array = ArrayBuf::from_iter([Value::Bool(true), Value::Void, "s".into()]);
    let inner = TableBuf::new().with("n", Value::I16(-200));
    let headers = TableBuf::new()
        .with("a", Value::Array(array.as_array()))
        .with("d", Value::Decimal { scale: 2, value: 125 })
        .with("t", Value::Table(inner.as_table()));
    let properties = Properties {
        content_type: Some(b"text/plain"),
        headers: Some(headers.as_table()),
        delivery_mode: Some(2),
        priority: Some(4),
        message_id: Some(b"m"),
        timestamp: Some(1_700_000_000),
        app_id: Some(b"app"),
        ..Properties::default()
    };
    let header = ContentHeader::decode(payload(&bytes)).unwrap();
    assert_eq!((header.class, header.body_size), (BASIC_CLASS, 5));
    assert_eq!(Properties::parse(header.properties), Ok(properties));
    let mut ours = Vec::new();
    write_content(&mut ours, 3, &properties.to_vec(), b"hello", FRAME_MIN);
    assert_eq!(ours, [&bytes[..], b"\x03\0\x03\0\0\0\x05hello\xce"].concat());
}

#[test]
fn a_bad_frame_is_refused_from_its_header_or_its_end() {
    let header = |size| FrameHeader { kind: FrameKind::Body, channel: 1, size }.encode();
    assert_eq!(Frame::parse(&header(4096), 4096), Ok(None));
    for bytes in [&header(4097)[..], b"\x09\0\0\0\0\0\0", b"\x08\0\0\0\0\0\0\0"] {
        assert_eq!(Frame::parse(bytes, 4096).unwrap_err().code, ReplyCode::FrameError);
    }
}

#[test]
fn nesting_is_accepted_up_to_the_limit() {
    let parse = |depth| Table::parse(nested(depth).as_table().as_bytes(), MAX_TABLE_DEPTH).err();
    assert_eq!(parse(MAX_TABLE_DEPTH), None);
    assert!(parse(MAX_TABLE_DEPTH + 1).unwrap().text.contains("nested too deeply"));

    let wrap = |inner: ArrayBuf, _| ArrayBuf::from_iter([Value::Array(inner.as_array())]);
    let arrays = (0..1000).fold(ArrayBuf::default(), wrap);
    let headers = TableBuf::new().with("a", Value::Array(arrays.as_array()));
    let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
    assert_eq!(Properties::parse(&properties.to_vec()).unwrap_err().code, ReplyCode::FrameError);
}

#[test]
fn numbers_are_equivalent_across_widths_at_any_depth() {
    let [narrow, wide, other] =
        [Value::U8(5), Value::I64(5), Value::I64(6)].map(|n| TableBuf::new().with("n", n));
    let longer = wide.clone().with("m", Value::Void);
    let same = |a: &TableBuf, b: &TableBuf| {
        Value::Table(a.as_table()).equivalent(&Value::Table(b.as_table()))
    };
    assert!(same(&narrow, &wide));
    assert!(!same(&narrow, &other) && !same(&wide, &longer) && !same(&longer, &wide));
    assert!(!Value::I8(-1).equivalent(&Value::U8(255)));
    assert!(!Value::I8(1).equivalent(&Value::Bool(true)));
}

#[test]
fn a_stored_table_is_validated_when_it_is_read_back() {
    let table = nested(3);
    let bytes = table.as_table().as_bytes();
    let numbers = SeqDeserializer::<_, Error>::new(bytes.iter().copied());
    assert_eq!(TableBuf::deserialize(numbers).as_ref(), Ok(&table));
    assert!(TableBuf::deserialize(BytesDeserializer::<Error>::new(&bytes[1..])).is_err());
}

#[test]
fn a_reply_text_is_cut_between_characters() {
    let fault = Fault::new(ReplyCode::NotFound, "é".repeat(200));
    assert_eq!(fault.reply_text(), format!("NOT_FOUND - {}", "é".repeat(121)));
    assert_eq!(Fault::new(ReplyCode::NoRoute, "x").reply_text(), "NO_ROUTE - x");
}

/// Small numbers are plausible lengths, so a search through such payloads finds valid ones.
#[test]
fn every_method_round_trips_and_refuses_a_shorter_or_longer_payload() {
    let mut random = fastrand::Rng::with_seed(1);
    let ids = (0..=90).flat_map(|class| (0..=120).map(move |method| MethodId { class, method }));
    let ids: Vec<_> = ids.filter(|id| id.name().is_some()).collect();
    assert_eq!(ids.len(), 66);
    for id in ids {
        let mut valid = 0;
        while valid < 20 {
            let mut bytes = [id.class.to_be_bytes(), id.method.to_be_bytes()].concat();
            bytes.extend((0..40).map(|_| if random.u8(..4) > 0 { 0 } else { random.u8(0..4) }));
            let mut decodable = (0..bytes.len()).filter_map(|n| Method::decode(&bytes[..n]).ok());
            let Some(method) = decodable.next() else { continue };
            assert_eq!(decodable.next(), None);
            assert_eq!((method.id(), Some(method.name())), (id, id.name()));
            let mut frame = Vec::new();
            method.encode(1, &mut frame);
            assert_eq!(Method::decode(payload(&frame)), Ok(method));
            valid += 1;
        }
    }
}

fn text() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![9 => vec(any::<u8>(), 0..12), 1 => vec(any::<u8>(), 255)]
}

fn tables() -> impl Strategy<Value = TableBuf> {
    Just(TableBuf::new()).prop_recursive(3, 20, 5, |inner| {
        vec((text(), 0..17usize, any::<i64>(), inner), 0..5).prop_map(|entries| {
            let mut table = TableBuf::new();
            for (name, kind, n, inner) in entries {
                let array = ArrayBuf::from_iter(inner.as_table().iter().map(|entry| entry.1));
                let value = [
                    Value::Bool(n < 0),
                    Value::I8(n as i8),
                    Value::U8(n as u8),
                    Value::I16(n as i16),
                    Value::U16(n as u16),
                    Value::I32(n as i32),
                    Value::U32(n as u32),
                    Value::I64(n),
                    Value::F32(n as f32),
                    Value::F64(n as f64),
                    Value::Decimal { scale: n as u8, value: n as u32 },
                    Value::LongStr(&name),
                    Value::Binary(&name),
                    Value::Array(array.as_array()),
                    Value::Timestamp(n as u64),
                    Value::Table(inner.as_table()),
                    Value::Void,
                ][kind];
                table.push(&name, value);
                assert_eq!(table.as_table().iter().last(), Some((&name[..], value)));
            }
            table
        })
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_table_is_refused_or_reads_to_its_end(table in tables(), at: usize, byte: u8) {
        let mut bytes = table.as_table().as_bytes().to_vec();
        prop_assert_eq!(Table::parse(&bytes, MAX_TABLE_DEPTH), Ok(table.as_table()));
        let at = at % bytes.len().max(1);
        bytes.iter_mut().skip(at).take(1).for_each(|old| *old = byte);
        if let Ok(damaged) = Table::parse(&bytes, MAX_TABLE_DEPTH) {
            let rebuilt = TableBuf::from_iter(damaged.iter());
            prop_assert_eq!(rebuilt.as_table().as_bytes().len(), bytes.len());
        }
    }

    #[test]
    fn properties_round_trip_and_refuse_any_other_length(
        texts in vec(option::of(text()), 10),
        headers in option::of(tables()),
        (delivery_mode, priority, timestamp) in any::<(Option<u8>, Option<u8>, Option<u64>)>(),
    ) {
        let text = |index: usize| texts[index].as_deref();
        let properties = Properties {
            content_type: text(0),
            content_encoding: text(1),
            headers: headers.as_ref().map(TableBuf::as_table),
            delivery_mode,
            priority,
            correlation_id: text(2),
            reply_to: text(3),
            expiration: text(4),
            message_id: text(5),
            timestamp,
            kind: text(6),
            user_id: text(7),
            app_id: text(8),
            cluster_id: text(9),
        };
        let mut bytes = properties.to_vec();
        prop_assert_eq!(Properties::parse(&bytes), Ok(properties));
        bytes.push(0);
        let accepted = (0..=bytes.len()).filter(|&len| Properties::parse(&bytes[..len]).is_ok());
        prop_assert_eq!(accepted.count(), 1);
    }

    #[test]
    fn the_hot_decoders_agree_with_the_encoder(
        exchange in text(), routing_key in text(), delivery_tag: u64, flag: bool, channel: u16,
    ) {
        let (exchange, routing_key) = (&exchange[..], &routing_key[..]);
        let [mut publish, mut ack, mut deliver] = [const { Vec::new() }; 3];
        Method::BasicPublish { exchange, routing_key, mandatory: flag, immediate: !flag }
            .encode(channel, &mut publish);
        let decoded = Publish::decode(payload(&publish)).unwrap();
        prop_assert_eq!(split_address(decoded.address), (exchange, routing_key));
        prop_assert_eq!(decoded.address.len(), 2 + exchange.len() + routing_key.len());
        prop_assert_eq!((decoded.mandatory, decoded.immediate), (flag, !flag));

        Method::BasicAck { delivery_tag, multiple: flag }.encode(channel, &mut ack);
        prop_assert_eq!(&Ack::decode(payload(&ack)).unwrap().encode(channel)[..], &ack[..]);

        let (consumer_tag, redelivered) = (&b"tag"[..], flag);
        Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key }
            .encode(channel, &mut deliver);
        let expected = Deliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key };
        prop_assert_eq!(Deliver::decode(payload(&deliver)), Some(expected));
        prop_assert_eq!(Publish::decode(payload(&deliver)), None);
        prop_assert_eq!(Ack::decode(&payload(&ack)[..12]), None);
    }

    #[test]
    fn a_body_is_split_into_frames_that_fit(size in 0..20_000usize) {
        let (body, mut wire) = ((0..size).map(|at| at as u8).collect::<Vec<_>>(), Vec::new());
        write_content(&mut wire, 1, Properties::NONE, &body, FRAME_MIN);
        let (mut rest, mut payloads) = (&wire[..], Vec::new());
        while let Some(frame) = Frame::parse(rest, FRAME_MIN).unwrap() {
            prop_assert!(frame.wire_len() <= FRAME_MIN as usize && !frame.payload.is_empty());
            prop_assert_eq!(Frame::parse(&rest[..frame.wire_len() - 1], FRAME_MIN), Ok(None));
            payloads.push(frame.payload);
            rest = &rest[frame.wire_len()..];
        }
        prop_assert_eq!(payloads[1..].concat(), body);
    }

    #[test]
    fn split_takes_exactly_the_frames_that_parse_takes(
        size in 0..12usize, at in 0..24usize, byte in 0..12u8, len in 0..30usize,
    ) {
        let mut wire = Vec::new();
        write_frame(&mut wire, FrameKind::Body, 258, |out| out.resize(out.len() + size, FRAME_END));
        wire.resize(30, 1);
        wire[at] = byte;
        let wire = &wire[..len];
        let parsed = Frame::parse(wire, 8).ok().flatten().filter(|it| it.kind == FrameKind::Body);
        let expected = parsed.map(|frame| (frame, &wire[frame.wire_len()..]));
        prop_assert_eq!(Frame::split(wire, FrameKind::Body, 8), expected);
    }

    #[test]
    fn random_bytes_give_a_value_or_a_connection_error(
        bytes in vec(prop_oneof![any::<u8>(), 0..4u8], 0..64),
    ) {
        let faults = [
            Frame::parse(&bytes, FRAME_MIN).err(),
            Method::decode(&bytes).err(),
            ContentHeader::decode(&bytes).err(),
            Properties::parse(&bytes).err(),
            Table::parse(&bytes, MAX_TABLE_DEPTH).err(),
        ];
        prop_assert!(faults.iter().flatten().all(|fault| fault.code.closes_connection()));
        let (exchange, routing_key) = split_address(&bytes);
        prop_assert!(exchange.len() + routing_key.len() <= bytes.len());
    }
}
