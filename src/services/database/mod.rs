//! The durable definitions, in SQLite.

mod load;
#[cfg(test)]
mod tests;

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, OpenFlags, Params, params};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use crate::auth::Seed;
use crate::catalog::{Change, Definition, Endpoint, Stored};

const SCHEMA_VERSION: i64 = 1;

/// Built-in exchanges have no rows, and go only with their vhost.
const DELETE_DANGLING_BINDINGS: &str = "
    DELETE FROM bindings AS b
    WHERE NOT (source GLOB 'amq.*'
            OR EXISTS (SELECT 1 FROM exchanges WHERE vhost = b.vhost AND name = b.source))
        OR NOT iif(typeof(destination) = 'integer',
            EXISTS (SELECT 1 FROM queues WHERE id = b.destination),
            destination GLOB 'amq.*'
                OR EXISTS (SELECT 1 FROM exchanges WHERE vhost = b.vhost AND name = b.destination))";

#[derive(Debug, thiserror::Error)]
#[error("cannot open the database {}: {cause}", path.display())]
pub struct DatabaseError {
    path: PathBuf,
    cause: Cause,
}

impl DatabaseError {
    pub(super) fn new(path: &Path, cause: Cause) -> Self {
        Self { path: path.into(), cause }
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(
        "it has format {0}, and this shardmq reads up to {SCHEMA_VERSION}; run a newer release"
    )]
    Newer(i64),
    #[error("it is damaged: {0}")]
    Damaged(String),
}

pub struct Database {
    connection: Connection,
    /// The same file. Closing it would release SQLite's lock, so it is declared, and dropped, last.
    file: File,
    /// How much of the file has disk space behind it.
    reserved_bytes: u64,
    /// What loading discarded and the file still holds: see [`load::Loaded`].
    unfinished: Option<Vec<Change>>,
}

impl Database {
    pub fn open(
        path: &Path,
        shard_count: usize,
        seed: Option<&Seed>,
    ) -> Result<(Self, Stored), DatabaseError> {
        let opened = Self::connect(path, seed).and_then(|database| {
            let load::Loaded { stored, unfinished } =
                load::load(&database.connection, shard_count)?;
            Ok((Self { unfinished, ..database }, stored))
        });
        opened.map_err(|cause| DatabaseError::new(path, cause))
    }

    fn connect(path: &Path, seed: Option<&Seed>) -> Result<Self, Cause> {
        if !path.try_exists()? {
            create(path, seed)?;
        }
        let connection = open_file(path)?;
        connection.busy_timeout(Duration::ZERO)?;
        // Closing would else move a log into the file, even into one that is about to be refused.
        let mut log = path.as_os_str().to_owned();
        log.push("-wal");
        connection
            .set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, Path::new(&log).try_exists()?)?;
        // A sole user keeps the log's index in memory, not in a mapped file that needs disk space.
        connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
        match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
            SCHEMA_VERSION => {}
            newer if newer > SCHEMA_VERSION => return Err(Cause::Newer(newer)),
            _ => return Err(Cause::Damaged("it has no format version".into())),
        }
        connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        connection.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA cache_size = -512; PRAGMA journal_size_limit = 8388608",
        )?;
        Ok(Self {
            connection,
            file: File::options().write(true).open(path)?,
            reserved_bytes: 0,
            unfinished: None,
        })
    }

    /// Stores all of the changes or none, with one sync.
    pub(super) fn commit(&mut self, changes: &[Change]) -> Result<(), Cause> {
        let Err(error) = self.transact(changes) else { return Ok(()) };
        // After a checkpoint the log starts again in space that it already has. So even on a full
        // disk, an operator can delete the queue that filled it.
        if self.connection.execute_batch("PRAGMA wal_checkpoint(RESTART)").is_ok()
            && self.transact(changes).is_ok()
        {
            return Ok(());
        }
        // If only the sync failed, the transaction lies whole in the log and a restart would apply
        // it. Any other write goes on top of it.
        _ = self.connection.execute_batch("UPDATE counters SET next_queue_id = next_queue_id + 1");
        Err(error)
    }

    fn transact(&mut self, changes: &[Change]) -> Result<(), Cause> {
        let transaction = self.connection.transaction()?;
        // Only an addition can give old rows a meaning again. Starting and deleting go without
        // this, so that they work on a full disk.
        let adds = changes.iter().any(|change| matches!(change, Change::Add(_)));
        if let Some(removals) = self.unfinished.as_ref().filter(|_| adds) {
            removals.iter().try_for_each(|change| write(&transaction, change))?;
            transaction.execute_batch(DELETE_DANGLING_BINDINGS)?;
        }
        changes.iter().try_for_each(|change| write(&transaction, change))?;
        let added_ids = changes.iter().filter_map(|change| match change {
            Change::Add(Definition::Queue(queue)) => Some(queue.id.0 as i64),
            _ => None,
        });
        if let Some(id) = added_ids.max() {
            let sql = "UPDATE counters SET next_queue_id = max(next_queue_id, ?)";
            execute(&transaction, sql, [id + 1])?;
        }
        // New pages reach the file only at a checkpoint, which must not be what finds the disk full.
        let sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        let bytes =
            transaction.prepare_cached(sql)?.query_row([], |row| row.get::<_, i64>(0))? as u64;
        if let Some(growth @ 1..) = bytes.checked_sub(self.reserved_bytes) {
            match fallocate(&self.file, FallocateFlags::KEEP_SIZE, self.reserved_bytes, growth) {
                Ok(()) | Err(Errno::OPNOTSUPP) => self.reserved_bytes = bytes,
                Err(error) => return Err(Cause::Io(error.into())),
            }
        }
        transaction.commit()?;
        self.unfinished.take_if(|_| adds);
        Ok(())
    }
}

