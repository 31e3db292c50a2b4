//! What the tests of queue arguments share. Queues are dealt to the shards in turn, so on four a
//! dead letter's source and target have different owners.

mod consumers;
mod dead_letters;
mod delays;
mod expiry;
mod limits;
mod priorities;
mod streams;

use shardmq::amqp::{Method, Properties, Table, TableBuf, Value};

use crate::support::frames::*;
use crate::support::{Broker, Client, Received, eventually};

type Arguments<'a> = &'a [(&'a str, Value<'a>)];

const TO_GRAVE: [(&str, Value); 2] = [
    ("x-dead-letter-exchange", Value::LongStr(b"")),
    ("x-dead-letter-routing-key", Value::LongStr(b"grave")),
];
const QUORUM: (&str, Value) = ("x-queue-type", Value::LongStr(b"quorum"));

fn table(arguments: Arguments<'_>) -> TableBuf {
    arguments.iter().copied().collect()
}

fn queue(client: &mut Client, name: &str, arguments: Arguments<'_>) {
    client.call(1, declare_with(name, DURABLE, table(arguments).as_table()));
}

/// A client that has declared `grave`, and `q` with these arguments and dead letters to the grave.
fn with_grave(broker: &Broker, arguments: Arguments<'_>) -> Client {
    let mut client = broker.client();
    client.declare("grave", DURABLE);
    queue(&mut client, "q", &[arguments, &TO_GRAVE].concat());
    client
}

fn send(client: &mut Client, key: &str, properties: Properties<'_>, body: &str) {
    client.publish("", key, &properties.to_vec(), body.as_bytes());
}

fn subscribe(client: &mut Client, queue: &str, prefetch: u16, priority: i32) {
    client.call(1, qos(prefetch, false));
    let arguments = table(&[("x-priority", Value::I32(priority))]);
    let consume = Method::BasicConsume {
        queue: queue.as_bytes(),
        consumer_tag: b"c",
        no_local: false,
        no_ack: false,
        exclusive: false,
        nowait: false,
        arguments: arguments.as_table(),
    };
    client.call(1, consume);
}

const fn reject(delivery_tag: u64, requeue: bool) -> Method<'static> {
    Method::BasicReject { delivery_tag, requeue }
}

/// Takes all of a queue's messages, once it has exactly so many.
#[track_caller]
fn collect(client: &mut Client, queue: &str, count: u32) -> Vec<Received> {
    eventually(&format!("{queue} has {count} messages"), || client.depth(queue) == count);
    client.drain(queue)
}

fn texts(messages: &[Received]) -> Vec<&str> {
    messages.iter().map(Received::text).collect()
}

fn headers(message: &Received) -> Table<'_> {
    Properties::parse(&message.properties).unwrap().headers.unwrap_or_default()
}

/// The queue, reason and count of each entry in a message's history.
fn deaths(message: &Received) -> Vec<String> {
    let history = headers(message).get(b"x-death").unwrap().as_array().unwrap();
    let entries = history.iter().map(|entry| {
        let field = |name: &[u8]| entry.as_table().unwrap().get(name).unwrap();
        let text = |name| str::from_utf8(field(name).as_bytes().unwrap()).unwrap();
        format!("{} {} {}", text(b"queue"), text(b"reason"), field(b"count").as_i64().unwrap())
    });
    entries.collect()
}

/// Waits until the shards' counters of this name add up to `total`.
#[track_caller]
fn await_count(broker: &Broker, counter: &str, total: u64) {
    await_sum(broker, &format!("{counter}_total"), total);
}

#[track_caller]
fn await_sum(broker: &Broker, series: &str, total: u64) {
    let prefix = format!("shardmq_{series}{{");
    eventually(&format!("{series} is {total}"), || {
        let page = broker.metrics();
        let samples = page.lines().filter(|line| line.starts_with(&prefix));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum::<u64>()
            == total
    });
}
