//! Shovels whose source is an exchange or a stream, neither of which keeps a reader's place.

use serde_json::{Value, json};

use crate::proxy::Proxy;
use crate::support::frames::DURABLE;
use crate::support::{Broker, eventually};
use crate::{SHOVEL, start, uri, with};

fn from_exchange(key: &str, keys: Value) -> Value {
    with(json!({"src-queue": null, "src-exchange": "amq.direct", "src-exchange-key": key}), keys)
}

fn queue_names(broker: &Broker) -> Vec<String> {
    let queues = broker.api().get("/api/queues");
    queues.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().into()).collect()
}

#[test]
fn an_exchanges_messages_wait_through_restarts_and_changes_and_go_with_the_shovel() {
    let (mut here, there) = (start(), start());
    there.api().put("/api/users/ann", json!({"password": "pw", "tags": ""}));
    let few = r"^amq\.gen|^amq\.direct$";
    let rights = json!({"configure": few, "write": few, "read": few});
    there.api().put("/api/permissions/%2F/ann", rights);
    for (login, prefix) in [("guest:guest", "shovel: s -> "), ("ann:pw", "amq.gen-")] {
        let source = format!("amqp://{login}@{}", there.amqp);
        // The destination is down from the start.
        let keys = json!({"src-uri": source, "dest-queue": "none", "dest-predeclared": true});
        here.set_shovel(from_exchange("a", keys));
        there.await_bindings("amq.direct", &["a"]);
        here.await_first("shovels", "reason", "no queue 'none'");
        there.publish_numbers("amq.direct", "a", 0..5);
        here.kill();
        there.publish_numbers("amq.direct", "a", 5..10);
        here.restart(2, &["--spin=0"]);
        here.set_shovel(from_exchange("b", json!({"src-uri": source})));
        there.await_bindings("amq.direct", &["b"]);
        there.publish_numbers("amq.direct", "b", 10..15);
        here.await_depth("to", 15);
        let mut consumer = here.consumer("to");
        assert_eq!(consumer.numbers(15), Vec::from_iter(0..15));
        consumer.close();
        assert!(matches!(&queue_names(&there)[..], [name] if name.starts_with(prefix)));
        assert_eq!(here.api().get("/api/parameters").as_array().unwrap().len(), 1);
        here.api().delete(SHOVEL);
        there.await_empty("queues");
    }
}

#[test]
fn a_shovel_that_is_turned_to_a_queue_gives_up_its_own() {
    let broker = start();
    broker.set_shovel(from_exchange("a", json!({})));
    broker.await_first("shovels", "state", "running");
    assert_eq!(queue_names(&broker), ["shovel: s", "to"]);
    let export = broker.api().get("/api/definitions");
    assert_eq!((export["queues"].as_array().unwrap().len(), &export["bindings"]), (1, &json!([])));
    broker.set_shovel(json!({}));
    eventually("it has gone", || queue_names(&broker) == ["from", "to"]);
}

#[test]
fn a_deleted_shovels_queue_goes_once_its_source_is_back_even_after_a_restart() {
    let (mut here, there) = (start(), start());
    let proxy = Proxy::to(there.amqp);
    here.set_shovel(from_exchange("a", json!({"src-uri": uri(proxy.address)})));
    here.await_first("shovels", "state", "running");
    proxy.cut();
    here.await_first("shovels", "state", "terminated");
    here.api().delete(SHOVEL);
    here.await_empty("parameters");
    here.stop();
    there.publish_numbers("amq.direct", "a", 0..5);
    here.restart(2, &["--spin=0"]);
    here.await_empty("parameters");
    proxy.allow(usize::MAX);
    there.await_empty("queues");
}

#[test]
fn a_shovel_takes_its_queue_to_a_new_address_and_stops_it_filling_at_a_broker_that_it_leaves() {
    let (here, old, new) = (start(), start(), start());
    let proxy = Proxy::to(old.amqp);
    let held_up = |source| {
        let keys = json!({"src-uri": uri(source), "dest-queue": "none", "dest-predeclared": true});
        here.set_shovel(from_exchange("a", keys));
        here.await_first("shovels", "reason", "no queue 'none'");
    };
    held_up(proxy.address);
    old.publish_numbers("amq.direct", "a", 0..3);
    held_up(old.amqp);
    old.publish_numbers("amq.direct", "a", 3..5);
    held_up(new.amqp);
    old.await_bindings("amq.direct", &[]);
    new.await_bindings("amq.direct", &["a"]);
    old.await_depth(&queue_names(&old)[0], 5);
}

#[test]
fn an_exchange_that_is_declared_anew_is_bound_again() {
    let broker = start();
    let path = "/api/exchanges/%2F/x";
    broker.api().put(path, json!({"durable": true}));
    broker.set_shovel(from_exchange("a", json!({"src-exchange": "x"})));
    broker.await_first("shovels", "state", "running");
    broker.api().delete(path);
    broker.api().put(path, json!({"durable": true}));
    broker.await_bindings("x", &["a"]);
    broker.publish_numbers("x", "a", 0..1);
    broker.await_depth("to", 1);
}

