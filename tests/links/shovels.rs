//! What a shovel moves, and what it does to it.

use serde_json::json;
use shardmq::amqp::{ArrayBuf, Method, Properties, TableBuf, Value};

use crate::proxy::Proxy;
use crate::support::frames::{self, DURABLE, TRANSIENT};
use crate::support::{eventually, noise};
use crate::{SHOVEL, start, uri, with};

#[test]
fn messages_of_any_size_arrive_whole_and_in_order_in_each_ack_mode() {
    let (here, there) = (start(), start());
    let sizes = [0, 1, 1, 1, 4088, 4089, 4089, 0, 131_064, 3_000_000, 7];
    let bodies = Vec::from_iter((0..).zip(sizes).map(|(seed, size)| noise(seed, size)));
    for mode in ["on-confirm", "on-publish", "no-ack"] {
        let dead = "amqp://127.0.0.1:1";
        let uris = [dead.into(), format!("{}?frame_max=4096", uri(there.amqp))];
        here.set_shovel(json!({"dest-uri": uris, "ack-mode": mode, "src-prefetch-count": 4}));
        here.await_first("shovels", "state", "running");
        let (mut publisher, mut consumer) = (here.client(), there.consumer("to"));
        bodies.iter().for_each(|body| publisher.publish("", "from", TRANSIENT, body));
        assert!(consumer.deliveries(bodies.len()).iter().map(|it| &it.body).eq(&bodies), "{mode}");
        consumer.close();
        here.await_depth("from", 0);
        here.await_first("shovels", "forwarded", "11");
    }
}

#[test]
fn it_joins_exchanges_and_sets_headers_and_properties() {
    let broker = start();
    let mut client = broker.client();
    client.declare("to", 0);
    client.call(1, frames::bind("to", "amq.direct", "a.b", 0));
    let keys = json!({
        "src-queue": null, "src-exchange": "amq.topic", "src-exchange-key": "a.*",
        "dest-queue": null, "dest-exchange": "amq.direct", "dest-uri": uri(broker.amqp),
        "add-forward-headers": true, "dest-add-timestamp-header": true,
        "dest-publish-properties": {"app_id": "moved", "delivery_mode": 2},
    });
    let headers = TableBuf::new().with("own", "kept".into());
    let sent = Properties {
        headers: Some(headers.as_table()),
        app_id: Some(b"old"),
        kind: Some(b"t"),
        ..Properties::default()
    };
    let mut consumer = broker.consumer("to");
    let mut pass = |keys| {
        broker.set_shovel(keys);
        broker.await_first("shovels", "state", "running");
        client.publish("amq.topic", "a.b", &sent.to_vec(), b"x");
        consumer.delivery()
    };
    let got = pass(keys.clone());
    let properties = Properties::parse(&got.properties).unwrap();
    assert_eq!(
        Properties { headers: sent.headers, ..properties },
        Properties { app_id: Some(b"moved"), delivery_mode: Some(2), ..sent }
    );
    let name = broker.api().get("/api/cluster-name")["name"].take();
    let stop = json!({
        "shovelled-by": name, "shovel-type": "dynamic", "shovel-name": "s", "shovel-vhost": "/",
        "src-uri": "amqp://", "dest-uri": format!("amqp://{}", broker.amqp),
        "src-exchange": "amq.topic", "src-exchange-key": "a.*", "dest-exchange": "amq.direct",
    });
    let headers = got.headers();
    assert_eq!((&headers["x-shovelled"], &headers["own"]), (&json!([stop]), &json!("kept")));
    assert!(headers["x-shovelled-timestamp"].as_u64().unwrap() > 1_700_000_000);
    let local = pass(with(keys, json!({"src-protocol": "local", "dest-protocol": "local"})));
    assert_eq!(local.headers()["x-opt-shovel-name"], "s");
}

#[test]
fn it_deletes_itself_after_exactly_its_count_and_touches_no_other_message() {
    let broker = start();
    broker.client().declare("from", DURABLE);
    broker.publish_numbers("", "from", 0..100);
    let mut moved = 0;
    for (keys, count) in [
        (json!({"src-delete-after": 0}), 0),
        (json!({"src-delete-after": 25, "src-prefetch-count": 7}), 25),
        (json!({"delete-after": 30, "ack-mode": "on-publish"}), 30),
    ] {
        broker.set_shovel(keys);
        broker.await_empty("parameters");
        moved += count;
        assert_eq!(
            [broker.client().depth("to"), broker.client().depth("from")],
            [moved, 100 - moved]
        );
    }
    assert!(!broker.client().get("from", true).unwrap().redelivered());
    broker.set_shovel(json!({"src-delete-after": "queue-length", "ack-mode": "no-ack"}));
    broker.await_empty("shovels");
    assert_eq!(broker.consumer("to").numbers(99), Vec::from_iter((0..55).chain(56..100)));
}

