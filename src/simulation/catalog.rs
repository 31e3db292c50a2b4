//! The catalog's writer, with a list in place of its database.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::auth::Seed;
use crate::catalog::{
    BindingDef, Change, Definition, Endpoint, Output, QueueDef, Reader, Request, Stored, Writer,
};
use crate::ids::QueueId;
use crate::shard::Asker;

/// What has been committed.
#[derive(Clone)]
pub struct Database {
    seed: Stored,
    queues: BTreeMap<QueueId, Arc<QueueDef>>,
    bindings: Vec<Arc<BindingDef>>,
}

impl Database {
    pub fn new() -> Self {
        Self { seed: Seed::default().stored(), queues: BTreeMap::new(), bindings: Vec::new() }
    }

    pub fn has_queue(&self, id: QueueId) -> bool {
        self.queues.contains_key(&id)
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Add(Definition::Queue(queue)) => {
                self.seed.next_queue_id = self.seed.next_queue_id.max(QueueId(queue.id.0 + 1));
                self.queues.insert(queue.id, queue);
            }
            Change::Remove(Definition::Queue(queue)) => _ = self.queues.remove(&queue.id),
            Change::Add(Definition::Binding(binding)) => self.bindings.push(binding),
            Change::Remove(Definition::Binding(gone)) => self.bindings.retain(|kept| *kept != gone),
            Change::Add(exchange @ Definition::Exchange(_)) => self.seed.definitions.push(exchange),
            Change::Remove(Definition::Exchange(gone)) => self.seed.definitions.retain(
                |kept| !matches!(kept, Definition::Exchange(kept) if kept.name == gone.name),
            ),
            other => unreachable!("no client asks for {other:?}"),
        }
    }

    /// Deals the queues out to the shards anew, as loading does.
    fn load(&mut self, shard_count: usize) -> Stored {
        for (nth, queue) in self.queues.values_mut().enumerate() {
            let shard = Stored::shard_of(nth, shard_count);
            *queue = Arc::new(QueueDef { shard, ..QueueDef::clone(queue) });
        }
        for binding in &mut self.bindings {
            let Endpoint::Queue(queue) = &binding.destination else { continue };
            let destination = Endpoint::Queue(self.queues[&queue.id].clone());
            *binding = Arc::new(BindingDef { destination, ..BindingDef::clone(binding) });
        }
        let mut stored = self.seed.clone();
        stored.definitions.extend(self.queues.values().cloned().map(Definition::Queue));
        stored.definitions.extend(self.bindings.iter().cloned().map(Definition::Binding));
        stored
    }
}

pub struct Catalog {
    pub reader: Reader,
    pub requests: VecDeque<Request<Asker>>,
    pub database: Database,
    writer: Writer<Asker>,
    commit: Option<Vec<Change>>,
    busy: bool,
}

impl Catalog {
    pub fn start(mut database: Database, shard_count: usize) -> Self {
        let (writer, reader) = Writer::new(shard_count, database.load(shard_count));
        Self { reader, requests: VecDeque::new(), database, writer, commit: None, busy: false }
    }

    pub fn has_work(&self) -> bool {
        self.busy || !self.requests.is_empty()
    }

    /// Takes up to `count` requests, and returns what it has for the shards.
    pub fn step(&mut self, count: usize) -> Vec<Output<Asker>> {
        let count = count.min(self.requests.len());
        self.requests.drain(..count).for_each(|request| self.writer.submit(request));
        self.busy = self.writer.step();
        let mut outputs = Vec::new();
        while let Some(output) = self.writer.poll_output() {
            match output {
                Output::Commit(changes) => self.commit = Some(changes),
                output => outputs.push(output),
            }
        }
        outputs
    }

    /// Returns whether a commit was in progress.
    pub fn finish_commit(&mut self, succeeds: bool) -> bool {
        let Some(changes) = self.commit.take() else { return false };
        if succeeds {
            changes.into_iter().for_each(|change| self.database.apply(change));
        }
        self.writer.committed(if succeeds { Ok(()) } else { Err("the disk failed".into()) });
        self.busy = true;
        true
    }
}
