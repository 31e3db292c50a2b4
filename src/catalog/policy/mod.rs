//! Policies: settings for whichever queues and exchanges match a pattern.
//!
//! The matching policy of the highest priority applies, and so does the first such operator policy.
//! `keys` has the rules for each setting, which are RabbitMQ's.

mod keys;

use std::cmp::Reverse;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::arguments::{ALTERNATE_EXCHANGE, refusal};
use super::{ExchangeDef, Pattern, QueueDef, QueueSettings, QueueType};
use crate::amqp::Fault;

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
    fn applies_to_queue(&self, name: &str, of: QueueType) -> bool {
        let chosen = match self.apply_to {
            ApplyTo::All | ApplyTo::Queues => true,
            ApplyTo::ClassicQueues => of == QueueType::Classic,
            ApplyTo::QuorumQueues => of == QueueType::Quorum,
            ApplyTo::Streams => of == QueueType::Stream,
            ApplyTo::Exchanges => false,
        };
        chosen && keys::suit(&self.definition, of) && self.pattern.is_match(name.as_bytes())
    }

    pub(super) fn applies_to_exchange(&self, name: &str) -> bool {
        matches!(self.apply_to, ApplyTo::All | ApplyTo::Exchanges)
            && !name.is_empty()
            && self.pattern.is_match(name.as_bytes())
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

/// One vhost's policies of both kinds, by falling priority and then by name.
#[derive(Clone, Debug, Default)]
pub(super) struct Policies(Vec<Arc<Policy>>);

impl Policies {
    pub fn set(&mut self, policy: &Arc<Policy>, present: bool) {
        let rank =
            |policy: &Arc<Policy>| (Reverse(policy.priority), policy.name.clone(), policy.kind);
        match self.0.binary_search_by_key(&rank(policy), rank) {
            Err(index) if present => self.0.insert(index, policy.clone()),
            Ok(index) if !present => drop(self.0.remove(index)),
            _ => unreachable!("a policy is added once, and removed once"),
        }
    }

    pub fn of_kind(&self, kind: PolicyKind) -> impl Iterator<Item = &Arc<Policy>> {
        self.0.iter().filter(move |policy| policy.kind == kind)
    }

    fn choose(&self, applies: impl Fn(&Policy) -> bool) -> Effective {
        let [policy, operator_policy] = [PolicyKind::Regular, PolicyKind::Operator]
            .map(|kind| self.of_kind(kind).find(|policy| applies(policy)).cloned());
        let mut definition = policy.as_ref().map(|it| it.definition.clone()).unwrap_or_default();
        if let Some(operator) = &operator_policy {
            keys::impose(&mut definition, &operator.definition);
        }
        Effective { policy, operator_policy, definition, settings: None }
    }

    pub fn for_queue(&self, queue: &QueueDef) -> Effective {
        let (arguments, of) = (queue.arguments.as_table(), queue.queue_type());
        let chosen = self.choose(|it| !queue.is_hidden() && it.applies_to_queue(&queue.name, of));
        let settings = if chosen.definition.is_empty() {
            queue.settings.clone()
        } else {
            let merged = keys::as_arguments(&chosen.definition, arguments, of);
            QueueSettings::from_arguments(merged.as_table()).unless_plain()
        };
        Effective { settings, ..chosen }
    }

    pub fn for_exchange(&self, exchange: &ExchangeDef) -> Effective {
        self.choose(|policy| policy.applies_to_exchange(&exchange.name))
    }

    /// The exchange's own argument comes first.
    pub fn alternate(&self, exchange: &ExchangeDef) -> Option<Box<[u8]>> {
        if let Some(name) = exchange.arguments.as_table().get(ALTERNATE_EXCHANGE.as_bytes()) {
            return name.as_bytes().map(Box::from);
        }
        let definition = self.for_exchange(exchange).definition;
        Some(definition.get(ALTERNATE_EXCHANGE)?.as_str()?.as_bytes().into())
    }
}
