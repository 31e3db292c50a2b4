//! The sizes and counts that one packet, frame or request may have.

use std::io::{BufRead, BufReader, Write};
use std::num::NonZeroU16;

use rmqtt_codec::types::Publish;
use rmqtt_codec::v5::{Packet, PublishProperties, Subscribe};
use serde_json::json;
use shardmq::amqp::Method;

use crate::mqtt::{Mqtt, at, clean, encoded, message};
use crate::support::frames;
use crate::support::{Broker, Client};
use crate::{KIB, MIB};

fn start() -> Broker {
    Broker::start(2, &["--mqtt=127.0.0.1:0", "--stomp=127.0.0.1:0", "--ws=127.0.0.1:0"])
}

/// Sends text, and returns the pieces of the answer that end in this byte.
fn answers(
    broker: &Broker,
    port: &str,
    text: &str,
    end: u8,
) -> impl Iterator<Item = String> + use<> {
    let socket = Client::dial(broker.listener(port)).socket().try_clone().unwrap();
    // A refusal may come before all has been taken.
    _ = (&socket).write_all(text.as_bytes());
    let pieces = BufReader::new(socket).split(end);
    pieces.map(|piece| String::from_utf8(piece.unwrap()).unwrap())
}

fn headers(count: usize, end: &str) -> String {
    (0..count).map(|n| format!("h{n}:v{end}")).collect()
}

#[test]
fn an_amqp_connection_has_2047_channels() {
    let broker = start();
    let mut client = broker.client();
    let opens = (2..=2047).flat_map(|channel| frames::method(channel, Method::ChannelOpen {}));
    client.write(&Vec::from_iter(opens));
    (2..=2047).for_each(|_| drop(client.expect("channel.open-ok")));
    client.send(u16::MAX, Method::ChannelOpen {});
    let closed = client.closed();
    assert!(closed.code == 530 && closed.text.contains("channel_max (2047)"), "{closed:?}");
}

#[test]
fn an_mqtt_publish_is_bounded_in_its_topic_properties_and_alias() {
    let broker = start();
    let with = |properties| Publish { properties: Some(properties), ..message("t", 1, "x") };
    let described = |bytes: usize| {
        let user_properties = vec![("k".into(), "v".repeat(KIB - 6).into()); bytes / KIB];
        with(PublishProperties { user_properties, ..Default::default() })
    };
    let aliased = |alias| {
        with(PublishProperties { topic_alias: NonZeroU16::new(alias), ..Default::default() })
    };
    let mut client = Mqtt::connect(&broker, clean(""));
    assert_eq!(client.publish(message(&"t".repeat(65_535), 1, "x")), 0x90);
    for publish in [message(&"t".repeat(255), 1, "x"), described(96 * KIB), aliased(64)] {
        assert_eq!(client.publish(publish), 0x10);
    }
    for (publish, reason) in [(described(MIB), 0x95), (aliased(65), 0x94)] {
        let mut client = Mqtt::connect(&broker, clean(""));
        _ = client.wire.write_all(&encoded(publish));
        assert_eq!(client.dismissal(), reason);
    }
}

#[test]
fn an_mqtt_session_has_65536_subscriptions_in_packets_of_256_kib() {
    let broker = start();
    let subscribe = |filters: std::ops::Range<usize>| Subscribe {
        packet_id: NonZeroU16::MIN,
        id: None,
        user_properties: Vec::new(),
        topic_filters: filters.map(|n| (n.to_string().into(), at(0))).collect(),
    };
    let mut client = Mqtt::connect(&broker, clean(""));
    for (from, reason) in [(0, 0), (32_768, 0), (65_536, 0x97)] {
        // Each filter takes at most 8 bytes.
        for part in [from..from + 30_000, from + 30_000..from + 32_768] {
            client.send(subscribe(part));
            let Packet::SubscribeAck(suback) = client.expect() else { panic!("no SUBACK") };
            assert!(suback.status.into_iter().all(|status| u8::from(status) == reason));
        }
    }
    _ = client.wire.write_all(&encoded(subscribe(0..60_000)));
    assert_eq!(client.dismissal(), 0x95);
}

#[test]
fn a_stomp_frame_is_bounded_in_its_headers_and_names() {
    let broker = start();
    let send = |queue: usize, headers: String| {
        format!("SEND\ndestination:/queue/{}\nreceipt:1\n{headers}\n", "q".repeat(queue))
    };
    let subscribe =
        |id| format!("SUBSCRIBE\ndestination:/queue/s\nreceipt:1\nid:{}\n\n", "i".repeat(id));
    for (frame, expected) in [
        (send(1, headers(998, "\n")), "RECEIPT"),
        (send(1, headers(5000, "\n")), "1000 headers"),
        (send(1, format!("h:{}\n", "v".repeat(65_000))), "RECEIPT"),
        (send(1, format!("h:{}\n", "v".repeat(MIB))), "65536 bytes"),
        (send(1, format!("{}:v\n", "h".repeat(255))), "RECEIPT"),
        (send(1, format!("{}:v\n", "h".repeat(60_000))), "at most 255 bytes"),
        (send(255, String::new()), "RECEIPT"),
        (send(60_000, String::new()), "255 bytes"),
        (subscribe(253), "RECEIPT"),
        (subscribe(60_000), "253 bytes"),
    ] {
        let text = format!("CONNECT\naccept-version:1.2\n\n\0{frame}\0");
        let answer = answers(&broker, "stomp", &text, 0).nth(1).unwrap();
        assert!(answer.contains(expected), "{answer:.300} lacks {expected}");
    }
}

#[test]
fn a_websocket_request_has_124_headers_and_16_kib() {
    let broker = start();
    let long = |bytes| format!("h:{}\r\n", "v".repeat(bytes));
    for (more, status) in [
        (headers(119, "\r\n"), 101),
        (headers(1000, "\r\n"), 400),
        (long(16_000), 101),
        (long(MIB), 431),
    ] {
        let request = format!(
            "GET /ws HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
             Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n{more}\r\n"
        );
        let line = answers(&broker, "ws", &request, b'\n').next().unwrap();
        assert!(line.starts_with(&format!("HTTP/1.1 {status}")), "{line}");
    }
}

#[test]
fn an_http_request_works_just_under_its_limits() {
    let broker = start();
    let api = broker.api();
    assert_eq!(api.header("X-Long", &"x".repeat(64_000)).status("/api/whoami"), 200);
    api.put("/api/global-parameters/big", json!({"value": "x".repeat(MIB - 20)}));
    let queue = |bytes| format!("/api/queues/%2F/{}", "q".repeat(bytes));
    api.put(&queue(255), json!({"arguments": {"x-message-ttl": 315_360_000_000u64}}));
    api.request("PUT", &queue(60_000), &json!({})).refused(400, "over the limit of 255");
    let page = api.get(&format!("/api/queues?page=1&page_size=500&name={}", "q".repeat(1024)));
    assert_eq!(page["item_count"], 0);
}
