//! Every route with spoiled paths, queries and bodies. `SPOILED_REQUESTS` says how many.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::routes::{fixture, rows};
use crate::support::{Broker, segment};

const KEYS: &str = "arguments durable auto_delete type internal properties headers priority \
    expiration timestamp delivery_mode payload_encoding truncate count ackmode exchange queue \
    routing_key tags password password_hash hashing_algorithm default_queue_type metadata apply-to \
    definition value name vhost limits x-message-ttl x-max-length x-max-priority x-queue-type \
    x-max-age x-expires x-dead-letter-exchange x-match x-delay x-delayed-type alternate-exchange \
    hash-header CC BCC message-ttl max-length-bytes max-age delivery-limit overflow max-queues";
const WORDS: &str = "n v u other 0 -1 1e9 18446744073709551616 true base64 auto stream quorum \
    topic headers x-consistent-hash x-delayed-message any-with-x 99999999999Y amq.n #.*.# ( (a*)*b \
    \0 \u{202e}é % .. ack_requeue_false drop-head";
const QUERIES: &str = "page page_size name use_regex search sort sort_reverse columns truncate \
    encoding if-empty if-unused implied family vhost";

fn one_of(words: &str, rng: &mut Rng) -> String {
    rng.choice(Vec::from_iter(words.split(' '))).unwrap().into()
}

fn word(rng: &mut Rng) -> String {
    one_of(WORDS, rng).repeat(rng.choice([1, 1, 1, 1, 1, 0, 2, 256]).unwrap())
}

fn odd_value(rng: &mut Rng) -> Value {
    match rng.u8(..9) {
        0 => json!(rng.choice([None, Some(true), Some(false)])),
        1 => json!(rng.choice([0, -1, 1, 255, 256, 65_536, 1 << 32, i64::MAX, i64::MIN])),
        2 => rng.choice([json!(u64::MAX), json!(0.5), json!(1e308), json!([]), json!({})]).unwrap(),
        3 => json!([odd_value(rng), odd_value(rng)]),
        4 | 5 => json!({ one_of(KEYS, rng): odd_value(rng) }),
        _ => json!(word(rng)),
    }
}

/// Replaces or adds one value, at any depth.
fn spoil(value: &mut Value, rng: &mut Rng) {
    let (descends, adds) = (rng.u8(..4) > 0, rng.u8(..8) > 0);
    match value {
        Value::Array(items) if descends && !items.is_empty() => {
            spoil(rng.choice(items).unwrap(), rng)
        }
        Value::Object(fields) if descends && !fields.is_empty() => {
            spoil(rng.choice(fields.values_mut()).unwrap(), rng)
        }
        Value::Object(fields) if adds => _ = fields.insert(one_of(KEYS, rng), odd_value(rng)),
        _ => *value = odd_value(rng),
    }
}

fn spoiled_path(path: &str, rng: &mut Rng) -> String {
    let part =
        |it: &str| if it.len() == 1 && rng.u8(..8) == 0 { segment(&word(rng)) } else { it.into() };
    let path = Vec::from_iter(path.split('/').map(part)).join("/");
    let pairs =
        (0..rng.u8(..4)).map(|_| format!("{}={}", one_of(QUERIES, rng), segment(&word(rng))));
    format!("{path}?{}", Vec::from_iter(pairs).join("&"))
}

fn sorted_export(broker: &Broker) -> Vec<String> {
    let export = broker.api().get("/api/definitions");
    let items = export.as_object().unwrap().values().filter_map(Value::as_array).flatten();
    let mut items = Vec::from_iter(items.filter(|it| it["durable"] != false).map(Value::to_string));
    // A binding may have a transient end.
    items.retain(|item| !item.contains("destination_type"));
    items.sort();
    items
}

#[test]
fn no_request_is_the_brokers_fault_and_what_is_accepted_outlasts_a_restart() {
    let count = std::env::var("SPOILED_REQUESTS").map_or(3000, |text| text.parse().unwrap());
    let (mut broker, rows) = (Broker::start(2, &[]), Vec::from_iter(rows()));
    let mut definitions = fixture();
    let rights =
        json!({"user": "guest", "vhost": "v", "configure": ".*", "write": ".*", "read": ".*"});
    definitions["permissions"].as_array_mut().unwrap().push(rights);
    let (api, mut accepted) = (broker.api(), 0);
    for seed in 0..count {
        if seed % 20 == 0 {
            // A limit that was accepted may refuse it.
            api.request("POST", "/api/definitions", &definitions);
        }
        let rng = &mut Rng::with_seed(seed);
        let has_body = rng.u8(..3) > 0;
        let fitting = rows.iter().filter(|row| row.method.starts_with('P') == has_body);
        let row = rng.choice(Vec::from_iter(fitting)).unwrap();
        let mut body = match row.body.contains(r#""queues""#) {
            true => fixture(),
            false => serde_json::from_str(row.body).unwrap_or(json!({})),
        };
        (0..rng.u8(1..4)).for_each(|_| spoil(&mut body, rng));
        let path = spoiled_path(&row.path, rng);
        let response = api.request(row.method, &path, if has_body { &body } else { &Value::Null });
        let is_unhealthy = response.status == 503 && path.starts_with("/api/health");
        assert!(
            response.status < 500 || is_unhealthy,
            "{} {path} {body}: {response:?}",
            row.method
        );
        accepted += u64::from(has_body && response.status < 300);
    }
    assert!(accepted > count / 20, "only {accepted} were accepted");
    let before = sorted_export(&broker);
    broker.stop();
    assert_eq!(broker.log().lines().find(|line| line.contains(r#""level":"ERROR""#)), None);
    broker.restart(1, &[]);
    assert_eq!(sorted_export(&broker), before);
    Broker::start(1, &[]).api().post("/api/definitions", broker.api().get("/api/definitions"));
}
