//! The keeper's file. Writes gather in one transaction, which its owner commits when it has to.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::{Connection, Params, Row};

use crate::services::database::{Cause, open_file};

const SCHEMA_VERSION: i64 = 1;

pub struct Database {
    connection: Connection,
    /// Why a write has failed since the last commit, which then keeps none of them.
    failure: Option<String>,
    /// That of the latest retained message.
    pub version: u64,
}

impl Database {
    pub fn open(path: &Path) -> Result<Self, Cause> {
        // SQLite gives its log the mode of the database.
        OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        Self::prepare(open_file(path)?, path.parent())
    }

    pub fn in_memory() -> Result<Self, Cause> {
        Self::prepare(Connection::open_in_memory()?, None)
    }

    fn prepare(connection: Connection, folder: Option<&Path>) -> Result<Self, Cause> {
        connection.execute_batch(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
             PRAGMA cache_size = -2048; PRAGMA journal_size_limit = 8388608",
        )?;
        match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => {
                let schema = include_str!("schema.sql");
                let version = format!("PRAGMA user_version = {SCHEMA_VERSION}");
                connection.execute_batch(&format!("BEGIN; {schema} {version}; COMMIT"))?;
                folder.map(File::open).transpose()?.map(|it| it.sync_all()).transpose()?;
            }
            SCHEMA_VERSION => {}
            newer => return Err(Cause::Newer(newer)),
        }
        let sql = "SELECT ifnull(max(version), 0) FROM retained";
        let version = connection.query_row(sql, [], |row| row.get::<_, i64>(0))? as u64;
        Ok(Self { connection, failure: None, version })
    }

    /// A failure is reported by the next commit.
    pub fn write(&mut self, sql: &str, values: impl Params) {
        let connection = &self.connection;
        let write = || {
            if connection.is_autocommit() {
                connection.execute_batch("BEGIN")?;
            }
            connection.prepare_cached(sql)?.execute(values)
        };
        if self.failure.is_none() {
            self.failure = write().err().map(|error| error.to_string());
        }
    }

    /// Sees the writes that are not yet committed.
    pub fn read<T>(
        &self,
        sql: &str,
        values: impl Params,
        convert: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Vec<T>> {
        self.connection.prepare_cached(sql)?.query_map(values, convert)?.collect()
    }

    pub fn has_writes(&self) -> bool {
        !self.connection.is_autocommit() || self.failure.is_some()
    }

    pub fn commit(&mut self) -> Result<(), String> {
        if self.failure.is_none() && self.has_writes() {
            self.failure = self.connection.execute_batch("COMMIT").err().map(|it| it.to_string());
        }
        // Some failures end the transaction by themselves.
        if !self.connection.is_autocommit() {
            _ = self.connection.execute_batch("ROLLBACK");
        }
        self.failure.take().map_or(Ok(()), Err)
    }
}
