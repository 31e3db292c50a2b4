//! Power cuts and kills.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::model::Broker;
use super::{seeds, workload};
use crate::ids::QueueId;
use crate::store::FileName;
use crate::store::fake::Faults;

/// Cuts the power to a copy of the disk, and recovers it with one to three shards.
pub fn survives_a_power_cut(broker: &Broker) {
    let step = broker.disk.steps();
    if let Err(error) = broker.after_power_cut(step, 1 + step as usize % 3) {
        panic!("after step {step}: {error}");
    }
}

#[test]
fn a_power_cut_at_any_step_loses_nothing_that_was_confirmed() {
    for seed in seeds(2) {
        let mut broker = Broker::new(seed, 1 + seed as usize % 2, 4);
        workload::run(&mut broker, &mut Rng::with_seed(seed), 250, &mut survives_a_power_cut);
        assert!(broker.wait_watching(Duration::from_secs(30), &mut survives_a_power_cut));
        assert_eq!((broker.unanswered(), broker.nacks), (0, 0));
    }
}

#[test]
fn the_ledger_notices_when_syncs_are_ignored() {
    let mut broker = Broker::new(1, 1, 4);
    broker.disk.set_faults(Faults { ignore_syncs: true, ..Faults::default() });
    let mut errors = Vec::new();
    workload::run(&mut broker, &mut Rng::with_seed(1), 60, &mut |broker| {
        errors.extend(broker.after_power_cut(broker.disk.steps(), 1).err());
    });
    assert!(errors.iter().any(|error| error.starts_with("lost")), "{errors:?}");
}

#[test]
fn any_sequence_of_stops_and_shard_counts_keeps_every_queue() {
    for seed in seeds(4) {
        let mut random = Rng::with_seed(seed);
        let mut broker = Broker::new(seed, 2, 5);
        for _ in 0..10 {
            let turns = random.usize(..150);
            workload::run(&mut broker, &mut random, turns, &mut |broker| {
                if broker.disk.steps() % 31 == 0 {
                    survives_a_power_cut(broker);
                }
            });
            match random.u8(..3) {
                0 => broker.shut_down(),
                1 => broker.disk.power_cut(),
                _ => {}
            }
            broker = broker.successor(broker.disk.clone(), random.usize(1..5)).unwrap();
            broker.evict_all();
        }
    }
}

#[test]
fn a_crash_at_any_step_of_recovery_loses_nothing() {
    for seed in seeds(3) {
        let mut random = Rng::with_seed(seed);
        let mut broker = Broker::new(seed, 2, 4);
        workload::run(&mut broker, &mut random, 150, &mut |_| {});
        let ids: BTreeSet<_> = broker.queues.keys().copied().collect();
        for steps in 0.. {
            // A kill, so that recovery also meets what is written and not synced.
            let disk = broker.disk.copy(steps);
            disk.set_faults(Faults { steps_left: Some(steps), ..Faults::default() });
            let finished = Broker::open(disk.clone(), 3, ids.clone(), false).is_ok();
            disk.set_faults(Faults::default());
            let after_kill = broker.successor(disk.copy(steps), 2).unwrap();
            survives_a_power_cut(&after_kill);
            disk.power_cut();
            broker.successor(disk, random.usize(1..4)).unwrap();
            if finished {
                break;
            }
        }
    }
}

#[test]
fn a_power_cut_while_shards_move_pages_out_of_shared_segments_loses_nothing() {
    let mut broker = Broker::new(1, 1, 4);
    for round in 0..24 {
        broker.publish_to(round % 3, 1);
        broker.publish_to(3, 10);
        broker.settle();
    }
    let mut broker = broker.successor(broker.disk.clone(), 3).unwrap();
    broker.evict_all();
    broker.purge(3);
    assert!(broker.wait_watching(Duration::from_secs(30), &mut survives_a_power_cut));
    let inherited = |file: &FileName| matches!(file, FileName::Journal(id) if id.generation == 1);
    assert_eq!(broker.journals().into_iter().find(inherited), None);
}

#[test]
fn a_checkpoint_that_shares_a_commit_with_a_move_keeps_the_segment_that_it_names() {
    let mut broker = Broker::new(1, 1, 2);
    broker.publish_to(0, 1);
    for _ in 0..12 {
        broker.publish_to(1, 10);
        broker.settle();
    }
    broker.wait(10);
    // The run is recorded while the page is in its old place, after two sweeps chose to move it.
    broker.purge(1);
    broker.settle();
    let run = broker.queues[&QueueId(0)].runs[&0].run.clone();
    let home = || run.page.location().unwrap().1;
    let before = home();
    let now = broker.now;
    let store = broker.store(QueueId(0));
    store.tick(now + Duration::from_secs(1));
    store.tick(now + Duration::from_secs(2));
    store.begin_checkpoint();
    store.record_run(QueueId(0), &run);
    store.end_checkpoint();
    broker.now += Duration::from_secs(2);
    broker.settle_watching(&mut survives_a_power_cut);
    assert_ne!(home(), before);
}

#[test]
fn only_a_clean_stop_keeps_how_far_a_queue_had_delivered() {
    let mut broker = Broker::new(1, 1, 1);
    let mut labels = broker.labels(6, 10, true);
    (labels[0].persistent, labels[4].persistent) = (false, false);
    broker.publish(&labels, &[(QueueId(0), 0..6)]);
    broker.queues.get_mut(&QueueId(0)).unwrap().delivered_below = 3;
    broker.shut_down();
    let undelivered = |broker: &Broker| -> Vec<u64> {
        let queue = &broker.queues[&QueueId(0)];
        let each = queue.runs.values().flat_map(|held| (held.run.seq..).zip(&held.labels));
        each.filter(|(seq, _)| *seq >= queue.delivered_below).map(|(_, label)| label.id).collect()
    };
    let broker = broker.after_power_cut(1, 2).unwrap();
    assert_eq!(undelivered(&broker), [3, 5]);
    assert!(undelivered(&broker.after_power_cut(2, 1).unwrap()).is_empty());
}
