//! Malformed, truncated, oversized and out-of-place frames.

use std::net::Shutdown;

use shardmq::amqp::{Method, TableBuf, Value};

use crate::support::Broker;
use crate::support::frames::*;

/// Sends each on a connection of its own, which must be closed with this code, blaming that method
/// with a text that has those words. Meanwhile another connection carries on.
#[track_caller]
fn assert_fatal(broker: &Broker, code: u16, cases: &[(Vec<u8>, (u16, u16), &str)]) {
    let mut bystander = broker.client();
    bystander.declare("q", PLAIN);
    for (bytes, cause, text) in cases {
        let mut client = broker.client();
        client.write(bytes);
        let closed = client.closed();
        assert_eq!((closed.channel, closed.code, closed.cause), (0, code, *cause), "{closed:?}");
        assert!(closed.text.contains(text), "{closed:?} lacks {text:?}");
        client.take_skipped();
        client.send(0, Method::ConnectionCloseOk {});
        assert_eq!(client.rest(), [""; 0]);
        bystander.fill("q", 1);
        assert_eq!(bystander.drain("q").len(), 1, "after {closed:?}");
    }
}

fn publishing(frames: &[Vec<u8>]) -> Vec<u8> {
    [method(1, publish("", "q")), frames.concat()].concat()
}

fn with_bad_end(mut frame: Vec<u8>) -> Vec<u8> {
    *frame.last_mut().unwrap() = 0;
    frame
}

fn a_malformed_frame_closes_its_connection_with_501(broker: &Broker) {
    let nest = |inner: TableBuf, _| TableBuf::new().with("", Value::Table(inner.as_table()));
    let deep = (0..100).fold(TableBuf::new(), nest);
    let announced = |kind: u8, size: u32| [&[kind, 0, 1][..], &size.to_be_bytes()].concat();
    let sized = |size| header(1, size, TRANSIENT);
    let cases = [
        (frame(9, 1, b""), (0, 0), "unknown_frame"),
        (with_bad_end(method(1, Method::TxSelect {})), (0, 0), "invalid_frame_end_marker"),
        (publishing(&[sized(1), with_bad_end(body(1, b"x"))]), (0, 0), "invalid_frame_end_marker"),
        (announced(1, FRAME_MAX + 1), (0, 0), "frame_too_large"),
        (publishing(&[sized(1), announced(3, u32::MAX)]), (0, 0), "frame_too_large"),
        (frame(8, 0, b"x"), (0, 0), "type 8"),
        (frame(1, 1, b""), (0, 0), "cannot decode"),
        (frame(1, 1, &[0, 50, 0, 10, 0, 0, 9, b'q']), (50, 10), "cannot decode"),
        (frame(1, 1, &[0, 60, 0, 40, 0]), (60, 40), "cannot decode"),
        (frame(1, 1, &[0, 60, 0, 80, 0]), (60, 80), "cannot decode"),
        (frame(1, 1, &[0, 90, 0, 10, 0]), (90, 10), "cannot decode"),
        (frame(1, 1, &[0, 50, 0, 10, 0, 0, 0, 0, 255, 255, 255, 255]), (50, 10), "cannot decode"),
        (method(1, declare_with("q", PLAIN, deep.as_table())), (50, 10), "nested too deeply"),
        (publishing(&[frame(2, 1, b"abc")]), (60, 40), "cannot decode"),
        (publishing(&[header(1, 0, &[0x80, 0])]), (60, 40), "cannot decode"),
        (publishing(&[header(1, 0, b"\x20\0\0\0\0\x02\0?")]), (60, 40), "unknown field type"),
        (publishing(&[sized(1), body(1, b"xy")]), (60, 40), "longer than"),
        (frame(1, 1, b"\0\x3c\0\x14\0\0\x01q\x01\xff\0\0\0\0\0"), (60, 20), "Malformed UTF-8"),
    ];
    assert_fatal(broker, 501, &cases);
}

fn a_frame_out_of_place_closes_its_connection_with_505(broker: &Broker) {
    let (head, select) = (header(1, 1, TRANSIENT), method(1, Method::TxSelect {}));
    let wants_header = "expected content header for class 60, got non content header frame";
    let wants_body = "expected content body, got non content body frame";
    let mut other_class = head.clone();
    other_class[8] = 50;
    let cases = [
        (head.clone(), (0, 0), "expected method frame"),
        (body(1, b"x"), (0, 0), "expected method frame"),
        (header(5, 1, TRANSIENT), (0, 0), "expected method frame"),
        (body(5, b"x"), (0, 0), "expected method frame"),
        (header(0, 1, TRANSIENT), (0, 0), "channel 0"),
        (body(0, b"x"), (0, 0), "channel 0"),
        (frame(8, 1, b""), (0, 0), "type 8"),
        (publishing(&[body(1, b"x")]), (60, 40), wants_header),
        (publishing(&[method(1, CLOSE_CHANNEL)]), (60, 40), wants_header),
        (publishing(&[head.clone(), select]), (60, 40), wants_body),
        (publishing(&[head.clone(), head]), (60, 40), wants_body),
        (publishing(&[other_class, body(1, b"x")]), (60, 40), "got one for class 50"),
    ];
    assert_fatal(broker, 505, &cases);
}

