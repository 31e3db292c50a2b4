//! What the store writes, and that space comes back.

use super::crashes::survives_a_power_cut;
use super::model::Broker;
use crate::ids::QueueId;
use crate::store::FileSystem;

/// The manifest, a small segment, the reserve and the waste that is tolerated.
const IDLE_BYTES: u64 = 240 << 10;

fn backlog(broker: &mut Broker, persistent: bool, slow_share: bool) {
    for round in 0..300 {
        let labels = broker.labels(10, 1024, persistent);
        broker.publish(&labels, &[(QueueId(1), 0..10)]);
        if slow_share && round % 4 == 0 {
            let labels = broker.labels(1, 500, persistent);
            broker.publish(&labels, &[(QueueId(0), 0..1)]);
        }
        broker.evict_all();
        broker.settle();
    }
    assert!(broker.wait(30) && broker.disk.used_bytes() > 3 << 20);
}

#[test]
fn an_unused_store_makes_no_file_and_sets_no_timer() {
    let mut broker = Broker::new(1, 4, 4);
    let steps = broker.disk.steps();
    assert!(broker.wait(0));
    assert_eq!((broker.disk.steps(), broker.disk.list().unwrap().len()), (steps, 1));
}

#[test]
fn space_comes_back_after_a_purge_or_a_delete_and_then_the_store_rests() {
    for (persistent, delete) in [(true, false), (true, true), (false, false), (false, true)] {
        let mut broker = Broker::new(1, 1, 2);
        backlog(&mut broker, persistent, false);
        if delete {
            broker.delete(QueueId(1))
        } else {
            broker.purge(1)
        }
        assert!(broker.wait(30));
        assert!(broker.disk.used_bytes() <= IDLE_BYTES, "{:?}", broker.disk.list());
    }
}

#[test]
fn space_comes_back_while_a_slow_queue_holds_a_little_of_every_segment() {
    for persistent in [true, false] {
        let mut broker = Broker::new(1, 1, 2);
        backlog(&mut broker, persistent, true);
        broker.purge(1);
        assert!(broker.wait(30));
        assert!(broker.disk.used_bytes() <= IDLE_BYTES + (120 << 10), "{:?}", broker.disk.list());
        assert_eq!(broker.shards[0].store.resident_weight(), 0);
        assert_eq!(broker.read_all()[&QueueId(0)].len(), 75);
        survives_a_power_cut(&broker);
    }
}

#[test]
fn a_backlog_is_written_once_and_a_restart_reads_none_of_it() {
    let mut broker = Broker::new(1, 1, 2);
    backlog(&mut broker, true, false);
    assert!(broker.checkpoints > 2 && broker.disk.written_bytes() < 2 * (3000 << 10));
    let disk = broker.disk.copy(0);
    Broker::open(disk.clone(), 1, [QueueId(1)].into(), false).unwrap();
    assert!(disk.steps() - broker.disk.steps() < 40);
}

#[test]
fn a_fan_out_is_written_once() {
    let mut broker = Broker::new(1, 1, 100);
    let routes: Vec<_> = (0..100).map(|id| (QueueId(id), 0..8)).collect();
    for _ in 0..10 {
        let labels = broker.labels(8, 4096, true);
        broker.publish(&labels, &routes);
    }
    broker.settle();
    assert!(broker.disk.written_bytes() < 2 * 80 * 4096);
    survives_a_power_cut(&broker);
}

#[test]
fn steady_traffic_stays_in_bounded_space() {
    let mut broker = Broker::new(1, 1, 1);
    for round in 0..500 {
        broker.publish_to(0, 10);
        broker.settle();
        broker.remove(QueueId(0), 0..round * 10, false);
        assert!(broker.disk.used_bytes() < 700 << 10, "{:?}", broker.disk.list());
    }
    survives_a_power_cut(&broker);
}
