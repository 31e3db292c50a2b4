//! The disk alarm, raised through `--disk-free-limit`. `faults` fills a disk for real.

use rustix::fs::{FallocateFlags, fallocate};
use shardmq::amqp::Method;

use crate::KIB;
use crate::files::free_bytes;
use crate::ledger::Ledger;
use crate::publisher::Publisher;
use crate::support::Broker;
use crate::support::frames::{self, DURABLE, PERSISTENT, PLAIN};

pub const ALARM: &str = "rabbitmq_alarms_free_disk_space_watermark";
const JOBS: usize = 100;

/// A broker whose alarm is raised for good, with messages in `jobs` and none in `results`.
fn alarmed(ledger: &Ledger) -> Broker {
    let mut broker = Broker::start(2, &[]);
    let mut publisher = Publisher::new(&broker, ledger);
    ledger.declare(&mut publisher.client, "jobs", DURABLE);
    ledger.declare(&mut publisher.client, "results", DURABLE);
    publisher.publish("jobs", PERSISTENT, JOBS, KIB);
    drop(publisher);
    broker.stop();
    broker.restart(2, &["--disk-free-limit", "1000PB"]);
    broker.await_metric(ALARM, 1);
    broker
}

#[test]
fn publishers_are_blocked_while_space_is_short_and_go_on_when_it_is_back() {
    let (mut broker, ledger) = (Broker::stopped(), Ledger::default());
    let folder = broker.data_dir().parent().unwrap().to_owned();
    // Wide enough that other users of the disk do not cross it.
    let margin = (free_bytes(&folder) / 4).min(4 << 30);
    broker.restart(2, &["--disk-free-limit", &(free_bytes(&folder) - margin).to_string()]);
    let mut publisher = Publisher::new(&broker, &ledger);
    ledger.declare(&mut publisher.client, "jobs", DURABLE);
    publisher.publish("jobs", PERSISTENT, 10, KIB);

    let ballast = tempfile::tempfile_in(&folder).unwrap();
    fallocate(&ballast, FallocateFlags::empty(), 0, 2 * margin).unwrap();
    // Each shard looks at the disk by itself, so a few more may get through.
    let mut accepted = 10;
    while !publisher.blocked {
        assert!(publisher.send("jobs", PERSISTENT, 1, KIB));
        publisher.hear_until(|publisher| publisher.blocked || publisher.unanswered() == 0);
        accepted += usize::from(!publisher.blocked);
    }
    assert_eq!(broker.metric(ALARM), 1);
    let mut consumer = broker.client();
    assert_eq!(ledger.audit(&broker, "jobs").len(), accepted);
    drop(ballast);

    publisher.hear_until(|publisher| !publisher.blocked);
    publisher.await_confirms();
    assert_eq!(consumer.depth("jobs") as usize, accepted + 1);
    broker.await_metric(ALARM, 0);
}

#[test]
fn consumers_drain_while_publishers_are_blocked() {
    let ledger = Ledger::default();
    let mut broker = alarmed(&ledger);
    let mut publisher = Publisher::new(&broker, &ledger);
    assert!(publisher.send("results", PERSISTENT, 1, KIB));
    let blocked = publisher.hear().unwrap();
    assert!(matches!(blocked.method(), Method::ConnectionBlocked { reason: b"low on disk" }));
    assert_eq!(ledger.drain(&mut broker.client(), "jobs"), JOBS);
    assert_eq!(broker.client().depth("results"), 0);
    broker.kill();
    broker.restart(1, &[]);
    ledger.audit_all(&broker);
}

/// Works through the jobs, publishing a result before each ack. Returns how many were refused.
fn work(result_len: usize, prefetch: u16) -> usize {
    let ledger = Ledger::default();
    let mut broker = alarmed(&ledger);
    let mut worker = Publisher::new(&broker, &ledger);
    worker.client.call(1, frames::qos(prefetch, false));
    worker.client.call(1, frames::consume("jobs", "", PLAIN));
    let mut done = 0;
    while done < JOBS || worker.unanswered() > 0 {
        let received = worker.hear().unwrap();
        if received.name() == "basic.deliver" {
            assert_eq!(ledger.identify("jobs", &received), done);
            assert!(worker.send("results", PERSISTENT, 1, result_len));
            worker.client.send(1, frames::ack(received.tag(), false));
            done += 1;
        }
    }
    assert!(worker.blocked);
    worker.client.close();
    ledger.strike("jobs", |_| true);
    broker.kill();
    broker.restart(1, &[]);
    assert_eq!(ledger.audit(&broker, "results").len(), JOBS - worker.nacked);
    ledger.audit(&broker, "jobs");
    worker.nacked
}

#[test]
fn a_worker_that_publishes_and_acks_on_one_connection_finishes_its_jobs() {
    assert_eq!([1, 10].map(|prefetch| work(KIB, prefetch)), [0, 0]);
}

#[test]
fn a_worker_that_publishes_too_much_gets_nacks_and_its_acks_still_count() {
    assert!((1..JOBS).contains(&work(50 * KIB, 10)));
}
