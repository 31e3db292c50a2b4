//! Power cuts on ext4, and kills on the file systems that containers use.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::mount::Mount;
use crate::MIB;
use crate::files::files;
use crate::ledger::Ledger;
use crate::load::{self, under_load};
use crate::publisher::Publisher;
use crate::support::frames::{self, DURABLE, PASSIVE, PERSISTENT};
use crate::support::{BINARY, Broker, command, eventually};

fn await_confirms(ledger: &Ledger, count: usize) {
    let enough = ledger.confirmed() + count;
    eventually("enough is confirmed", || ledger.confirmed() >= enough);
}

#[test]
#[ignore = "needs root: run tests/faults/power-cut"]
fn cuts_under_load_lose_nothing_that_was_confirmed_or_declared() {
    let (mut broker, ledger) = (Broker::stopped(), Ledger::default());
    let disk = Mount::ext4(&broker, 1024 * MIB);
    broker.restart(2, &[]);
    load::declare(&broker, &ledger);
    for (round, shards) in (0..).zip([1, 3, 2, 4, 1, 2, 5, 3, 2]) {
        let unsynced = disk.path().join(format!("unsynced-{round}"));
        let late = format!("late-{round}");
        under_load(&mut broker, &ledger, round, |broker| {
            let (mut publisher, mut seen) = (Publisher::new(broker, &ledger), Vec::new());
            await_confirms(&ledger, fastrand::Rng::with_seed(round).usize(1..5000));
            match round % 3 {
                0 => ledger.declare_fanout(&mut publisher.client, &late, &[&late]),
                1 => {
                    ledger.declare(&mut publisher.client, &late, DURABLE);
                    publisher.publish(&late, PERSISTENT, 1, 100);
                }
                _ => eventually("a segment is retired", || {
                    let before = std::mem::replace(&mut seen, files(broker, ".journal"));
                    before.iter().any(|segment| !seen.contains(segment))
                }),
            }
            fs::write(&unsynced, "lost").unwrap();
            disk.cut_power();
            // The broker outlives the disk, and must confirm nothing more that is persistent.
            eventually("the broker notices", || broker.metric(crate::alarm::ALARM) == 1);
            broker.kill();
        });
        disk.remount();
        assert!(fs::read(&unsynced).unwrap_or_default().is_empty(), "the cut lost nothing");
        broker.restart(shards, &[]);
        if round % 3 == 0 {
            Publisher::new(&broker, &ledger).publish(&late, PERSISTENT, 1, 100);
        }
        ledger.audit_all(&broker);
    }
    println!("{} confirmed messages accounted for", ledger.confirmed());
}

#[test]
#[ignore = "needs root: run tests/faults/power-cut"]
fn a_cut_just_after_an_answer_does_not_undo_it() {
    let (mut broker, ledger) = (Broker::stopped(), Ledger::default());
    let disk = Mount::ext4(&broker, 256 * MIB);
    let cut = |broker: &mut Broker, shards| {
        disk.cut_power();
        broker.kill();
        disk.remount();
        broker.restart(shards, &[]);
    };
    broker.restart(2, &[]);
    cut(&mut broker, 3);
    ledger.declare_fanout(&mut broker.client(), "all", &["acked", "purged", "deleted", "kept"]);
    cut(&mut broker, 2);
    Publisher::new(&broker, &ledger).publish("all", PERSISTENT, 100, 1000);
    cut(&mut broker, 1);
    cut(&mut broker, 4);
    assert_eq!(ledger.drain(&mut broker.client(), "acked"), 100);
    cut(&mut broker, 2);
    broker.client().call(1, frames::purge("purged"));
    ledger.strike("purged", |_| true);
    cut(&mut broker, 3);
    ledger.audit_all(&broker);
    broker.client().call(1, frames::delete("deleted"));
    cut(&mut broker, 1);
    assert_eq!(broker.client().refused(frames::declare("deleted", PASSIVE)).code, 404);
    assert_eq!(ledger.audit(&broker, "kept").len(), 100);
}

#[test]
#[ignore = "needs root: run tests/faults/power-cut"]
fn a_cut_loses_nothing_where_the_first_device_of_the_disks_kind_is_a_partition() {
    let (mut broker, ledger) = (Broker::stopped(), Ledger::default());
    let disk = Mount::ext4(&broker, 256 * MIB);
    // The broker alone sees a device that, like a partition, has no `queue` folder.
    let major = rustix::fs::major(fs::metadata(disk.path()).unwrap().dev());
    let script = "mount -t tmpfs none /sys/dev/block && mkdir /sys/dev/block/$1 && exec \"$0\"";
    let mut disguised = command("unshare", disk.path());
    disguised.args(["--mount", "sh", "-c", script, BINARY, &format!("{major}:0")]);
    broker.launch(disguised);
    load::declare(&broker, &ledger);
    under_load(&mut broker, &ledger, 1, |broker| {
        await_confirms(&ledger, 3000);
        disk.cut_power();
        broker.kill();
    });
    disk.remount();
    broker.restart(2, &[]);
    ledger.audit_all(&broker);
}

#[test]
#[ignore = "needs root: run tests/faults/power-cut"]
fn kills_on_tmpfs_and_on_an_overlay_lose_nothing() {
    let (mut broker, ledger) = (Broker::stopped(), Ledger::default());
    let kill_twice = |broker: &mut Broker| {
        for shards in [2, 3] {
            broker.restart(shards, &[]);
            load::declare(broker, &ledger);
            ledger.audit_all(broker);
            under_load(broker, &ledger, shards as u64, |broker| {
                await_confirms(&ledger, 3000);
                broker.kill();
            });
        }
    };
    let _lower = Mount::tmpfs(&broker, 512 * MIB);
    kill_twice(&mut broker);
    let elsewhere = Broker::stopped();
    let upper = Mount::ext4(&elsewhere, 512 * MIB);
    let _overlay = Mount::overlay(&broker, &upper);
    kill_twice(&mut broker);
    broker.restart(1, &[]);
    ledger.audit_all(&broker);
    broker.stop();
}
