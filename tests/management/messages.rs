//! Publishing, getting, browsing, moving and replaying messages over HTTP.

use serde_json::{Value, json};

use crate::support::frames::*;
use crate::support::{Broker, Http, eventually, noise};

fn queue(api: &Http, name: &str, arguments: Value) {
    api.put(&format!("/api/queues/%2F/{name}"), json!({"durable": true, "arguments": arguments}));
}

fn act(api: &Http, queue: &str, action: &str, body: Value) -> Value {
    api.post(&format!("/api/queues/%2F/{queue}/{action}"), body).json()
}

fn get(api: &Http, queue: &str, count: usize, ackmode: &str) -> Value {
    act(api, queue, "get", json!({"count": count, "ackmode": ackmode, "encoding": "auto"}))
}

fn column(items: &Value, field: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

fn publication(key: &str, properties: Value, payload: &str) -> Value {
    json!({"routing_key": key, "properties": properties, "payload": payload, "payload_encoding": "string"})
}

const PUBLISH: &str = "/api/exchanges/%2F/amq.default/publish";

#[test]
fn a_message_comes_back_as_it_was_published() {
    let broker = Broker::start(4, &[]);
    let api = broker.api();
    queue(&api, "q", json!({"x-max-length": 2, "x-overflow": "reject-publish"}));
    let properties = json!({
        "headers": {"n": 1, "deep": {"list": ["é", true]}}, "delivery_mode": 2, "priority": 3,
        "type": "order", "user_id": "guest", "timestamp": 1_700_000_000,
    });
    let routed = |body| api.post(PUBLISH, body).json()["routed"].clone();
    assert_eq!(routed(publication("q", properties.clone(), "<b>ü</b>")), true);
    assert_eq!(routed(publication("absent", json!([]), "")), false);
    let mut binary = publication("absent", json!({"headers": {"BCC": ["q"]}}), "/wA=");
    binary["payload_encoding"] = "base64".into();
    assert_eq!(routed(binary), true);

    let refused = |properties, reason| {
        api.request("POST", PUBLISH, &publication("q", properties, "")).refused(400, reason);
    };
    refused(json!({}), "queue limits");
    refused(json!({"priority": 256}), "priority");
    refused(json!({"headers": {"a": vec![0; 600_000]}}), "bytes of JSON");
    refused(json!({"expiration": "soon"}), "invalid expiration");
    refused(json!({"headers": {"h": "x".repeat(FRAME_MAX as usize)}}), "frame_max");
    refused(json!({"user_id": "another"}), "user_id");

    let got = get(&api, "q", 5, "ack_requeue_false");
    assert_eq!(column(&got, "properties"), json!([properties, {"headers": {}}]));
    assert_eq!(column(&got, "payload"), json!(["<b>ü</b>", "/wA="]));
    assert_eq!(column(&got, "payload_encoding"), json!(["string", "base64"]));
    assert_eq!(column(&got, "message_count"), json!([1, 0]));
    assert_eq!(broker.client().depth("q"), 0);
}

#[test]
fn a_get_requeues_or_dead_letters_as_asked_and_a_browse_changes_nothing() {
    let broker = Broker::start(4, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    queue(&api, "grave", json!({}));
    queue(&api, "q", json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "grave"}));
    client.fill("q", 5);
    assert_eq!(client.depth("q"), 5);
    get(&api, "q", 1, "reject_requeue_false");
    assert_eq!(client.depth("grave"), 1);
    get(&api, "q", 1, "ack_requeue_true");
    for _ in 0..2 {
        let page = api.get("/api/queues/%2F/q/messages?page_size=3");
        assert_eq!(column(&page["items"], "payload"), json!(["1", "2", "3"]));
        assert_eq!(column(&page["items"], "redelivered"), json!([true, false, false]));
        assert_eq!([&page["total_count"], &page["page_count"]], [4, 2]);
    }
    let marks: Vec<_> = client.drain("q").iter().map(|message| message.redelivered()).collect();
    assert_eq!(marks, [true, false, false, false]);
    api.send("GET", "/api/queues/%2F/q/messages?page_size=501", b"").refused(400, "page_size");
    client.declare("mine", EXCLUSIVE);
    api.send("GET", "/api/queues/%2F/mine/messages", b"").refused(400, "exclusive");
}

