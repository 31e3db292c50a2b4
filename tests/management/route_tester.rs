//! The route tester, against what a publish really does.

use serde_json::{Value, json};

use crate::support::{Broker, Http};

const QUEUES: [&str; 6] = ["audit", "eu", "left", "pdf", "right", "strays"];

fn start() -> (Broker, Http) {
    let broker = Broker::start(3, &[]);
    let exchange =
        |name, kind, arguments| json!({"name": name, "type": kind, "arguments": arguments});
    let bind = |source, key, destination, arguments| {
        let kind = if QUEUES.contains(&destination) { "queue" } else { "exchange" };
        json!({"source": source, "routing_key": key, "destination": destination, "destination_type": kind, "arguments": arguments})
    };
    let topology = json!({
        "queues": QUEUES.map(|name| json!({"name": name})),
        "exchanges": [
            exchange("events", "topic", json!({"alternate-exchange": "rest"})),
            exchange("rest", "fanout", json!({})),
            exchange("files", "headers", json!({})),
            exchange("spread", "x-consistent-hash", json!({})),
            exchange("later", "x-delayed-message", json!({"x-delayed-type": "fanout"})),
        ],
        "bindings": [
            bind("events", "order.#", "audit", json!({})),
            bind("events", "user.#", "audit", json!({})),
            bind("events", "*.eu", "eu", json!({})),
            bind("events", "file.*", "files", json!({})),
            bind("events", "job.*", "spread", json!({})),
            bind("files", "", "pdf", json!({"kind": "pdf"})),
            bind("files", "", "events", json!({"kind": "loop"})),
            bind("spread", "1", "left", json!({})),
            bind("spread", "1", "right", json!({})),
            bind("rest", "", "strays", json!({})),
            bind("later", "", "audit", json!({})),
        ],
    });
    let api = broker.api();
    api.post("/api/definitions/%2F", topology);
    (broker, api)
}

fn message(key: &str, headers: Value) -> Value {
    json!({"routing_key": key, "properties": {"headers": headers}, "payload": "", "payload_encoding": "string"})
}

fn test(api: &Http, exchange: &str, message: Value) -> Value {
    api.post(&format!("/api/exchanges/%2F/{exchange}/route"), message).json()
}

fn depths(api: &Http) -> Vec<u64> {
    let queues = api.get("/api/queues?columns=messages");
    queues.as_array().unwrap().iter().map(|it| it["messages"].as_u64().unwrap()).collect()
}

#[test]
fn it_names_exactly_the_queues_that_a_publish_reaches() {
    let (_broker, api) = start();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut pick = |words: &[&'static str]| words[rng.usize(..words.len())];
    for _ in 0..60 {
        let [key, copy] = [(); 2].map(|()| {
            let first = pick(&["order", "file", "job", "job", "other"]);
            format!("{first}.{}", pick(&["eu", "us", "a", "b", "c.d"]))
        });
        let headers =
            json!({"kind": pick(&["pdf", "loop", "txt"]), pick(&["CC", "BCC", "x"]): [copy]});
        let (message, before) = (message(&key, headers), depths(&api));
        let answer = test(&api, "events", message.clone());
        let published = api.post("/api/exchanges/%2F/events/publish", message.clone()).json();
        let grown = QUEUES.iter().zip(depths(&api)).zip(before).filter(|((_, now), was)| now > was);
        assert_eq!(answer["queues"], Value::from_iter(grown.map(|it| *it.0.0)), "{message}");
        assert_eq!(answer["routed"], published["routed"], "{message}");

        let steps = answer["steps"].as_array().unwrap().iter();
        let followed = steps.flat_map(|step| step["followed"].as_array().unwrap());
        let to_queues = followed.filter(|binding| binding["destination_type"] == "queue");
        let explained = std::collections::BTreeSet::from_iter(
            to_queues.map(|binding| binding["destination"].as_str().unwrap()),
        );
        assert_eq!(answer["queues"], json!(explained), "{message}");
    }
    assert_eq!(api.get("/api/exchanges/%2F/events")["message_stats"]["publish_in"], 60);
}

#[test]
fn it_says_which_binding_key_alternate_or_delay_decides() {
    let (_broker, api) = start();
    let answer = test(&api, "events", message("order.new", json!({"CC": ["x.eu"]})));
    let step = &answer["steps"][0];
    let followed = step["followed"].as_array().unwrap().iter();
    let followed =
        Value::from_iter(followed.map(|it| json!([it["routing_key"], it["matched_keys"]])));
    assert_eq!(followed, json!([["order.#", ["order.new"]], ["*.eu", ["x.eu"]]]));
    assert_eq!(step["passed_over"][0]["routing_key"], "user.#");

    let answer = test(&api, "events", message("nothing", json!({})));
    assert_eq!(answer["steps"][0]["alternate_exchange"], "rest");
    assert_eq!(answer["steps"][1]["followed"][0]["destination"], "strays");

    let answer = test(&api, "later", message("", json!({"x-delay": 5000})));
    assert_eq!((&answer["routed"], &answer["queue_count"]), (&json!(true), &json!(0)));
    assert_eq!(answer["steps"][0]["delay_ms"], 5000);
    assert_eq!(test(&api, "amq.default", message("eu", json!({})))["queues"], json!(["eu"]));
    assert_eq!(depths(&api), [0; 6]);
}

#[test]
fn it_refuses_what_a_publish_would() {
    let (_broker, api) = start();
    api.put("/api/users/ann", json!({"password": "secret", "tags": "management"}));
    api.put("/api/permissions/%2F/ann", json!({"configure": "", "write": "^e", "read": ""}));
    let topic = json!({"exchange": "events", "write": "^order", "read": ""});
    api.put("/api/topic-permissions/%2F/ann", topic);
    for (exchange, message, status, reason) in [
        ("files", message("", json!({})), 401, "write access to exchange 'files'"),
        ("events", message("user.new", json!({})), 401, "user.new"),
        ("events", message("order", json!({"BCC": ["user.new"]})), 401, "user.new"),
        ("events", message("order", json!({"CC": "order"})), 400, "CC: expected a list"),
        ("elsewhere", message("", json!({})), 404, "no exchange 'elsewhere'"),
    ] {
        let path = format!("/api/exchanges/%2F/{exchange}/route");
        api.user("ann", "secret").request("POST", &path, &message).refused(status, reason);
    }
}
