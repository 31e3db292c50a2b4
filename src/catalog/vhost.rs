//! One vhost as shards see it.

use std::collections::BTreeMap;
use std::sync::Arc;

use slab::Slab;

use super::exchange::{Exchange, Next};
use super::names::{ByName, Named, not_found};
use super::policy::Policies;
use super::{
    BindingDef, Effective, Endpoint, ExchangeDef, LinkDef, LinkKind, Permission, Policy,
    PolicyKind, QueueDef, QueueKind, TopicPermission, VhostDef,
};
use crate::amqp::Fault;

#[derive(Clone, Debug)]
pub struct Vhost {
    name: Arc<str>,
    /// Absent while it is being deleted, and then no reader can find it.
    pub(super) def: Option<Arc<VhostDef>>,
    queues: ByName<Arc<QueueDef>>,
    slots: ByName<Slot>,
    pub(super) exchanges: Slab<Exchange>,
    /// By user.
    pub(super) permissions: BTreeMap<Arc<str>, Arc<Permission>>,
    /// By user, then exchange.
    pub(super) topic_permissions: BTreeMap<[Arc<str>; 2], Arc<TopicPermission>>,
    pub(super) policies: Policies,
    pub(super) links: BTreeMap<(LinkKind, Arc<str>), Arc<LinkDef>>,
}

/// Where an exchange is kept, so that bindings can lead to it without naming it.
#[derive(Clone, Debug)]
struct Slot {
    name: Arc<str>,
    index: usize,
}

impl Vhost {
    pub(super) fn new(name: Arc<str>) -> Self {
        Self {
            name,
            def: None,
            queues: ByName::default(),
            slots: ByName::default(),
            exchanges: Slab::new(),
            permissions: BTreeMap::new(),
            topic_permissions: BTreeMap::new(),
            policies: Policies::default(),
            links: BTreeMap::new(),
        }
    }

    pub fn def(&self) -> &Arc<VhostDef> {
        self.def.as_ref().expect("only a vhost with a record can be found")
    }

    /// In no order, and without the hidden ones.
    pub fn queues(&self) -> impl Iterator<Item = &Arc<QueueDef>> {
        self.queues.iter().filter(|queue| !queue.is_hidden())
    }

    pub fn permission(&self, user: &str) -> Option<&Arc<Permission>> {
        self.permissions.get(user)
    }

    /// By user.
    pub fn permissions(&self) -> impl Iterator<Item = &Arc<Permission>> {
        self.permissions.values()
    }

    /// By user, then exchange.
    pub fn topic_permissions(&self) -> impl Iterator<Item = &Arc<TopicPermission>> {
        self.topic_permissions.values()
    }

    /// By exchange.
    pub fn topic_permissions_of(&self, user: &str) -> impl Iterator<Item = &Arc<TopicPermission>> {
        let onward = self.topic_permissions.range([user.into(), Arc::default()]..);
        onward.map(|entry| entry.1).take_while(move |permission| *permission.user == *user)
    }

    /// By falling priority, then by name.
    pub fn policies(&self, kind: PolicyKind) -> impl Iterator<Item = &Arc<Policy>> {
        self.policies.of_kind(kind)
    }

    pub fn policy(&self, kind: PolicyKind, name: &str) -> Option<&Arc<Policy>> {
        self.policies(kind).find(|policy| *policy.name == *name)
    }

    /// By name.
    pub fn links(&self, kind: LinkKind) -> impl Iterator<Item = &Arc<LinkDef>> {
        let onward = self.links.range((kind, Arc::default())..).map(|entry| entry.1);
        onward.take_while(move |link| link.kind == kind)
    }

    pub fn link(&self, kind: LinkKind, name: &str) -> Option<&Arc<LinkDef>> {
        self.links.get(&(kind, name.into()))
    }

    pub fn effective_for_exchange(&self, exchange: &ExchangeDef) -> Effective {
        self.policies.for_exchange(exchange)
    }

    pub(super) fn set_policy(&mut self, policy: &Arc<Policy>, present: bool) {
        if !self.policies.set(policy, present) {
            return;
        }
        for (_, exchange) in &mut self.exchanges {
            if policy.pattern.is_match(exchange.def().name.as_bytes()) {
                exchange.alternate = self.policies.alternate(exchange.def());
            }
        }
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

    pub(super) fn add_exchange(&mut self, def: &Arc<ExchangeDef>, generation: u64) {
        let mut exchange = Exchange::new(def, self.exchanges.vacant_key(), generation);
        exchange.alternate = self.policies.alternate(def);
        let index = self.exchanges.insert(exchange);
        self.slots.insert(Slot { name: def.name.clone(), index });
    }

    pub(super) fn remove_exchange(&mut self, def: &ExchangeDef) {
        let slot = self.slots.remove(&def.name).expect("a removed exchange was added");
        self.exchanges.remove(slot.index);
    }

    fn slot(&self, name: &str) -> usize {
        self.slots.get(name.as_bytes()).expect("an exchange outlives what refers to it").index
    }

    /// A delay queue is filed under its exchange and not under its name.
    pub(super) fn set_queue(&mut self, def: &Arc<QueueDef>, present: bool) {
        match &def.settings().kind {
            QueueKind::Delay { exchange } => {
                let slot = self.slot(exchange);
                self.exchanges[slot].delay_queue = present.then(|| def.reference());
            }
            _ if present => self.queues.insert(def.clone()),
            _ => drop(self.queues.remove(&def.name)),
        }
    }

    pub(super) fn set_bound(&mut self, binding: &BindingDef, bound: bool, generation: u64) {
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