#[test]
fn a_backlog_on_disk_is_browsed_and_moved_whole_and_outlasts_a_kill() {
    const COUNT: usize = 3000;
    let mut broker = Broker::start(4, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    ["from", "to"].iter().for_each(|name| queue(&api, name, json!({})));
    client.select_confirms();
    let body = |n: usize| [format!("{n:05}").into_bytes(), noise(n as u64, 8000)].concat();
    (0..COUNT).for_each(|n| client.publish("", "from", PERSISTENT, &body(n)));
    client.await_confirms(COUNT as u64);

    let page = api.get("/api/queues/%2F/from/messages?page=3&page_size=500&truncate=5");
    let expected: Value = (1000..1500).map(|n| format!("{n:05}")).collect();
    assert_eq!(column(&page["items"], "payload"), expected);
    let first = act(&api, "from", "move", json!({"queue": "to", "count": 7}));
    assert_eq!(first, json!({"moved": 7, "remaining": COUNT - 7, "stopped": null}));
    assert_eq!(act(&api, "from", "move", json!({"queue": "to"}))["moved"], COUNT - 7);
    assert_eq!(act(&api, "to", "move", json!({"queue": "to"}))["moved"], COUNT);

    broker.kill();
    broker.restart(2, &[]);
    let mut client = broker.client();
    assert_eq!([client.depth("from"), client.depth("to")], [0, COUNT as u32]);
    client.call(1, consume("to", "", NO_ACK));
    (0..COUNT).for_each(|n| assert!(client.delivery().body == body(n), "{n}"));
}

#[test]
fn what_cannot_be_moved_stays_as_it_was() {
    let broker = Broker::start(4, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    queue(&api, "from", json!({"x-queue-type": "quorum"}));
    queue(&api, "to", json!({"x-max-length": 2, "x-overflow": "reject-publish"}));
    client.fill("from", 5);
    assert_eq!(client.depth("from"), 5);
    let astray = act(&api, "from", "move", json!({"exchange": "amq.direct", "routing_key": "k"}));
    assert_eq!(
        astray,
        json!({"moved": 0, "remaining": 5, "stopped": "a message matches no queue"})
    );
    let full = act(&api, "from", "move", json!({"queue": "to"}));
    assert_eq!([&full["moved"], &full["remaining"]], [2, 3]);
    assert!(full["stopped"].as_str().unwrap().contains("full"));
    let left = client.drain("from");
    let left: Vec<_> = left.iter().map(|message| (message.text(), message.redelivered())).collect();
    assert_eq!(left, [("2", false), ("3", false), ("4", false)]);
    api.request("POST", "/api/queues/%2F/from/move", &json!({"queue": "no"})).refused(404, "'no'");
}

#[test]
fn a_replay_returns_each_dead_letter_to_its_own_queue_alone() {
    let broker = Broker::start(4, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    queue(&api, "grave", json!({}));
    for name in ["a", "b", "well"] {
        queue(
            &api,
            name,
            json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "grave"}),
        );
        client.call(1, bind(name, "amq.topic", "#", PLAIN));
    }
    let forged = json!({"x-death": [{"queue": "well", "exchange": "", "routing-keys": ["k"]}]});
    api.post(PUBLISH, publication("grave", json!({"headers": forged}), "forged"));
    client.publish("amq.topic", "order.paid", TRANSIENT, b"real");
    for name in ["a", "b"] {
        eventually("it has arrived", || client.depth(name) == 1);
        get(&api, name, 1, "reject_requeue_false");
    }
    let replayed = act(&api, "grave", "replay", json!({}));
    assert_eq!([&replayed["moved"], &replayed["remaining"]], [2, 1]);
    assert_eq!(["a", "b", "well"].map(|name| client.depth(name)), [1, 1, 1]);
    let back = &get(&api, "a", 1, "ack_requeue_false")[0];
    assert_eq!([&back["exchange"], &back["routing_key"]], ["amq.topic", "order.paid"]);
}

#[test]
fn a_move_stops_at_a_full_target_whatever_that_does_with_overflow() {
    let broker = Broker::start(4, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    ["from", "grave"].iter().for_each(|name| queue(&api, name, json!({})));
    queue(&api, "drops", json!({"x-max-length": 2}));
    queue(&api, "weighs", json!({}));
    let definition = json!({
        "max-length-bytes": 1, "overflow": "reject-publish-dlx",
        "dead-letter-exchange": "", "dead-letter-routing-key": "grave",
    });
    api.put("/api/policies/%2F/p", json!({"pattern": "weighs", "definition": definition}));
    client.fill("from", 5);
    assert_eq!(client.depth("from"), 5);
    let first = act(&api, "from", "move", json!({"queue": "drops"}));
    assert_eq!(first, json!({"moved": 2, "remaining": 3, "stopped": "the target is full"}));
    act(&api, "from", "move", json!({"exchange": "amq.default", "routing_key": "weighs"}));
    assert_eq!(["drops", "weighs", "grave", "from"].map(|name| client.depth(name)), [2, 1, 0, 2]);
}

#[test]
fn a_move_through_a_wide_exchange_reaches_every_queue_once() {
    let broker = Broker::start(4, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    let names = Vec::from_iter((0..40).map(|n| format!("q{n}")));
    for name in &names {
        client.declare(name, PLAIN);
        client.call(1, bind(name, "amq.fanout", "", PLAIN));
    }
    queue(&api, "from", json!({}));
    client.fill("from", 1000);
    assert_eq!(client.depth("from"), 1000);
    let moved = act(&api, "from", "move", json!({"exchange": "amq.fanout"}));
    assert_eq!(moved, json!({"moved": 1000, "remaining": 0, "stopped": null}));
    assert!(names.iter().all(|name| client.depth(name) == 1000));
}

#[test]
fn a_moved_dead_letter_can_come_back_to_where_it_expired() {
    let broker = Broker::start(4, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    let dying_into = |key| json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": key});
    ["grave", "parked"].iter().for_each(|name| queue(&api, name, json!({})));
    queue(&api, "work", dying_into("grave"));
    let mut waiting = dying_into("work");
    waiting["x-message-ttl"] = 1.into();
    queue(&api, "wait", waiting);
    for _ in 0..2 {
        api.post(PUBLISH, publication("work", json!({"expiration": "1"}), "job"));
    }
    eventually("both have expired", || client.depth("grave") == 2);
    act(&api, "grave", "move", json!({"queue": "wait", "count": 1}));
    eventually("one is back", || client.depth("work") == 1);
    act(&api, "grave", "move", json!({"queue": "parked"}));
    act(&api, "parked", "replay", json!({}));
    assert_eq!(client.depth("work"), 2);
}

#[test]
fn moves_that_race_for_the_room_in_a_queue_push_nothing_out_of_it() {
    let broker = Broker::start(4, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    let sources = ["a", "b", "c", "d"];
    queue(&api, "to", json!({"x-max-length": 1500}));
    for name in sources {
        queue(&api, name, json!({}));
        client.fill(name, 5000);
        assert_eq!(client.depth(name), 5000);
    }
    for round in 1..=3 {
        std::thread::scope(|scope| {
            for name in &sources {
                scope.spawn(|| act(&api, name, "move", json!({"queue": "to"})));
            }
        });
        let left: u32 = sources.iter().map(|name| client.depth(name)).sum();
        assert_eq!([client.depth("to"), left], [1500, 20_000 - 1500 * round]);
        api.delete("/api/queues/%2F/to/contents");
    }
}
