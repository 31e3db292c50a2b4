//! Shovels and federation between real processes.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod definitions;
mod exchanges;
mod faults;
mod proxy;
mod queues;
mod shovels;
mod sources;
mod tls;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::ops::Range;

use serde_json::{Value, json};
use shardmq::amqp::Properties;
use shardmq::amqp::json::table_to_json;
use support::frames::{self, NO_ACK, PERSISTENT};
use support::{Broker, Client, Received, eventually};

fn start() -> Broker {
    Broker::start(2, &["--spin=0"])
}

fn uri(address: SocketAddr) -> String {
    format!("amqp://guest:guest@{address}")
}

/// The keys of both, with those of `more` winning.
fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

/// A shovel from the queue `from` to the queue `to` of one broker, unless `keys` say otherwise. A
/// key that is `null` is left out.
fn shovel(keys: Value) -> Value {
    let usual = json!({
        "src-uri": "amqp://", "src-queue": "from", "dest-uri": "amqp://", "dest-queue": "to",
        "reconnect-delay": 0.01,
    });
    let mut value = with(usual, keys);
    value.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    json!({"value": value})
}

const SHOVEL: &str = "/api/parameters/shovel/%2F/s";

impl Broker {
    fn set_shovel(&self, keys: Value) {
        self.api().put(SHOVEL, shovel(keys));
    }

    fn set_upstream(&self, name: &str, address: SocketAddr, keys: Value) {
        let value = with(json!({"uri": uri(address), "reconnect-delay": 0.01}), keys);
        let path = format!("/api/parameters/federation-upstream/%2F/{name}");
        self.api().put(&path, json!({"value": value}));
    }

    /// Federates what has that name with every upstream.
    fn federate(&self, name: &str) {
        let policy = json!({"pattern": format!("^{name}$"), "definition": {"federation-upstream-set": "all"}});
        self.api().put("/api/policies/%2F/federate", policy);
    }

    /// Waits until the first item of a list in the API has that text in a field.
    #[track_caller]
    fn await_first(&self, list: &str, field: &str, text: &str) -> Value {
        let mut item = Value::Null;
        eventually(&format!("{field} has {text}"), || {
            item = self.api().get(&format!("/api/{list}"))[0].clone();
            item[field].to_string().contains(text)
        });
        item
    }

    #[track_caller]
    fn await_empty(&self, list: &str) {
        eventually(&format!("{list} is empty"), || {
            self.api().get(&format!("/api/{list}")) == json!([])
        });
    }

    /// Waits until a queue holds so many messages, ready or not.
    #[track_caller]
    fn await_depth(&self, queue: &str, depth: u64) {
        let path = format!("/api/queues/%2F/{}", support::segment(queue));
        eventually(&format!("{queue} holds {depth}"), || {
            self.api().send("GET", &path, b"").json()["messages"] == depth
        });
    }

    /// Waits until an exchange has bindings with just these keys.
    #[track_caller]
    fn await_bindings(&self, exchange: &str, keys: &[&str]) {
        eventually(&format!("{exchange} has {keys:?}"), || {
            let all = self
                .api()
                .send("GET", &format!("/api/exchanges/%2F/{exchange}/bindings/source"), b"")
                .json();
            let found =
                all.as_array().into_iter().flatten().map(|it| it["routing_key"].as_str().unwrap());
            let mut found = Vec::from_iter(found);
            found.sort_unstable();
            found == keys
        });
    }

    /// Publishes persistent messages whose bodies are these numbers, and waits for their confirms.
    fn publish_numbers(&self, exchange: &str, key: &str, numbers: Range<usize>) {
        let (mut client, count) = (self.client(), numbers.len());
        client.select_confirms();
        let message =
            |n: usize| frames::message(1, exchange, key, PERSISTENT, n.to_string().as_bytes());
        client.write(&numbers.flat_map(message).collect::<Vec<_>>());
        client.await_confirms(count as u64);
    }

    fn consumer(&self, queue: &str) -> Client {
        let mut client = self.client();
        client.call(1, frames::consume(queue, "", NO_ACK));
        client
    }
}

impl Client {
    fn numbers(&mut self, count: usize) -> Vec<usize> {
        self.deliveries(count).iter().map(|it| it.text().parse().unwrap()).collect()
    }

    /// Takes deliveries until each of these numbers has come at least once.
    fn await_numbers(&mut self, numbers: Range<usize>) {
        let mut missing = BTreeSet::from_iter(numbers);
        while !missing.is_empty() {
            missing.remove(&self.numbers(1)[0]);
        }
    }
}

impl Received {
    fn headers(&self) -> Value {
        table_to_json(Properties::parse(&self.properties).unwrap().headers.unwrap_or_default())
    }
}