fn a_method_on_the_wrong_channel_closes_its_connection(broker: &Broker) {
    let (running, unopened) = ("unexpected method in connection state running", "'channel.open'");
    let cases = [
        (method(0, Method::ChannelOpen {}), (20, 10), running),
        (message(0, "", "q", TRANSIENT, b"x"), (60, 40), running),
        (method(0, Method::ConnectionOpen { virtual_host: b"/" }), (10, 40), running),
        (method(0, Method::ConnectionCloseOk {}), (10, 51), running),
        (method(1, Method::ChannelOpen {}), (20, 10), "second 'channel.open' seen"),
        (message(5, "", "q", TRANSIENT, b"x"), (60, 40), unopened),
        (method(u16::MAX, CLOSE_CHANNEL), (20, 40), unopened),
        (methods(1, &[CLOSE_CHANNEL, Method::ChannelCloseOk {}]), (20, 41), unopened),
    ];
    assert_fatal(broker, 504, &cases);
    let cases = [
        (method(1, CLOSE_CONNECTION), (10, 50), "unimplemented method"),
        (method(1, Method::ChannelCloseOk {}), (20, 41), "unimplemented method"),
        (method(1, Method::QueueBindOk {}), (50, 21), "unimplemented method"),
    ];
    assert_fatal(broker, 503, &cases);
}

fn what_rabbitmq_does_not_implement_closes_the_connection_with_540(broker: &Broker) {
    let immediate = Method::BasicPublish {
        exchange: b"",
        routing_key: b"q",
        mandatory: false,
        immediate: true,
    };
    let by_size = Method::BasicQos { prefetch_size: 1, prefetch_count: 0, global: false };
    let cases = [
        (frame(1, 1, &[0, 99, 0, 10]), (99, 10), "unknown method"),
        (method(1, immediate), (60, 40), "immediate=true"),
        (method(1, by_size), (60, 10), "prefetch_size!=0"),
        (method(1, Method::ChannelFlow { active: false }), (20, 20), "active=false"),
        (method(1, Method::BasicRecover { requeue: false }), (60, 110), "requeue=false"),
    ];
    assert_fatal(broker, 540, &cases);
}

fn a_consumer_tag_in_use_closes_the_connection_with_530(broker: &Broker) {
    let twice = methods(1, &[consume("q", "tag", NOWAIT); 2]);
    assert_fatal(broker, 530, &[(twice, (60, 20), "attempt to reuse consumer tag 'tag'")]);
}

fn an_oversized_message_closes_only_its_channel_and_at_its_header(broker: &Broker) {
    let mut client = broker.client();
    client.declare("q", PLAIN);
    for size in [(16 << 20) + 1, u64::MAX] {
        client.write(&publishing(&[header(1, size, TRANSIENT)]));
        let closed = client.closed();
        assert_eq!((closed.channel, closed.code, closed.cause), (1, 406, (60, 40)));
        client.write(&[body(1, b"ignored"), method(1, Method::ChannelCloseOk {})].concat());
        client.open_channel(1);
    }
    assert_eq!(client.depth("q"), 0);
}

fn a_publish_that_is_cut_short_anywhere_leaves_nothing(broker: &Broker) {
    let mut observer = broker.client();
    observer.declare("q", PLAIN);
    let whole = message(1, "", "q", PERSISTENT, b"body");
    for len in 0..whole.len() {
        let mut client = broker.client();
        client.write(&whole[..len]);
        client.socket().shutdown(Shutdown::Write).unwrap();
        assert_eq!(client.rest(), [""; 0]);
    }
    broker.await_metric("rabbitmq_channels", 1);
    assert_eq!(observer.depth("q"), 0);
}

/// The address space that the broker has mapped, whether or not it has touched it.
fn mapped_bytes(broker: &Broker) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", broker.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

fn a_declared_size_reserves_no_memory(broker: &Broker) {
    let mut client = broker.client();
    let before = mapped_bytes(broker);
    for channel in 2..=2000 {
        let begun = [
            methods(channel, &[Method::ChannelOpen {}, publish("", "q")]),
            header(channel, 16 << 20, TRANSIENT),
            body(channel, b"x"),
        ];
        client.write(&begun.concat());
    }
    client.declare("q", PLAIN);
    // 32 GiB were declared. The allocator maps address space a gibibyte at a time.
    assert!(mapped_bytes(broker) < before + (4 << 30));
    assert!(broker.metric("shardmq_allocated_bytes") < 64 << 20);
}

on_one_and_four_shards! {
    a_malformed_frame_closes_its_connection_with_501,
    a_frame_out_of_place_closes_its_connection_with_505,
    a_method_on_the_wrong_channel_closes_its_connection,
    what_rabbitmq_does_not_implement_closes_the_connection_with_540,
    a_consumer_tag_in_use_closes_the_connection_with_530,
    an_oversized_message_closes_only_its_channel_and_at_its_header,
    a_publish_that_is_cut_short_anywhere_leaves_nothing,
    a_declared_size_reserves_no_memory,
}
