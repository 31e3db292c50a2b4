//! The data folder's lock, permissions and format version.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use crate::MIB;
use crate::files::{contents, files, refusal, run};
use crate::ledger::Ledger;
use crate::publisher::Publisher;
use crate::support::frames::{DURABLE, PERSISTENT, TRANSIENT};
use crate::support::{Broker, eventually};

fn broker_with_messages(ledger: &Ledger) -> Broker {
    let broker = Broker::start(2, &[]);
    let mut publisher = Publisher::new(&broker, ledger);
    ledger.declare(&mut publisher.client, "jobs", DURABLE);
    publisher.publish("jobs", PERSISTENT, 10, 100);
    broker
}

#[test]
fn a_folder_in_use_is_refused_to_a_second_broker_and_to_salvage() {
    let ledger = Ledger::default();
    let mut broker = broker_with_messages(&ledger);
    for subcommand in ["serve", "salvage"] {
        let (status, printed) = run(&broker, subcommand);
        assert!(status == 1 && printed.contains("in use by another shardmq"), "{printed}");
    }
    Publisher::new(&broker, &ledger).publish("jobs", PERSISTENT, 10, 100);
    broker.kill();
    broker.restart(1, &[]);
    ledger.audit_all(&broker);
}

#[test]
fn only_the_owner_can_read_the_folder_and_its_files() {
    let ledger = Ledger::default();
    let mut broker = broker_with_messages(&ledger);
    broker.stop();
    broker.restart(2, &[]);
    let mut publisher = Publisher::new(&broker, &ledger);
    ledger.declare(&mut publisher.client, "paged", DURABLE);
    publisher.publish("paged", TRANSIENT, 48, MIB / 4);
    publisher.publish("jobs", PERSISTENT, 1, 100);
    eventually("every kind of file exists", || {
        [".scratch", ".reserve", ".journal", "-wal"].iter().all(|e| !files(&broker, e).is_empty())
    });
    broker.kill();
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o7777;
    assert_eq!(mode(&broker.data_dir()), 0o700);
    for file in files(&broker, "") {
        assert_eq!(mode(&file), 0o600, "{file:?}");
    }
}

#[test]
fn salvage_makes_no_data_folder_of_another_folder() {
    let broker = Broker::stopped();
    fs::create_dir(broker.data_dir()).unwrap();
    let (status, printed) = run(&broker, "salvage");
    assert!(status == 1 && printed.contains("there is no data folder"), "{printed}");
    assert!(contents(&broker).is_empty());
}

#[test]
fn root_is_refused_another_user_s_folder() {
    let mut broker = broker_with_messages(&Ledger::default());
    broker.stop();
    // Only root can give a file away.
    if chown(broker.data_dir().join("format"), Some(4321), None).is_ok() {
        assert!(refusal(&broker).contains("belongs to user 4321"));
        assert_eq!(run(&broker, "salvage").0, 1);
    }
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let mut broker = broker_with_messages(&Ledger::default());
    broker.kill();
    fs::write(broker.data_dir().join("format"), "shardmq data format 2\n").unwrap();
    let before = contents(&broker);
    let reason = refusal(&broker);
    assert!(reason.contains("has format 2") && reason.contains("newer shardmq"), "{reason}");
    assert_eq!(run(&broker, "salvage").0, 1);
    assert!(contents(&broker) == before);
}
