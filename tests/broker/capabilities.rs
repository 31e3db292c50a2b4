//! What the broker says that it can do, and the rules that a queue's type sets for its clients.

use shardmq::amqp::{Method, PROTOCOL_HEADER, TableBuf, Value};

use crate::support::frames::*;
use crate::support::{Broker, Client};

/// A consume from `q` with one argument.
pub fn consume_with(name: &str, value: Value<'_>) -> Vec<u8> {
    let (table, mut consume) = (TableBuf::new().with(name, value), consume("q", "", PLAIN));
    if let Method::BasicConsume { arguments, .. } = &mut consume {
        *arguments = table.as_table();
    }
    method(1, consume)
}

#[test]
fn the_capabilities_are_those_of_rabbitmq() {
    let broker = Broker::start(1, &[]);
    let mut client = Client::dial(broker.amqp);
    client.write(&PROTOCOL_HEADER);
    let start = client.expect("connection.start");
    let Method::ConnectionStart { server_properties, .. } = start.method() else { panic!() };
    let names = [
        "publisher_confirms",
        "exchange_exchange_bindings",
        "basic.nack",
        "consumer_cancel_notify",
        "connection.blocked",
        "consumer_priorities",
        "authentication_failure_close",
        "per_consumer_qos",
        "direct_reply_to",
    ];
    let expected: TableBuf = names.map(|name| (name, Value::Bool(true))).into_iter().collect();
    assert_eq!(server_properties.get(b"capabilities"), Some(Value::Table(expected.as_table())));
}

#[test]
fn a_new_secret_is_accepted_and_leaves_the_password_as_it_was() {
    let broker = Broker::start(1, &[]);
    let mut client = broker.client();
    client.send(0, Method::ConnectionUpdateSecret { new_secret: b"other", reason: b"renewal" });
    client.expect("connection.update-secret-ok");
    client.declare("q", PLAIN);
    assert_eq!(broker.client().depth("q"), 0);
}

fn declare_typed(client: &mut Client, queue: &str, kind: &str, single_active: bool) {
    let arguments = TableBuf::new()
        .with("x-queue-type", kind.into())
        .with("x-single-active-consumer", Value::Bool(single_active));
    client.call(1, declare_with(queue, DURABLE, arguments.as_table()));
}

#[test]
fn a_quorum_queue_ignores_exclusive_use_and_cannot_be_deleted_on_a_condition() {
    let broker = Broker::start(4, &[]);
    let mut client = broker.client();
    declare_typed(&mut client, "q", "quorum", false);
    for tag in ["one", "other"] {
        client.call(1, consume("q", tag, EXCLUSIVE));
    }
    for (if_unused, flag) in [(true, "if-unused"), (false, "if-empty")] {
        let mut client = broker.client();
        let if_empty = !if_unused;
        client.send(1, Method::QueueDelete { queue: b"q", if_unused, if_empty, nowait: false });
        let closed = client.closed();
        assert!(
            (closed.channel, closed.code) == (0, 540) && closed.text.contains(flag),
            "{closed:?}"
        );
    }
    assert_eq!(client.consumers("q"), 2);
}

#[test]
fn a_single_active_consumer_rules_out_gets_or_exclusive_use_by_the_type_of_queue() {
    let broker = Broker::start(4, &[]);
    let mut client = broker.client();
    for kind in ["classic", "quorum"] {
        declare_typed(&mut client, kind, kind, true);
    }
    assert_eq!(client.refused(Method::BasicGet { queue: b"quorum", no_ack: true }).code, 405);
    assert_eq!(client.refused(consume("classic", "", EXCLUSIVE)).code, 403);
    assert!(client.get("classic", true).is_none());
    client.call(1, consume("quorum", "", EXCLUSIVE));
}

#[test]
fn a_consumer_with_a_higher_priority_is_served_until_it_is_full() {
    let broker = Broker::start(4, &[]);
    let (mut plain, mut favoured) = (broker.client(), broker.client());
    plain.declare("q", PLAIN);
    plain.call(1, consume("q", "", NO_ACK));
    favoured.call(1, qos(3, false));
    favoured.write(&consume_with("x-priority", Value::I8(5)));
    favoured.expect("basic.consume-ok");
    plain.fill("q", 4);
    assert_eq!(plain.delivery().text(), "3");
    assert_eq!(favoured.deliveries(3).iter().map(|got| got.text()).collect::<String>(), "012");
}
