//! Data folders written by earlier releases open, with exactly what they held.
//!
//! Each folder in `tests/fixtures` has an archive, and a list of the messages that it must give.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use shardmq::amqp::{Method, Properties, TableBuf, Value};

use crate::support::frames::{self, AUTO_DELETE, DURABLE, PASSIVE, PERSISTENT, PLAIN, TRANSIENT};
use crate::support::{Broker, Client};

const ARCHIVE: &str = "data.tar.gz";
const LIST: &str = "messages.txt";
const QUEUES: [&str; 5] = ["orders", "audit", "mixed", "purged", "reborn"];

/// Content type `text/plain`, and persistent.
const TYPED: &[u8] = b"\x90\x00\x0atext/plain\x02";

/// Persistent, with an empty table of headers.
const NOTED: &[u8] = b"\x30\x00\0\0\0\0\x02";
/// The same as it is published, with a `BCC` of `x`, which the broker keeps as a note.
const BLIND: &[u8] = b"\x30\x00\0\0\0\x0f\x03BCCA\0\0\0\x06S\0\0\0\x01x\x02";

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

fn tar(action: &str, archive: &Path, broker: &Broker) {
    let mut tar = Command::new("tar");
    tar.args([action, "--gzip", "--numeric-owner", "--no-same-owner", "--file"]).arg(archive);
    assert!(tar.arg("-C").arg(broker.data_dir()).arg(".").status().unwrap().success());
}

fn line(
    queue: &str,
    redelivered: bool,
    address: [&str; 2],
    properties: &[u8],
    body: &[u8],
) -> String {
    let properties: String = properties.iter().map(|byte| format!("{byte:02x}")).collect();
    let (len, sum) = (body.len(), crc32fast::hash(body));
    format!("{queue} redelivered={redelivered} {address:?} {properties} {len} {sum:08x}\n")
}

/// Empties the queues.
fn list(client: &mut Client) -> String {
    let mut lines = String::new();
    for queue in QUEUES {
        for got in client.drain(queue) {
            let Method::BasicGetOk { exchange, routing_key, .. } = got.method() else { panic!() };
            let address = [exchange, routing_key].map(|name| str::from_utf8(name).unwrap());
            lines += &line(queue, got.redelivered(), address, &got.properties, &got.body);
        }
    }
    lines
}

fn arguments() -> TableBuf {
    TableBuf::new().with("x-queue-type", Value::LongStr(b"classic"))
}

fn check_definitions(client: &mut Client) {
    for (exchange, kind, flags) in EXCHANGES {
        client.call(1, frames::declare_exchange(exchange, "", PASSIVE));
        client.call(1, frames::declare_exchange(exchange, kind, flags));
    }
    client.call(1, frames::declare_with("audit", DURABLE, arguments().as_table()));
    for gone in ["deleted", "transient"] {
        assert_eq!(client.refused(frames::declare(gone, PASSIVE)).code, 404);
    }
    for (exchange, key) in [("shop", "order.new"), ("shop", "other"), ("everyone", "")] {
        client.publish(exchange, key, PERSISTENT, b"");
    }
    assert_eq!(QUEUES.map(|queue| client.depth(queue)), [1, 2, 1, 1, 0]);
}

const EXCHANGES: [(&str, &str, u8); 2] =
    [("shop", "topic", DURABLE), ("everyone", "fanout", DURABLE | AUTO_DELETE)];

/// A priority queue, and a quorum queue whose one message has been given back twice.
fn write_lanes_and_counts(client: &mut Client) {
    let ranked = TableBuf::new().with("x-max-priority", Value::I32(5));
    let counted = TableBuf::new().with("x-queue-type", "quorum".into());
    for (queue, arguments) in [("ranked", ranked), ("counted", counted)] {
        client.call(1, frames::declare_with(queue, DURABLE, arguments.as_table()));
    }
    for digit in *b"250" {
        let (delivery_mode, priority) = (Some(2), Some(digit - b'0'));
        let properties = Properties { delivery_mode, priority, ..Properties::default() };
        client.publish("", "ranked", &properties.to_vec(), &[digit]);
    }
    client.publish("", "counted", TRANSIENT, b"twice");
    for _ in 0..2 {
        let delivery_tag = client.get("counted", false).unwrap().tag();
        client.send(1, Method::BasicReject { delivery_tag, requeue: true });
    }
}

fn check_lanes_and_counts(client: &mut Client) {
    assert_eq!(client.drain("ranked").iter().map(|got| got.text()).collect::<String>(), "520");
    let properties = client.get("counted", true).unwrap().properties;
    let headers = Properties::parse(&properties).unwrap().headers.unwrap();
    assert_eq!(headers.get(b"x-delivery-count").and_then(|count| count.as_i64()), Some(2));
}

