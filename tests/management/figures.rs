//! The figures of queues, exchanges, vhosts, the node and its shards.

use serde_json::{Value, json};
use shardmq::amqp::{self, Method, Properties, TableBuf};

use crate::sessions::join;
use crate::support::frames::{self, DURABLE, EXCLUSIVE, NO_ACK, PLAIN, TRANSIENT};
use crate::support::{Broker, eventually};

/// Whether `found` has all that `wanted` has, at any depth.
fn has(found: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => {
            fields.iter().all(|(name, it)| found.get(name).is_some_and(|f| has(f, it)))
        }
        Value::Array(items) => {
            found.as_array().is_some_and(|found| found.len() == items.len())
                && items.iter().enumerate().all(|(index, item)| has(&found[index], item))
        }
        _ => found == wanted,
    }
}

#[track_caller]
pub fn assert_has(found: &Value, wanted: Value) {
    assert!(has(found, &wanted), "wanted {wanted:#}\nfound {found:#}");
}

pub fn column(items: &Value, field: &str) -> Vec<Value> {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[test]
fn a_queue_that_was_never_used_has_every_figure() {
    let broker = Broker::start(3, &[]);
    let api = broker.api();
    api.put("/api/queues/%2F/new", json!({"durable": true}));
    let wanted = json!({
        "name": "new", "vhost": "/", "type": "classic", "durable": true, "state": "running",
        "messages": 0, "messages_ready": 0, "messages_unacknowledged": 0, "message_bytes": 0,
        "consumers": 0, "effective_policy_definition": {},
        "message_stats": {"publish": 0, "publish_details": {"rate": 0.0}, "deliver_get": 0},
    });
    assert_has(&api.get("/api/queues/%2F/new"), wanted.clone());
    assert_has(&api.get("/api/queues"), json!([wanted]));
    assert_eq!(api.status("/api/queues/%2F/absent"), 404);
    assert_eq!(api.status("/api/queues/absent"), 404);
}

#[test]
fn every_kind_of_delivery_is_counted_at_once_whichever_shard_owns_the_queue() {
    let broker = Broker::start(3, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    for name in ["a", "b", "c"] {
        client.declare(name, DURABLE);
        assert!(client.get(name, true).is_none());
        client.fill(name, 10);
        client.get(name, true).unwrap();
        let tag = client.get(name, false).unwrap().tag();
        client.send(1, frames::ack(tag, false));
        client.call(1, frames::qos(3, false));
        client.call(1, frames::consume(name, "slow", PLAIN));
        let held = client.deliveries(3);
        client.call(1, Method::BasicCancel { consumer_tag: b"slow", nowait: false });
        client.send(1, frames::ack(held[0].tag(), false));
        client.send(1, Method::BasicReject { delivery_tag: held[1].tag(), requeue: true });
        assert_eq!(client.depth(name), 6);
        let path = format!("/api/queues/%2F/{name}");
        let counts = json!({
            "messages": 7, "messages_ready": 6, "messages_unacknowledged": 1,
            "message_bytes": 7, "message_bytes_ready": 6, "message_bytes_unacknowledged": 1,
        });
        assert_has(&api.get(&path), counts);
        client.call(1, frames::consume(name, name, NO_ACK));
        client.deliveries(6);
        client.depth(name);
        let stats = json!({
            "publish": 10, "get": 1, "get_no_ack": 1, "get_empty": 1, "deliver": 3,
            "deliver_no_ack": 6, "deliver_get": 11, "ack": 2, "redeliver": 1,
        });
        assert_has(&api.get(&path), json!({"messages": 1, "consumers": 1, "message_stats": stats}));
    }
    let mut shards = column(&api.get("/api/queues"), "shard");
    shards.dedup();
    assert!(shards.len() > 1, "{shards:?}");
    let stats = json!({
        "publish": 30, "get": 3, "get_no_ack": 3, "get_empty": 3, "deliver": 9,
        "deliver_no_ack": 18, "deliver_get": 33, "ack": 6, "redeliver": 3,
    });
    assert_has(&api.get("/api/channels"), json!([{"message_stats": stats}]));
    assert_has(&api.get("/api/vhosts/%2F"), json!({"messages": 3, "message_stats": stats}));
    let overview = json!({
        "message_stats": stats,
        "queue_totals": {"messages": 3, "messages_ready": 0, "messages_unacknowledged": 3},
        "object_totals": {"queues": 3, "exchanges": 7, "connections": 1, "channels": 1, "consumers": 3},
        "churn_rates": {"queue_created": 3, "connection_created": 1, "channel_created": 1},
    });
    assert_has(&api.get("/api/overview"), overview);
}

#[test]
fn the_first_request_has_a_rate_and_an_idle_queue_returns_to_none() {
    let broker = Broker::start(2, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    let rate = |name: &str| {
        let path = format!("/api/queues/%2F?page=1&use_regex=true&page_size=100&name=%5E{name}%24");
        api.get(&path)["items"][0]["message_stats"]["publish_details"]["rate"].as_f64().unwrap()
    };
    let mut name = String::new();
    // On a machine that stalls, the messages may be history by the time of the request.
    eventually("a queue's first reading has its rate", || {
        name.push('q');
        client.declare(&name, PLAIN);
        client.fill(&name, 1000);
        client.depth(&name);
        (100.0..=1000.0).contains(&rate(&name))
    });
    eventually("the rate has decayed", || rate(&name) == 0.0);
}

#[test]
fn a_list_is_sorted_by_a_figure_after_it_is_filtered() {
    let broker = Broker::start(3, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    for (name, depth) in [("q1", 2), ("q2", 5), ("q3", 0), ("q4", 2), ("q5", 3), ("other", 9)] {
        client.declare(name, PLAIN);
        client.fill(name, depth);
        client.depth(name);
    }
    for field in ["messages", "messages_ready", "message_bytes", "message_stats.publish"] {
        let page = api.get(&format!("/api/queues?sort={field}&name=q&page=1&page_size=3"));
        assert_eq!(column(&page["items"], "name"), ["q3", "q1", "q4"]);
        assert_has(&page, json!({"total_count": 6, "filtered_count": 5, "page_count": 2}));
        let page =
            api.get(&format!("/api/queues?sort={field}&sort_reverse=true&page=2&page_size=2"));
        assert_eq!(column(&page["items"], "name"), ["q5", "q4"]);
    }
    let all = api.get("/api/queues?sort=messages&columns=messages");
    assert_eq!(all, json!([0, 2, 2, 3, 5, 9].map(|count| json!({"messages": count}))));
}

#[test]
fn more_queues_and_consumers_than_make_a_slice_are_each_listed_once() {
    const COUNT: usize = 5000;
    let broker = Broker::start(2, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    let names = Vec::from_iter((0..COUNT).map(|n| format!("q{n:04}")));
    let declares =
        Vec::from_iter(names.iter().map(|it| frames::declare(it, EXCLUSIVE | frames::NOWAIT)));
    client.write(&frames::methods(1, &declares));
    let consumes =
        Vec::from_iter(names.iter().map(|it| frames::consume("q0000", it, frames::NOWAIT)));
    client.write(&frames::methods(1, &consumes));
    client.fill("q4999", 1);
    client.depth("q4999");
    let queues = api.get("/api/queues?columns=name,messages");
    assert_eq!(column(&queues, "name"), names);
    assert_eq!(queues[COUNT - 1]["messages"], 1);
    assert_eq!(column(&api.get("/api/consumers?columns=consumer_tag"), "consumer_tag"), names);
    assert_eq!(
        column(&api.get("/api/queues/%2F/q0000")["consumer_details"], "consumer_tag"),
        names
    );
}

#[test]
fn an_exchange_counts_what_comes_in_and_each_copy_that_goes_out() {
    let broker = Broker::start(3, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    client.call(1, frames::declare_exchange("x", "direct", PLAIN));
    for (queue, key) in [("a", "two"), ("b", "two"), ("b", "one")] {
        client.declare(queue, PLAIN);
        client.call(1, frames::bind(queue, "x", key, PLAIN));
    }
    let routes =
        [("x", "two"), ("x", "two"), ("", "a"), ("x", "none"), ("x", "none"), ("x", "one")];
    for mut publisher in [broker.client(), broker.client()] {
        publisher.select_confirms();
        publisher
            .write(&routes.map(|(to, key)| frames::message(1, to, key, TRANSIENT, b"")).concat());
        publisher.await_confirms(6);
    }
    let stats =
        |name: &str| api.get(&format!("/api/exchanges/%2F/{name}"))["message_stats"].clone();
    assert_has(&stats("x"), json!({"publish_in": 10, "publish_out": 10}));
    assert_has(&stats("amq.default"), json!({"publish_in": 2, "publish_out": 2}));
    let totals = json!({"publish": 12, "confirm": 12, "drop_unroutable": 4});
    assert_has(&api.get("/api/overview")["message_stats"], totals);
    assert_eq!(broker.metric("rabbitmq_global_messages_routed_total"), 12);

    api.delete("/api/exchanges/%2F/x");
    client.call(1, frames::declare_exchange("x", "direct", PLAIN));
    assert_has(&stats("x"), json!({"publish_in": 0, "publish_out": 0}));
    assert_eq!(api.get("/api/exchanges").as_array().unwrap().len(), 8);
}

#[test]
fn delay_and_reply_queues_are_in_no_list_or_count() {
    let broker = Broker::start(2, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    let delayed = json!({"type": "x-delayed-message", "arguments": {"x-delayed-type": "direct"}});
    api.put("/api/exchanges/%2F/later", delayed);
    let (headers, mut properties) =
        (TableBuf::new().with("x-delay", amqp::Value::I64(3_600_000)), Vec::new());
    Properties { headers: Some(headers.as_table()), ..Default::default() }.encode(&mut properties);
    client.select_confirms();
    client.publish("later", "", &properties, b"");
    client.await_confirms(1);
    client.call(1, frames::consume("amq.rabbitmq.reply-to", "replies", NO_ACK));
    assert_eq!(api.get("/api/exchanges/%2F/later")["messages_delayed"], 1);
    assert_eq!((api.get("/api/queues"), api.get("/api/consumers")), (json!([]), json!([])));
    let totals = json!({"object_totals": {"queues": 0}, "queue_totals": {"messages": 0}});
    assert_has(&api.get("/api/overview"), totals);
    assert_eq!(broker.metric("rabbitmq_queues"), 0);
    assert!(!api.send("GET", "/metrics/per-object", b"").success().text.contains("queue=\""));
}

#[test]
fn a_vhost_that_is_made_again_starts_from_nothing() {
    let broker = Broker::start(2, &[]);
    let api = broker.api();
    for _ in 0..2 {
        api.put("/api/vhosts/v", Value::Null);
        api.put("/api/queues/v/q", json!({"durable": true}));
        let (_, mut client) = join(&broker, "ann", "", "v");
        client.fill("q", 1);
        client.depth("q");
        client.close();
        let own = json!({"name": "v", "messages": 1, "message_stats": {"publish": 1}});
        assert_has(&api.get("/api/vhosts"), json!([{"name": "/", "messages": 0}, own]));
        api.delete("/api/vhosts/v");
    }
}

#[test]
fn the_node_and_its_shards_report_their_limits_and_load() {
    let broker = Broker::start(3, &["--memory-limit", "512MiB"]);
    let (api, mut client) = (broker.api(), broker.client());
    client.declare("q", PLAIN);
    client.fill("q", 100);
    client.depth("q");
    let overview = api.get("/api/overview");
    assert_has(&overview, json!({"disable_stats": false, "rates_mode": "basic"}));
    assert!(overview["rabbitmq_version"].as_str().unwrap().starts_with("4."));
    let ports = column(&overview["listeners"], "port");
    assert!(
        ports.contains(&broker.amqp.port().into()) && ports.contains(&broker.http.port().into())
    );

    let node = api.get(&format!("/api/nodes/{}", overview["node"].as_str().unwrap()));
    let wanted = json!({
        "running": true, "mem_limit": 512 << 20, "mem_alarm": false, "disk_free_alarm": false,
        "os_pid": broker.pid().to_string(), "sockets_used": 1,
    });
    assert_has(&node, wanted.clone());
    assert_has(&api.get("/api/nodes"), json!([wanted]));
    for field in ["mem_used", "disk_free", "fd_used", "fd_total", "uptime"] {
        assert!(node[field].as_u64().unwrap() > 0, "{field}");
    }
    assert_eq!(api.status("/api/nodes/other"), 404);

    let shards = api.get("/api/shards");
    let sum = |field| column(&shards, field).iter().map(|it| it.as_f64().unwrap()).sum::<f64>();
    assert_eq!(column(&shards, "id"), [0, 1, 2]);
    assert_eq!([sum("connections"), sum("queues"), sum("published")], [1.0, 1.0, 100.0]);
    assert!(sum("busy_nanoseconds") > 0.0 && sum("busy_fraction") <= 3.0);
}
