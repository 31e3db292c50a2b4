use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use super::*;
use crate::amqp::TableBuf;
use crate::catalog::QueueDef;
use crate::catalog::tests::simulation::{Disk, Plan, simulate};
use crate::ids::{QueueId, ShardId};

fn open(folder: &TempDir, shard_count: usize) -> Result<(Database, Stored), DatabaseError> {
    Database::open(&folder.path().join("catalog.db"), shard_count, &Seed::default())
}

fn queue(id: u64) -> Definition {
    Definition::Queue(
        QueueDef {
            id: QueueId(id),
            shard: ShardId(0),
            vhost: "/".into(),
            name: format!("q{id}").into(),
            durable: true,
            auto_delete: false,
            owner: None,
            arguments: TableBuf::new(),
        }
        .into(),
    )
}

fn add_queues(ids: std::ops::Range<u64>) -> Vec<Change> {
    ids.map(queue).map(Change::Add).collect()
}

fn shards(stored: &Stored) -> Vec<u16> {
    let shard = |definition: &Definition| match definition {
        Definition::Queue(queue) => Some(queue.shard.0),
        _ => None,
    };
    stored.definitions.iter().filter_map(shard).collect()
}

fn files(folder: &TempDir) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect();
    files.sort();
    files
}

impl Disk for Database {
    fn commit(&mut self, changes: &[Change]) {
        Database::commit(self, changes).unwrap();
    }

    fn load(&mut self) -> Stored {
        load::load(&self.connection, 3).unwrap()
    }
}

#[test]
fn what_is_loaded_is_the_durable_part_of_the_model() {
    for seed in 1000..1020 {
        let folder = TempDir::new().unwrap();
        let mut database = open(&folder, 3).unwrap().0;
        database.connection.execute_batch("PRAGMA synchronous = OFF").unwrap();
        simulate(seed, Plan::CONCURRENT, &mut database);
    }
}

#[test]
fn commits_go_to_a_synced_log_that_only_the_owner_can_read() {
    let folder = TempDir::new().unwrap();
    let mut database = open(&folder, 1).unwrap().0;
    database.commit(&add_queues(1..2)).unwrap();
    let sql = "SELECT journal_mode, synchronous FROM pragma_journal_mode, pragma_synchronous";
    let modes =
        database.connection.query_row(sql, [], |row| <(String, u8)>::try_from(row)).unwrap();
    assert_eq!(modes, ("wal".into(), 2));
    let mode =
        |entry: io::Result<fs::DirEntry>| entry.unwrap().metadata().unwrap().permissions().mode();
    assert_eq!(Vec::from_iter(fs::read_dir(&folder).unwrap().map(mode)), [0o100600; 2]);
    assert!(open(&folder, 1).err().unwrap().to_string().contains("locked"));
}

#[test]
fn queues_are_spread_over_any_number_of_shards_and_their_ids_are_not_reused() {
    let folder = TempDir::new().unwrap();
    let mut database = open(&folder, 1).unwrap().0;
    database.commit(&add_queues(1..8)).unwrap();
    database.commit(&[2, 7].map(queue).map(Change::Remove)).unwrap();
    drop(database);
    assert_eq!(shards(&open(&folder, 2).unwrap().1), [0, 1, 0, 1, 0]);
    assert_eq!(shards(&open(&folder, 4).unwrap().1), [0, 1, 2, 3, 0]);
    assert_eq!(open(&folder, 1).unwrap().1.next_queue_id, QueueId(8));
}

#[test]
fn a_commit_that_does_not_fit_stores_nothing_and_later_ones_work() {
    let folder = TempDir::new().unwrap();
    let mut database = open(&folder, 1).unwrap().0;
    database.connection.execute_batch("PRAGMA max_page_count = 1").unwrap();
    let error = database.commit(&add_queues(1..2000)).unwrap_err();
    assert_eq!(error.to_string(), "database or disk is full");
    database.commit(&add_queues(1..3)).unwrap();
    drop(database);
    assert_eq!(shards(&open(&folder, 1).unwrap().1).len(), 2);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    for leave_log in [false, true] {
        let folder = TempDir::new().unwrap();
        let database = open(&folder, 1).unwrap().0;
        database.connection.pragma_update(None, "user_version", SCHEMA_VERSION + 1).unwrap();
        database.connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, leave_log).unwrap();
        drop(database);
        let before = files(&folder);
        assert!(matches!(open(&folder, 1).err().unwrap().cause, Cause::Newer(_)));
        assert!(files(&folder) == before);
    }
}

#[test]
fn damage_is_reported_and_not_replaced_by_a_new_catalog() {
    let folder = TempDir::new().unwrap();
    let database = open(&folder, 1).unwrap().0;
    database
        .connection
        .execute_batch("INSERT INTO bindings VALUES ('/', 'amq.topic', 9, x'', x'')")
        .unwrap();
    drop(database);
    assert!(open(&folder, 1).err().unwrap().to_string().ends_with("queue 9, which is missing"));
    for contents in ["", "not a database"] {
        fs::write(folder.path().join("catalog.db"), contents).unwrap();
        assert!(open(&folder, 1).is_err());
    }
}

#[test]
fn a_creation_that_was_cut_short_starts_again() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("catalog.new"), "half a file").unwrap();
    drop(open(&folder, 1).unwrap());
    assert_eq!(files(&folder).len(), 1);
}
