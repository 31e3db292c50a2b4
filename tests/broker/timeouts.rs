//! The consumer timeout.

use std::time::{Duration, Instant};

use shardmq::amqp::{Method, TableBuf, Value};

use crate::capabilities::consume_with;
use crate::support::frames::*;
use crate::support::{Broker, Client, Closed};

on_one_and_four_shards!(
    a_short_timeout_is_not_hidden_by_an_older_delivery_with_a_long_one,
    a_channel_that_is_always_waiting_for_a_commit_times_out_too,
    a_half_sent_message_is_discarded_with_its_channel,
    an_ack_in_a_transaction_stops_the_clock_until_it_is_rolled_back,
);

/// A durable queue with one message.
fn queue_with_timeout(client: &mut Client, queue: &str, timeout_ms: i32) {
    let arguments = TableBuf::new().with("x-consumer-timeout", Value::I32(timeout_ms));
    client.call(1, declare_with(queue, DURABLE, arguments.as_table()));
    client.fill(queue, 1);
}

fn timed_out(timeout_ms: u32) -> Closed {
    let text = format!(
        "PRECONDITION_FAILED - delivery acknowledgement on channel 1 timed out. Timeout value \
         used: {timeout_ms} ms. This timeout value can be configured, see consumers doc guide to \
         learn more"
    );
    Closed { channel: 1, code: 406, text, cause: (0, 0) }
}

/// Returns when the broker has timed out a delivery that was made just now.
fn outwait(broker: &Broker, timeout_ms: i32) {
    let mut client = broker.client();
    queue_with_timeout(&mut client, "clock", timeout_ms);
    client.get("clock", false).unwrap();
    assert_eq!(client.closed().code, 406);
}

#[test]
fn a_delivery_that_is_held_too_long_closes_its_channel_and_goes_back() {
    let broker = Broker::start(4, &["--consumer-timeout", "700ms"]);
    let mut client = broker.client();
    client.declare("q", PLAIN);
    client.fill("q", 3);
    let began = Instant::now();
    client.call(1, consume("q", "", PLAIN));
    client.deliveries(3);
    client.write(&methods(1, &[ack(1, false), ack(3, false)]));
    assert_eq!(client.closed(), timed_out(700));
    assert!(began.elapsed() >= Duration::from_millis(700));
    client.send(1, Method::ChannelCloseOk {});
    client.open_channel(1);
    let [back] = &client.drain("q")[..] else { panic!("not just one came back") };
    assert_eq!((back.text(), back.redelivered()), ("1", true));
}

#[test]
fn a_queues_own_timeout_replaces_the_setting_and_zero_turns_the_setting_off() {
    for (setting, own_ms) in [("1ms", Some(3_600_000)), ("0", None)] {
        let broker = Broker::start(2, &["--consumer-timeout", setting]);
        let mut client = broker.client();
        if let Some(own_ms) = own_ms {
            queue_with_timeout(&mut client, "q", own_ms);
        } else {
            client.declare("q", PLAIN);
            client.fill("q", 1);
        }
        // As in RabbitMQ 4.2, a consumer's own argument counts for nothing.
        client.write(&consume_with("x-consumer-timeout", Value::I32(1)));
        client.expect("basic.consume-ok");
        client.delivery();
        outwait(&broker, 600);
        assert_eq!(client.consumers("q"), 1);
    }
}

fn a_short_timeout_is_not_hidden_by_an_older_delivery_with_a_long_one(broker: &mut Broker) {
    let mut client = broker.client();
    for (queue, timeout_ms) in [("long", 3_600_000), ("acked", 900), ("short", 1000)] {
        queue_with_timeout(&mut client, queue, timeout_ms);
    }
    let began = Instant::now();
    let get = |queue| Method::BasicGet { queue, no_ack: false };
    client.write(&methods(1, &[get(b"long"), get(b"acked"), ack(2, false), get(b"short")]));
    assert_eq!(client.closed(), timed_out(1000));
    assert!(began.elapsed() >= Duration::from_secs(1));
}

fn a_channel_that_is_always_waiting_for_a_commit_times_out_too(broker: &mut Broker) {
    let mut client = broker.client();
    queue_with_timeout(&mut client, "held", 100);
    client.declare("q", DURABLE);
    client.call(1, Method::TxSelect {});
    client.get("held", false).unwrap();
    let round = [message(1, "", "q", PERSISTENT, b"x"), method(1, Method::TxCommit {})].concat();
    let mut commits = 0;
    client.write(&round.repeat(10));
    while client.receive().unwrap().closed().inspect(|it| assert_eq!(*it, timed_out(100))).is_none()
    {
        commits += 1;
        client.write(&round);
    }
    assert_eq!(broker.client().depth("q"), commits);
}

fn a_half_sent_message_is_discarded_with_its_channel(broker: &mut Broker) {
    let mut client = broker.client();
    queue_with_timeout(&mut client, "q", 200);
    let whole = message(1, "", "q", TRANSIENT, &[7; 200_000]);
    let get = method(1, Method::BasicGet { queue: b"q", no_ack: false });
    client.write(&[&get, &whole[..50_000]].concat());
    client.expect("basic.get-ok");
    assert_eq!(client.closed(), timed_out(200));
    client.write(&whole[50_000..]);
    client.send(1, Method::ChannelCloseOk {});
    client.open_channel(1);
    assert_eq!(client.depth("q"), 1);
}

fn an_ack_in_a_transaction_stops_the_clock_until_it_is_rolled_back(broker: &mut Broker) {
    let mut client = broker.client();
    queue_with_timeout(&mut client, "q", 300);
    client.call(1, Method::TxSelect {});
    client.write(&methods(1, &[Method::BasicGet { queue: b"q", no_ack: false }, ack(1, false)]));
    client.expect("basic.get-ok");
    outwait(broker, 900);
    client.call(1, Method::TxRollback {});
    assert_eq!(client.closed(), timed_out(300));
}
