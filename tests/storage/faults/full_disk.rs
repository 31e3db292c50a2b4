//! A disk that fills up, by the broker's own doing or another process's.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};

use super::mount::Mount;
use crate::alarm::ALARM;
use crate::files::{free_bytes, run};
use crate::ledger::Ledger;
use crate::publisher::Publisher;
use crate::support::frames::{self, DURABLE, PERSISTENT, TRANSIENT};
use crate::support::{Broker, eventually};
use crate::{KIB, MIB};

const DISK_BYTES: usize = 48 * MIB;
const NO_LIMIT: [&str; 2] = ["--disk-free-limit", "0"];

/// Takes every block that is left, as another process might.
fn fill(disk: &Mount) {
    let mut file =
        File::options().create(true).append(true).open(disk.path().join("foreign")).unwrap();
    for len in [MIB, 4 * KIB] {
        let error = std::iter::repeat_with(|| file.write_all(&vec![1; len])).find_map(Result::err);
        assert_eq!(error.unwrap().kind(), ErrorKind::StorageFull);
        file.sync_all().unwrap();
    }
}

fn unfill(disk: &Mount) {
    fs::remove_file(disk.path().join("foreign")).unwrap();
}

fn declared<'a>(broker: &Broker, ledger: &'a Ledger) -> Publisher<'a> {
    let mut publisher = Publisher::new(broker, ledger);
    ledger.declare(&mut publisher.client, "jobs", DURABLE);
    ledger.declare(&mut publisher.client, "kept", DURABLE);
    publisher
}

/// Publishes until the connection is blocked. One small message at a time fits in the socket.
fn publish_until_blocked(publisher: &mut Publisher<'_>, properties: &'static [u8]) {
    while !publisher.blocked {
        assert!(publisher.send("jobs", properties, 1, 100 * KIB));
        publisher.hear_until(|publisher| publisher.blocked || publisher.unanswered() == 0);
    }
}

/// Takes and acknowledges all that `jobs` holds, while a blocked publisher waits to add to it.
fn drain(broker: &Broker, ledger: &Ledger) {
    let mut client = broker.client();
    let mut arrived = Vec::new();
    for _ in 0..client.depth("jobs") {
        arrived.push(ledger.identify("jobs", &client.get("jobs", false).unwrap()));
    }
    ledger.reconcile("jobs", &arrived);
    client.send(1, frames::ack(0, true));
    client.close();
    ledger.strike("jobs", |number| arrived.binary_search(&number).is_ok());
}

fn await_space(disk: &Mount) {
    eventually("the space is back", || free_bytes(disk.path()) > DISK_BYTES as u64 / 2);
}

fn await_resumption(broker: &Broker, publisher: &mut Publisher<'_>) {
    publisher.hear_until(|publisher| !publisher.blocked && publisher.unanswered() == 0);
    broker.await_metric(ALARM, 0);
    publisher.publish("kept", PERSISTENT, 50, 40 * KIB);
}

fn cut_and_audit(broker: &mut Broker, disk: &Mount, ledger: &Ledger) {
    disk.cut_power();
    broker.kill();
    disk.remount();
    ledger.strike_transient();
    broker.restart(2, &NO_LIMIT);
    ledger.audit_all(broker);
}

#[test]
#[ignore = "needs root: run tests/faults/full-disk"]
fn a_broker_that_fills_its_disk_lets_consumers_drain_and_resumes() {
    let cases =
        [(1, "0", PERSISTENT), (3, "0", PERSISTENT), (2, "0", TRANSIENT), (2, "10MB", PERSISTENT)];
    for (shards, limit, properties) in cases {
        let (mut broker, ledger) = (Broker::stopped(), Ledger::default());
        let disk = Mount::ext4(&broker, DISK_BYTES);
        broker.restart(shards, &["--disk-free-limit", limit]);
        let mut publisher = declared(&broker, &ledger);
        // With one shard, the second time shows that the reserve was made again.
        for _ in 0..if shards == 1 { 2 } else { 1 } {
            publish_until_blocked(&mut publisher, properties);
            drain(&broker, &ledger);
            await_space(&disk);
            await_resumption(&broker, &mut publisher);
        }
        cut_and_audit(&mut broker, &disk, &ledger);
    }
}

#[test]
#[ignore = "needs root: run tests/faults/full-disk"]
fn a_broker_whose_disk_another_file_fills_lets_consumers_drain_and_resumes() {
    for limit in ["0", "10MB"] {
        let (mut broker, ledger) = (Broker::stopped(), Ledger::default());
        let disk = Mount::ext4(&broker, DISK_BYTES);
        broker.restart(2, &["--disk-free-limit", limit]);
        let mut publisher = declared(&broker, &ledger);
        publisher.publish("jobs", PERSISTENT, 200, 40 * KIB);
        fill(&disk);
        publish_until_blocked(&mut publisher, PERSISTENT);
        drain(&broker, &ledger);
        unfill(&disk);
        await_resumption(&broker, &mut publisher);
        cut_and_audit(&mut broker, &disk, &ledger);
    }
}

