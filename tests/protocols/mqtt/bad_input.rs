//! Packets that break the rules.

use std::io::{Read, Write};
use std::num::NonZeroU16;

use rmqtt_codec::v5::{Connect, Subscribe};

use super::client::*;
use super::{start, start_with};

#[test]
fn a_bad_packet_ends_its_connection_with_the_reason() {
    let broker = start_with(&["--max-message-size=100"]);
    let oversized = encoded(message("t", 0, [0; 101]));
    let cases: [(&[u8], u8); 20] = [
        (b"\x00\x00", 0x81),
        (b"\xC1\x00", 0x81),
        (b"\xC0\x01\x00", 0x81),
        (b"\xC0\x80\x00", 0x81),
        (b"\x30\xFF\xFF\xFF\xFF\x01", 0x81),
        (b"\x30\xFF\xFF\xFF\x7F", 0x95),
        (&oversized, 0x95),
        (b"\x36\x06\0\x01t\0\x01\0", 0x81),
        (b"\x32\x06\0\x01t\0\0\0", 0x81),
        (b"\x30\x04\0\x01\0\0", 0x81),
        (b"\x30\x04\0\x01\xFF\0", 0x81),
        (b"\x30\x04\0\x01#\0", 0x90),
        (b"\x30\x08\0\x01t\x04\x01\x01\x01\x01", 0x82),
        (b"\x30\x07\0\x01t\x03\x23\0\0", 0x94),
        (b"\x30\x06\0\0\x03\x23\0\x01", 0x82),
        (b"\x82\x08\0\x01\0\0\x02a#\0", 0x8F),
        (b"\x82\x07\0\x01\0\0\x01\0\0", 0x81),
        (b"\x82\x03\0\x01\0", 0x82),
        (b"\xE0\x07\0\x05\x11\0\0\0\x01", 0x82),
        (b"\x10\x00", 0x82),
    ];
    for (packet, reason) in cases {
        let mut client = Mqtt::connect(&broker, clean(""));
        client.write(packet);
        assert_eq!(client.dismissal(), reason, "{}", packet.escape_ascii());
    }
}

#[test]
fn a_bad_connect_is_refused_in_its_own_version() {
    let broker = start();
    let cases: [(&[u8], &[u8]); 7] = [
        (b"GET / HTTP/1.1\r\n", b""),
        (b"\x10\x0c\0\x04MQTT\x06\x02\0\0\0\0", b"\x20\x02\0\x01"),
        (b"\x10\x0c\0\x04MQTT\x04\x00\0\0\0\0", b"\x20\x02\0\x02"),
        (b"\x10\x0c\0\x04MQTT\x04\x03\0\0\0\0", b""),
        (b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\0\0", b""),
        (b"\x10\x0e\0\x04MQTT\x04\x42\0\0\0\0\0\0", b""),
        (b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0\x82\x06\0\x01\0\x01t\x04", b"\x20\x02\0\0"),
    ];
    for (said, expected) in cases {
        let (mut client, mut heard) = (Mqtt::dial(&broker, "mqtt"), Vec::new());
        client.write(said);
        client.wire.read_to_end(&mut heard).unwrap();
        assert_eq!(heard, expected, "{}", said.escape_ascii());
    }
    for (connect, reason) in [
        (clean(&"a".repeat(234)), 0x85),
        (clean("a\0"), 0x81),
        (Connect { auth_method: Some("SCRAM".into()), ..clean("") }, 0x8C),
        (Connect { last_will: will("a/#", 0), ..clean("") }, 0x90),
    ] {
        assert_eq!(Mqtt::dial(&broker, "mqtt").greet(connect), reason);
    }
    Mqtt::listen(&broker, lasting(&"a".repeat(233)), "t", 1);
}

#[test]
fn mangled_conversations_leave_the_broker_serving() {
    let (broker, mut rng) = (start(), fastrand::Rng::with_seed(1));
    let conversation = [
        &encoded(Connect { last_will: will("w", 0), ..lasting("c") })[..],
        b"\x82\x16\0\x01\x02\x0B\x01\0\x01#\x02\0\x0a$share/g/+\x01",
        &encoded(retained("a/b", 2, "x")),
        b"\x32\x11\0\x01t\0\x02\x0A\x26\0\x01k\0\x01v\x23\0\x01x",
        b"\x62\x02\0\x01\x50\x02\0\x01\x70\x02\0\x01\x40\x02\0\x02\xA2\x06\0\x02\0\0\x01#",
    ]
    .concat();
    for _ in 0..100 {
        let mut bytes = conversation.clone();
        bytes[rng.usize(..conversation.len())] = if rng.bool() { rng.u8(..4) } else { rng.u8(..) };
        let mut client = Mqtt::dial(&broker, "mqtt");
        // The broker may hang up first.
        _ = client.wire.write_all(&bytes);
        _ = client.wire.socket.shutdown(std::net::Shutdown::Write);
        _ = client.wire.read_to_end(&mut Vec::new());
    }
    Mqtt::connect(&broker, clean("c")).ping();
    broker.await_metric("rabbitmq_connections", 0);
}

#[test]
fn a_reply_that_is_more_than_the_client_takes_loses_its_text_or_is_left_out() {
    let broker = start();
    let mut client =
        Mqtt::connect(&broker, Connect { max_packet_size: 20.try_into().ok(), ..clean("c") });
    client.send(Subscribe {
        packet_id: NonZeroU16::MIN,
        id: None,
        user_properties: vec![],
        topic_filters: vec![("t".into(), at(0)); 30],
    });
    client.ping();
    client.write(b"\0\0");
    assert_eq!(client.dismissal(), 0x81);
}
