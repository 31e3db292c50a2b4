//! Damage is named, never delivered and never skipped, and `shardmq salvage` keeps the rest.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use shardmq::amqp::Method;

use crate::KIB;
use crate::files::{files, name, refusal, run};
use crate::ledger::{Ledger, body};
use crate::publisher::Publisher;
use crate::support::frames::{self, DURABLE, PERSISTENT, PLAIN};
use crate::support::{Broker, eventually};

/// Large enough that each message keeps a page to itself.
const LEN: usize = 40 * KIB;
const COUNT: usize = 30;
const VICTIM: usize = 14;

/// Where the messages lie when the damage is done.
#[derive(Clone, Copy, PartialEq)]
enum Age {
    /// In the journal that the next start replays.
    Tail,
    /// In older segments, which are read only when a consumer gets there.
    Old,
}

/// A stopped broker with messages in `harmed`, over several segments, and in `spared`.
struct Scene {
    broker: Broker,
    ledger: Ledger,
}

impl Scene {
    fn new(age: Age) -> Self {
        let (mut broker, ledger) = (Broker::start(1, &[]), Ledger::default());
        let mut publisher = Publisher::new(&broker, &ledger);
        ledger.declare(&mut publisher.client, "harmed", DURABLE);
        ledger.declare(&mut publisher.client, "spared", DURABLE);
        (0..COUNT).for_each(|_| publisher.publish("harmed", PERSISTENT, 1, LEN));
        drop(publisher);
        if age == Age::Old {
            broker.stop();
            broker.restart(2, &[]);
        }
        let mut publisher = Publisher::new(&broker, &ledger);
        // It fits in no segment that there is, so it starts its own.
        publisher.publish("spared", PERSISTENT, 1, 2 * KIB * KIB);
        publisher.publish("spared", PERSISTENT, 5, 100);
        drop(publisher);
        broker.stop();
        Self { broker, ledger }
    }

    /// The segment that holds a message of `harmed`, and where its body begins.
    fn locate(&self, number: usize) -> (PathBuf, u64) {
        let start = &body(number, LEN)[..32];
        let mut places = files(&self.broker, ".journal").into_iter().filter_map(|path| {
            let bytes = fs::read(&path).unwrap();
            let offset = memchr::memmem::find(&bytes, start)?;
            Some((path, offset as u64))
        });
        places.next().expect("the message is in the journal")
    }

    /// The messages that share the victim's segment.
    fn neighbours(&self) -> Range<usize> {
        let segment = self.locate(VICTIM).0;
        let all: Vec<_> = (0..COUNT).filter(|number| self.locate(*number).0 == segment).collect();
        all[0]..all[all.len() - 1] + 1
    }

    #[track_caller]
    fn assert_refused(&self, file: &Path) {
        let reason = refusal(&self.broker);
        for part in [name(file), "queue \"harmed\"", "shardmq salvage"] {
            assert!(reason.contains(part), "{part} is not in:\n{reason}");
        }
    }

    /// Checks that a salvage names the file, and loses exactly these messages.
    #[track_caller]
    fn assert_salvaged(&mut self, file: &Path, lost: Range<usize>) {
        let (status, report) = run(&self.broker, "salvage");
        assert!(status == 0 && report.contains(name(file)), "{report}");
        assert!(lost.is_empty() || report.contains("queue \"harmed\""), "{report}");
        self.ledger.strike("harmed", |number| lost.contains(&number));
        self.broker.restart(2, &[]);
        Publisher::new(&self.broker, &self.ledger).publish("harmed", PERSISTENT, 1, 100);
        self.ledger.audit_all(&self.broker);
        self.broker.stop();
        assert!(run(&self.broker, "salvage").1.contains("No damage was found"));
    }
}

fn flip(file: &Path, offset: u64) {
    let (file, mut byte) = (File::options().read(true).write(true).open(file).unwrap(), [0]);
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[byte[0] ^ 4], offset).unwrap();
}

#[test]
fn a_flipped_bit_in_the_replayed_tail_stops_the_start() {
    let mut scene = Scene::new(Age::Tail);
    let (file, offset) = scene.locate(VICTIM);
    flip(&file, offset + 1000);
    scene.assert_refused(&file);
    scene.assert_salvaged(&file, VICTIM..VICTIM + 1);
}

