//! Alternate exchanges and consistent hashing.

use shardmq::amqp::{Method, Properties, TableBuf, Value};

use crate::support::frames::*;
use crate::support::{Broker, Client};

on_one_and_four_shards!(
    what_matches_nothing_follows_the_alternates,
    an_alternate_may_be_missing_or_circular,
    each_key_keeps_to_one_destination_and_shares_follow_the_weights,
    a_header_or_a_property_can_be_hashed_in_place_of_the_key,
);

const HASH: &str = "x-consistent-hash";

fn exchange(client: &mut Client, name: &str, kind: &str, entries: &[(&str, &str)]) {
    let table: TableBuf = entries.iter().map(|&(name, value)| (name, Value::from(value))).collect();
    let mut method = declare_exchange(name, kind, DURABLE);
    if let Method::ExchangeDeclare { arguments, .. } = &mut method {
        *arguments = table.as_table();
    }
    client.call(1, method);
}

fn bound_queue(client: &mut Client, queue: &str, exchange: &str, key: &str) {
    client.declare(queue, DURABLE);
    client.call(1, bind(queue, exchange, key, PLAIN));
}

/// Sends a message for each key, with the key as its body, in one write.
fn send(client: &mut Client, exchange: &str, keys: &[impl AsRef<str>]) {
    let frames = |key: &str| message(1, exchange, key, TRANSIENT, key.as_bytes());
    client.write(&Vec::from_iter(keys.iter().flat_map(|key| frames(key.as_ref()))));
}

fn bodies(client: &mut Client, queue: &str) -> Vec<String> {
    client.drain(queue).iter().map(|message| message.text().to_owned()).collect()
}

fn is_returned(client: &mut Client, exchange: &str) -> bool {
    let (exchange, routing_key) = (exchange.as_bytes(), &b"k"[..]);
    client
        .send(1, Method::BasicPublish { exchange, routing_key, mandatory: true, immediate: false });
    client.write(&header(1, 0, TRANSIENT));
    client.call(1, CLOSE_CHANNEL);
    client.open_channel(1);
    client.take_skipped().iter().any(|received| received.name() == "basic.return")
}

fn what_matches_nothing_follows_the_alternates(broker: &mut Broker) {
    let client = &mut broker.client();
    exchange(client, "first", "topic", &[("alternate-exchange", "second")]);
    exchange(client, "second", "direct", &[("alternate-exchange", "last")]);
    exchange(client, "last", "fanout", &[]);
    let queues = [("a", "first"), ("b", "second"), ("rest", "last")];
    queues.iter().for_each(|(queue, exchange)| bound_queue(client, queue, exchange, queue));
    let check = |client: &mut Client| {
        send(client, "first", &["c", "a", "b", "a", "d"]);
        let found = queues.map(|(queue, _)| bodies(client, queue).concat());
        assert_eq!(found, ["aa", "b", "cd"]);
    };
    check(client);
    broker.kill();
    broker.restart(2, &[]);
    check(&mut broker.client());
}

fn an_alternate_may_be_missing_or_circular(broker: &mut Broker) {
    let client = &mut broker.client();
    exchange(client, "x", "direct", &[("alternate-exchange", "y")]);
    assert!(is_returned(client, "x"));
    exchange(client, "y", "direct", &[("alternate-exchange", "x")]);
    assert!(is_returned(client, "x"));
    bound_queue(client, "q", "y", "k");
    assert!(!is_returned(client, "x"));
    assert_eq!(client.depth("q"), 1);
    assert_eq!(client.refused(declare_exchange("x", "direct", DURABLE)).code, 406);
}

fn each_key_keeps_to_one_destination_and_shares_follow_the_weights(broker: &mut Broker) {
    let client = &mut broker.client();
    exchange(client, "x", HASH, &[]);
    assert!(is_returned(client, "x"));
    bound_queue(client, "light", "x", "100");
    bound_queue(client, "heavy", "x", "300");
    bound_queue(client, "beyond", "amq.fanout", "");
    let (destination, source, routing_key) = (&b"amq.fanout"[..], &b"x"[..], &b"200"[..]);
    let arguments = shardmq::amqp::Table::EMPTY;
    client.call(
        1,
        Method::ExchangeBind { destination, source, routing_key, nowait: false, arguments },
    );
    let keys = Vec::from_iter((0..600).map(|n| format!("user-{n}")));
    let spread = |client: &mut Client| {
        send(client, "x", &keys);
        ["light", "beyond", "heavy"].map(|queue| bodies(client, queue))
    };
    let before = spread(client);
    assert_eq!(before.concat().len(), keys.len());
    for (share, expected) in before.iter().zip([100, 200, 300]) {
        assert!(share.len().abs_diff(expected) < 40, "{} for {expected}", share.len());
    }

    broker.kill();
    broker.restart(3, &[]);
    let client = &mut broker.client();
    assert_eq!(spread(client), before);
    client.call(1, delete("light"));
    bound_queue(client, "light", "x", "100");
    assert_eq!(spread(client), before, "a queue that is made again gets its keys back");
    assert_eq!(client.refused(bind("light", "x", "heavier", PLAIN)).code, 406);
}

fn a_header_or_a_property_can_be_hashed_in_place_of_the_key(broker: &mut Broker) {
    let client = &mut broker.client();
    for part in ["tenant", "message_id", "correlation_id", "timestamp"] {
        let argument = if part == "tenant" { "hash-header" } else { "hash-property" };
        exchange(client, part, HASH, &[(argument, part)]);
        ["a", "b"].iter().for_each(|queue| bound_queue(client, queue, part, "1"));
        let mut frames = Vec::new();
        for (key, number) in
            ["k", "other"].into_iter().flat_map(|key| [key; 30].into_iter().zip(0..))
        {
            let text = number.to_string();
            let headers = TableBuf::new().with(part, text.as_str().into());
            let properties = Properties {
                headers: (part == "tenant").then(|| headers.as_table()),
                message_id: (part == "message_id").then_some(text.as_bytes()),
                correlation_id: (part == "correlation_id").then_some(text.as_bytes()),
                timestamp: (part == "timestamp").then_some(number),
                ..Properties::default()
            };
            frames.extend(message(1, part, key, &properties.to_vec(), text.as_bytes()));
        }
        client.write(&frames);
        let [a, b] = ["a", "b"].map(|queue| bodies(client, queue));
        assert!(a.len() + b.len() == 60 && a.len().min(b.len()) >= 10, "{part}: {a:?}");
        assert!(a.iter().all(|value| !b.contains(value)), "{part}");

        send(client, part, &["k", "l", "m", "n", "o", "p"]);
        assert!(["a", "b"].map(|queue| bodies(client, queue).len()).contains(&6), "{part}");
    }
}
