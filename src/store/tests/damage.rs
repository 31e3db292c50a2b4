//! Files that change after they were synced.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::ledger::Contents;
use super::model::Broker;
use super::{seeds, workload};
use crate::ids::QueueId;
use crate::store::fake::FakeDisk;
use crate::store::format::commit::HEADER_BYTES;
use crate::store::{BLOCK_BYTES, Damage, FileName, FileSystem, RecoveryError};

fn open(before: &Broker, disk: &FakeDisk, salvage: bool) -> Result<Broker, Vec<Damage>> {
    let files = disk.list().unwrap();
    Broker::open(disk.clone(), 2, before.queues.keys().copied().collect(), salvage).map_err(
        |error| {
            assert_eq!(disk.list().unwrap(), files, "a refused folder is left as it was");
            let RecoveryError::Damaged(damage) = error else { panic!("{error}") };
            damage
        },
    )
}

/// Salvages, and checks that the folder is sound from then on.
fn salvage(before: &Broker, disk: &FakeDisk) -> (Contents, Vec<Damage>) {
    let mut salvaged = open(before, disk, true).unwrap();
    let contents = salvaged.read_all();
    assert!(salvaged.unreadable.is_empty());
    assert_eq!(open(before, &disk.copy(0), false).unwrap().read_all(), contents);
    (contents, salvaged.losses)
}

/// Either nothing is lost, or the start or a read says so and names the file.
fn assert_not_silent(before: &Broker, disk: &FakeDisk, file: FileName) -> bool {
    match open(before, &disk.copy(0), false) {
        Err(damage) => assert!(damage.iter().all(|damage| damage.file == file), "{damage:?}"),
        Ok(mut after) => {
            let contents = after.read_all();
            assert!(after.unreadable.iter().all(|error| error.file == file));
            if after.unreadable.is_empty() {
                before.ledger.check(&contents).unwrap();
                return false;
            }
        }
    }
    true
}

fn used_broker(seed: u64) -> Broker {
    let mut broker = Broker::new(seed, 2, 4);
    workload::run(&mut broker, &mut Rng::with_seed(seed), 250, &mut |_| {});
    broker.publish_to(0, 2);
    if seed.is_multiple_of(2) {
        broker.shut_down();
    } else {
        broker.wait(2);
    }
    broker
}

#[test]
fn a_flipped_bit_is_never_silent_and_salvage_loses_at_most_its_page() {
    let mut noticed = 0;
    for seed in seeds(2) {
        let (broker, mut random) = (used_broker(seed), Rng::with_seed(seed));
        let files = [broker.journals(), vec![FileName::Manifest]].concat();
        for _ in 0..60 {
            let (disk, file) = (broker.disk.copy(0), files[random.usize(..files.len())]);
            disk.damage(file, |bytes| {
                let block = random.usize(..bytes.len() / 4096) * 4096;
                let within = if random.bool() { 90 } else { 4096 };
                bytes[block + random.usize(..within)] ^= 1 << random.u8(..8);
            });
            noticed += usize::from(assert_not_silent(&broker, &disk, file));
            let (contents, losses) = salvage(&broker, &disk);
            let missing: Vec<_> = broker.ledger.missing(&contents).collect();
            let named = |queue| losses.iter().any(|loss| loss.queues.contains(queue));
            assert!(missing.iter().all(|(queue, _)| named(queue)), "{missing:?} {losses:?}");
            let pages = missing.iter().map(|(queue, label)| {
                let mut runs = broker.queues[queue].runs.values();
                runs.find(|held| held.labels.contains(label)).unwrap().run.page.id()
            });
            assert!(pages.collect::<BTreeSet<_>>().len() <= 1, "{missing:?}");
        }
    }
    assert!(noticed > 10);
}

#[test]
fn a_truncated_or_missing_file_is_never_silent() {
    let mut noticed = 0;
    for seed in seeds(2) {
        let (broker, mut random) = (used_broker(seed), Rng::with_seed(seed));
        for file in broker.journals() {
            for attempt in 0..4 {
                let disk = broker.disk.copy(0);
                match attempt {
                    0 => disk.remove(file).unwrap(),
                    1 => disk.damage(file, |bytes| bytes.truncate(random.usize(..bytes.len()))),
                    _ => disk.damage(file, |b| b.truncate(random.usize(..b.len()) / 4096 * 4096)),
                }
                let loud = assert_not_silent(&broker, &disk, file);
                assert_eq!(salvage(&broker, &disk).1.is_empty(), !loud);
                noticed += usize::from(loud);
            }
        }
    }
    assert!(noticed > 10);
}

#[test]
fn a_later_commit_proves_that_a_bad_one_is_damage_and_not_a_torn_tail() {
    let mut broker = Broker::new(1, 1, 3);
    for queue in [1, 2, 2] {
        broker.publish_to(queue, 1);
        broker.settle();
    }
    let (file, disk) = (broker.journals()[0], broker.disk.copy(0));
    disk.damage(file, |bytes| bytes[(BLOCK_BYTES + HEADER_BYTES) as usize + 500] ^= 1);
    let damage = open(&broker, &disk, false).err().unwrap();
    assert_eq!((damage.len(), damage[0].file, &damage[0].queues[..]), (1, file, &[QueueId(2)][..]));
    let text = RecoveryError::Damaged(damage).to_string();
    assert!(text.contains("1-0-000001.journal: the page at offset 41"), "{text}");
    let (contents, _) = salvage(&broker, &disk);
    assert_eq!(
        broker.ledger.missing(&contents).map(|(_, label)| label.id).collect::<Vec<_>>(),
        [1]
    );
}

#[test]
fn salvage_keeps_every_message_without_the_manifest() {
    let broker = used_broker(1);
    let disk = broker.disk.copy(0);
    disk.remove(FileName::Manifest).unwrap();
    assert!(
        open(&broker, &disk, false).err().unwrap().iter().any(|d| d.file == FileName::Manifest)
    );
    assert_eq!(broker.ledger.missing(&salvage(&broker, &disk).0).count(), 0);
}

#[test]
fn a_page_that_goes_bad_while_running_is_reported_and_can_be_read_once_repaired() {
    let mut broker = Broker::new(1, 1, 1);
    broker.publish_to(0, 2);
    broker.evict_all();
    broker.settle();
    let file = broker.journals()[0];
    broker.disk.damage(file, |bytes| bytes[700] ^= 4);
    assert!(broker.read_all()[&QueueId(0)].is_empty());
    assert!(broker.unreadable[0].to_string().contains("of 1-0-000001.journal: the checksum"));
    broker.disk.damage(file, |bytes| bytes[700] ^= 4);
    assert_eq!(broker.read_all()[&QueueId(0)].len(), 2);
}
