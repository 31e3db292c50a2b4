//! Messages that expire, overflow, die or are delayed: across crashes and restarts, and from disk.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use shardmq::amqp::{Method, Properties, TableBuf, Value};

use crate::KIB;
use crate::ledger::body;
use crate::load::KillOnPanic;
use crate::memory::{LIMIT, assert_stayed_under};
use crate::support::frames::{self, DURABLE, NO_ACK, PERSISTENT, PLAIN};
use crate::support::{Broker, Client, Received, eventually};

const LEN: usize = 16 * KIB;

fn number(name: &str, value: i64) -> TableBuf {
    TableBuf::new().with(name, Value::I64(value))
}

fn dying_into(queue: &str, arguments: TableBuf) -> TableBuf {
    let arguments = arguments.with("x-dead-letter-exchange", "".into());
    arguments.with("x-dead-letter-routing-key", queue.into())
}

fn quorum(arguments: TableBuf) -> TableBuf {
    arguments.with("x-queue-type", "quorum".into())
}

fn declare(client: &mut Client, queue: &str, arguments: TableBuf) {
    client.call(1, frames::declare_with(queue, DURABLE, arguments.as_table()));
}

/// Declares the exchange `later`, which passes everything to `queue`.
fn declare_delayed(client: &mut Client, queue: &str) {
    let table = TableBuf::new().with("x-delayed-type", "fanout".into());
    let mut method = frames::declare_exchange("later", "x-delayed-message", DURABLE);
    if let Method::ExchangeDeclare { arguments, .. } = &mut method {
        *arguments = table.as_table();
    }
    client.call(1, method);
    client.call(1, frames::bind(queue, "later", "", PLAIN));
}

fn persistent(properties: Properties<'_>) -> Vec<u8> {
    Properties { delivery_mode: Some(2), ..properties }.to_vec()
}

fn delayed_by(ms: i64) -> Vec<u8> {
    persistent(Properties { headers: Some(number("x-delay", ms).as_table()), ..Default::default() })
}

fn identify(delivery: &Received) -> usize {
    let number = u64::from_be_bytes(*delivery.body.first_chunk().unwrap()) as usize;
    assert!(delivery.body == body(number, delivery.body.len()), "{number} has changed");
    number
}

/// For a broker with two shards.
fn await_delayed(broker: &Broker, count: i64) {
    let on = |shard| broker.metric(&format!("shardmq_messages_delayed{{shard=\"{shard}\"}}"));
    eventually("the rest has left the exchange", || on(0) + on(1) == count);
}

/// Publishes from the number `first` on until the broker is gone. Returns those that it confirmed.
fn publish(mut client: Client, first: usize, progress: &AtomicUsize) -> std::ops::Range<usize> {
    let (mut sent, mut confirmed) = (0, 0);
    loop {
        let batch = (first + sent..first + sent + 20).flat_map(|number| {
            let (exchange, properties) = match number % 2 {
                0 => ("", PERSISTENT.to_vec()),
                _ => ("later", delayed_by(number as i64 * 7919 % 400)),
            };
            frames::message(1, exchange, "expiring", &properties, &body(number, 8 + number % 900))
        });
        let written = client.socket().write_all(&batch.collect::<Vec<_>>()).is_ok();
        sent += 20;
        while !written || sent - confirmed > 200 {
            match client.receive().as_ref().map(Received::method) {
                Some(Method::BasicAck { delivery_tag, .. }) => confirmed = delivery_tag as usize,
                Some(other) => panic!("{other:?}"),
                None => return first..first + confirmed,
            }
            progress.store(confirmed, Relaxed);
        }
    }
}

fn give_back_all(mut client: Client, requeue: bool) {
    while let Some(delivery) = client.find(|received| received.name() == "basic.deliver") {
        let nack = Method::BasicNack { delivery_tag: delivery.tag(), multiple: false, requeue };
        _ = client.socket().write_all(&frames::method(1, nack));
    }
}

