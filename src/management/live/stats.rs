//! Figures in RabbitMQ's JSON, where each `name` has its rate in `name_details`.

use crate::management::object::Object;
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

pub fn put(out: &mut Object<'_>, name: &str, Reading { total, rate }: Reading) {
    out.put(name, total);
    out.nest(&[name, "_details"].concat(), |out| out.put("rate", (rate * 100.0).round() / 100.0));
}

pub fn put_depth(out: &mut Object<'_>, [ready, unacked]: [Reading; 2]) {
    put(out, "messages", ready + unacked);
    put(out, "messages_ready", ready);
    put(out, "messages_unacknowledged", unacked);
}

pub fn put_octets(out: &mut Object<'_>, received: Reading, sent: Reading) {
    put(out, "recv_oct", received);
    put(out, "send_oct", sent);
}

pub fn sum(traffic: &Traffic, stats: &[Stat]) -> Reading {
    stats.iter().fold(Reading::default(), |sum, stat| sum + traffic[*stat])
}

/// What makes up one of the `message_stats`.
pub fn parts_of(name: &str) -> Option<&'static [Stat]> {
    STATS.iter().find(|(known, _)| *known == name).map(|(_, stats)| *stats)
}

pub fn put_traffic(out: &mut Object<'_>, traffic: &Traffic) {
    put_stats(out, &STATS, traffic);
}

pub fn put_queue_traffic(out: &mut Object<'_>, traffic: &Traffic) {
    put_stats(out, &STATS[..QUEUE_STATS], traffic);
}

fn put_stats(out: &mut Object<'_>, all: &[(&str, &[Stat])], traffic: &Traffic) {
    out.nest("message_stats", |out| {
        all.iter().for_each(|(name, stats)| put(out, name, sum(traffic, stats)));
    });
}
