//! Federated exchanges.

use serde_json::{Value, json};
use shardmq::amqp::{Method, Properties, Table};

use crate::proxy::Proxy;
use crate::start;
use crate::support::frames::{self, DURABLE, TRANSIENT};
use crate::support::{Broker, eventually, segment};

fn named(name: &str) -> Broker {
    let broker = start();
    broker.api().put("/api/cluster-name", json!({"name": name}));
    let mut client = broker.client();
    client.call(1, frames::declare_exchange("x", "topic", DURABLE));
    client.declare("q", DURABLE);
    broker
}

fn unbind<'a>(queue: &'a str, key: &'a str) -> Method<'a> {
    Method::QueueUnbind {
        queue: queue.as_bytes(),
        exchange: b"x",
        routing_key: key.as_bytes(),
        arguments: Table::EMPTY,
    }
}

#[test]
fn bindings_go_upstream_and_messages_wait_there_while_the_link_is_down() {
    let (up, down) = (start(), named("down"));
    let (proxy, mut client) = (Proxy::to(up.amqp), down.client());
    client.declare("other", 0);
    client.call(1, frames::bind("q", "x", "a.*", 0));
    down.set_upstream("up", proxy.address, json!({"message-ttl": 600_000}));
    down.federate("x");
    up.await_bindings("x", &["a.*"]);
    for (queue, key) in [("other", "a.*"), ("q", "b"), ("q", "c")] {
        client.call(1, frames::bind(queue, "x", key, 0));
    }
    up.await_bindings("x", &["a.*", "b", "c"]);
    client.call(1, frames::delete("other"));
    client.call(1, unbind("q", "c"));
    up.await_bindings("x", &["a.*", "b"]);

    proxy.cut();
    down.await_first("federation-links/state/down", "error", "upstream amqp://127.0.0.1");
    client.call(1, unbind("q", "b"));
    client.call(1, frames::bind("q", "x", "d", 0));
    up.publish_numbers("x", "a.1", 0..5);
    up.publish_numbers("x", "nobody", 5..6);
    up.await_depth("federation: x -> down", 5);
    proxy.allow(usize::MAX);
    let got = down.consumer("q").deliveries(5);
    let stop = json!({
        "uri": format!("amqp://{}", proxy.address), "exchange": "x", "redelivered": false,
        "cluster-name": up.api().get("/api/cluster-name")["name"], "vhost": "/",
    });
    assert_eq!((got[4].text(), &got[4].headers()["x-received-from"]), ("4", &json!([stop])));
    up.await_bindings("x", &["a.*", "d"]);

    down.api().delete("/api/policies/%2F/federate");
    up.await_empty("queues");
    up.await_bindings("x", &[]);
}

#[test]
fn in_a_ring_of_three_each_broker_gets_each_message_once() {
    let ring = ["a", "b", "c"].map(named);
    for (index, broker) in ring.iter().enumerate() {
        broker.client().call(1, frames::bind("q", "x", "#", 0));
        broker.set_upstream("next", ring[(index + 1) % 3].amqp, json!({"max-hops": 10}));
        broker.federate("x");
    }
    // Its own, and one from each of the other two.
    ring.iter().for_each(|broker| broker.await_bindings("x", &["#"; 3]));
    let mut consumers = ring.each_ref().map(|broker| broker.consumer("q"));
    for round in 0..2 {
        for (index, broker) in ring.iter().enumerate() {
            let numbers = round * 300 + index * 100..round * 300 + (index + 1) * 100;
            broker.publish_numbers("x", "k", numbers.clone());
            for consumer in &mut consumers {
                assert_eq!(consumer.numbers(100), Vec::from_iter(numbers.clone()));
            }
        }
    }
    for broker in &ring {
        broker.await_first("federation-links", "forwarded", "400");
    }
}

