//! Reading the database back into definitions that refer to each other.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row};

use super::Cause;
use crate::amqp::{Fault, MAX_TABLE_DEPTH, Table, TableBuf};
use crate::catalog::{
    BindingDef, Change, Definition, Endpoint, ExchangeDef, QueueDef, QueueKind, Record, RecordKey,
    Stored,
};
use crate::ids::QueueId;
use crate::routing::ExchangeKind;

type Exchanges = AHashMap<Arc<str>, Arc<ExchangeDef>>;

#[derive(Default)]
struct Loader {
    definitions: Vec<Definition>,
    vhosts: AHashMap<Arc<str>, Exchanges>,
    /// The vhosts whose deletion was cut short.
    doomed: AHashSet<Arc<str>>,
    queues: AHashMap<i64, Arc<QueueDef>>,
    /// By the address of their exchange.
    delay_queues: AHashMap<*const ExchangeDef, Arc<QueueDef>>,
    next_queue_id: i64,
    /// Whether any binding has lost an end, to a deletion that was cut short.
    dangling: bool,
    /// The auto-delete sources of those bindings.
    unbound: Vec<Arc<ExchangeDef>>,
}

pub(super) struct Loaded {
    pub stored: Stored,
    /// If rows were discarded, the removals of the exchanges and vhosts that went with them.
    pub unfinished: Option<Vec<Change>>,
}

pub(super) fn load(connection: &Connection, shard_count: usize) -> Result<Loaded, Cause> {
    let each = |sql: &str, read: &mut dyn FnMut(&Row<'_>) -> Result<(), Cause>| {
        let mut statement = connection.prepare(sql)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            read(row)?;
        }
        Ok::<(), Cause>(())
    };
    let next_queue_id =
        connection.query_row("SELECT next_queue_id FROM counters", [], |row| row.get(0))?;
    let mut loader = Loader { next_queue_id, ..Loader::default() };
    let mut records = Vec::new();
    each("SELECT key, record FROM records", &mut |row| {
        // The parser's own words might quote a hash.
        let unreadable = Cause::Damaged(format!("the record {} cannot be read", text(row, 0)?));
        records.push(serde_json::from_str(text(row, 1)?).or(Err(unreadable))?);
        Ok(())
    })?;
    let recorded = records.iter().map(Record::key).collect();
    each("SELECT name FROM vhosts", &mut |row| loader.vhost(row, &recorded))?;
    records.into_iter().try_for_each(|record| loader.record(record))?;
    let sql = "SELECT vhost, name, kind, auto_delete, internal, arguments FROM exchanges";
    each(sql, &mut |row| loader.content(row, Loader::exchange))?;
    // Auto-delete queues come last, so that the others are even among themselves.
    for auto_delete in [false, true] {
        let sql = "SELECT vhost, id, name, auto_delete, arguments FROM queues WHERE auto_delete";
        each(&format!("{sql} IS {auto_delete}"), &mut |row| {
            loader.content(row, |loader, row| loader.queue(row, shard_count))
        })?;
    }
    let sql = "SELECT vhost, source, destination, key, arguments FROM bindings";
    each(sql, &mut |row| loader.content(row, Loader::binding))?;
    let mut unfinished = loader.dangling.then(|| loader.finish_cascades());
    for vhost in loader.doomed {
        unfinished.get_or_insert_default().push(Change::Remove(Definition::Vhost(vhost)));
    }
    let next_queue_id = QueueId(next_queue_id as u64);
    Ok(Loaded { stored: Stored { definitions: loader.definitions, next_queue_id }, unfinished })
}

impl Loader {
    fn vhost(&mut self, row: &Row<'_>, recorded: &AHashSet<RecordKey>) -> Result<(), Cause> {
        let name: Arc<str> = text(row, 0)?.into();
        if !recorded.contains(&RecordKey::Vhost(name.clone())) {
            self.doomed.insert(name);
            return Ok(());
        }
        self.definitions.push(Definition::Vhost(name.clone()));
        ExchangeDef::built_in(&name).for_each(|exchange| self.add_exchange(exchange));
        Ok(())
    }

    fn record(&mut self, record: Record) -> Result<(), Cause> {
        let key = record.key();
        let vhost = if let Record::Vhost(def) = &record { Some(&def.name) } else { key.vhost() };
        if let Some(name) = vhost.filter(|name| !self.vhosts.contains_key(*name)) {
            return Err(missing("vhost", name));
        }
        self.definitions.push(Definition::Record(record));
        Ok(())
    }

