//! The writer's own state: every change made so far, committed or not, indexed for cascades.

use std::sync::Arc;

use ahash::AHashMap;

use super::groups::Groups;
use crate::catalog::names::{ByName, Named};
use crate::catalog::{
    BindingDef, Change, Definition, Destination, Endpoint, ExchangeDef, QueueDef, Record, RecordKey,
};
use crate::ids::{ConnectionId, QueueId, ShardId};
use crate::routing::trim;

pub struct Topology {
    vhosts: ByName<Names>,
    records: AHashMap<RecordKey, Record>,
    /// The records that cannot be without that of a vhost or a user.
    dependents: Groups<RecordKey, RecordKey>,
    queues: AHashMap<QueueId, Arc<QueueDef>>,
    owned: Groups<ConnectionId, QueueId>,
    /// Bindings by the address of their source and of their destination, which they keep alive.
    outgoing: Groups<usize, Arc<BindingDef>>,
    incoming: Groups<usize, Arc<BindingDef>>,
    /// For each shard, its queues that could have lived anywhere.
    shared_queues: Vec<usize>,
    next_queue_id: QueueId,
}

/// What one vhost holds.
pub struct Names {
    pub vhost: Arc<str>,
    pub queues: ByName<Arc<QueueDef>>,
    pub exchanges: ByName<Arc<ExchangeDef>>,
    /// Without the hidden ones.
    pub queue_count: u64,
}

/// Which of a vhost's bindings to list.
#[derive(Clone, Debug)]
pub enum BindingFilter {
    All,
    /// Those from the exchange of this name.
    From(Arc<str>),
    To(Destination),
}

impl Named for Names {
    fn name(&self) -> &str {
        &self.vhost
    }
}

impl Topology {
    pub fn new(shard_count: usize, next_queue_id: QueueId) -> Self {
        Self {
            vhosts: ByName::default(),
            records: AHashMap::new(),
            dependents: Groups::default(),
            queues: AHashMap::new(),
            owned: Groups::default(),
            outgoing: Groups::default(),
            incoming: Groups::default(),
            shared_queues: vec![0; shard_count],
            next_queue_id,
        }
    }

    pub fn vhost(&self, name: &str) -> Option<&Names> {
        self.vhosts.get(name.as_bytes())
    }

    pub fn queue(&self, id: QueueId) -> Option<&Arc<QueueDef>> {
        self.queues.get(&id)
    }

    pub fn shard_count(&self) -> usize {
        self.shared_queues.len()
    }

    pub fn record(&self, key: &RecordKey) -> Option<&Record> {
        self.records.get(key)
    }

    /// The records that cannot be without that of a vhost or a user.
    pub fn records_needing(&self, key: &RecordKey) -> Vec<Record> {
        self.dependents.all(key).map(|dependent| self.records[dependent].clone()).collect()
    }

    pub fn bindings(&self, vhost: &str, filter: &BindingFilter) -> Option<Vec<Arc<BindingDef>>> {
        let Names { queues, exchanges, .. } = self.vhost(vhost)?;
        let from =
            |source: &Arc<ExchangeDef>| self.outgoing.all(&Arc::as_ptr(source).addr()).cloned();
        let destination = match filter {
            BindingFilter::All => return Some(exchanges.iter().flat_map(from).collect()),
            BindingFilter::From(name) => {
                return Some(from(exchanges.get(name.as_bytes())?).collect());
            }
            BindingFilter::To(Destination::Queue(name)) => {
                Endpoint::Queue(queues.get(name.as_bytes())?.clone())
            }
            BindingFilter::To(Destination::Exchange(name)) => {
                Endpoint::Exchange(exchanges.get(name.as_bytes())?.clone())
            }
        };
        Some(self.incoming.all(&destination.address()).cloned().collect())
    }

    pub fn any_owned(&self, connection: ConnectionId) -> Option<QueueId> {
        self.owned.any(&connection).copied()
    }

