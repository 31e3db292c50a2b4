//! Well-behaved clients: a few that stay for a whole round, and bursts of every kind.

use serde_json::json;

use crate::Job;
use crate::rig::{Load, Rig};
use crate::support::eventually;

/// The generator polls before each paced publish, so the rates are low or go by transactions.
const STEADY: [&str; 6] = [
    "amqp --exchange topic --bindings 100 --queues 10 --persistent --ack each --prefetch 100 \
     --tx 100 --rate 500 --churn connection,subscriber,queue,binding --churn-rate 2",
    "amqps --exchange fanout --queues 10 --tx 100 --rate 200 --idle 30 --idle-subscribed",
    "amqp --linked --queue shovel.from --consume-queue shovel.to --keep --persistent \
     --ack batch --prefetch 100 --tx 50 --rate 100",
    "amqp --stream --subscribers 3 --persistent --confirms 10 --ack each --prefetch 10 --rate 3 \
     --queue-arg x-max-age=3m",
    "mqtts --exchange fanout --subscribers 10 --persistent --qos 1 --confirms 10 --rate 3",
    "stomp+ws --exchange fanout --subscribers 10 --confirms 10 --ack each --rate 3",
];

/// About how many connections those have.
pub const USUAL_CONNECTIONS: usize = 90;

const BURSTS: [&str; 24] = [
    "amqp fanout-100 --queues 30 --count 2000",
    "amqps durable --count 3000",
    "amqp+ws work --count 5000",
    "amqp+wss pipe-64k --count 100",
    "amqp pipe-1m --persistent --confirms 4 --count 10",
    "amqp topic-unique --bindings 200 --count 5000",
    "amqp headers --count 2000",
    "amqp dead-expired-durable --count 2000",
    "amqp dead-rejected --count 2000",
    "amqp message-ttl --count 2000",
    "amqp priority --prefetch 50 --backlog 200 --count 2000",
    "amqp quorum-requeue --count 1000",
    "amqp delay-random --count 2000",
    "amqp reply --count 2000",
    "amqp get --count 300",
    "amqp stream-replay --subscribers 5 --count 5000",
    "mqtt mqtt-fanout-100 --subscribers 20 --count 2000",
    "mqtts mqtt-durable --count 2000",
    "mqtt+ws --mqtt-version 5 --qos 2 --confirms 100 --durable --count 500",
    "mqtt+wss --mqtt-version 5 --qos 1 --confirms 100 --consumers 3 --count 2000",
    "stomp stomp-fanout-100-ack --subscribers 10 --count 500",
    "stomps stomp-durable --count 2000",
    "stomp+wss stomp-pipe-64k --count 100",
    // More than the memory limit waits for a subscriber that reads nothing until the end.
    "amqp stalled --queues 2 --size 64KiB --window 50 --count 2500",
];

/// Sets up the shovel, which reaches its destination through the port.
pub fn prepare(rig: &Rig) {
    let (api, url) = (rig.broker.api(), rig.broker.url());
    let value = json!({
        "src-uri": "amqp://", "src-queue": "shovel.from", "dest-uri": url, "dest-queue": "shovel.to",
    });
    api.put("/api/parameters/shovel/%2F/steady", json!({"value": value}));
    eventually("the shovel runs", || api.get("/api/shovels")[0]["state"] == "running");
}

pub fn start_steady(rig: &Rig) -> Vec<Load<'_>> {
    STEADY.iter().map(|line| rig.load(&format!("{line} --duration 7d"))).collect()
}

pub fn bursts(rig: &Rig) -> Vec<Job<'_>> {
    BURSTS.iter().map(|line| Box::new(move || rig.load(line).finish()) as Job).collect()
}
