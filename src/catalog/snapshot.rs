//! The catalog as shards see it: only what lookups, routing and access checks need.

use std::collections::BTreeMap;
use std::sync::Arc;

use ahash::AHashMap;

use super::names::ByName;
use super::{Change, Definition, Effective, GlobalParameter, QueueDef, Record, User, Vhost};
use crate::ids::QueueId;
use crate::routing::trim;

/// The global parameter with the name that an operator has chosen for the broker.
pub const CLUSTER_NAME: &str = "cluster_name";
/// The one with the name that it gave itself. It is in no list, so that no export takes it along.
pub const GIVEN_NAME: &str = "shardmq_given_name";

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    vhosts: ByName<Vhost>,
    users: ByName<Arc<User>>,
    global_parameters: BTreeMap<Arc<str>, Arc<GlobalParameter>>,
    queues: AHashMap<QueueId, Arc<QueueDef>>,
    /// How many changes have been applied.
    generation: u64,
    access_generation: u64,
    policy_generation: u64,
    /// How many policies set a consumer timeout.
    timeout_policies: usize,
}

impl Snapshot {
    #[inline]
    pub fn vhost(&self, name: &str) -> Option<&Vhost> {
        self.vhosts.get(name.as_bytes()).filter(|vhost| vhost.def.is_some())
    }

    /// In no order.
    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.vhosts.iter().filter(|vhost| vhost.def.is_some())
    }

    pub fn user(&self, name: &str) -> Option<&Arc<User>> {
        self.users.get(name.as_bytes())
    }

    /// In no order.
    pub fn users(&self) -> impl Iterator<Item = &Arc<User>> {
        self.users.iter()
    }

    pub fn global_parameter(&self, name: &str) -> Option<&Arc<GlobalParameter>> {
        self.global_parameters.get(name)
    }

    /// By name.
    pub fn global_parameters(&self) -> impl Iterator<Item = &Arc<GlobalParameter>> {
        self.global_parameters.values().filter(|parameter| *parameter.name != *GIVEN_NAME)
    }

    /// What federation tells this broker from others by.
    pub fn cluster_name(&self) -> &str {
        let text = |name| self.global_parameter(name)?.value.as_str();
        text(CLUSTER_NAME).or_else(|| text(GIVEN_NAME)).unwrap_or("shardmq")
    }

    #[inline]
    pub fn queue(&self, id: QueueId) -> Option<&Arc<QueueDef>> {
        self.queues.get(&id)
    }

    /// The queues of all vhosts, in no order. Among them are the hidden ones, and those of a vhost
    /// that is being deleted.
    pub fn queues(&self) -> impl ExactSizeIterator<Item = &Arc<QueueDef>> {
        self.queues.values()
    }

    /// Matches the vhost's policies anew, so keep the answer until the
    /// [`policy_generation`](Self::policy_generation) changes.
    pub fn effective(&self, queue: &QueueDef) -> Effective {
        self.effective_counting(queue, &mut 0)
    }

    /// Adds the work of matching to `steps`, of which each is some nanoseconds.
    pub fn effective_counting(&self, queue: &QueueDef, steps: &mut usize) -> Effective {
        match self.vhost(&queue.vhost) {
            Some(vhost) => vhost.policies.for_queue(queue, steps),
            None => Effective { settings: queue.settings.clone(), ..Effective::default() },
        }
    }

    /// Whether any policy sets a consumer timeout.
    pub fn times_consumers(&self) -> bool {
        self.timeout_policies > 0
    }

    /// Grows with each change of any kind.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Zero until there has been a policy, and grows with each change to one.
    #[inline]
    pub fn policy_generation(&self) -> u64 {
        self.policy_generation
    }

    /// Grows with each change to a vhost's record, a user or a permission.
    #[inline]
    pub fn access_generation(&self) -> u64 {
        self.access_generation
    }

    /// All that a declaration can depend on, each after what it refers to.
    pub(super) fn definitions(&self) -> Vec<Definition> {
        let mut all: Vec<_> =
            self.users().cloned().map(Record::User).map(Definition::Record).collect();
        for vhost in self.vhosts() {
            all.push(Definition::Vhost(vhost.name().clone()));
            all.push(Definition::Record(Record::Vhost(vhost.def().clone())));
            all.extend(vhost.exchanges().map(|it| Definition::Exchange(it.def().clone())));
            all.extend(vhost.queues().cloned().map(Definition::Queue));
        }
        all
    }

    pub(super) fn apply(&mut self, change: &Change) {
        use {Change::*, Definition as Of};
        self.generation += 1;
        let generation = self.generation;
        match change {
            Add(Of::Vhost(name)) => self.vhosts.insert(Vhost::new(name.clone())),
            Remove(Of::Vhost(name)) => drop(self.vhosts.remove(name)),
            Add(Of::Record(record)) => self.set_record(record, true),
            Remove(Of::Record(record)) => self.set_record(record, false),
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

    fn set_record(&mut self, record: &Record, present: bool) {
        fn set<K: Ord, V>(map: &mut BTreeMap<K, Arc<V>>, key: K, value: &Arc<V>, present: bool) {
            drop(if present { map.insert(key, value.clone()) } else { map.remove(&key) });
        }
        match record {
            Record::Vhost(def) => self.vhost_mut(&def.name).def = present.then(|| def.clone()),
            Record::User(user) if present => self.users.insert(user.clone()),
            Record::User(user) => drop(self.users.remove(&user.name)),
            Record::Permission(it) => {
                set(&mut self.vhost_mut(&it.vhost).permissions, it.user.clone(), it, present);
            }
            Record::TopicPermission(it) => {
                let key = [it.user.clone(), it.exchange.clone()];
                set(&mut self.vhost_mut(&it.vhost).topic_permissions, key, it, present);
            }
            Record::Policy(policy) => {
                self.policy_generation = self.generation;
                match (policy.times_consumers(), present) {
                    (true, true) => self.timeout_policies += 1,
                    (true, false) => self.timeout_policies -= 1,
                    (false, _) => {}
                }
                return self.vhost_mut(&policy.vhost).set_policy(policy, present);
            }
            Record::Link(it) => {
                let key = (it.kind, it.name.clone());
                return set(&mut self.vhost_mut(&it.vhost).links, key, it, present);
            }
            Record::GlobalParameter(it) => {
                return set(&mut self.global_parameters, it.name.clone(), it, present);
            }
        }
        self.access_generation = self.generation;
    }

    fn vhost_mut(&mut self, name: &str) -> &mut Vhost {
        self.vhosts.get_mut(name).expect("a vhost outlives its contents")
    }
}