    pub fn any_binding_from(&self, source: &Arc<ExchangeDef>) -> Option<&Arc<BindingDef>> {
        self.outgoing.any(&Arc::as_ptr(source).addr())
    }

    pub fn any_binding_to(&self, destination: &Endpoint) -> Option<&Arc<BindingDef>> {
        self.incoming.any(&destination.address())
    }

    pub fn binding(&self, like: &Arc<BindingDef>) -> Option<&Arc<BindingDef>> {
        self.incoming.get(&like.destination.address(), like)
    }

    pub fn take_queue_id(&mut self) -> QueueId {
        let id = self.next_queue_id;
        self.next_queue_id.0 += 1;
        id
    }

    /// Of equals, `near`: the declarer is the likeliest user.
    pub fn emptiest_shard(&self, near: ShardId) -> ShardId {
        let shards = (0..self.shared_queues.len()).map(|index| ShardId(index as u16));
        shards
            .min_by_key(|&shard| (self.shared_queues[shard.index()], shard != near))
            .unwrap_or(near)
    }

    pub fn apply(&mut self, change: &Change) {
        use {Change::*, Definition as Of};
        match change {
            Add(Of::Vhost(name)) => self.vhosts.insert(Names {
                vhost: name.clone(),
                queues: ByName::default(),
                exchanges: ByName::default(),
                queue_count: 0,
            }),
            Remove(Of::Vhost(name)) => drop(self.vhosts.remove(name)),
            Add(Of::Record(record)) => {
                let key = record.key();
                needs(&key).for_each(|needed| self.dependents.insert(needed, key.clone()));
                self.records.insert(key, record.clone());
            }
            Remove(Of::Record(record)) => {
                let key = record.key();
                needs(&key).for_each(|needed| self.dependents.remove(&needed, &key));
                self.records.remove(&key);
            }
            Add(Of::Exchange(def)) => self.names(&def.vhost).exchanges.insert(def.clone()),
            Remove(Of::Exchange(def)) => drop(self.names(&def.vhost).exchanges.remove(&def.name)),
            Add(Of::Queue(def)) => {
                let names = self.names(&def.vhost);
                names.queues.insert(def.clone());
                names.queue_count += u64::from(!def.is_hidden());
                self.queues.insert(def.id, def.clone());
                match def.owner {
                    Some(owner) => self.owned.insert(owner, def.id),
                    None => self.shared_queues[def.shard.index()] += usize::from(!def.auto_delete),
                }
            }
            Remove(Of::Queue(def)) => {
                let names = self.names(&def.vhost);
                names.queues.remove(&def.name);
                names.queue_count -= u64::from(!def.is_hidden());
                self.queues.remove(&def.id);
                trim(self.queues.len(), self.queues.capacity(), |size| self.queues.shrink_to(size));
                match def.owner {
                    Some(owner) => self.owned.remove(&owner, &def.id),
                    None => self.shared_queues[def.shard.index()] -= usize::from(!def.auto_delete),
                }
            }
            Add(Of::Binding(def)) => {
                self.outgoing.insert(Arc::as_ptr(&def.source).addr(), def.clone());
                self.incoming.insert(def.destination.address(), def.clone());
            }
            Remove(Of::Binding(def)) => {
                self.outgoing.remove(&Arc::as_ptr(&def.source).addr(), def);
                self.incoming.remove(&def.destination.address(), def);
            }
        }
    }

    fn names(&mut self, vhost: &str) -> &mut Names {
        self.vhosts.get_mut(vhost).expect("a vhost outlives its contents")
    }
}

/// The records that one with this key cannot be without.
fn needs(key: &RecordKey) -> impl Iterator<Item = RecordKey> {
    let vhost = key.vhost().cloned().map(RecordKey::Vhost);
    vhost.into_iter().chain(key.user().cloned().map(RecordKey::User))
}