    /// Reads a row that begins with a vhost, unless that was being deleted.
    fn content(
        &mut self,
        row: &Row<'_>,
        read: impl FnOnce(&mut Self, &Row<'_>) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        if self.doomed.contains(text(row, 0)?) { Ok(()) } else { read(self, row) }
    }

    fn exchange(&mut self, row: &Row<'_>) -> Result<(), Cause> {
        let (kind, arguments) =
            (ExchangeKind::parse(bytes(row, 2)?).map_err(damaged)?, table(row, 5)?);
        kind.selection(arguments.as_table()).map_err(damaged)?;
        self.add_exchange(Arc::new(ExchangeDef {
            vhost: self.vhost_of(row)?.0.clone(),
            name: text(row, 1)?.into(),
            kind,
            durable: true,
            auto_delete: row.get(3)?,
            internal: row.get(4)?,
            arguments,
        }));
        Ok(())
    }

    fn add_exchange(&mut self, exchange: Arc<ExchangeDef>) {
        let exchanges = self.vhosts.entry(exchange.vhost.clone()).or_default();
        exchanges.insert(exchange.name.clone(), exchange.clone());
        self.definitions.push(Definition::Exchange(exchange));
    }

    fn queue(&mut self, row: &Row<'_>, shard_count: usize) -> Result<(), Cause> {
        let (id, arguments) = (row.get::<_, i64>(1)?, table(row, 4)?);
        let queue = Arc::new(QueueDef {
            id: QueueId(id as u64),
            shard: Stored::shard_of(self.queues.len(), shard_count),
            vhost: self.vhost_of(row)?.0.clone(),
            name: text(row, 2)?.into(),
            durable: true,
            auto_delete: row.get(3)?,
            owner: None,
            settings: QueueDef::settings_for(text(row, 2)?, arguments.as_table()),
            arguments,
        });
        if let QueueKind::Delay { exchange: name } = &queue.settings().kind {
            let exchange =
                self.vhost_of(row)?.1.get(name).ok_or_else(|| missing("exchange", name))?;
            self.delay_queues.insert(Arc::as_ptr(exchange), queue.clone());
        }
        self.queues.insert(id, queue.clone());
        self.definitions.push(Definition::Queue(queue));
        Ok(())
    }

    fn binding(&mut self, row: &Row<'_>) -> Result<(), Cause> {
        let exchanges = self.vhost_of(row)?.1;
        let exchange = |column| text(row, column).map(|name| exchanges.get(name).cloned());
        let destination = match row.get_ref(2)? {
            ValueRef::Integer(id) if id >= self.next_queue_id => return Err(missing("queue", id)),
            ValueRef::Integer(id) => self.queues.get(&id).cloned().map(Endpoint::Queue),
            _ => exchange(2)?.map(Endpoint::Exchange),
        };
        match (exchange(1)?, destination) {
            (Some(source), Some(destination)) => {
                let (key, arguments) = (bytes(row, 3)?.into(), table(row, 4)?);
                let binding = BindingDef { source, destination, key, arguments };
                self.definitions.push(Definition::Binding(binding.into()));
            }
            (source, _) => {
                self.dangling = true;
                self.unbound.extend(source.filter(|source| source.auto_delete));
            }
        }
        Ok(())
    }

    /// Takes out each auto-delete exchange that has lost its last binding, with its delay queue and
    /// the bindings to it.
    fn finish_cascades(&mut self) -> Vec<Change> {
        let mut outgoing = AHashMap::<_, usize>::new();
        let mut sources = AHashMap::<_, Vec<_>>::new();
        for definition in &self.definitions {
            if let Definition::Binding(binding) = definition
                && binding.source.auto_delete
            {
                *outgoing.entry(Arc::as_ptr(&binding.source)).or_default() += 1;
                if let Endpoint::Exchange(to) = &binding.destination {
                    sources.entry(Arc::as_ptr(to)).or_default().push(binding.source.clone());
                }
            }
        }
        let (mut gone, mut removals) = (AHashSet::new(), Vec::new());
        while let Some(exchange) = self.unbound.pop() {
            let address = Arc::as_ptr(&exchange);
            if outgoing.get(&address).is_none_or(|&count| count == 0) && gone.insert(address) {
                for source in sources.remove(&address).unwrap_or_default() {
                    outgoing.entry(Arc::as_ptr(&source)).and_modify(|count| *count -= 1);
                    self.unbound.push(source);
                }
                if let Some(queue) = self.delay_queues.remove(&address) {
                    self.queues.remove(&(queue.id.0 as i64));
                    removals.push(Change::Remove(Definition::Queue(queue)));
                }
                removals.push(Change::Remove(Definition::Exchange(exchange)));
            }
        }
        let is_gone = |exchange| gone.contains(&exchange);
        self.definitions.retain(|definition| match definition {
            Definition::Exchange(exchange) => !is_gone(Arc::as_ptr(exchange)),
            Definition::Queue(queue) => self.queues.contains_key(&(queue.id.0 as i64)),
            Definition::Binding(binding) => {
                !matches!(&binding.destination, Endpoint::Exchange(to) if is_gone(Arc::as_ptr(to)))
            }
            _ => true,
        });
        removals
    }

    fn vhost_of(&self, row: &Row<'_>) -> Result<(&Arc<str>, &Exchanges), Cause> {
        let name = text(row, 0)?;
        self.vhosts.get_key_value(name).ok_or_else(|| missing("vhost", name))
    }
}

fn damaged(fault: Fault) -> Cause {
    Cause::Damaged(fault.text)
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
    table.map(|table| table.to_buf()).map_err(damaged)
}