#[test]
fn kills_while_messages_die_from_shard_to_shard_lose_nothing() {
    let mut broker = Broker::start(3, &[]);
    let mut client = broker.client();
    let insistent = quorum(number("x-delivery-limit", 1))
        .with("x-overflow", "reject-publish".into())
        .with("x-dead-letter-strategy", "at-least-once".into());
    declare(&mut client, "expiring", dying_into("short", number("x-message-ttl", 20)));
    declare(&mut client, "short", dying_into("rejected", number("x-max-length", 10)));
    declare(&mut client, "rejected", dying_into("poisoned", number("x-max-priority", 3)));
    declare(&mut client, "poisoned", dying_into("end", insistent));
    declare(&mut client, "end", TableBuf::new());
    declare_delayed(&mut client, "expiring");

    let mut owed = BTreeSet::new();
    for (round, shards) in [2, 4, 1, 3].into_iter().enumerate() {
        let (mut publisher, progress) = (broker.client(), &AtomicUsize::new(0));
        publisher.select_confirms();
        let consumers = [("rejected", false), ("poisoned", true)].map(|(queue, requeue)| {
            let mut client = broker.client();
            client.call(1, frames::qos(200, false));
            client.call(1, frames::consume(queue, "", PLAIN));
            (client, requeue)
        });
        thread::scope(|scope| {
            let broker = KillOnPanic(&mut broker);
            let confirmed = scope.spawn(move || publish(publisher, round << 32, progress));
            for (client, requeue) in consumers {
                scope.spawn(move || give_back_all(client, requeue));
            }
            let poisoned = "rabbitmq_global_messages_dead_lettered_delivery_limit_total";
            eventually("messages go the whole way", || {
                progress.load(Relaxed) >= 2000 && broker.0.metric(poisoned) > 0
            });
            broker.0.kill();
            owed.extend(confirmed.join().unwrap());
        });
        broker.restart(shards, &[]);
    }

    let mut client = broker.client();
    for queue in ["short", "rejected", "poisoned", "end"] {
        client.call(1, frames::consume(queue, "", NO_ACK));
    }
    while !owed.is_empty() {
        owed.remove(&identify(&client.delivery()));
    }
}

#[test]
fn deadlines_priorities_and_delivery_counts_outlive_a_restart_on_other_shards() {
    let (mut broker, began) = (Broker::start(2, &[]), Instant::now());
    let mut client = broker.client();
    declare(&mut client, "brief", dying_into("end", number("x-message-ttl", 2000)));
    declare(&mut client, "lasting", number("x-message-ttl", (1 << 32) + 1));
    declare(&mut client, "ranked", number("x-max-priority", 9));
    declare(&mut client, "counted", dying_into("poisoned", quorum(number("x-delivery-limit", 3))));
    declare(&mut client, "poisoned", quorum(TableBuf::new()));
    declare(&mut client, "end", TableBuf::new());
    declare_delayed(&mut client, "end");

    client.select_confirms();
    client.publish("", "brief", PERSISTENT, &body(0, 8));
    client.publish("later", "", &delayed_by((1 << 32) + 1), &body(1, 8));
    client.publish("later", "", &delayed_by(2000), &body(2, 8));
    client.publish("", "lasting", PERSISTENT, &body(3, 8));
    client.publish("", "counted", frames::TRANSIENT, &body(4, 8));
    for (number, priority) in [1, 9, 0, 200, 1].into_iter().enumerate() {
        let properties = persistent(Properties { priority: Some(priority), ..Default::default() });
        client.publish("", "ranked", &properties, &body(number, 8));
    }
    client.await_confirms(10);
    client.close();

    for (earlier, shards) in (0..).zip([3, 1, 4, 2]) {
        let mut client = broker.client();
        let got = client.get("counted", false).unwrap();
        let headers = Properties::parse(&got.properties).unwrap().headers;
        let count = headers.and_then(|headers| headers.get(b"x-delivery-count")?.as_i64());
        assert_eq!(count.unwrap_or(0), earlier);
        client.close();
        if shards % 2 == 0 {
            broker.kill()
        } else {
            broker.stop()
        }
        broker.restart(shards, &[]);
    }

    let mut client = broker.client();
    let mut numbers = |queue| Vec::from_iter(client.drain(queue).iter().map(identify));
    assert_eq!(numbers("ranked"), [1, 3, 0, 4, 2]);
    assert_eq!(["counted", "poisoned", "lasting"].map(numbers), [vec![], vec![4], vec![3]]);
    client.call(1, frames::consume("end", "", NO_ACK));
    // A kill may repeat one that was on its way.
    let mut owed = BTreeSet::from([0, 2]);
    while !owed.is_empty() {
        let number = identify(&client.delivery());
        assert!(number != 1 && began.elapsed() >= Duration::from_secs(2), "{number} is early");
        owed.remove(&number);
    }
    await_delayed(&broker, 1);
}

