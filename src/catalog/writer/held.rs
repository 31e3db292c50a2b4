//! Changes that wait for a commit, and the test of whether something else depends on them.

use std::sync::Arc;

use ahash::{AHashSet, RandomState};

use crate::catalog::{Change, Definition, Endpoint, ExchangeDef, RecordKey};
use crate::ids::{ConnectionId, QueueId};

/// Something that a command can look at and a change can alter. A command that looks at nothing
/// which a held change altered commutes with that change, whether it is kept or undone.
#[derive(Clone, Copy, Hash)]
pub enum Fact<'a> {
    QueueNamed {
        vhost: &'a str,
        name: &'a str,
    },
    ExchangeNamed {
        vhost: &'a str,
        name: &'a str,
    },
    Record(&'a RecordKey),
    QueueCount(&'a str),
    Queue(QueueId),
    QueuesOwnedBy(ConnectionId),
    /// The address of a definition, which the held change keeps from being reused.
    BindingsFrom(usize),
    BindingsTo(usize),
}

impl Fact<'_> {
    pub fn bindings_from(source: &Arc<ExchangeDef>) -> Self {
        Self::BindingsFrom(Arc::as_ptr(source).addr())
    }

    pub fn bindings_to(destination: &Endpoint) -> Self {
        Self::BindingsTo(destination.address())
    }
}

/// The changes that share one commit, with the transient ones that must follow them.
#[derive(Default)]
pub struct Batch {
    pub changes: Vec<Change>,
    /// What its commit writes, in order.
    pub stored: Vec<Change>,
    /// Whether any of that must be on disk before it is seen.
    pub needs_disk: bool,
    /// The queues and exchanges that its commit removes ahead of their bindings.
    pub condemned: Vec<Endpoint>,
    /// Hashes of the facts altered. A collision only makes a command wait that need not have.
    altered: AHashSet<u64>,
    hasher: RandomState,
}

impl Batch {
    pub fn alters(&self, fact: Fact<'_>) -> bool {
        !self.altered.is_empty() && self.altered.contains(&self.hasher.hash_one(fact))
    }

    pub fn push(&mut self, change: Change) {
        let mut alter = |fact: Fact<'_>| _ = self.altered.insert(self.hasher.hash_one(fact));
        match change.definition() {
            // Whatever depends on the space looks at the vhost's record, or is always held.
            Definition::Vhost(_) => {}
            Definition::Record(record) => alter(Fact::Record(&record.key())),
            Definition::Exchange(def) => {
                alter(Fact::ExchangeNamed { vhost: &def.vhost, name: &def.name })
            }
            Definition::Queue(def) => {
                alter(Fact::QueueNamed { vhost: &def.vhost, name: &def.name });
                alter(Fact::Queue(def.id));
                alter(Fact::QueueCount(&def.vhost));
                def.owner.map(Fact::QueuesOwnedBy).into_iter().for_each(alter);
            }
            Definition::Binding(def) => {
                alter(Fact::bindings_from(&def.source));
                alter(Fact::bindings_to(&def.destination));
            }
        }
        if change.is_stored() {
            self.stored.push(change.clone());
        }
        self.changes.push(change);
    }

    pub fn condemn(&mut self, endpoint: Endpoint) {
        if self.condemned.contains(&endpoint) {
            return;
        }
        self.stored.push(Change::Remove(match endpoint.clone() {
            Endpoint::Queue(queue) => Definition::Queue(queue),
            Endpoint::Exchange(exchange) => Definition::Exchange(exchange),
        }));
        self.condemned.push(endpoint);
    }
}

#[derive(Default)]
pub struct Held {
    /// The batch that is being committed.
    pub committing: Option<Batch>,
    /// What has been held since, which will be committed next.
    pub staged: Batch,
    /// Batches are numbered in order. This is the number of `staged`.
    pub staged_number: u64,
}

impl Held {
    pub fn alters(&self, fact: Fact<'_>) -> bool {
        self.staged.alters(fact) || self.committing.as_ref().is_some_and(|batch| batch.alters(fact))
    }

    pub fn take_staged(&mut self) -> Batch {
        self.staged_number += 1;
        std::mem::take(&mut self.staged)
    }
}
