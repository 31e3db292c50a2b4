//! Policies: settings for whichever queues and exchanges match a pattern.
//!
//! The matching policy of the highest priority applies, and so does the first such operator policy.
//! `keys` has the rules for each setting, which are RabbitMQ's.

mod keys;
mod set;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::arguments::refusal;
use super::{Pattern, QueueSettings, QueueType};
use crate::amqp::Fault;
pub(super) use set::Policies;

pub type PolicyDefinition = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum PolicyKind {
    Regular,
    /// Sets bounds that a regular policy cannot loosen.
    Operator,
}

/// Serialized by RabbitMQ's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApplyTo {
    #[default]
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

/// The catalog refuses one that fails [`check`](Self::check).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub vhost: Arc<str>,
    pub kind: PolicyKind,
    pub name: Arc<str>,
    pub pattern: Pattern,
    pub apply_to: ApplyTo,
    pub priority: i64,
    pub definition: PolicyDefinition,
}

impl Policy {
    pub fn check(&self) -> Result<(), Fault> {
        keys::check(&self.definition, self.kind).map_err(refusal)
    }

    /// One setting that the type of queue lacks rules out the whole policy.
    fn suits_queues(&self, of: QueueType) -> bool {
        let chosen = match self.apply_to {
            ApplyTo::All | ApplyTo::Queues => true,
            ApplyTo::ClassicQueues => of == QueueType::Classic,
            ApplyTo::QuorumQueues => of == QueueType::Quorum,
            ApplyTo::Streams => of == QueueType::Stream,
            ApplyTo::Exchanges => false,
        };
        chosen && keys::suit(&self.definition, of)
    }

    fn suits_exchanges(&self) -> bool {
        matches!(self.apply_to, ApplyTo::All | ApplyTo::Exchanges)
    }

    pub(super) fn times_consumers(&self) -> bool {
        self.definition.contains_key("consumer-timeout")
    }
}

/// What the policies come to for one queue or exchange.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Effective {
    pub policy: Option<Arc<Policy>>,
    pub operator_policy: Option<Arc<Policy>>,
    /// The two merged.
    pub definition: PolicyDefinition,
    /// For a queue, that merged with its arguments. A plain queue has none.
    pub settings: Option<Arc<QueueSettings>>,
}
