//! A disk that fails, or is full.

use std::time::Duration;

use fastrand::Rng;

use super::crashes::survives_a_power_cut;
use super::ledger::Fate;
use super::model::Broker;
use super::{seeds, workload};
use crate::ids::QueueId;
use crate::store::fake::Faults;

pub fn fill_disk(broker: &Broker) {
    let capacity_bytes = Some(broker.disk.used_bytes());
    broker.disk.set_faults(Faults { capacity_bytes, ..Faults::default() });
}

pub fn publish_until_refused(broker: &mut Broker, queue: u64) {
    let nacks = broker.nacks;
    for _ in 0..100 {
        broker.publish_to(queue, 3);
        broker.settle();
        if broker.nacks > nacks {
            return;
        }
    }
    panic!("the disk never refused");
}

fn assert_resumed(broker: &mut Broker) {
    let nacks = broker.nacks;
    broker.publish_to(0, 3);
    broker.settle();
    assert_eq!((broker.nacks, broker.unanswered()), (nacks, 0));
    assert!(broker.shards.iter().all(|shard| !shard.store.is_failing()));
    survives_a_power_cut(broker);
}

fn run_with(faults: Faults) {
    let mut nacks = 0;
    for seed in seeds(3) {
        let mut random = Rng::with_seed(seed);
        let mut broker = Broker::new(seed, 1 + seed as usize % 2, 4);
        broker.disk.set_faults(faults);
        workload::run(&mut broker, &mut random, 700, &mut |broker| {
            if broker.disk.steps() % 11 == 0 {
                survives_a_power_cut(broker);
            }
        });
        broker.settle();
        assert_eq!(broker.unanswered(), 0);
        nacks += broker.nacks;

        // What was refused has been tried again, so the disk ends up with exactly what is queued.
        broker.disk.set_faults(Faults::default());
        assert!(broker.wait(60));
        broker.evict_all();
        broker.settle();
        assert!(broker.shards.iter().all(|shard| shard.store.resident_weight() == 0));
        assert!(broker.shards.iter().all(|shard| shard.store.unwritten_bytes() == 0));
        broker.unreadable.clear();
        let mut queued = broker.read_all();
        assert!(broker.unreadable.is_empty());
        queued.values_mut().for_each(|labels| labels.retain(|label| label.persistent));
        assert_eq!(broker.after_power_cut(seed, 2).unwrap().read_all(), queued);
    }
    assert!(nacks > 0);
}

#[test]
fn failed_and_short_writes_lose_nothing_and_are_made_good() {
    run_with(Faults { io_error: 0.03, short_write: 0.3, ..Faults::default() });
}

#[test]
fn a_lack_of_space_at_any_write_loses_nothing() {
    run_with(Faults { no_space: 0.08, short_write: 0.3, ..Faults::default() });
}

#[test]
fn a_disk_that_keeps_filling_up_loses_nothing() {
    run_with(Faults { capacity_bytes: Some(400 << 10), ..Faults::default() });
}

#[test]
fn a_broken_disk_fails_barriers_at_once_and_is_retried_with_back_off() {
    let mut broker = Broker::new(1, 1, 1);
    broker.disk.set_faults(Faults { io_error: 1.0, ..Faults::default() });
    publish_until_refused(&mut broker, 0);
    let steps = broker.disk.steps();
    broker.publish_to(0, 1);
    broker.turn();
    assert_eq!((broker.nacks, broker.disk.steps()), (2, steps));
    assert!(!broker.wait(60) && broker.disk.steps() < steps + 200);
    assert!(broker.shards[0].store.is_failing());
    broker.disk.set_faults(Faults::default());
    broker.wait(2);
    assert_resumed(&mut broker);
}

#[test]
fn a_store_closes_on_a_broken_disk_without_claiming_a_clean_stop() {
    let mut broker = Broker::new(1, 1, 1);
    broker.publish_to(0, 2);
    broker.settle();
    broker.disk.set_faults(Faults { io_error: 1.0, ..Faults::default() });
    broker.shut_down();
    assert_eq!(broker.after_power_cut(1, 1).unwrap().queues[&QueueId(0)].delivered_below, 2);
}

/// Queue 0 has a few messages, and queue 1 a backlog. With `spread`, the few are in every segment.
fn full_broker(spread: bool) -> Broker {
    let mut broker = Broker::new(1, 1, 3);
    for round in 0..60 {
        if round == 0 || (spread && round % 2 == 0) {
            broker.publish_to(0, 1);
        }
        broker.publish_to(1, 10);
        broker.settle();
    }
    assert!(broker.wait(30));
    fill_disk(&broker);
    publish_until_refused(&mut broker, 2);
    assert!(!broker.wait(10));
    broker
}

#[test]
fn draining_frees_a_full_disk_even_with_refused_messages_waiting() {
    for spread in [false, true] {
        let mut broker = full_broker(spread);
        assert!(broker.ledger.0.values().any(|fate| *fate == Fate::Unconfirmed));
        broker.remove(QueueId(1), 0..500, false);
        assert!(broker.wait_watching(Duration::from_secs(60), &mut survives_a_power_cut));
        assert_resumed(&mut broker);
    }
}

#[test]
fn deleting_a_queue_frees_a_full_disk_and_keeps_a_copy_that_was_not_yet_written() {
    let mut broker = full_broker(false);
    broker.copy(QueueId(0), 0);
    broker.delete(QueueId(1));
    assert!(broker.wait_watching(Duration::from_secs(60), &mut survives_a_power_cut));
    assert_resumed(&mut broker);
}

#[test]
fn a_disk_can_fill_and_be_drained_again_and_again() {
    let mut broker = full_broker(false);
    for _ in 0..4 {
        broker.purge(1);
        assert!(broker.wait(60));
        assert_resumed(&mut broker);
        for _ in 0..100 {
            broker.publish_to(1, 10);
            broker.wait(1);
            if broker.shards[0].store.is_failing() {
                break;
            }
        }
        assert!(broker.shards[0].store.is_failing());
    }
}

#[test]
fn acks_are_kept_on_a_full_disk_and_the_broker_restarts_on_it() {
    let mut broker = full_broker(false);
    broker.remove(QueueId(1), 0..3, false);
    broker.wait(5);
    fill_disk(&broker);
    broker.disk.power_cut();
    let mut broker = broker.successor(broker.disk.clone(), 1).unwrap();
    assert_eq!(broker.queues[&QueueId(1)].runs.keys().next(), Some(&3));
    broker.purge(1);
    assert!(broker.wait(60));
    assert_resumed(&mut broker);
}
