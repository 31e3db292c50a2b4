//! Streams: where a consumer starts, what it gets, and what is refused.

use std::time::{SystemTime, UNIX_EPOCH};

use shardmq::amqp::ArrayBuf;

use super::*;
use crate::support::noise;
use crate::support::streams::{STREAM, consume_stream};

/// A client in confirm mode, and the stream `s` with the numbers below `count`.
fn filled(broker: &Broker, count: usize) -> Client {
    let mut client = broker.client();
    client.declare_stream("s", &[]);
    client.select_confirms();
    client.fill("s", count);
    client.await_confirms(count as u64);
    client
}

fn offsets(client: &mut Client, count: usize) -> Vec<u64> {
    client.deliveries(count).iter().map(Received::offset).collect()
}

#[test]
fn each_consumer_reads_from_where_it_asks_and_goes_on_with_what_is_new() {
    let broker = Broker::start(4, &[]);
    let mut publisher = filled(&broker, 10);
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let second = now() + 1;
    eventually("the next second begins", || now() >= second);
    publisher.fill("s", 2);
    publisher.await_confirms(12);
    let starts = [
        ("first".into(), 0),
        ("last".into(), 11),
        ("next".into(), 12),
        (Value::I8(7), 7),
        (Value::I64(-5), 0),
        (Value::I8(13), 13),
        (Value::I64(i64::MAX), 15),
        (Value::Timestamp(0), 0),
        (Value::Timestamp(second), 10),
        (Value::Timestamp(u64::MAX), 12),
        ("1h".into(), 0),
        ("99999999999999999999999Y".into(), 0),
    ];
    let readers = starts.map(|(start, first)| (broker.client().read_stream("s", 99, start), first));
    publisher.fill("s", 3);
    publisher.await_confirms(15);
    for (mut reader, first) in readers {
        assert_eq!(offsets(&mut reader, 15 - first as usize), Vec::from_iter(first..15));
        assert_eq!(reader.depth("s"), 15);
        assert!(reader.take_skipped().is_empty());
    }
}

#[test]
fn a_message_arrives_as_it_was_sent_but_for_its_offset() {
    let broker = Broker::start(4, &[]);
    let mut client = filled(&broker, 1);
    client.call(1, bind("s", "amq.direct", "key", PLAIN));
    let own = table(&[("x-stream-offset", "forged".into()), ("colour", "red".into())]);
    let sent = Properties { expiration: Some(b"0"), priority: Some(3), ..Properties::default() };
    let body = noise(1, 700_000);
    let properties = Properties { headers: Some(own.as_table()), ..sent }.to_vec();
    client.publish("amq.direct", "key", &properties, &body);

    let got = broker.client().read_stream("s", 1, Value::I8(1)).delivery();
    let stamped = table(&[("colour", "red".into()), ("x-stream-offset", Value::I64(1))]);
    assert_eq!(got.properties, Properties { headers: Some(stamped.as_table()), ..sent }.to_vec());
    assert!(got.body == body && !got.redelivered());
    let Method::BasicDeliver { exchange, routing_key, .. } = got.method() else { unreachable!() };
    assert_eq!([exchange, routing_key], [&b"amq.direct"[..], b"key"]);
}

#[test]
fn every_way_of_settling_gives_credit_and_none_repeats_or_removes_a_message() {
    let broker = Broker::start(4, &[]);
    let mut publisher = filled(&broker, 10);
    let mut reader = broker.client().read_stream("s", 2, "first".into());
    assert_eq!(offsets(&mut reader, 2), [0, 1]);
    let nack = Method::BasicNack { delivery_tag: 2, multiple: false, requeue: true };
    for (method, next) in [
        (ack(1, false), &[2][..]),
        (nack, &[3]),
        (reject(3, false), &[4]),
        (Method::BasicRecoverAsync { requeue: true }, &[5, 6]),
    ] {
        reader.send(1, method);
        assert_eq!(offsets(&mut reader, next.len()), next);
        assert_eq!(reader.consumers("s"), 1);
        assert!(reader.take_skipped().is_empty());
    }
    reader.close();
    assert_eq!((publisher.depth("s"), publisher.consumers("s")), (10, 0));

    let mut reader = broker.client().read_stream("s", 1, "next".into());
    publisher.call(1, delete("s"));
    reader.expect("basic.cancel");
    publisher.declare_stream("s", &[]);
    publisher.fill("s", 1);
    assert_eq!(broker.client().read_stream("s", 1, "last".into()).delivery().offset(), 0);
}

#[test]
fn a_channel_sees_its_own_publishes_before_they_are_synced() {
    let broker = Broker::start(4, &[]);
    let mut client = broker.client();
    client.declare_stream("s", &[]);
    client.fill("s", 5);
    assert_eq!(client.depth("s"), 5);
    client.fill("s", 5);
    let deleted = client.call(1, delete("s"));
    assert!(matches!(deleted.method(), Method::QueueDeleteOk { message_count: 10 }));
}

