//! MQTT, packet by packet.

mod access;
mod bad_input;
mod client;
mod delivery;
mod exactly_once;
mod failing_disk;
mod fixtures;
mod retained;
mod sessions;

use crate::support::Broker;

const FLAGS: [&str; 1] = ["--mqtt=127.0.0.1:0"];

fn start() -> Broker {
    start_with(&[])
}

fn start_with(flags: &[&str]) -> Broker {
    Broker::start(3, &[&FLAGS, flags].concat())
}

/// `kill -9`, and a start with another number of shards.
fn crash(broker: &mut Broker) {
    broker.kill();
    broker.restart(2, &FLAGS);
}

fn queue_names(broker: &Broker) -> Vec<String> {
    let queues = broker.api().get("/api/queues");
    queues.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().into()).collect()
}