/// Sends twice the memory limit, each message as `address` says, and returns how many that is.
fn flood(client: &mut Client, address: impl Fn(usize) -> (&'static str, String, Vec<u8>)) -> usize {
    let count = 2 * LIMIT / LEN;
    client.select_confirms();
    for number in 0..count {
        let (exchange, key, properties) = address(number);
        client.publish(exchange, &key, &properties, &body(number, LEN));
    }
    client.await_confirms(count as u64);
    count
}

/// A broker that is short of memory, and has the queue `end`.
fn cramped() -> (Broker, Client) {
    let broker = Broker::start(2, &["--memory-limit", &LIMIT.to_string()]);
    let mut client = broker.client();
    declare(&mut client, "end", TableBuf::new());
    (broker, client)
}

fn receive(client: &mut Client, count: usize) -> Vec<usize> {
    client.call(1, frames::consume("end", "", NO_ACK));
    (0..count).map(|_| identify(&client.delivery())).collect()
}

#[test]
fn backlogs_that_all_expire_at_once_are_dead_lettered_in_order_within_the_memory_limit() {
    const QUEUES: usize = 32;
    let (broker, mut client) = cramped();
    for queue in 0..QUEUES {
        declare(&mut client, &queue.to_string(), dying_into("end", TableBuf::new()));
        client.publish("", &queue.to_string(), PERSISTENT, b"holds up those behind it");
    }
    let brief = persistent(Properties { expiration: Some(b"1"), ..Default::default() });
    let count = flood(&mut client, |number| ("", (number % QUEUES).to_string(), brief.clone()));
    (0..QUEUES).for_each(|queue| drop(client.get(&queue.to_string(), true).unwrap()));
    let mut arrived = receive(&mut client, count);
    arrived.sort_by_key(|number| number % QUEUES);
    assert!(arrived.into_iter().eq((0..QUEUES).flat_map(|first| (first..count).step_by(QUEUES))));
    assert_stayed_under(LIMIT, &broker);
}

#[test]
fn a_backlog_overflows_from_disk_in_order_within_the_memory_limit() {
    let (broker, mut client) = cramped();
    declare(&mut client, "full", dying_into("end", number("x-max-length-bytes", LIMIT as i64)));
    let count = flood(&mut client, |_| ("", "full".into(), PERSISTENT.to_vec()));
    assert!(receive(&mut client, count / 2).into_iter().eq(0..count / 2));
    assert_eq!(client.depth("full") as usize, count / 2);
    assert_stayed_under(LIMIT, &broker);
}

#[test]
fn a_backlog_of_mixed_delays_arrives_once_within_the_memory_limit() {
    let (broker, mut client) = cramped();
    declare_delayed(&mut client, "end");
    let delay = |number: usize| delayed_by(3000 + number as i64 * 7919 % 3000);
    let count = flood(&mut client, |number| ("later", String::new(), delay(number)));
    let mut arrived = receive(&mut client, count);
    arrived.sort_unstable();
    assert!(arrived.into_iter().eq(0..count));
    await_delayed(&broker, 0);
    assert_stayed_under(LIMIT, &broker);
}
