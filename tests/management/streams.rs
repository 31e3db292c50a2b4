//! Streams in the API, in policies and in the metrics.

use serde_json::{Value, json};

use crate::support::frames::{DURABLE, PLAIN};
use crate::support::{Broker, eventually};

const STREAM: &str = "/api/queues/%2F/s";

fn fields<const N: usize>(object: &Value, names: [&str; N]) -> Value {
    names.iter().map(|name| object[name].clone()).collect()
}

#[test]
fn a_stream_shows_its_offsets_can_be_browsed_and_gives_no_message_up() {
    let broker = Broker::start(4, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    api.put("/api/vhosts/%2F", json!({"default_queue_type": "stream"}));
    client.declare("s", DURABLE);
    client.declare("plain", PLAIN);
    assert_eq!(api.get("/api/queues/%2F/plain")["type"], "classic");
    assert_eq!(api.get(STREAM)["committed_offset"], -1);
    client.select_confirms();
    client.fill("s", 5);
    client.await_confirms(5);

    for (action, body, reason) in [
        ("move", json!({"queue": "plain"}), "is a stream"),
        ("replay", json!({}), "is a stream"),
        (
            "get",
            json!({"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"}),
            "basic.get",
        ),
    ] {
        api.request("POST", &format!("{STREAM}/{action}"), &body).refused(400, reason);
    }
    api.request("DELETE", &format!("{STREAM}/contents"), &Value::Null).refused(400, "queue.purge");
    let page = api.get(&format!("{STREAM}/messages?page=2&page_size=3"));
    assert_eq!(fields(&page, ["total_count", "item_count"]), json!([5, 2]));
    assert_eq!(page["items"][1]["properties"]["headers"], json!({"x-stream-offset": 4}));

    let names = ["type", "messages", "first_offset", "committed_offset", "max_age_seconds"];
    assert_eq!(fields(&api.get(STREAM), names), json!(["stream", 5, 0, 4, null]));
    let page = api.send("GET", "/metrics/per-object", b"").success().text;
    assert!(page.contains("queue=\"s\",queue_type=\"rabbit_stream_queue\""));
    let samples = page.lines().filter(|line| line.starts_with("rabbitmq_queue_stream_next_offset"));
    assert!(samples.eq(["rabbitmq_queue_stream_next_offset{vhost=\"/\",queue=\"s\"} 5"]));
}

#[test]
fn a_policy_overrules_a_streams_own_retention_and_one_for_queues_passes_it_by() {
    let broker = Broker::start(4, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    let arguments = json!({"x-queue-type": "stream", "x-max-age": "7D", "x-max-length-bytes": 900});
    api.put(STREAM, json!({"durable": true, "arguments": arguments}));
    client.select_confirms();
    client.fill("s", 3);
    client.await_confirms(3);
    let ttl = json!({"pattern": "", "priority": 9, "definition": {"message-ttl": 0}});
    api.put("/api/policies/%2F/ttl", ttl);
    let names = ["policy", "max_age_seconds", "max_length_bytes", "messages", "first_offset"];
    assert_eq!(fields(&api.get(STREAM), names), json!([null, 604_800, 900, 3, 0]));

    let definition = json!({"max-age": "1s", "max-length-bytes": 5000});
    let brief = json!({"pattern": "", "apply-to": "streams", "definition": definition});
    api.put("/api/policies/%2F/brief", brief);
    eventually("it is empty", || {
        fields(&api.get(STREAM), names) == json!(["brief", 1, 5000, 0, 3])
    });
}