#[test]
fn bindings_and_messages_go_no_further_than_max_hops() {
    let [far, middle, near] = ["far", "middle", "near"].map(named);
    near.client().call(1, frames::bind("q", "x", "near", 0));
    middle.client().call(1, frames::bind("q", "x", "#", 0));
    near.set_upstream("up", middle.amqp, json!({}));
    near.federate("x");
    middle.await_bindings("x", &["#", "near"]);
    middle.set_upstream("up", far.amqp, json!({"max-hops": 5}));
    middle.federate("x");
    middle.await_first("federation-links", "status", "running");
    far.await_bindings("x", &["#"]);
    far.publish_numbers("x", "near", 0..1);
    middle.await_depth("q", 1);
    middle.publish_numbers("x", "near", 1..2);
    assert_eq!(near.consumer("q").numbers(1), [1]);
}

#[test]
fn a_user_id_crosses_only_from_a_trusted_upstream() {
    let (up, down) = (start(), named("down"));
    down.client().call(1, frames::bind("q", "x", "#", 0));
    down.federate("x");
    let (mut publisher, mut consumer) = (up.client(), down.consumer("q"));
    for trusts in [false, true] {
        down.set_upstream(
            "up",
            up.amqp,
            json!({"trust-user-id": trusts, "exchange": "amq.fanout"}),
        );
        down.await_first("federation-links", "status", "running");
        let signed = Properties { user_id: Some(b"guest"), ..Properties::default() };
        publisher.publish("amq.fanout", "", &signed.to_vec(), b"");
        let got = consumer.delivery();
        assert_eq!(Properties::parse(&got.properties).unwrap().user_id.is_some(), trusts);
    }
}

#[test]
fn a_policy_chooses_upstreams_by_name_set_or_pattern() {
    let broker = named("one");
    let api = broker.api();
    api.put("/api/vhosts/other", json!({}));
    for name in ["east-1", "east-2", "west"] {
        broker.set_upstream(
            name,
            broker.amqp,
            json!({"uri": "amqp://guest@/other", "exchange": name}),
        );
    }
    let set = json!([{"upstream": "west", "exchange": "amq.fanout"}, {"upstream": "west"}, {"upstream": "none"}]);
    api.put("/api/parameters/federation-upstream-set/%2F/set", json!({"value": set}));
    let chosen = |definition: Value| {
        api.put("/api/policies/%2F/p", json!({"pattern": "^x$", "definition": definition}));
        let links = api.get("/api/federation-links/%2F");
        let mut names = Vec::from_iter(
            links.as_array().unwrap().iter().map(|it| it["upstream_exchange"].as_str().unwrap()),
        );
        names.sort_unstable();
        names.join(" ")
    };
    assert_eq!(chosen(json!({"federation-upstream-set": "all"})), "east-1 east-2 west");
    assert_eq!(chosen(json!({"federation-upstream-pattern": "^east"})), "east-1 east-2");
    assert_eq!(chosen(json!({"federation-upstream": "none"})), "");
    assert_eq!(chosen(json!({"federation-upstream-set": "set"})), "amq.fanout west");
    let mut client = broker.client();
    client.call(1, frames::bind("q", "x", "k", 0));
    let message =
        json!({"routing_key": "k", "payload": "7", "payload_encoding": "string", "properties": {}});
    eventually("the binding is upstream", || {
        api.post("/api/exchanges/other/amq.fanout/publish", message.clone()).json()["routed"]
            == true
    });
    assert_eq!(broker.consumer("q").numbers(1), [7]);
    client.publish("x", "k", TRANSIENT, b"");
    api.delete("/api/exchanges/%2F/x");
    assert_eq!(api.get("/api/federation-links"), json!([]));
    broker.await_empty("queues/other");
}

#[test]
fn each_data_folder_has_a_lasting_name_of_its_own_that_no_export_carries() {
    let (mut one, two) = (start(), start());
    let name = |broker: &Broker| broker.api().get("/api/cluster-name")["name"].take();
    let before = name(&one);
    two.api().post("/api/definitions", one.api().get("/api/definitions"));
    one.kill();
    one.restart(1, &[]);
    assert!(name(&one) == before && name(&two) != before);
}