fn check(fixture: &Path, shards: usize) {
    let mut broker = Broker::stopped();
    fs::create_dir(broker.data_dir()).unwrap();
    tar("--extract", &fixture.join(ARCHIVE), &broker);
    broker.restart(shards, &[]);
    let mut client = broker.client();
    assert_eq!(list(&mut client), fs::read_to_string(fixture.join(LIST)).unwrap(), "{fixture:?}");
    check_definitions(&mut client);
    check_lanes_and_counts(&mut client);
}

#[test]
fn every_fixture_opens_with_exactly_its_content() {
    assert!(fixtures().join("format-1").is_dir());
    for fixture in fs::read_dir(fixtures()).unwrap() {
        let fixture = fixture.unwrap().path();
        [1, 4].into_iter().for_each(|shards| check(&fixture, shards));
    }
}

struct Sent {
    queue: &'static str,
    address: [&'static str; 2],
    properties: &'static [u8],
    body: Vec<u8>,
}

/// Publishes to every queue, and returns the persistent messages in order.
fn publish(client: &mut Client, round: usize) -> Vec<Sent> {
    let routes: [(_, &[_]); 3] = [
        (["shop", "order.new"], &["orders", "audit"]),
        (["everyone", "news"], &["mixed", "purged"]),
        (["", "reborn"], &["reborn"]),
    ];
    let (mut sent, mut frames) = (Vec::new(), Vec::new());
    for index in 0..36 {
        let (address, queues) = routes[index % 3];
        let properties = [PERSISTENT, TYPED, NOTED, TRANSIENT][index / 3 % 4];
        let repeats = [1, 0, 40, 3, 1][index % 5] + if index == 15 { 20_000 } else { 0 };
        let body = format!("round {round} number {index}\n").repeat(repeats).into_bytes();
        let published = if properties == NOTED { BLIND } else { properties };
        frames.extend(frames::message(1, address[0], address[1], published, &body));
        let kept = queues.iter().filter(|_| properties != TRANSIENT);
        sent.extend(kept.map(|queue| Sent { queue, address, properties, body: body.clone() }));
    }
    client.select_confirms();
    client.write(&frames);
    client.await_confirms(36);
    sent
}

/// Two starts with different shard counts, so that the second's records name the first's pages.
#[test]
#[ignore = "writes the fixture of a new format"]
fn write_the_fixture_of_this_format() {
    let mut broker = Broker::start(2, &[]);
    let mut client = broker.client();
    for (exchange, kind, flags) in EXCHANGES {
        client.call(1, frames::declare_exchange(exchange, kind, flags));
    }
    client.call(1, frames::declare_with("audit", DURABLE, arguments().as_table()));
    for queue in QUEUES.into_iter().chain(["deleted"]) {
        client.declare(queue, DURABLE);
    }
    client.declare("transient", PLAIN);
    for (queue, key) in [("orders", "order.*"), ("audit", "#")] {
        client.call(1, frames::bind(queue, "shop", key, PLAIN));
    }
    for queue in ["mixed", "purged", "deleted", "transient"] {
        client.call(1, frames::bind(queue, "everyone", "", PLAIN));
    }
    let mut sent = publish(&mut client, 1);
    write_lanes_and_counts(&mut client);
    client.close();
    broker.stop();

    broker.restart(3, &[]);
    let mut client = broker.client();
    for method in [frames::purge("purged"), frames::delete("deleted"), frames::delete("reborn")] {
        client.call(1, method);
    }
    client.declare("reborn", DURABLE);
    sent.retain(|sent| !["purged", "reborn"].contains(&sent.queue));
    sent.extend(publish(&mut client, 2));
    // Of the first six orders, every other one is acknowledged and the rest are to be redelivered.
    for index in 0..6 {
        let tag = client.get("orders", false).unwrap().tag();
        if index % 2 == 0 {
            client.send(1, frames::ack(tag, false));
        }
    }
    client.close();
    broker.stop();

    let mut lines = String::new();
    for queue in QUEUES {
        for (index, sent) in sent.iter().filter(|sent| sent.queue == queue).enumerate() {
            let delivered = queue == "orders" && index < 6;
            if !delivered || index % 2 == 1 {
                lines += &line(queue, delivered, sent.address, sent.properties, &sent.body);
            }
        }
    }
    let format = fs::read_to_string(broker.data_dir().join("format")).unwrap();
    let fixture = fixtures().join(format!("format-{}", format.split_whitespace().last().unwrap()));
    fs::create_dir(&fixture).expect("a format's fixture is written once");
    tar("--create", &fixture.join(ARCHIVE), &broker);
    fs::write(fixture.join(LIST), lines).unwrap();
    check(&fixture, 2);
}
