use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use super::*;
use crate::amqp::{Table, TableBuf};
use crate::catalog::tests::simulation::{Disk, Plan, simulate};
use crate::catalog::tests::{
    delayed, delete_vhost, exchange, put_vhost, reached, request, to_queue,
};
use crate::catalog::{BindingSpec, Command, Output, QueueDef, Reader, Writer};
use crate::ids::{QueueId, ShardId};

fn open(folder: &TempDir, shard_count: usize) -> Result<(Database, Stored), DatabaseError> {
    Database::open(&folder.path().join("catalog.db"), shard_count, Some(&Seed::default()))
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
            settings: None,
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
        load::load(&self.connection, 3).unwrap().stored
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

/// A writer on a database, whose commits start to fail when the test says so.
struct Catalog(Database, Writer<()>, Reader);

impl Catalog {
    fn open(folder: &TempDir) -> Self {
        let (database, stored) = open(folder, 3).unwrap();
        let (writer, reader) = Writer::new(3, stored);
        Self(database, writer, reader)
    }

    /// Returns whether the request succeeded.
    fn call(&mut self, commands: Vec<Command>, mut good_commits: usize) -> bool {
        let Self(database, writer, _) = self;
        writer.submit(request(1, commands, ()));
        loop {
            while writer.step() {}
            match writer.poll_output().expect("the request is stuck") {
                Output::Commit(_) if good_commits == 0 => writer.committed(Err("full".into())),
                Output::Commit(changes) => {
                    good_commits -= 1;
                    database.commit(&changes).unwrap();
                    writer.committed(Ok(()));
                }
                Output::Reply { reply, .. } => return reply.is_ok(),
                Output::QueuesDropped { .. } | Output::Reconfigured { .. } => {}
            }
        }
    }

    fn has(&self) -> [bool; 3] {
        let snapshot = self.2.enter();
        let vhost = snapshot.vhost("/").unwrap();
        let exchange = |name: &[u8]| vhost.exchange(name).is_some();
        let delaying = vhost.exchanges().filter_map(|it| it.def().delay_queue_name());
        assert_eq!(snapshot.queues().filter(|it| it.settings.is_some()).count(), delaying.count());
        [vhost.queue(b"q").is_some(), exchange(b"x"), exchange(b"upstream")]
    }

    fn binding_rows(&self) -> i64 {
        self.0.connection.query_row("SELECT count(*) FROM bindings", [], |row| row.get(0)).unwrap()
    }
}

/// More than one commit deletes.
const BINDINGS: i64 = 6000;

/// `upstream` leads to `x` and that to `q`, and both exchanges have delay queues. One more binding
/// has nothing to do with them.
fn with_many_bindings(folder: &TempDir, flags: &str) -> Catalog {
    let (mut catalog, declare) = (Catalog::open(folder), crate::catalog::tests::queue);
    let mut commands = vec![declare("q", "d"), declare("other", "d")];
    commands.extend(["x", "upstream"].map(|name| delayed(name, "direct", flags)));
    let upstream = BindingSpec::to_exchange(b"upstream", b"x", b"", Table::EMPTY).unwrap();
    commands.extend([upstream, to_queue("amq.direct", "other", "")].map(Command::Bind));
    commands.extend((0..BINDINGS).map(|n| Command::Bind(to_queue("x", "q", &n.to_string()))));
    assert!(catalog.call(commands, usize::MAX));
    catalog
}

#[test]
fn a_large_deletion_is_refused_whole_or_completes_with_its_cascades() {
    let folder = TempDir::new().unwrap();
    let mut catalog = with_many_bindings(&folder, "da");
    let drop_queue = || vec![Command::DropQueues(vec![QueueId(1)])];
    assert!(!catalog.call(drop_queue(), 0));
    assert_eq!((catalog.has(), catalog.binding_rows()), ([true; 3], BINDINGS + 2));
    assert!(catalog.call(drop_queue(), 1) && !catalog.has()[0]);
    assert!(catalog.binding_rows() > 2);
    drop(catalog);

    let mut catalog = Catalog::open(&folder);
    assert_eq!(catalog.has(), [false; 3]);
    assert!(catalog.call(vec![exchange("x", "direct", "d")], 1));
    assert_eq!(catalog.binding_rows(), 1);
    drop(catalog);
    assert_eq!(Catalog::open(&folder).has(), [false, true, false]);
}

#[test]
fn a_new_exchange_inherits_no_bindings_from_a_deletion_that_was_cut_short() {
    for restart in [false, true] {
        let folder = TempDir::new().unwrap();
        let mut catalog = with_many_bindings(&folder, "d");
        let delete = Command::DeleteExchange { name: "x".into(), if_unused: false };
        assert!(catalog.call(vec![delete], 1) && catalog.binding_rows() > 2);
        if restart {
            drop(catalog);
            catalog = Catalog::open(&folder);
        }
        assert_eq!(catalog.has(), [true, false, true]);
        assert!(!catalog.call(vec![exchange("x", "direct", "d")], 0));
        assert!(catalog.call(vec![exchange("x", "direct", "d")], 1));
        drop(catalog);
        let catalog = Catalog::open(&folder);
        assert_eq!((catalog.has(), catalog.binding_rows()), ([true; 3], 1));
        assert_eq!(reached(&catalog.2.enter(), "amq.direct", ""), ["other"]);
    }
}

#[test]
fn a_vhost_is_deleted_whole_or_not_at_all_and_its_successor_inherits_nothing() {
    for (restart, good_commits) in [(false, 1), (true, 1), (true, usize::MAX)] {
        let folder = TempDir::new().unwrap();
        let mut catalog = with_many_bindings(&folder, "d");
        assert!(!catalog.call(vec![delete_vhost("/")], 0));
        assert_eq!((catalog.has(), catalog.binding_rows()), ([true; 3], BINDINGS + 2));
        assert!(catalog.call(vec![delete_vhost("/")], good_commits));
        assert_eq!(catalog.binding_rows() > 0, good_commits == 1);
        if restart {
            drop(catalog);
            catalog = Catalog::open(&folder);
        }
        assert_eq!((catalog.2.enter().vhosts().count(), catalog.2.enter().queues().len()), (0, 0));
        assert!(catalog.call(vec![put_vhost("/")], 1));
        drop(catalog);
        let catalog = Catalog::open(&folder);
        assert_eq!((catalog.has(), catalog.binding_rows()), ([false; 3], 0));
        assert_eq!(catalog.2.enter().vhost("/").unwrap().permissions().count(), 0);
    }
}

#[test]
fn without_a_seed_there_is_no_user_and_no_vhost_and_a_later_seed_adds_none() {
    let folder = TempDir::new().unwrap();
    drop(Database::open(&folder.path().join("catalog.db"), 1, None).unwrap());
    assert!(open(&folder, 1).unwrap().1.definitions.is_empty());
}
