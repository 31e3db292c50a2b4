//! Resident memory stays under `--memory-limit`, and everything still arrives in order.

use std::io::{ErrorKind, Write};
use std::thread;

use shardmq::amqp::Method;

use crate::ledger::Ledger;
use crate::publisher::Publisher;
use crate::support::frames::{
    self, DURABLE, EXCLUSIVE, Flags, NO_ACK, PERSISTENT, PLAIN, TRANSIENT,
};
use crate::support::{Broker, Client, eventually};
use crate::{KIB, MIB};

/// The broker allows a quarter of its limit for code, and an unoptimised build has 30 MiB of it.
pub const LIMIT: usize = if cfg!(debug_assertions) { 128 * MIB } else { 64 * MIB };
const LEN: usize = 16 * KIB;
/// Each queue gets the limit's worth, so each kind has to page.
const COUNT: usize = LIMIT / LEN;

const KINDS: [(&str, Flags, &[u8]); 3] = [
    ("durable", DURABLE, PERSISTENT),
    ("transient", PLAIN, TRANSIENT),
    ("exclusive", EXCLUSIVE, PERSISTENT),
];

fn start(limit: usize) -> (Broker, Ledger) {
    (Broker::start(2, &["--memory-limit", &limit.to_string()]), Ledger::default())
}

/// Checks the most that has ever been resident, as the kernel counts it.
#[track_caller]
pub fn assert_stayed_under(limit: usize, broker: &Broker) {
    let peak = broker.status_bytes("VmHWM");
    assert!(peak < limit, "{} MiB were resident, with a limit of {}", peak / MIB, limit / MIB);
}