#[test]
#[ignore = "needs root: run tests/faults/full-disk"]
fn publishers_on_every_shard_are_blocked_when_one_shard_cannot_write() {
    let (mut broker, ledger) = (Broker::stopped(), Ledger::default());
    let disk = Mount::ext4(&broker, DISK_BYTES);
    broker.restart(3, &NO_LIMIT);
    let mut publishers = [(); 3].map(|()| declared(&broker, &ledger));
    publish_until_blocked(&mut publishers[0], PERSISTENT);
    fill(&disk);
    for publisher in &mut publishers[1..] {
        assert!(publisher.send("jobs", PERSISTENT, 1, KIB));
        assert_eq!(publisher.hear().unwrap().name(), "connection.blocked");
    }
}

#[test]
#[ignore = "needs root: run tests/faults/full-disk"]
fn a_purge_or_a_delete_makes_room_on_a_full_disk() {
    for method in [frames::purge("jobs"), frames::delete("jobs")] {
        let (mut broker, ledger) = (Broker::stopped(), Ledger::default());
        let disk = Mount::ext4(&broker, DISK_BYTES);
        broker.restart(1, &NO_LIMIT);
        let mut publisher = declared(&broker, &ledger);
        publish_until_blocked(&mut publisher, PERSISTENT);
        fill(&disk);
        broker.client().call(1, method);
        await_space(&disk);
        await_resumption(&broker, &mut publisher);
        disk.cut_power();
        broker.kill();
        disk.remount();
        broker.restart(2, &NO_LIMIT);
        ledger.audit(&broker, "kept");
    }
}

#[test]
#[ignore = "needs root: run tests/faults/full-disk"]
fn purges_and_acks_are_answered_and_last_while_refused_messages_wait_for_space() {
    let (mut broker, ledger) = (Broker::stopped(), Ledger::default());
    let disk = Mount::ext4(&broker, DISK_BYTES);
    broker.restart(1, &NO_LIMIT);
    let mut publisher = declared(&broker, &ledger);
    ledger.declare_fanout(&mut publisher.client, "small", &["purged", "acked"]);
    publisher.publish("small", PERSISTENT, 10, 100);
    publish_until_blocked(&mut publisher, PERSISTENT);
    assert!(publisher.nacked > 0);
    fill(&disk);
    broker.client().call(1, frames::purge("purged"));
    ledger.strike("purged", |_| true);
    assert_eq!(ledger.drain(&mut broker.client(), "acked"), 10);
    disk.cut_power();
    broker.kill();
    disk.remount();
    unfill(&disk);
    broker.restart(2, &NO_LIMIT);
    ledger.audit_all(&broker);
}

#[test]
#[ignore = "needs root: run tests/faults/full-disk"]
fn a_broker_restarts_on_a_full_disk_with_all_that_it_confirmed() {
    let (mut broker, ledger) = (Broker::stopped(), Ledger::default());
    let disk = Mount::ext4(&broker, DISK_BYTES);
    fs::write(disk.path().join("foreign"), vec![1; 2 * MIB]).unwrap();
    broker.restart(2, &NO_LIMIT);
    publish_until_blocked(&mut declared(&broker, &ledger), PERSISTENT);
    fill(&disk);
    cut_and_audit(&mut broker, &disk, &ledger);
    // The reserve pays for a start, but another process can take what that leaves.
    for _ in 0..2 {
        fill(&disk);
        broker.signal(rustix::process::Signal::TERM);
        assert!(broker.wait().success() || broker.log().contains("could not be written"));
        fill(&disk);
        let (_, printed) = run(&broker, "serve");
        assert!(printed.contains("\"ready\"") || printed.contains("No space left"), "{printed}");
        unfill(&disk);
        broker.restart(3, &NO_LIMIT);
    }
    broker.kill();
    broker.restart(1, &NO_LIMIT);
    assert!(ledger.drain(&mut broker.client(), "jobs") > 200);
    broker.await_metric(ALARM, 0);
    await_space(&disk);
    Publisher::new(&broker, &ledger).publish("kept", PERSISTENT, 100, 40 * KIB);
    cut_and_audit(&mut broker, &disk, &ledger);
}

#[test]
#[ignore = "needs root: run tests/faults/full-disk"]
fn a_new_folder_on_a_full_disk_is_refused_with_the_reason() {
    let mut broker = Broker::stopped();
    let disk = Mount::ext4(&broker, DISK_BYTES);
    fill(&disk);
    let (status, printed) = run(&broker, "serve");
    assert!(status == 1 && printed.contains("No space left on device"), "{printed}");
    unfill(&disk);
    broker.restart(1, &[]);
    broker.client().declare("jobs", DURABLE);
}
