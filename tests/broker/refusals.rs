//! Mistakes that close a channel. Frameworks branch on the code, the method and the leading text.

use shardmq::amqp::{ArrayBuf, Method, Properties, TableBuf, Value};

use crate::capabilities::consume_with;
use crate::support::Broker;
use crate::support::frames::*;

/// Sends each on a new channel of one connection, where the queue `q` exists and stays empty.
#[track_caller]
fn assert_refused(code: u16, cases: &[(Vec<u8>, (u16, u16), &str)]) {
    let broker = Broker::start(4, &[]);
    let mut client = broker.client();
    client.declare("q", PLAIN);
    for (bytes, cause, text) in cases {
        client.call(1, CLOSE_CHANNEL);
        client.open_channel(1);
        client.write(bytes);
        let closed = client.closed();
        assert_eq!((closed.channel, closed.code, closed.cause), (1, code, *cause), "{closed:?}");
        assert!(closed.text.split_once(" - ").unwrap().1.starts_with(text), "{closed:?}");
        client.take_skipped();
        client.send(1, Method::ChannelCloseOk {});
        client.open_channel(1);
        assert_eq!(client.depth("q"), 0);
    }
}

fn sent_with(properties: Properties<'_>) -> Vec<u8> {
    message(1, "", "q", &properties.to_vec(), b"x")
}

fn sent_with_header(name: &str, value: Value<'_>) -> Vec<u8> {
    let headers = TableBuf::new().with("first", Value::Void).with(name, value);
    sent_with(Properties { headers: Some(headers.as_table()), ..Properties::default() })
}

#[test]
fn what_does_not_exist_gets_404() {
    let (no_queue, no_exchange) =
        ("no queue 'none' in vhost '/'", "no exchange 'none' in vhost '/'");
    let cases = [
        (method(1, consume("none", "", PLAIN)), (60, 20), no_queue),
        (method(1, Method::BasicGet { queue: b"none", no_ack: true }), (60, 70), no_queue),
        (method(1, purge("none")), (50, 30), no_queue),
        (method(1, bind("none", "amq.direct", "", PLAIN)), (50, 20), no_queue),
        (method(1, bind("q", "none", "", PLAIN)), (50, 20), no_exchange),
        (message(1, "none", "", TRANSIENT, b"x"), (60, 40), no_exchange),
        (method(1, purge("")), (50, 30), "no previously declared queue"),
        (methods(1, &[declare("q", PLAIN), declare("", PASSIVE)]), (50, 10), "no queue '' in"),
    ];
    assert_refused(404, &cases);
}

#[test]
fn what_is_reserved_gets_403() {
    let default = "operation not permitted on the default exchange";
    let cases = [
        (method(1, declare_exchange("", "direct", PASSIVE)), (40, 10), default),
        (method(1, bind("q", "", "", PLAIN)), (50, 20), default),
        (method(1, declare("amq.q", PLAIN)), (50, 10), "queue name 'amq.q' contains reserved"),
    ];
    assert_refused(403, &cases);
}

#[test]
fn a_broken_precondition_gets_406() {
    let expiring = |text| sent_with(Properties { expiration: Some(text), ..Properties::default() });
    let cases = [
        (method(1, declare("q", DURABLE)), (50, 10), "inequivalent arg 'durable' for queue 'q'"),
        (method(1, declare_exchange("x", "odd", PLAIN)), (40, 10), "unknown exchange type 'odd'"),
        (method(1, ack(0, false)), (60, 80), "unknown delivery tag 0"),
        (method(1, ack(5, true)), (60, 80), "unknown delivery tag 5"),
        (method(1, ack(u64::MAX, true)), (60, 80), "unknown delivery tag"),
        (method(1, Method::TxRollback {}), (90, 30), "channel is not transactional"),
        (expiring(b"soon"), (60, 40), "invalid expiration 'soon': no_integer"),
        (expiring(b""), (60, 40), "invalid expiration '': no_integer"),
        (expiring(b"1.5"), (60, 40), "invalid expiration '1.5': {leftover_string,\".5\"}"),
        (expiring(b"-1"), (60, 40), "invalid expiration '-1': {value_negative,-1}"),
        (
            expiring(b"315360000001"),
            (60, 40),
            "invalid expiration '315360000001': {value_too_large",
        ),
        (sent_with_header("CC", "q".into()), (60, 40), "invalid message: {unacceptable_type"),
    ];
    assert_refused(406, &cases);
}

#[test]
fn an_extension_that_is_missing_or_misused_gets_406() {
    let replies = "amq.rabbitmq.reply-to";
    let asks_reply = Properties { reply_to: Some(replies.as_bytes()), ..Properties::default() };
    let unknown = TableBuf::new().with("x-queue-type", "ring".into());
    let not_keys = "invalid message: {unacceptable_type_in_header,\"BCC\",void}";
    let cases = [
        (sent_with_header("BCC", Value::Void), (60, 40), not_keys),
        (sent_with(asks_reply), (60, 40), "fast reply consumer does not exist"),
        (method(1, consume(replies, "", PLAIN)), (60, 20), "reply consumer cannot acknowledge"),
        (
            method(1, declare_with("new", PLAIN, unknown.as_table())),
            (50, 10),
            "invalid arg 'x-queue-type'",
        ),
        (consume_with("x-priority", "high".into()), (60, 20), "invalid arg 'x-priority'"),
        (
            consume_with("x-stream-offset", "first".into()),
            (60, 20),
            "invalid arg 'x-stream-offset'",
        ),
    ];
    assert_refused(406, &cases);
}

#[test]
fn odd_properties_that_rabbitmq_lets_through_are_forwarded() {
    let broker = Broker::start(1, &[]);
    let mut client = broker.client();
    client.declare("q", DURABLE);
    let no_copies = TableBuf::new().with("CC", Value::Array(ArrayBuf::default().as_array()));
    let none = Properties::default();
    for properties in [
        Properties { delivery_mode: Some(0), priority: Some(255), ..none },
        Properties { delivery_mode: Some(3), expiration: Some(b"315360000000"), ..none },
        Properties { headers: Some(no_copies.as_table()), ..none },
    ] {
        client.write(&sent_with(properties));
        assert_eq!(client.get("q", true).unwrap().properties, properties.to_vec());
    }
}
