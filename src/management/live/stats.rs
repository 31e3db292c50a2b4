//! Figures in RabbitMQ's JSON, where each `name` has its rate in `name_details`.

use serde_json::{Value, json};

use crate::metrics::{Reading, Stat, Traffic};

/// What a queue counts comes first.
const STATS: [(&str, &[Stat]); 12] = [
    ("publish", &[Stat::Publish]),
    ("deliver", &[Stat::Deliver]),
    ("deliver_no_ack", &[Stat::DeliverNoAck]),
    ("get", &[Stat::Get]),
    ("get_no_ack", &[Stat::GetNoAck]),
    ("get_empty", &[Stat::GetEmpty]),
    ("deliver_get", &[Stat::Deliver, Stat::DeliverNoAck, Stat::Get, Stat::GetNoAck]),
    ("ack", &[Stat::Ack]),
    ("redeliver", &[Stat::Redeliver]),
    ("confirm", &[Stat::Confirm]),
    ("return_unroutable", &[Stat::ReturnUnroutable]),
    ("drop_unroutable", &[Stat::DropUnroutable]),
];
const QUEUE_STATS: usize = 9;

pub fn set(object: &mut Value, name: &str, Reading { total, rate }: Reading) {
    object[name] = total.into();
    object[format!("{name}_details")] = json!({"rate": (rate * 100.0).round() / 100.0});
}

pub fn object<'n>(readings: impl IntoIterator<Item = (&'n str, Reading)>) -> Value {
    let mut object = json!({});
    readings.into_iter().for_each(|(name, reading)| set(&mut object, name, reading));
    object
}

pub fn set_depth(object: &mut Value, [ready, unacked]: [Reading; 2]) {
    set(object, "messages", ready + unacked);
    set(object, "messages_ready", ready);
    set(object, "messages_unacknowledged", unacked);
}

pub fn set_octets(object: &mut Value, received: Reading, sent: Reading) {
    set(object, "recv_oct", received);
    set(object, "send_oct", sent);
}

pub fn sum(traffic: &Traffic, stats: &[Stat]) -> Reading {
    stats.iter().fold(Reading::default(), |sum, stat| sum + traffic[*stat])
}

/// What makes up one of the `message_stats`.
pub fn parts_of(name: &str) -> Option<&'static [Stat]> {
    STATS.iter().find(|(known, _)| *known == name).map(|(_, stats)| *stats)
}

pub fn message_stats(traffic: &Traffic) -> Value {
    object(STATS.map(|(name, stats)| (name, sum(traffic, stats))))
}

pub fn queue_message_stats(traffic: &Traffic) -> Value {
    object(STATS[..QUEUE_STATS].iter().map(|(name, stats)| (*name, sum(traffic, stats))))
}
