//! The catalog as shards see it: only what lookups and routing need.

use std::sync::Arc;

use ahash::AHashMap;
use slab::Slab;

use super::exchange::{Exchange, Next};
use super::names::{ByName, Named, not_found};
use super::{BindingDef, Change, Definition, Endpoint, ExchangeDef, QueueDef, QueueKind, User};
use crate::amqp::Fault;
use crate::ids::QueueId;
use crate::routing::trim;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    vhosts: ByName<Vhost>,
    users: ByName<Arc<User>>,
    queues: AHashMap<QueueId, Arc<QueueDef>>,
    /// How many changes have been applied.
    generation: u64,
}

#[derive(Clone, Debug)]
pub struct Vhost {
    name: Arc<str>,
    queues: ByName<Arc<QueueDef>>,
    slots: ByName<Slot>,
    pub(super) exchanges: Slab<Exchange>,
}

/// Where an exchange is kept, so that bindings can lead to it without naming it.
#[derive(Clone, Debug)]
struct Slot {
    name: Arc<str>,
    index: usize,
}

impl Snapshot {
    #[inline]
    pub fn vhost(&self, name: &str) -> Option<&Vhost> {
        self.vhosts.get(name.as_bytes())
    }

    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.vhosts.iter()
    }

    pub fn user(&self, name: &str) -> Option<&Arc<User>> {
        self.users.get(name.as_bytes())
    }

    #[inline]
    pub fn queue(&self, id: QueueId) -> Option<&Arc<QueueDef>> {
        self.queues.get(&id)
    }

    /// The queues of all vhosts, delay queues among them, in no order.
    pub fn queues(&self) -> impl ExactSizeIterator<Item = &Arc<QueueDef>> {
        self.queues.values()
    }

    pub(super) fn apply(&mut self, change: &Change) {
        use {Change::*, Definition as Of};
        self.generation += 1;
        let generation = self.generation;
        match change {
            Add(Of::Vhost(name)) => self.vhosts.insert(Vhost::new(name.clone())),
            Remove(Of::Vhost(name)) => drop(self.vhosts.remove(name)),
            Add(Of::User(user)) => self.users.insert(user.clone()),
            Remove(Of::User(user)) => drop(self.users.remove(&user.name)),
            Add(Of::Exchange(def)) => self.vhost_mut(&def.vhost).add_exchange(def, generation),
            Remove(Of::Exchange(def)) => self.vhost_mut(&def.vhost).remove_exchange(def),
            Add(Of::Queue(def)) => {
                self.vhost_mut(&def.vhost).set_queue(def, true);
                self.queues.insert(def.id, def.clone());
            }
            Remove(Of::Queue(def)) => {
                self.vhost_mut(&def.vhost).set_queue(def, false);
                self.queues.remove(&def.id);
                trim(self.queues.len(), self.queues.capacity(), |size| self.queues.shrink_to(size));
            }
            Add(Of::Binding(def)) => {
                self.vhost_mut(&def.source.vhost).set_bound(def, true, generation)
            }
            Remove(Of::Binding(def)) => {
                self.vhost_mut(&def.source.vhost).set_bound(def, false, generation)
            }
        }
    }

    fn vhost_mut(&mut self, name: &str) -> &mut Vhost {
        self.vhosts.get_mut(name).expect("a vhost outlives its contents")
    }
}

impl Vhost {
    fn new(name: Arc<str>) -> Self {
        Self { name, queues: ByName::default(), slots: ByName::default(), exchanges: Slab::new() }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    #[inline]
    pub fn queue(&self, name: &[u8]) -> Option<&Arc<QueueDef>> {
        self.queues.get(name)
    }

    #[inline]
    pub fn exchange(&self, name: &[u8]) -> Option<&Exchange> {
        self.slots.get(name).map(|slot| &self.exchanges[slot.index])
    }

    pub fn exchanges(&self) -> impl Iterator<Item = &Exchange> {
        self.exchanges.iter().map(|(_, exchange)| exchange)
    }

    #[inline]
    pub fn find_queue(&self, name: &[u8]) -> Result<&Arc<QueueDef>, Fault> {
        self.queue(name).ok_or_else(|| not_found("queue", name, &self.name))
    }

    #[inline]
    pub fn find_exchange(&self, name: &[u8]) -> Result<&Exchange, Fault> {
        self.exchange(name).ok_or_else(|| not_found("exchange", name, &self.name))
    }

    fn add_exchange(&mut self, def: &Arc<ExchangeDef>, generation: u64) {
        let index =
            self.exchanges.insert(Exchange::new(def, self.exchanges.vacant_key(), generation));
        self.slots.insert(Slot { name: def.name.clone(), index });
    }

    fn remove_exchange(&mut self, def: &ExchangeDef) {
        let slot = self.slots.remove(&def.name).expect("a removed exchange was added");
        self.exchanges.remove(slot.index);
    }

    fn slot(&self, name: &str) -> usize {
        self.slots.get(name.as_bytes()).expect("an exchange outlives what refers to it").index
    }

    /// A delay queue is filed under its exchange and not under its name.
    fn set_queue(&mut self, def: &Arc<QueueDef>, present: bool) {
        match &def.settings().kind {
            QueueKind::Delay { exchange } => {
                let slot = self.slot(exchange);
                self.exchanges[slot].delay_queue = present.then(|| def.reference());
            }
            _ if present => self.queues.insert(def.clone()),
            _ => drop(self.queues.remove(&def.name)),
        }
    }

    fn set_bound(&mut self, binding: &BindingDef, bound: bool, generation: u64) {
        let next = match &binding.destination {
            Endpoint::Queue(queue) => Next::Queue(queue.reference()),
            Endpoint::Exchange(exchange) => Next::Exchange(self.slot(&exchange.name)),
        };
        let source = self.slot(&binding.source.name);
        self.exchanges[source].generation = generation;
        self.exchanges[source].set_bound(binding, next, bound);
    }
}

impl Named for Vhost {
    #[inline]
    fn name(&self) -> &str {
        &self.name
    }
}

impl Named for Slot {
    #[inline]
    fn name(&self) -> &str {
        &self.name
    }
}