#[test]
fn a_stream_that_is_declared_anew_is_read_from_its_start() {
    let broker = start();
    declare_stream(&broker);
    broker.publish_numbers("", "from", 0..20);
    broker.set_shovel(json!({"src-consumer-args": {"x-stream-offset": "first"}}));
    broker.await_first("shovels", "forwarded", "20");
    broker.api().delete("/api/queues/%2F/from");
    broker.await_first("shovels", "reason", "has been deleted");
    declare_stream(&broker);
    broker.publish_numbers("", "from", 20..25);
    assert_eq!(broker.consumer("to").numbers(25), Vec::from_iter(0..25));
}

#[test]
fn a_stream_that_is_replaced_out_of_the_shovels_sight_is_read_from_its_start() {
    let (here, there) = (start(), start());
    let proxy = Proxy::to(there.amqp);
    declare_stream(&there);
    there.publish_numbers("", "from", 0..20);
    let arguments = json!({"x-stream-offset": "first"});
    here.set_shovel(json!({"src-uri": uri(proxy.address), "src-consumer-args": arguments}));
    // The new one is as long as the old, longer, and shorter.
    for numbers in [20..40, 40..70, 70..75] {
        here.await_first("shovels", "forwarded", &numbers.start.to_string());
        proxy.cut();
        here.await_first("shovels", "state", "terminated");
        there.api().delete("/api/queues/%2F/from");
        declare_stream(&there);
        there.publish_numbers("", "from", numbers);
        proxy.allow(usize::MAX);
    }
    assert_eq!(here.consumer("to").numbers(75), Vec::from_iter(0..75));
    here.await_first("shovels", "last_error", "no longer has the last message");
}

#[test]
fn a_new_filter_does_not_make_a_stream_start_over() {
    let broker = start();
    declare_stream(&broker);
    broker.publish_numbers("", "from", 0..5);
    let mut arguments = json!({"x-stream-offset": "first"});
    broker.set_shovel(json!({"src-consumer-args": arguments}));
    broker.await_first("shovels", "forwarded", "5");
    let publish = |body: &str| {
        let properties = json!({"headers": {"x-stream-filter-value": "red"}});
        let message = json!({
            "routing_key": "from", "properties": properties, "payload": body,
            "payload_encoding": "string",
        });
        broker.api().post("/api/exchanges/%2F/amq.default/publish", message);
    };
    publish("5");
    broker.publish_numbers("", "from", 6..7);
    broker.await_first("shovels", "forwarded", "7");
    arguments["x-stream-filter"] = json!("red");
    broker.set_shovel(json!({"src-consumer-args": arguments}));
    publish("7");
    assert_eq!(broker.consumer("to").numbers(8), Vec::from_iter(0..8));
}

fn declare_stream(broker: &Broker) {
    let stream = json!({"durable": true, "arguments": {"x-queue-type": "stream"}});
    broker.api().put("/api/queues/%2F/from", stream);
}

#[test]
fn a_stream_is_resumed_after_a_cut_a_stop_and_a_crash() {
    let (mut here, there) = (start(), start());
    declare_stream(&there);
    here.client().declare("to", DURABLE);
    let proxy = Proxy::to(there.amqp);
    here.set_shovel(json!({"src-uri": uri(proxy.address)}));
    // In the first round, no message has told it an offset yet.
    for round in [0..10, 10..20] {
        here.await_first("shovels", "state", "running");
        proxy.cut();
        here.await_first("shovels", "state", "terminated");
        there.publish_numbers("", "from", round.clone());
        proxy.allow(usize::MAX);
        here.await_first("shovels", "forwarded", &round.end.to_string());
    }
    here.stop();
    there.publish_numbers("", "from", 20..30);
    here.restart(1, &["--spin=0"]);
    assert_eq!(here.consumer("to").numbers(30), Vec::from_iter(0..30));
    here.kill();
    there.publish_numbers("", "from", 30..40);
    here.restart(2, &["--spin=0"]);
    here.consumer("to").await_numbers(30..40);
}

#[test]
fn a_stream_is_read_again_from_a_refused_message_or_from_a_new_offset() {
    let broker = start();
    declare_stream(&broker);
    broker.publish_numbers("", "from", 0..60);
    let limit = json!({"x-max-length": 10, "x-overflow": "reject-publish"});
    let from = |offset: Value| json!({"dest-queue-args": limit, "src-consumer-args": {"x-stream-offset": offset}});
    broker.set_shovel(from(json!("first")));
    broker.await_first("shovels", "last_error", "refused a message");
    let mut consumer = broker.consumer("to");
    consumer.await_numbers(0..60);
    broker.set_shovel(with(from(json!(57)), json!({"dest-queue": "other"})));
    broker.await_depth("other", 3);
    assert_eq!(broker.consumer("other").numbers(3), [57, 58, 59]);
}

#[test]
fn a_streams_length_is_counted_once_and_a_repeated_message_too() {
    let broker = start();
    declare_stream(&broker);
    broker.publish_numbers("", "from", 0..60);
    broker.set_shovel(json!({
        "src-consumer-args": {"x-stream-offset": "first"}, "src-delete-after": "queue-length",
        "dest-queue-args": {"x-max-length": 10, "x-overflow": "reject-publish"},
    }));
    broker.await_first("shovels", "last_error", "refused a message");
    broker.consumer("to").await_numbers(0..60);
    broker.await_empty("shovels");
}
