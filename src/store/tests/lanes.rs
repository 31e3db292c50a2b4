//! Queues with several lanes, and delivery counts.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::model::Broker;
use super::seeds;
use crate::ids::{LANE_SHIFT, QueueId, ShardId, lane_of};
use crate::store::fake::{FakeDisk, Faults};
use crate::store::{Options, RecoveredLane, Store, recover};

const QUEUE: QueueId = QueueId(0);
const LANES: [u64; 3] = [0, 7, 1023];

/// The lanes of the queue, as a start on `disk` finds them.
fn reopen(disk: &FakeDisk) -> Vec<RecoveredLane> {
    let recovered = recover(disk, 1, |_| Some(ShardId(0)), false, |_, _| {}).unwrap().remove(0);
    let queues = Store::open(recovered, Options::small()).1;
    queues.into_iter().filter(|queue| queue.id == QUEUE).flat_map(|queue| queue.lanes).collect()
}

fn after_power_cut(broker: &Broker) -> FakeDisk {
    let disk = broker.disk.copy(1);
    disk.power_cut();
    disk
}

fn counts(lanes: &[RecoveredLane]) -> BTreeMap<u64, u32> {
    let ranges = lanes.iter().flat_map(|lane| lane.deliveries.clone());
    ranges.flat_map(|(seqs, count)| seqs.map(move |seq| (seq, count))).collect()
}

fn publish_at(broker: &mut Broker, seq: u64, count: usize) {
    broker.queues.get_mut(&QUEUE).unwrap().next_seq = seq;
    broker.publish_to(QUEUE.0, count);
}

#[test]
fn each_lane_comes_back_with_its_own_size_and_mark_of_delivery() {
    let mut broker = Broker::new(1, 1, 1);
    for (lane, count) in [(1023, 4), (0, 2), (7, 3)] {
        publish_at(&mut broker, lane << LANE_SHIFT, count);
    }
    broker.store(QUEUE).record_delivered(QUEUE, (1023 << LANE_SHIFT) + 1);
    broker.shut_down();
    let lanes = reopen(&broker.disk).into_iter().map(|lane| {
        let first = lane.runs[0].seq;
        (lane_of(first), lane.body_bytes / 1024, lane.delivered_below - first)
    });
    // The middle lane has no mark, so all of it may have been delivered.
    assert_eq!(lanes.collect::<Vec<_>>(), [(0, 2, 0), (7, 3, 3), (1023, 4, 1)]);
}

#[test]
fn a_page_says_whether_its_messages_expire_without_being_read() {
    let mut broker = Broker::new(1, 1, 1);
    // A label's id is its properties, so odd ones have the flag of `expiration`.
    (0..2).for_each(|_| broker.publish_to(QUEUE.0, 1));
    broker.shut_down();
    let runs = reopen(&broker.disk).remove(0).runs;
    let pages = runs.iter().map(|run| (run.page.resident().is_some(), run.page.may_expire()));
    assert_eq!(pages.collect::<Vec<_>>(), [(false, false), (false, true)]);
}

#[test]
fn lanes_and_delivery_counts_survive_copies_checkpoints_faults_and_restarts() {
    for seed in seeds(4) {
        let mut random = Rng::with_seed(seed);
        let mut broker = Broker::new(seed, 1, 1);
        let io_error = if seed % 2 == 1 { 0.05 } else { 0.0 };
        broker.disk.set_faults(Faults { io_error, ..Faults::default() });
        let mut ends = LANES.map(|lane| lane << LANE_SHIFT);
        for _ in 0..600 {
            let end = &mut ends[random.usize(..LANES.len())];
            let start = random.u64(u64::from(lane_of(*end)) << LANE_SHIFT..=*end);
            let seqs = start..(start + random.u64(1..6)).min(*end);
            match random.u8(..12) {
                0..3 => {
                    publish_at(&mut broker, *end, 3);
                    *end += 3;
                }
                3..6 => broker.give_back(QUEUE, seqs, random.u32(1..4)),
                6..8 => broker.remove(QUEUE, seqs, false),
                8 => broker.copy(QUEUE, start),
                9 => drop(broker.wait_watching(Duration::from_millis(300), &mut |_| {})),
                _ => broker.turn(),
            }
        }
        broker.disk.set_faults(Faults::default());
        assert!(broker.wait(60) && broker.checkpoints > 0);

        let queue = &broker.queues[&QUEUE];
        let held = queue.runs.values().flat_map(|held| held.run.seq..held.run.end_seq());
        let (held, disk): (Vec<_>, _) = (held.collect(), after_power_cut(&broker));
        // The second start has only what the first wrote.
        for _ in 0..2 {
            let lanes = reopen(&disk);
            let runs = lanes.iter().flat_map(|lane| &lane.runs);
            assert!(runs.flat_map(|run| run.seq..run.end_seq()).eq(held.iter().copied()));
            assert_eq!((lanes.len(), &counts(&lanes)), (LANES.len(), &queue.deliveries));
        }
    }
}

#[test]
fn a_checkpoint_on_a_full_disk_keeps_delivery_counts() {
    let mut broker = Broker::new(1, 1, 3);
    broker.publish_to(QUEUE.0, 3);
    broker.give_back(QUEUE, 1..3, 5);
    for _ in 0..60 {
        broker.publish_to(1, 10);
        broker.settle();
    }
    assert!(broker.wait(30));
    super::faults::fill_disk(&broker);
    super::faults::publish_until_refused(&mut broker, 2);
    let checkpoints = broker.checkpoints;
    broker.delete(QueueId(1));
    assert!(broker.wait_watching(Duration::from_secs(60), &mut |broker| {
        let next = broker.after_power_cut(1, 1).unwrap();
        assert_eq!(next.queues[&QUEUE].deliveries, [(1, 5), (2, 5)].into());
    }));
    assert!(broker.checkpoints > checkpoints);
}