pub(super) fn open_file(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    // Its temporary files would be outside the data folder, where nothing may be writable.
    connection.execute_batch("PRAGMA temp_store = MEMORY")?;
    Ok(connection)
}

/// Builds the file under another name, so that it appears complete or not at all, for two syncs.
fn create(path: &Path, seed: Option<&Seed>) -> Result<(), Cause> {
    let draft = path.with_extension("new");
    // SQLite gives its log the mode of the database.
    let file =
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    let mut database =
        Database { connection: open_file(&draft)?, file, reserved_bytes: 0, unfinished: None };
    database.connection.execute_batch(
        "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY",
    )?;
    database.connection.execute_batch(include_str!("schema.sql"))?;
    database.connection.pragma_update(None, "user_version", SCHEMA_VERSION)?;
    let seeded = seed.map_or_else(Stored::empty, Seed::stored).definitions.into_iter();
    database.transact(&seeded.map(Change::Add).collect::<Vec<_>>())?;
    database.connection.execute_batch("PRAGMA journal_mode = WAL")?;
    database.connection.close().map_err(|(_, error)| error)?;
    database.file.sync_all()?;
    std::fs::rename(&draft, path)?;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    Ok(File::open(folder.unwrap_or(Path::new(".")))?.sync_all()?)
}

fn execute(connection: &Connection, sql: &str, values: impl Params) -> rusqlite::Result<()> {
    connection.prepare_cached(sql)?.execute(values).map(drop)
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("a record has only strings for keys")
}

fn write(connection: &Connection, change: &Change) -> rusqlite::Result<()> {
    use {Change::*, Definition as Of};
    let run = |sql, values: &[&dyn rusqlite::ToSql]| execute(connection, sql, values);
    match change {
        Add(Of::Vhost(name)) => run("INSERT INTO vhosts VALUES (?)", params![name]),
        // Rows are left only if the deletion was cut short, or met a failing disk.
        Remove(Of::Vhost(name)) => [
            "DELETE FROM bindings WHERE vhost = ?",
            "DELETE FROM queues WHERE vhost = ?",
            "DELETE FROM exchanges WHERE vhost = ?",
            "DELETE FROM vhosts WHERE name = ?",
        ]
        .into_iter()
        .try_for_each(|sql| run(sql, params![name])),
        Add(Of::Record(record)) => {
            run("INSERT INTO records VALUES (?, ?)", params![json(&record.key()), json(record)])
        }
        Remove(Of::Record(record)) => {
            run("DELETE FROM records WHERE key = ?", params![json(&record.key())])
        }
        Add(Of::Exchange(def)) if def.is_built_in() => Ok(()),
        Add(Of::Exchange(def)) => {
            let (kind, arguments) = (def.kind.name(), def.arguments.as_table().as_bytes());
            let row = params![def.vhost, def.name, kind, def.auto_delete, def.internal, arguments];
            run("INSERT INTO exchanges VALUES (?, ?, ?, ?, ?, ?)", row)
        }
        Remove(Of::Exchange(def)) => {
            run("DELETE FROM exchanges WHERE vhost = ? AND name = ?", params![def.vhost, def.name])
        }
        Add(Of::Queue(def)) => {
            let (id, arguments) = (def.id.0 as i64, def.arguments.as_table().as_bytes());
            let row = params![id, def.vhost, def.name, def.auto_delete, arguments];
            run("INSERT INTO queues VALUES (?, ?, ?, ?, ?)", row)
        }
        Remove(Of::Queue(def)) => run("DELETE FROM queues WHERE id = ?", params![def.id.0 as i64]),
        Add(Of::Binding(def)) | Remove(Of::Binding(def)) => {
            let sql = match change {
                Add(_) => "INSERT INTO bindings VALUES (?, ?, ?, ?, ?)",
                Remove(_) => {
                    "DELETE FROM bindings \
                     WHERE vhost = ? AND source = ? AND destination = ? AND key = ? AND arguments = ?"
                }
            };
            let destination = ToSqlOutput::Borrowed(match &def.destination {
                Endpoint::Queue(queue) => ValueRef::Integer(queue.id.0 as i64),
                Endpoint::Exchange(exchange) => ValueRef::Text(exchange.name.as_bytes()),
            });
            let (source, arguments) = (&def.source, def.arguments.as_table().as_bytes());
            run(sql, params![source.vhost, source.name, destination, &def.key[..], arguments])
        }
    }
}
