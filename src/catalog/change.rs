//! The primitive steps that commands come down to. The writer's state, both copies of the snapshot
//! and the database all follow the same ones.

use std::sync::Arc;

use super::{BindingDef, ExchangeDef, QueueDef, User};
use crate::ids::{QueueId, ShardId};

#[derive(Clone, Debug)]
pub enum Definition {
    Vhost(Arc<str>),
    User(Arc<User>),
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
            Definition::Vhost(_) | Definition::User(_) => true,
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
    /// The catalog of a new data folder.
    pub fn new(vhost: &str, user: User) -> Self {
        let vhost: Arc<str> = vhost.into();
        let mut definitions = vec![Definition::User(user.into()), Definition::Vhost(vhost.clone())];
        definitions.extend(ExchangeDef::built_in(&vhost).map(Definition::Exchange));
        Self { definitions, next_queue_id: QueueId(1) }
    }

    /// The home of the stored queue that is loaded `nth`: they are dealt out in turn.
    pub fn shard_of(nth: usize, shard_count: usize) -> ShardId {
        ShardId((nth % shard_count) as u16)
    }
}
