use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::amqp::tests::seeded;
use crate::amqp::{Frame, Properties, Table, write_content};

#[derive(Default)]
struct Recorder {
    output: Vec<u8>,
    methods: Vec<&'static str>,
    alike: usize,
    bodies: BTreeMap<u16, Vec<u8>>,
    /// The channel, delivery tag and body of each complete message.
    messages: Vec<(u16, u64, Vec<u8>)>,
}

impl Handler for Recorder {
    fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    fn method(&mut self, _: u16, method: Method<'_>) {
        self.methods.push(method.name());
    }

    fn content(&mut self, content: &Content<'_>, offset: u64, piece: &[u8]) {
        let body = self.bodies.entry(content.channel).or_default();
        assert_eq!(offset, body.len() as u64);
        body.extend_from_slice(piece);
        if body.len() as u64 == content.body_size {
            self.messages.push((content.channel, content.delivery_tag, std::mem::take(body)));
        }
    }

    fn alike(&mut self, first: &Content<'_>, more: &mut Alike<'_>) {
        for (tag, body) in more {
            self.messages.push((first.channel, tag, body.to_vec()));
            self.alike += 1;
        }
    }
}

fn encoded(channel: u16, method: Method<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    method.encode(channel, &mut out);
    out
}

fn frames(mut bytes: &[u8]) -> Vec<&[u8]> {
    std::iter::from_fn(|| bytes.split_off(..Frame::parse(bytes, 0).unwrap()?.wire_len())).collect()
}

fn start(mechanisms: &[u8]) -> Vec<u8> {
    let start = Method::ConnectionStart {
        version_major: 0,
        version_minor: 9,
        server_properties: Table::EMPTY,
        mechanisms,
        locales: b"en_US",
    };
    encoded(0, start)
}

fn opened(url: &str) -> (Client, Recorder) {
    let mut recorder = Recorder::default();
    let mut client = Client::new(Arc::new(url.parse().unwrap()), &mut recorder.output);
    let tune = Method::ConnectionTune { channel_max: 10, frame_max: FRAME_MIN, heartbeat: 60 };
    let script =
        [start(b"AMQPLAIN PLAIN"), encoded(0, tune), encoded(0, Method::ConnectionOpenOk {})];
    client.receive(&script.concat(), &mut recorder).unwrap();
    assert!(client.is_open());
    (client, recorder)
}

fn delivery(channel: u16, delivery_tag: u64, body: &[u8]) -> Vec<u8> {
    let (consumer_tag, exchange, routing_key) = (b"c", b"e", b"k");
    let redelivered = false;
    let deliver =
        Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key };
    let mut out = encoded(channel, deliver);
    write_content(&mut out, channel, Properties::NONE, body, FRAME_MIN);
    out
}

#[test]
fn a_url_gives_its_parts_decoded_and_defaults_for_the_rest() {
    let url = "amqp://us%40er:p%3Aw@[::1]:5673/a%2Fb?heartbeat=5&frame_max=8192";
    let endpoint: Endpoint = url.parse().unwrap();
    let expected = Endpoint {
        tls: false,
        host: "::1".into(),
        port: 5673,
        user: "us@er".into(),
        password: "p:w".into(),
        vhost: "a/b".into(),
        heartbeat: Some(5),
        frame_max: 8192,
    };
    assert_eq!(endpoint, expected);
    assert!(!format!("{endpoint} {endpoint:?}").contains("p:w"));
    for url in ["amqp://", "amqp://localhost/", "amqp://guest@localhost:5672/%2f"] {
        assert_eq!(url.parse(), Ok(Endpoint::default()));
    }
    assert_eq!("amqps://".parse(), Ok(Endpoint { tls: true, port: 5671, ..Endpoint::default() }));
}

#[test]
fn a_bad_url_is_refused_with_its_reason() {
    for (url, reason) in [
        ("http://host", "amqp://"),
        ("amqp://host:70000", "port"),
        ("amqp://host/a/b", "%2F"),
        ("amqp://host?frame_max=10", "at least 4096"),
        ("amqp://host?hartbeat=1", "hartbeat"),
    ] {
        assert!(url.parse::<Endpoint>().unwrap_err().to_string().contains(reason), "{url}");
    }
}

#[test]
fn the_handshake_logs_in_and_takes_the_lower_limits() {
    let (_, recorder) = opened("amqp://ann:secret@host/shop?heartbeat=7");
    let sent = frames(recorder.output.strip_prefix(&PROTOCOL_HEADER).unwrap());
    assert!(sent[0].ends_with(b"\0ann\0secret\x05en_US\xce"));
    let tune_ok = Method::ConnectionTuneOk { channel_max: 10, frame_max: 4096, heartbeat: 7 };
    assert_eq!(sent[1], encoded(0, tune_ok));
    assert_eq!(sent[2], encoded(0, Method::ConnectionOpen { virtual_host: b"shop" }));
}

#[test]
fn a_broker_without_plain_is_refused() {
    let mut recorder = Recorder::default();
    let mut client = Client::new(Arc::default(), &mut recorder.output);
    assert_eq!(
        client.receive(&start(b"AMQPLAIN"), &mut recorder),
        Err(ClientError::NoMechanism("PLAIN"))
    );
}