#[test]
fn a_flipped_bit_in_a_commits_header_stops_the_start_and_costs_no_message() {
    let mut scene = Scene::new(Age::Tail);
    let (file, offset) = scene.locate(VICTIM);
    flip(&file, offset / 4096 * 4096 + 20);
    scene.assert_refused(&file);
    scene.assert_salvaged(&file, 0..0);
}

#[test]
fn a_flipped_bit_in_an_old_page_stops_its_queue_there_and_no_other() {
    let mut scene = Scene::new(Age::Old);
    let (file, offset) = scene.locate(VICTIM);
    flip(&file, offset + 1000);
    let Scene { broker, ledger } = &mut scene;
    broker.restart(1, &[]);
    let mut client = broker.client();
    client.call(1, frames::consume("harmed", "", PLAIN));
    for number in 0..VICTIM {
        assert_eq!(ledger.identify("harmed", &client.delivery()), number);
    }
    eventually("the log names the file, the queue and the remedy", || {
        let names = |line: &str| [name(&file), "harmed", "salvage"].map(|part| line.contains(part));
        broker.log().lines().any(|line| names(line) == [true; 3])
    });
    assert_eq!(client.depth("harmed") as usize, COUNT - VICTIM);
    assert!(client.take_skipped().is_empty());
    let mut getter = broker.client();
    getter.send(1, Method::BasicGet { queue: b"harmed", no_ack: true });
    assert_eq!(getter.closed().code, 541);
    ledger.audit(broker, "spared");
    drop((client, getter));
    broker.stop();
    scene.assert_salvaged(&file, VICTIM..VICTIM + 1);
}

#[test]
fn a_truncated_segment_stops_the_start() {
    for age in [Age::Tail, Age::Old] {
        let mut scene = Scene::new(age);
        let ((file, offset), end) = (scene.locate(VICTIM), scene.neighbours().end);
        File::options().write(true).open(&file).unwrap().set_len(offset + 1000).unwrap();
        scene.assert_refused(&file);
        scene.assert_salvaged(&file, VICTIM..end);
    }
}

#[test]
fn a_missing_segment_stops_the_start() {
    for age in [Age::Tail, Age::Old] {
        let mut scene = Scene::new(age);
        let (file, lost) = (scene.locate(VICTIM).0, scene.neighbours());
        fs::remove_file(&file).unwrap();
        scene.assert_refused(&file);
        scene.assert_salvaged(&file, lost);
    }
}

#[test]
fn a_missing_manifest_stops_the_start_and_costs_no_message() {
    let mut scene = Scene::new(Age::Old);
    let file = scene.broker.data_dir().join("manifest");
    fs::remove_file(&file).unwrap();
    let reason = refusal(&scene.broker);
    assert!(reason.contains("manifest: it is missing"), "{reason}");
    scene.assert_salvaged(&file, 0..0);
}

#[test]
fn a_missing_catalog_stops_the_start_and_putting_it_back_loses_nothing() {
    let Scene { mut broker, ledger } = Scene::new(Age::Tail);
    let file = broker.data_dir().join("catalog.db");
    let catalog = fs::read(&file).unwrap();
    fs::remove_file(&file).unwrap();
    let reason = refusal(&broker);
    assert!(reason.contains("catalog.db") && reason.contains("missing"), "{reason}");
    fs::write(&file, catalog).unwrap();
    broker.restart(1, &[]);
    ledger.audit_all(&broker);
}

#[test]
fn a_catalog_that_is_older_than_the_journal_stops_the_start() {
    let Scene { mut broker, ledger } = Scene::new(Age::Tail);
    broker.restart(1, &[]);
    let mut publisher = Publisher::new(&broker, &ledger);
    publisher.client.declare("recent", DURABLE);
    publisher.client.publish("", "recent", PERSISTENT, b"confirmed");
    publisher.client.await_confirms(1);
    broker.kill();
    fs::remove_file(broker.data_dir().join("catalog.db-wal")).unwrap();
    let reason = refusal(&broker);
    assert!(reason.contains("catalog.db") && reason.contains("shardmq salvage"), "{reason}");
    let (status, report) = run(&broker, "salvage");
    assert!(status == 0 && report.contains("catalog.db"), "{report}");
    broker.restart(1, &[]);
    ledger.audit_all(&broker);
    broker.client().declare("recent", DURABLE);
    assert_eq!(broker.client().depth("recent"), 0);
}