#[test]
fn what_a_full_destination_refuses_is_offered_again() {
    let broker = start();
    broker.client().declare("from", DURABLE);
    broker.publish_numbers("", "from", 0..60);
    let limit = json!({"x-max-length": 10, "x-overflow": "reject-publish"});
    broker.set_shovel(
        json!({"dest-queue-args": limit, "src-delete-after": 50, "src-prefetch-count": 20}),
    );
    broker.await_depth("to", 10);
    broker.await_depth("from", 50);
    let mut consumer = broker.consumer("to");
    let mut numbers = consumer.numbers(50);
    broker.await_empty("shovels");
    numbers.extend(broker.consumer("from").numbers(10));
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..60));
}

#[test]
fn it_waits_while_its_destination_has_an_alarm() {
    let (here, mut there) = (start(), start());
    there.client().declare("to", DURABLE);
    there.stop();
    there.restart(1, &["--disk-free-limit=1PB"]);
    let proxy = Proxy::to(there.amqp);
    here.client().declare("from", DURABLE);
    here.set_shovel(json!({"dest-uri": uri(proxy.address)}));
    here.publish_numbers("", "from", 0..20);
    here.await_first("shovels", "state", "blocked");
    here.await_depth("from", 20);
    there.kill();
    there.restart(1, &[]);
    proxy.retarget(there.amqp);
    there.consumer("to").await_numbers(0..20);
}

#[test]
fn nothing_is_acknowledged_while_the_destination_queue_is_gone() {
    let broker = start();
    let mut client = broker.client();
    client.declare("to", DURABLE);
    broker.set_shovel(json!({"dest-predeclared": true}));
    broker.await_first("shovels", "state", "running");
    client.call(1, frames::delete("to"));
    broker.publish_numbers("", "from", 0..500);
    broker.await_first("shovels", "reason", "no queue 'to'");
    broker.await_depth("from", 500);
    client.declare("to", DURABLE);
    assert_eq!(broker.consumer("to").numbers(500), Vec::from_iter(0..500));
}

#[test]
fn it_declares_its_source_again_and_passes_its_consumer_arguments() {
    let broker = start();
    broker.set_shovel(json!({"src-consumer-args": {"x-priority": 7}, "src-queue-args": {"x-queue-type": "quorum"}}));
    broker.await_first("consumers", "arguments", "\"x-priority\":7");
    let delete =
        Method::QueueDelete { queue: b"from", if_unused: false, if_empty: false, nowait: false };
    broker.client().call(1, delete);
    broker.await_first("shovels", "last_error", "cancelled the consumer");
    broker.await_first("shovels", "state", "running");
    assert_eq!(broker.api().get("/api/queues/%2F/from")["type"], "quorum");
}

#[test]
fn an_orderly_stop_or_change_under_load_sends_nothing_twice() {
    let (mut here, there) = (start(), start());
    here.client().declare("from", DURABLE);
    there.client().declare("to", DURABLE);
    here.publish_numbers("", "from", 0..6000);
    let mut consumer = there.consumer("to");
    let mut numbers = Vec::new();
    for prefetch in 10..13 {
        here.set_shovel(json!({"dest-uri": uri(there.amqp), "prefetch-count": prefetch}));
        numbers.extend(consumer.numbers(50));
        here.api().delete("/api/shovels/vhost/%2F/s/restart");
        numbers.extend(consumer.numbers(50));
    }
    here.stop();
    here.restart(3, &[]);
    here.set_shovel(json!({"dest-uri": uri(there.amqp)}));
    numbers.extend(consumer.numbers(6000 - numbers.len()));
    assert_eq!(numbers, Vec::from_iter(0..6000));
    here.api().delete(SHOVEL);
    eventually("its connections close", || here.api().get("/api/connections") == json!([]));
}

#[test]
fn a_cc_header_leads_to_no_queue_but_the_destination() {
    let broker = start();
    let mut client = broker.client();
    client.declare("from", DURABLE);
    let copies = ArrayBuf::from_iter(["from", "other"].map(Value::from));
    let headers = TableBuf::new().with("CC", Value::Array(copies.as_array()));
    let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
    client.publish("", "from", &properties.to_vec(), b"x");
    broker.await_depth("from", 1);
    client.declare("other", 0);
    broker.set_shovel(json!({"src-delete-after": 1}));
    broker.await_empty("shovels");
    assert_eq!(["from", "other", "to"].map(|queue| client.depth(queue)), [0, 0, 1]);
    let got = broker.consumer("to").delivery();
    assert_eq!(got.headers(), json!({"x-original-cc": ["from", "other"]}));
}

#[test]
fn a_count_goes_on_across_a_restart() {
    let mut broker = start();
    broker.client().declare("from", DURABLE);
    broker.publish_numbers("", "from", 0..6);
    broker.set_shovel(json!({"src-delete-after": 10}));
    broker.await_first("shovels", "forwarded", "6");
    broker.stop();
    broker.restart(2, &["--spin=0"]);
    broker.publish_numbers("", "from", 6..30);
    broker.await_empty("parameters");
    assert_eq!(["to", "from"].map(|queue| broker.client().depth(queue)), [10, 20]);
}
