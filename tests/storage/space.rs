//! Disk space and descriptors come back while the broker runs.

use crate::files::{files, used_bytes};
use crate::ledger::Ledger;
use crate::publisher::Publisher;
use crate::support::frames::{self, DURABLE, PERSISTENT, TRANSIENT};
use crate::support::{Broker, eventually};
use crate::{KIB, MIB};

#[track_caller]
fn await_space(broker: &Broker) {
    eventually("the space is back", || used_bytes(broker) < 8 * MIB);
    // A removed file keeps its space for as long as it is open.
    eventually("no removed file is open", || {
        let mut open = broker.descriptors().into_iter();
        open.all(|path| !path.starts_with(broker.data_dir()) || path.exists())
    });
}

#[test]
fn space_comes_back_after_a_drain_a_purge_and_a_delete() {
    for restarted in [false, true] {
        let (mut broker, ledger) = (Broker::start(2, &[]), Ledger::default());
        let mut publisher = Publisher::new(&broker, &ledger);
        for queue in ["drained", "purged", "deleted"] {
            ledger.declare(&mut publisher.client, queue, DURABLE);
            publisher.publish(queue, PERSISTENT, 100, 100 * KIB);
        }
        publisher.publish("purged", TRANSIENT, 100, 100 * KIB);
        drop(publisher);
        if restarted {
            broker.stop();
            broker.restart(3, &[]);
        }
        assert!(used_bytes(&broker) > 28 * MIB);
        let mut client = broker.client();
        ledger.drain(&mut client, "drained");
        client.call(1, frames::purge("purged"));
        client.call(1, frames::delete("deleted"));
        await_space(&broker);
    }
}

#[test]
fn space_comes_back_from_segments_that_several_shards_have_read() {
    let (mut broker, ledger) = (Broker::start(1, &[]), Ledger::default());
    let queues = ["one", "two", "three"];
    ledger.declare_fanout(&mut broker.client(), "all", &queues);
    Publisher::new(&broker, &ledger).publish("all", PERSISTENT, 100, 100 * KIB);
    broker.stop();
    broker.restart(3, &[]);
    queues.iter().for_each(|queue| assert_eq!(ledger.drain(&mut broker.client(), queue), 100));
    await_space(&broker);
}

#[test]
fn a_slow_queue_with_a_message_in_every_segment_does_not_hold_the_space() {
    let (mut broker, ledger) = (Broker::start(1, &[]), Ledger::default());
    let mut publisher = Publisher::new(&broker, &ledger);
    ledger.declare(&mut publisher.client, "slow", DURABLE);
    ledger.declare(&mut publisher.client, "fast", DURABLE);
    for _ in 0..100 {
        let frames = [("slow", 100), ("fast", 100 * KIB), ("fast", 100 * KIB)]
            .map(|(queue, len)| publisher.enter(queue, PERSISTENT, len));
        publisher.client.write(&frames.concat());
    }
    publisher.await_confirms();
    ledger.drain(&mut broker.client(), "fast");
    await_space(&broker);
    broker.kill();
    broker.restart(2, &[]);
    ledger.audit_all(&broker);
}

#[test]
fn many_queues_share_a_few_files_and_one_copy_of_a_backlog() {
    let (broker, ledger) = (Broker::start(1, &[]), Ledger::default());
    let queues: Vec<_> = (0..100).map(|index| format!("queue-{index}")).collect();
    let queues: Vec<_> = queues.iter().map(String::as_str).collect();
    ledger.declare_fanout(&mut broker.client(), "all", &queues);
    Publisher::new(&broker, &ledger).publish("all", PERSISTENT, 3000, 4 * KIB);
    eventually("it takes under three copies", || used_bytes(&broker) < 3 * 3000 * 4 * KIB);
    assert!(files(&broker, "").len() < 30);
    ledger.audit(&broker, queues[99]);
}
