//! How much a vhost or a user may have open, and how much it has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::arguments::refusal;
use crate::amqp::{Fault, ReplyCode};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    MaxChannels,
    MaxConnections,
    MaxQueues,
}

impl Limit {
    pub const OF_VHOSTS: [Self; 2] = [Self::MaxConnections, Self::MaxQueues];
    pub const OF_USERS: [Self; 2] = [Self::MaxChannels, Self::MaxConnections];

    pub fn name(self) -> &'static str {
        match self {
            Self::MaxChannels => "max-channels",
            Self::MaxConnections => "max-connections",
            Self::MaxQueues => "max-queues",
        }
    }

    /// `among` is [`OF_VHOSTS`](Self::OF_VHOSTS) or [`OF_USERS`](Self::OF_USERS).
    pub fn parse(name: &str, among: [Self; 2]) -> Result<Self, Fault> {
        among.into_iter().find(|limit| limit.name() == name).ok_or_else(|| {
            let [first, second] = among.map(Self::name);
            refusal(format!("unrecognised limit '{name}'; should be {first} or {second}"))
        })
    }
}

/// Sets each of these limits, or clears it.
pub type LimitChanges = Vec<(Limit, Option<i64>)>;

/// As they were set, and as RabbitMQ's JSON has them. A negative value means no limit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits(BTreeMap<Limit, i64>);

impl Limits {
    pub fn get(&self, limit: Limit) -> Option<u64> {
        self.0.get(&limit).and_then(|&most| most.try_into().ok())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The changes that make the limits `among` those of a JSON object, and clear the rest.
    pub fn read(object: &serde_json::Value, among: [Limit; 2]) -> Result<LimitChanges, Fault> {
        let object =
            object.as_object().ok_or_else(|| refusal("limits must be an object".into()))?;
        let mut changes = Vec::from(among.map(|limit| (limit, None)));
        for (name, value) in object {
            let problem = || refusal(format!("{name} should be a number, actually was {value}"));
            changes.push((Limit::parse(name, among)?, Some(value.as_i64().ok_or_else(problem)?)));
        }
        Ok(changes)
    }

    pub(super) fn changed(&self, changes: &LimitChanges) -> Self {
        let mut limits = self.0.clone();
        for &(limit, value) in changes {
            match value {
                Some(most) => limits.insert(limit, most),
                None => limits.remove(&limit),
            };
        }
        Self(limits)
    }
}

/// A count that all shards share. It passes from each version of a definition to the next, so it
/// also tells a user or vhost that was changed from one that was deleted and made again.
#[derive(Clone, Debug, Default)]
pub struct Tally(Arc<AtomicU64>);

impl Tally {
    /// Counts one more, or returns the limit that this would exceed.
    pub fn claim(&self, most: Option<u64>) -> Result<Claim, u64> {
        let most = most.unwrap_or(u64::MAX);
        // The count guards no other memory.
        let claimed = self.0.fetch_update(Relaxed, Relaxed, |now| (now < most).then(|| now + 1));
        claimed.map(|_| Claim(self.clone())).map_err(|_| most)
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// It is no part of what a definition says.
impl PartialEq for Tally {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Tally {}

/// Counts in a [`Tally`] until it is dropped.
#[derive(Debug)]
pub struct Claim(Tally);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}

/// The refusal of something that would have to stay in memory.
pub fn no_memory_for(thing: &str, code: ReplyCode) -> Fault {
    let text = format!(
        "the memory limit leaves no room for another {thing}; \
         delete queues or bindings, close connections, or raise memory_limit"
    );
    Fault::new(code, text)
}