/// A queue of each kind, and the connection that declared it.
fn owners(broker: &Broker, ledger: &Ledger) -> [(Client, &'static str); 3] {
    KINDS.map(|(queue, flags, _)| {
        let mut client = broker.client();
        ledger.declare(&mut client, queue, flags);
        (client, queue)
    })
}

/// Fills the queues at once, as fast as the broker reads.
fn flood(broker: &Broker, ledger: &Ledger) {
    thread::scope(|scope| {
        for (queue, _, properties) in KINDS {
            let mut publisher = Publisher::new(broker, ledger);
            scope.spawn(move || {
                assert!((0..COUNT / 64).all(|_| publisher.send(queue, properties, 64, LEN)));
                publisher.await_confirms();
            });
        }
    });
}

fn receive(client: &mut Client, queue: &str, ledger: &Ledger) {
    let arrived: Vec<_> = (0..COUNT).map(|_| ledger.identify(queue, &client.delivery())).collect();
    ledger.reconcile(queue, &arrived);
}

#[test]
fn with_publishers_faster_than_the_disk_and_consumers_that_stall() {
    let (broker, ledger) = start(LIMIT);
    let mut owners = owners(&broker, &ledger);
    for (client, queue) in &mut owners {
        client.call(1, frames::consume(queue, "", NO_ACK));
    }
    flood(&broker, &ledger);
    owners.iter_mut().for_each(|(client, queue)| receive(client, queue, &ledger));
    assert_stayed_under(LIMIT, &broker);
}

#[test]
fn with_unlimited_prefetch_and_no_acks() {
    let (broker, ledger) = start(LIMIT);
    let mut owners = owners(&broker, &ledger);
    thread::scope(|scope| {
        for (client, queue) in &mut owners {
            client.call(1, frames::consume(queue, "", PLAIN));
            scope.spawn(|| receive(client, queue, &ledger));
        }
        flood(&broker, &ledger);
    });
    for (client, queue) in &mut owners {
        client.send(1, Method::BasicNack { delivery_tag: 0, multiple: true, requeue: true });
        receive(client, queue, &ledger);
    }
    assert_stayed_under(LIMIT, &broker);
}

#[test]
fn with_many_queues_that_each_hold_little() {
    let (broker, ledger) = start(LIMIT);
    let mut publisher = Publisher::new(&broker, &ledger);
    let queues: Vec<_> = (0..90).map(|index| (index.to_string(), KINDS[index % 3])).collect();
    for (queue, (_, flags, _)) in &queues {
        ledger.declare(&mut publisher.client, queue, *flags);
    }
    let mut flooder = Publisher::new(&broker, &ledger);
    for _ in 0..COUNT / 64 {
        assert!(queues.iter().all(|(queue, kind)| flooder.send(queue, kind.2, 1, LEN)));
    }
    flooder.await_confirms();
    for (queue, _) in &queues {
        assert_eq!(ledger.drain(&mut publisher.client, queue), COUNT / 64);
    }
    assert_stayed_under(LIMIT, &broker);
}

#[test]
fn with_open_transactions_of_which_the_excess_is_refused() {
    let (broker, ledger) = start(LIMIT);
    let transactions = (0..24).map(|index| {
        let (mut client, (_, flags, properties)) = (broker.client(), KINDS[index % 3]);
        let queue = index.to_string();
        ledger.declare(&mut client, &queue, flags);
        client.call(1, Method::TxSelect {});
        let messages = (0..COUNT / 16).map(|_| ledger.enter(&queue, properties, LEN));
        let (numbers, frames): (Vec<_>, Vec<_>) = messages.unzip();
        client.write(&frames.concat());
        client.send(1, frames::qos(0, false));
        let answer = client.find(|got| !got.name().starts_with("connection.")).unwrap();
        (client, queue, numbers, answer.closed())
    });
    let mut committed = 0;
    for (mut client, queue, numbers, closed) in transactions.collect::<Vec<_>>() {
        if let Some(closed) = closed {
            assert!(closed.code == 406 && closed.text.contains("too large"), "{closed:?}");
            client.open_channel(2);
            let declared = client.call(2, frames::declare(&queue, frames::PASSIVE));
            assert!(matches!(declared.method(), Method::QueueDeclareOk { message_count: 0, .. }));
        } else {
            client.call(1, Method::TxCommit {});
            numbers.into_iter().for_each(|number| ledger.confirm(number));
            ledger.receive_all(&mut client, &queue);
            committed += 1;
        }
    }
    assert!(committed >= 3, "{committed}");
    assert_stayed_under(LIMIT, &broker);
}

#[test]
fn with_many_connections_that_have_each_sent_part_of_a_huge_message() {
    let limit = LIMIT + 64 * MIB;
    let (broker, ledger) = start(limit);
    let mut owner = broker.client();
    let queues: Vec<_> = (0..32).map(|index| (index.to_string(), KINDS[index % 3])).collect();
    let senders = queues.iter().map(|(queue, (_, flags, properties))| {
        ledger.declare(&mut owner, queue, *flags);
        let mut publisher = Publisher::new(&broker, &ledger);
        let frames = publisher.enter(queue, properties, limit / 16);
        publisher.client.socket().set_nonblocking(true).unwrap();
        (publisher, frames, 0)
    });
    let mut senders: Vec<_> = senders.collect();
    eventually("the broker takes no more", || {
        let mut stuck = true;
        for (publisher, frames, sent) in &mut senders {
            match publisher.client.socket().write(&frames[*sent..frames.len() - 100]) {
                Ok(count) => (*sent, stuck) = (*sent + count, stuck && count == 0),
                Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
            }
        }
        stuck && broker.metric("shardmq_allocated_bytes") as usize > limit / 4
    });

    let mut bystander = Publisher::new(&broker, &ledger);
    ledger.declare(&mut bystander.client, "small", DURABLE);
    bystander.publish("small", PERSISTENT, 10, 100);

    thread::scope(|scope| {
        for (mut publisher, frames, sent) in senders {
            scope.spawn(move || {
                publisher.client.socket().set_nonblocking(false).unwrap();
                publisher.client.write(&frames[sent..]);
                publisher.await_confirms();
            });
        }
    });
    queues.iter().for_each(|(queue, _)| assert_eq!(ledger.drain(&mut owner, queue), 1));
    assert_stayed_under(limit, &broker);
}