#[test]
fn an_upstream_that_is_renamed_keeps_what_waits_for_it() {
    let (up, mut down) = (start(), named("down"));
    let proxy = Proxy::to(up.amqp);
    down.client().call(1, frames::bind("q", "x", "k", 0));
    down.set_upstream("old", proxy.address, json!({"reconnect-delay": 3600}));
    down.federate("x");
    down.await_first("federation-links", "status", "running");
    proxy.cut();
    down.await_first("federation-links", "status", "error");
    up.publish_numbers("x", "k", 0..5);
    down.set_upstream("new", proxy.address, json!({"reconnect-delay": 3600}));
    eventually("both are down", || {
        down.api().get("/api/federation-links/state/down")[1].is_object()
    });
    proxy.allow(usize::MAX);
    down.api().delete("/api/parameters/federation-upstream/%2F/old");
    // Stopping waits for whatever the old link has left to do.
    down.stop();
    down.restart(1, &[]);
    assert_eq!(down.consumer("q").numbers(5), Vec::from_iter(0..5));
}

#[test]
fn an_exchange_that_is_declared_anew_upstream_is_bound_again() {
    let (up, down) = (start(), named("down"));
    down.client().call(1, frames::bind("q", "x", "a", 0));
    down.set_upstream("up", up.amqp, json!({}));
    down.federate("x");
    down.await_first("federation-links", "status", "running");
    up.api().delete("/api/exchanges/%2F/x");
    up.client().call(1, frames::declare_exchange("x", "topic", DURABLE));
    up.await_bindings("x", &["a"]);
    up.publish_numbers("x", "a", 0..1);
    down.await_depth("q", 1);
}

#[test]
fn the_queue_upstream_follows_the_link_and_goes_with_it_whenever_that_can_be_done() {
    let (first, second, down) = (start(), start(), named("down"));
    let proxy = Proxy::to(second.amqp);
    down.client().call(1, frames::bind("q", "x", "a", 0));
    down.set_upstream("up", first.amqp, json!({}));
    down.federate("x");
    first.await_bindings("x", &["a"]);
    down.set_upstream("up", proxy.address, json!({}));
    first.await_empty("queues");
    second.await_bindings("x", &["a"]);

    down.api().put("/api/cluster-name", json!({"name": "renamed"}));
    eventually("only the new queue is left", || {
        second.api().get("/api/queues?columns=name")
            == json!([{"name": "federation: x -> renamed"}])
    });
    second.await_bindings("x", &["a"]);

    proxy.cut();
    down.await_first("federation-links", "status", "error");
    down.api().delete("/api/policies/%2F/federate");
    down.await_empty("federation-links");
    proxy.allow(usize::MAX);
    second.await_empty("queues");
}

#[test]
fn a_queue_that_the_link_has_left_keeps_what_another_consumer_holds() {
    let (up, down, old) = (start(), named("down"), "federation: x -> down");
    down.client().call(1, frames::bind("q", "x", "a", 0));
    down.set_upstream("up", up.amqp, json!({}));
    down.federate("x");
    down.await_first("federation-links", "status", "running");
    let mut other = up.client();
    other.call(1, frames::consume(old, "", frames::PLAIN));
    up.publish_numbers("x", "a", 0..2);
    other.delivery();
    down.await_depth("q", 1);

    down.api().put("/api/cluster-name", json!({"name": "renamed"}));
    let new = format!("/api/queues/%2F/{}", segment("federation: x -> renamed"));
    eventually("the link has moved", || up.api().send("GET", &new, b"").json()["consumers"] == 1);
    let visits = || up.metric("rabbitmq_connections_closed_total");
    let before = visits();
    eventually("it has looked at the old queue again", || visits() > before);
    other.close();
    up.await_bindings("x", &["a"]);
    up.await_depth(old, 1);
}