#[test]
fn a_close_by_the_broker_is_answered_and_reported() {
    let (mut client, mut recorder) = opened("amqp://");
    let (reply_text, class_id, method_id) = (b"bye", 0, 0);
    let close = Method::ChannelClose { reply_code: 404, reply_text, class_id, method_id };
    client.receive(&encoded(2, close), &mut recorder).unwrap();
    assert!(recorder.output.ends_with(&encoded(2, Method::ChannelCloseOk {})));
    assert_eq!(recorder.methods.last(), Some(&"channel.close"));

    let close = Method::ConnectionClose { reply_code: 320, reply_text, class_id, method_id };
    let error = client.receive(&encoded(0, close), &mut recorder).unwrap_err();
    assert_eq!(error, ClientError::Closed { code: 320, text: "bye".into() });
    assert!(recorder.output.ends_with(&encoded(0, Method::ConnectionCloseOk {})));
}

#[test]
fn heartbeats_are_sent_and_two_silent_intervals_end_the_connection() {
    let (mut client, mut recorder) = opened("amqp://?heartbeat=10");
    let mut sent = Vec::new();
    let mut tick = |client: &mut Client, at| client.tick(Duration::from_secs(at), &mut sent);
    (100..=110).for_each(|at| tick(&mut client, at).unwrap());
    client.receive(&HEARTBEAT, &mut recorder).unwrap();
    tick(&mut client, 111).unwrap();
    tick(&mut client, 131).unwrap();
    assert_eq!(tick(&mut client, 132), Err(ClientError::Silent));
    assert_eq!(sent, HEARTBEAT.repeat(4));
}

#[test]
fn frames_out_of_place_are_protocol_errors() {
    let (short, long) = (delivery(1, 1, b"abc"), delivery(1, 1, b"abcd"));
    let (short, long) = (frames(&short), frames(&long));
    for (script, code) in [
        (vec![short[1]], ReplyCode::UnexpectedFrame),
        (vec![short[0], short[2]], ReplyCode::UnexpectedFrame),
        (vec![short[0], short[0], short[1], short[2]], ReplyCode::UnexpectedFrame),
        (vec![short[0], short[1], long[2]], ReplyCode::FrameError),
    ] {
        let (mut client, mut recorder) = opened("amqp://");
        let result = client.receive(&script.concat(), &mut recorder);
        assert!(matches!(result, Err(ClientError::Protocol(fault)) if fault.code == code));
        assert!(recorder.messages.is_empty());
    }
}

#[test]
fn deliveries_are_alike_only_if_nothing_but_tag_and_body_differs() {
    let (first, second) = (delivery(1, 1, b"one"), delivery(1, 2, b"two"));
    let taken_as_alike = |second: &[u8]| {
        let (mut client, mut recorder) = opened("amqp://");
        let _ = client.receive(&[&first, second].concat(), &mut recorder);
        (recorder.alike == 1).then(|| recorder.messages.remove(1))
    };
    assert_eq!(taken_as_alike(&second), Some((1, 2, b"two".to_vec())));
    let free = (0..second.len()).filter(|&at| {
        let mut changed = second.clone();
        changed[at] ^= 1;
        taken_as_alike(&changed).is_some()
    });
    assert!(free.eq((13..21).chain(second.len() - 4..second.len() - 1)));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn messages_survive_any_interleaving_of_channels_and_any_cuts(
        sizes in vec(prop_oneof![0..3usize, 0..100usize, 4000..10_000usize], 1..10),
        turns in vec(any::<bool>(), 100),
        cuts in vec(prop_oneof![1..9usize, 1..9000usize], 1..20),
    ) {
        let mut streams = [Vec::new(), Vec::new()];
        let mut expected = Vec::new();
        for (tag, &size) in sizes.iter().enumerate() {
            let body: Vec<u8> = (0..size).map(|at| (at * 7 + tag) as u8).collect();
            let channel = tag as u16 % 2 + 1;
            streams[tag % 2].extend(delivery(channel, tag as u64, &body));
            streams[tag % 2].extend(HEARTBEAT);
            expected.push((channel, tag as u64, body));
        }
        let mut queues = streams.each_ref().map(|stream| frames(stream).into_iter());
        let mut wire: Vec<_> = turns.iter().filter_map(|&t| queues[usize::from(t)].next()).collect();
        wire.extend(queues.into_iter().flatten());
        let wire = wire.concat();

        let (mut client, mut recorder) = opened("amqp://");
        let mut rest = &wire[..];
        for &cut in cuts.iter().cycle() {
            let Some(head) = rest.split_off(..cut.min(rest.len()).max(1)) else { break };
            client.receive(head, &mut recorder).unwrap();
        }
        recorder.messages.sort_by_key(|message| message.1);
        prop_assert_eq!(recorder.messages, expected);
    }

    #[test]
    fn a_damaged_stream_gives_the_same_outcome_however_it_is_cut(
        at in 0..100usize, byte: u8, cut in 1..40usize,
    ) {
        let mut wire = [delivery(1, 1, b"first"), delivery(1, 2, b"second")].concat();
        wire[at] = byte;
        let outcome = |cut: usize| {
            let (mut client, mut recorder) = opened("amqp://");
            wire.chunks(cut).try_for_each(|bytes| client.receive(bytes, &mut recorder)).is_ok()
        };
        prop_assert_eq!(outcome(cut), outcome(wire.len()));
    }
}
