//! AMQP's codec: what decodes survives a round trip, and each fast path agrees with the slow one.

use std::sync::Arc;

use super::amqp::handshake;
use super::choices::Choices;
use super::methods::{self, Channel};
use super::tables::properties;
use crate::amqp::client::{Client, Content, Endpoint, Handler};
use crate::amqp::json::{table_from_json, table_to_json};
use crate::amqp::{
    Ack, ContentHeader, Deliver, FRAME_MIN, Frame, FrameKind, MAX_TABLE_DEPTH, Method, Properties,
    Publish, Table, TableBuf, Value, split_address, write_content,
};

pub fn check(choices: &mut Choices) {
    let kind = choices.below(8);
    let mut bytes = Vec::new();
    match kind {
        0 => return check_method(choices.rest()),
        1 => return check_properties(choices.rest()),
        2 => {
            return Table::parse(choices.rest(), MAX_TABLE_DEPTH).into_iter().for_each(check_table);
        }
        3 => bytes.extend(choices.rest()),
        4 => handshake(choices, &mut bytes),
        5 => {
            let channel = Channel { number: 1, frame_max: FRAME_MIN, last_tag: 1, reply_to: b"" };
            methods::write(choices, channel, &mut bytes);
        }
        _ => deliveries(choices, &mut bytes),
    }
    choices.edit(&mut bytes);
    check_frames(&bytes, choices.pick(&[0, FRAME_MIN]));
    let whole = heard_by_a_client([&bytes[..]].into_iter());
    let cut = heard_by_a_client(bytes.chunks(1 + choices.below(256)));
    assert!(whole == cut, "how reads are cut changes what a client hears");
}

fn deliveries(choices: &mut Choices, out: &mut Vec<u8>) {
    let (exchange, routing_key, redelivered) = (b"x", b"k", false);
    for delivery_tag in 1..choices.below(4) as u64 + 2 {
        let (channel, consumer_tag, message_count) = (choices.pick(&[1, 1, 2]), b"t", 0);
        let methods = [
            Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key },
            Method::BasicGetOk { delivery_tag, redelivered, exchange, routing_key, message_count },
            Method::BasicReturn { reply_code: 312, reply_text: b"", exchange, routing_key },
        ];
        choices.pick(&methods).encode(channel, out);
        let frame_max = choices.pick(&[0, 12]);
        write_content(out, channel, &properties(choices), choices.bytes(), frame_max);
    }
}

fn check_frames(mut bytes: &[u8], frame_max: u32) {
    loop {
        let parsed = Frame::parse(bytes, frame_max).ok().flatten();
        for kind in [FrameKind::Method, FrameKind::Header, FrameKind::Body] {
            let split = Frame::split(bytes, kind, frame_max).map(|(frame, _)| frame);
            assert_eq!(split, parsed.filter(|frame| frame.kind == kind));
        }
        let Some(frame) = parsed else { return };
        match frame.kind {
            FrameKind::Method => check_method(frame.payload),
            FrameKind::Header => {
                let header = ContentHeader::decode(frame.payload).ok();
                assert_eq!(ContentHeader::try_decode(frame.payload), header);
                header.into_iter().for_each(|header| check_properties(header.properties));
            }
            FrameKind::Body | FrameKind::Heartbeat => {}
        }
        bytes = &bytes[frame.wire_len()..];
    }
}

fn check_method(payload: &[u8]) {
    let method = Method::decode(payload).ok();
    let publish = Publish::decode(payload).map(|publish| {
        let Publish { address, exchange, routing_key, mandatory, immediate } = publish;
        assert_eq!(split_address(address), (exchange, routing_key));
        Method::BasicPublish { exchange, routing_key, mandatory, immediate }
    });
    let ack = Ack::decode(payload)
        .map(|Ack { delivery_tag, multiple }| Method::BasicAck { delivery_tag, multiple });
    let deliver = Deliver::decode(payload).map(|deliver| {
        let Deliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key } = deliver;
        Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key }
    });
    let is_hot = |it: &Method| ["basic.publish", "basic.ack", "basic.deliver"].contains(&it.name());
    assert_eq!(publish.or(ack).or(deliver), method.filter(is_hot));

    let Some(method) = method else { return };
    let mut encoded = Vec::new();
    method.encode(1, &mut encoded);
    let frame = Frame::parse(&encoded, 0).unwrap().unwrap();
    assert_eq!((frame.wire_len(), Method::decode(frame.payload)), (encoded.len(), Ok(method)));
}

fn check_properties(bytes: &[u8]) {
    let properties = Properties::parse(bytes).ok();
    assert_eq!(Properties::try_parse(bytes), properties);
    let Some(properties) = properties else { return };
    assert_eq!(properties.to_vec(), bytes);
    properties.ttl_ms();
    properties.headers.into_iter().for_each(check_table);
}

/// Some values have two spellings, so the bytes may differ.
fn check_table(table: Table<'_>) {
    let copy = TableBuf::from_iter(table.iter());
    assert_eq!(copy.as_table().as_bytes().len(), table.as_bytes().len());
    assert!(Value::Table(copy.as_table()).equivalent(&Value::Table(table)));
    if let Ok(back) = table_from_json(table_to_json(table).as_object().unwrap()) {
        Table::parse(back.as_table().as_bytes(), MAX_TABLE_DEPTH).unwrap();
    }
}

/// What a link would make of these reads from a broker, unless it would give up.
fn heard_by_a_client<'a>(reads: impl Iterator<Item = &'a [u8]>) -> Option<Transcript> {
    let (mut transcript, mut greeting) = (Transcript::default(), Vec::new());
    let mut client = Client::new(Arc::new(Endpoint::default()), &mut transcript.output);
    let (server_properties, mechanisms, locales) = (Table::EMPTY, b"PLAIN", b"");
    let (version_major, version_minor) = (0, 9);
    let methods = [
        Method::ConnectionStart {
            version_major,
            version_minor,
            server_properties,
            mechanisms,
            locales,
        },
        Method::ConnectionTune { channel_max: 9, frame_max: FRAME_MIN, heartbeat: 0 },
        Method::ConnectionOpenOk {},
    ];
    methods.iter().for_each(|method| method.encode(0, &mut greeting));
    client.receive(&greeting, &mut transcript).unwrap();
    reads.into_iter().try_for_each(|read| client.receive(read, &mut transcript)).ok()?;
    Some(transcript)
}

#[derive(Default, PartialEq)]
struct Transcript {
    output: Vec<u8>,
    heard: Vec<u8>,
}

impl Handler for Transcript {
    fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    fn method(&mut self, channel: u16, method: Method<'_>) {
        method.encode(channel, &mut self.heard);
    }

    fn content(&mut self, content: &Content<'_>, offset: u64, piece: &[u8]) {
        if offset == 0 {
            self.heard.extend(content.delivery_tag.to_be_bytes());
            self.heard.extend([content.routing_key, content.properties].concat());
        }
        self.heard.extend(piece);
    }
}
