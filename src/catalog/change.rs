//! The primitive steps that commands come down to. The writer's state, both copies of the snapshot
//! and the database all follow the same ones.

use std::sync::Arc;

use super::{BindingDef, ExchangeDef, Permission, QueueDef, Record, User, VhostDef};
use crate::ids::{QueueId, ShardId};

#[derive(Clone, Debug)]
pub enum Definition {
    /// The space for a vhost's contents. It outlasts the vhost's record while those are deleted.
    Vhost(Arc<str>),
    Record(Record),
    Exchange(Arc<ExchangeDef>),
    Queue(Arc<QueueDef>),
    Binding(Arc<BindingDef>),
}

/// A definition is added after all that it refers to, and removed before.
#[derive(Clone, Debug)]
pub enum Change {
    Add(Definition),
    Remove(Definition),
}

impl Change {
    pub fn definition(&self) -> &Definition {
        let (Self::Add(definition) | Self::Remove(definition)) = self;
        definition
    }

    /// Whether it must be committed before it is seen.
    pub fn is_stored(&self) -> bool {
        match self.definition() {
            Definition::Vhost(_) | Definition::Record(_) => true,
            Definition::Exchange(exchange) => exchange.durable,
            Definition::Queue(queue) => queue.is_stored(),
            Definition::Binding(binding) => binding.is_stored(),
        }
    }

    pub(super) fn inverse(self) -> Self {
        match self {
            Self::Add(definition) => Self::Remove(definition),
            Self::Remove(definition) => Self::Add(definition),
        }
    }
}

/// What a catalog starts from.
#[derive(Clone, Debug)]
pub struct Stored {
    /// Each after all that it refers to, with the built-in exchanges after their vhost.
    pub definitions: Vec<Definition>,
    /// Above the id of every queue that was ever stored.
    pub next_queue_id: QueueId,
}

impl Stored {
    /// No vhost and no user.
    pub fn empty() -> Self {
        Self { definitions: Vec::new(), next_queue_id: QueueId(1) }
    }

    /// One vhost, and one user who may do anything in it.
    pub fn new(vhost: &str, user: User) -> Self {
        let permission = Permission::full(&user.name, vhost);
        let name: Arc<str> = vhost.into();
        let mut definitions = vec![Definition::Vhost(name.clone())];
        definitions.extend(ExchangeDef::built_in(&name).map(Definition::Exchange));
        let records = [
            Record::Vhost(VhostDef { name, ..VhostDef::default() }.into()),
            Record::User(user.into()),
            Record::Permission(permission.into()),
        ];
        definitions.extend(records.map(Definition::Record));
        Self { definitions, ..Self::empty() }
    }

    /// The home of the stored queue that is loaded `nth`: they are dealt out in turn.
    pub fn shard_of(nth: usize, shard_count: usize) -> ShardId {
        ShardId((nth % shard_count) as u16)
    }
}
