//! Reading the database back into definitions that refer to each other.

use std::sync::Arc;

use ahash::AHashMap;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row};

use super::Cause;
use crate::amqp::{MAX_TABLE_DEPTH, Table, TableBuf};
use crate::catalog::{BindingDef, Definition, Endpoint, ExchangeDef, QueueDef, Stored, User};
use crate::ids::QueueId;
use crate::routing::ExchangeKind;

type Exchanges = AHashMap<Arc<str>, Arc<ExchangeDef>>;

#[derive(Default)]
struct Loader {
    definitions: Vec<Definition>,
    vhosts: AHashMap<Arc<str>, Exchanges>,
    queues: AHashMap<i64, Arc<QueueDef>>,
}

pub(super) fn load(connection: &Connection, shard_count: usize) -> Result<Stored, Cause> {
    let each = |sql: &str, read: &mut dyn FnMut(&Row<'_>) -> Result<(), Cause>| {
        let mut statement = connection.prepare(sql)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            read(row)?;
        }
        Ok::<(), Cause>(())
    };
    let mut loader = Loader::default();
    each("SELECT name, password_hash FROM users", &mut |row| loader.user(row))?;
    each("SELECT name FROM vhosts", &mut |row| loader.vhost(row))?;
    let sql = "SELECT vhost, name, kind, auto_delete, internal, arguments FROM exchanges";
    each(sql, &mut |row| loader.exchange(row))?;
    // Auto-delete queues come last, so that the others are even among themselves.
    for auto_delete in [false, true] {
        let sql = "SELECT vhost, id, name, auto_delete, arguments FROM queues WHERE auto_delete";
        each(&format!("{sql} IS {auto_delete}"), &mut |row| loader.queue(row, shard_count))?;
    }
    let sql = "SELECT vhost, source, destination, key, arguments FROM bindings";
    each(sql, &mut |row| loader.binding(row))?;
    let next: i64 =
        connection.query_row("SELECT next_queue_id FROM counters", [], |row| row.get(0))?;
    Ok(Stored { definitions: loader.definitions, next_queue_id: QueueId(next as u64) })
}

impl Loader {
    fn user(&mut self, row: &Row<'_>) -> Result<(), Cause> {
        let user = User { name: text(row, 0)?.into(), password_hash: bytes(row, 1)?.into() };
        self.definitions.push(Definition::User(user.into()));
        Ok(())
    }

    fn vhost(&mut self, row: &Row<'_>) -> Result<(), Cause> {
        let name: Arc<str> = text(row, 0)?.into();
        self.definitions.push(Definition::Vhost(name.clone()));
        ExchangeDef::built_in(&name).for_each(|exchange| self.add_exchange(exchange));
        Ok(())
    }

    fn exchange(&mut self, row: &Row<'_>) -> Result<(), Cause> {
        let kind =
            ExchangeKind::parse(bytes(row, 2)?).map_err(|fault| Cause::Damaged(fault.text))?;
        self.add_exchange(Arc::new(ExchangeDef {
            vhost: self.vhost_of(row)?.0.clone(),
            name: text(row, 1)?.into(),
            kind,
            durable: true,
            auto_delete: row.get(3)?,
            internal: row.get(4)?,
            arguments: table(row, 5)?,
        }));
        Ok(())
    }

    fn add_exchange(&mut self, exchange: Arc<ExchangeDef>) {
        let exchanges = self.vhosts.entry(exchange.vhost.clone()).or_default();
        exchanges.insert(exchange.name.clone(), exchange.clone());
        self.definitions.push(Definition::Exchange(exchange));
    }

    fn queue(&mut self, row: &Row<'_>, shard_count: usize) -> Result<(), Cause> {
        let id: i64 = row.get(1)?;
        let queue = Arc::new(QueueDef {
            id: QueueId(id as u64),
            shard: Stored::shard_of(self.queues.len(), shard_count),
            vhost: self.vhost_of(row)?.0.clone(),
            name: text(row, 2)?.into(),
            durable: true,
            auto_delete: row.get(3)?,
            owner: None,
            arguments: table(row, 4)?,
        });
        self.queues.insert(id, queue.clone());
        self.definitions.push(Definition::Queue(queue));
        Ok(())
    }

    fn binding(&mut self, row: &Row<'_>) -> Result<(), Cause> {
        let exchanges = self.vhost_of(row)?.1;
        let exchange = |column| {
            let name = text(row, column)?;
            exchanges.get(name).cloned().ok_or_else(|| missing("exchange", name))
        };
        let destination = match row.get_ref(2)? {
            ValueRef::Integer(id) => {
                Endpoint::Queue(self.queues.get(&id).cloned().ok_or_else(|| missing("queue", id))?)
            }
            _ => Endpoint::Exchange(exchange(2)?),
        };
        let (source, key, arguments) = (exchange(1)?, bytes(row, 3)?.into(), table(row, 4)?);
        let binding = BindingDef { source, destination, key, arguments };
        self.definitions.push(Definition::Binding(binding.into()));
        Ok(())
    }

    fn vhost_of(&self, row: &Row<'_>) -> Result<(&Arc<str>, &Exchanges), Cause> {
        let name = text(row, 0)?;
        self.vhosts.get_key_value(name).ok_or_else(|| missing("vhost", name))
    }
}

fn missing(kind: &str, name: impl std::fmt::Debug) -> Cause {
    Cause::Damaged(format!("a row refers to {kind} {name:?}, which is missing"))
}

fn text<'r>(row: &'r Row<'_>, column: usize) -> Result<&'r str, Cause> {
    row.get_ref(column)?.as_str().map_err(|error| Cause::Damaged(error.to_string()))
}

fn bytes<'r>(row: &'r Row<'_>, column: usize) -> Result<&'r [u8], Cause> {
    row.get_ref(column)?.as_bytes().map_err(|error| Cause::Damaged(error.to_string()))
}

fn table(row: &Row<'_>, column: usize) -> Result<TableBuf, Cause> {
    let table = Table::parse(bytes(row, column)?, MAX_TABLE_DEPTH);
    table.map(|table| table.to_buf()).map_err(|fault| Cause::Damaged(fault.text))
}