#[test]
fn a_filter_passes_exactly_the_messages_with_its_values() {
    let broker = Broker::start(4, &[]);
    let mut publisher = filled(&broker, 1);
    for value in ["a", "b", "c", "b", "a", "a"] {
        let headers = table(&[("x-stream-filter-value", value.into())]);
        let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
        send(&mut publisher, "s", properties, value);
    }
    let several: ArrayBuf = ["a".into(), "c".into()].into_iter().collect();
    for (filter, unfiltered, wanted) in [
        ("b".into(), false, &[2, 4][..]),
        ("c".into(), true, &[0, 3]),
        (Value::Array(several.as_array()), false, &[1, 3, 5, 6]),
    ] {
        let arguments = table(&[
            ("x-stream-offset", "first".into()),
            ("x-stream-filter", filter),
            ("x-stream-match-unfiltered", Value::Bool(unfiltered)),
        ]);
        let mut reader = broker.client();
        reader.call(1, qos(1, false));
        reader.call(1, consume_stream("s", false, arguments.as_table()));
        assert!(wanted.iter().all(|offset| reader.next_acked().offset() == *offset));
    }
}

#[test]
fn a_stream_takes_dead_letters_and_transactions() {
    let broker = Broker::start(4, &[]);
    let mut client = broker.client();
    client.declare_stream("grave", &[]);
    queue(&mut client, "q", &[TO_GRAVE[0], TO_GRAVE[1], ("x-message-ttl", Value::I8(0))]);
    let mut reader = broker.client().read_stream("grave", 9, "next".into());
    client.fill("q", 1);
    assert_eq!(deaths(&reader.delivery()), ["q expired 1"]);
    client.call(1, Method::TxSelect {});
    client.fill("grave", 2);
    client.call(1, Method::TxCommit {});
    assert_eq!(offsets(&mut reader, 2), [1, 2]);
}

#[test]
fn what_a_stream_cannot_do_is_refused_as_rabbitmq_refuses_it() {
    let broker = Broker::start(4, &[]);
    let mut client = filled(&broker, 1);
    let unknown = ("unknown", Value::Void);
    for (name, flags, argument, text) in [
        ("new", PLAIN, unknown, "invalid property 'non-durable'"),
        ("new", DURABLE | EXCLUSIVE, unknown, "invalid property 'exclusive-owner'"),
        ("new", DURABLE | AUTO_DELETE, unknown, "invalid property 'auto-delete'"),
        ("", DURABLE, unknown, "server-named queue for type rabbit_stream_queue"),
        ("new", DURABLE, ("x-max-age", "0s".into()), "invalid_max_age"),
        ("new", DURABLE, ("x-max-age", "s".into()), "invalid_max_age"),
        ("new", DURABLE, ("x-max-length", Value::I8(1)), "of queue type rabbit_stream_queue"),
        ("new", DURABLE, ("x-stream-max-segment-size-bytes", Value::I64(1 << 32)), "Exceeded"),
        ("s", DURABLE, ("x-max-age", "1D".into()), "inequivalent arg 'x-max-age'"),
    ] {
        let closed =
            client.refused(declare_with(name, flags, table(&[STREAM, argument]).as_table()));
        assert!(closed.code == 406 && closed.text.contains(text), "{closed:?}");
    }
    let (none, soon) = (Table::EMPTY, table(&[("x-stream-offset", "soon".into())]));
    let ranked = table(&[("x-priority", Value::I8(1))]);
    for (prefetch, shared, method, code, text) in [
        (0, 0, consume_stream("s", false, none), 406, "prefetch count is not set"),
        (1, 0, consume_stream("s", true, none), 540, "automatic acknowledgement"),
        (1, 1, consume_stream("s", false, none), 540, "does not support global qos"),
        (1, 0, consume_stream("s", false, soon.as_table()), 406, "invalid_stream_offset_arg"),
        (1, 0, consume_stream("s", false, ranked.as_table()), 406, "invalid arg 'x-priority'"),
        (1, 0, Method::BasicGet { queue: b"s", no_ack: true }, 540, "basic.get not supported"),
        (1, 0, purge("s"), 540, "queue.purge not supported"),
    ] {
        let mut client = broker.client();
        client.write(&methods(1, &[qos(prefetch, false), qos(shared, true), method]));
        let closed = client.closed();
        assert!(closed.code == code && closed.text.contains(text), "{closed:?}");
        assert_eq!(closed.channel == 0, code == 540);
    }
    assert_eq!((client.depth("s"), client.consumers("s")), (1, 0));
}
