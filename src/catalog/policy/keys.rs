//! The settings of a policy: one row each, from which its check and its merging follow.

use serde_json::Value as Json;

use super::{PolicyDefinition, PolicyKind};
use crate::amqp::{Table, TableBuf, Value};
use crate::catalog::arguments::checks::age_ms;
use crate::catalog::arguments::queue::MOST_SEGMENT_BYTES;
use crate::catalog::{Pattern, QueueType};
use crate::routing::TEN_YEARS_MS;

struct Key {
    name: &'static str,
    /// What RabbitMQ calls a value when it refuses one.
    noun: &'static str,
    valid: Valid,
    /// The types of queue that a policy with this key can apply to.
    suits: &'static [QueueType],
    /// How an operator policy's value meets a policy's. Without it, no operator policy has the key.
    operator: Option<Merge>,
    /// How a policy's value meets the argument of the same name after `x-`. Without it, the key
    /// does nothing to a queue.
    argument: Option<Merge>,
}

enum Valid {
    /// It fits a short string.
    Name,
    Within(i64, i64),
    OneOf(&'static [&'static str]),
    /// A number and a unit, such as `7D`.
    Age,
    Expression,
}

/// How a value that is imposed meets one that is there.
#[derive(Clone, Copy, PartialEq)]
enum Merge {
    Yields,
    Wins,
    WinsIfQuorum,
    /// A negative value is no limit, and so the highest.
    Lower,
    Higher,
}

const fn row(
    name: &'static str,
    noun: &'static str,
    valid: Valid,
    suits: &'static [QueueType],
    [operator, argument]: [Option<Merge>; 2],
) -> Key {
    Key { name, noun, valid, suits, operator, argument }
}

/// Rows that merge with no argument tune RabbitMQ's internals, or are not for queues.
const KEYS: &[Key] = {
    use {Merge::*, Valid::*};
    const ANY: &[QueueType] = &[QueueType::Classic, QueueType::Quorum, QueueType::Stream];
    const QUEUES: &[QueueType] = &[QueueType::Classic, QueueType::Quorum];
    const CLASSIC: &[QueueType] = &[QueueType::Classic];
    const QUORUM: &[QueueType] = &[QueueType::Quorum];
    const STREAMS: &[QueueType] = &[QueueType::Stream];
    const SEGMENT: Valid = Within(0, MOST_SEGMENT_BYTES);
    const COUNT: Valid = Within(0, i64::MAX);
    const POSITIVE: Valid = Within(1, i64::MAX);
    const BOUND: [Option<Merge>; 2] = [Some(Lower), Some(Lower)];
    const FALLBACK: [Option<Merge>; 2] = [None, Some(Yields)];
    const INERT: [Option<Merge>; 2] = [None, None];
    const STRATEGY: Valid = OneOf(&["at-most-once", "at-least-once"]);
    const OVERFLOW: Valid = OneOf(&["drop-head", "reject-publish", "reject-publish-dlx"]);
    const LOCATOR: Valid =
        OneOf(&["client-local", "balanced", "random", "least-leaders", "min-masters"]);
    const MEMORY: &str = "maximum memory in bytes";
    &[
        row("alternate-exchange", "alternate exchange name", Name, ANY, INERT),
        row("consumer-timeout", "consumer timeout", COUNT, ANY, [None, Some(Lower)]),
        row("dead-letter-exchange", "dead letter exchange name", Name, QUEUES, FALLBACK),
        row("dead-letter-routing-key", "dead letter routing key", Name, QUEUES, FALLBACK),
        row("dead-letter-strategy", "dead letter strategy", STRATEGY, QUORUM, FALLBACK),
        row("delivery-limit", "delivery limit", Within(i64::MIN, i64::MAX), QUORUM, BOUND),
        row("expires", "queue expiry", POSITIVE, QUEUES, BOUND),
        row("federation-upstream", "federation upstream name", Name, QUEUES, INERT),
        row("federation-upstream-set", "federation upstream set name", Name, QUEUES, INERT),
        row(
            "federation-upstream-pattern",
            "federation upstream pattern",
            Expression,
            QUEUES,
            INERT,
        ),
        row("message-ttl", "message TTL", COUNT, QUEUES, BOUND),
        row("max-length", "maximum length", COUNT, QUEUES, BOUND),
        row("max-length-bytes", "maximum length in bytes", COUNT, ANY, BOUND),
        row("overflow", "overflow value", OVERFLOW, QUEUES, [Some(Wins), Some(WinsIfQuorum)]),
        row("max-in-memory-length", MEMORY, COUNT, QUORUM, [Some(Lower), None]),
        row("max-in-memory-bytes", MEMORY, COUNT, QUORUM, [Some(Lower), None]),
        row("queue-mode", "queue-mode value", OneOf(&["default", "lazy"]), CLASSIC, INERT),
        row("queue-version", "queue-version value", Within(1, 2), ANY, [Some(Wins), None]),
        row("queue-leader-locator", "queue leader locator value", LOCATOR, ANY, INERT),
        row("queue-master-locator", "master locator", LOCATOR, CLASSIC, [Some(Wins), None]),
        row("target-group-size", "qq target count value", POSITIVE, QUORUM, [Some(Higher), None]),
        row("max-age", "max age", Age, STREAMS, [None, Some(Wins)]),
        row("initial-cluster-size", "cluster size", COUNT, STREAMS, INERT),
        row("stream-max-segment-size-bytes", "segment size", SEGMENT, STREAMS, INERT),
        row("stream-filter-size-bytes", "filter size", Within(16, 255), ANY, INERT),
    ]
};

fn key(name: &str) -> Option<&'static Key> {
    KEYS.iter().find(|key| key.name == name)
}

impl Valid {
    fn accepts(&self, value: &Json) -> bool {
        match *self {
            Self::Name => value.as_str().is_some_and(|name| name.len() <= 255),
            Self::Within(least, most) => {
                value.as_i64().is_some_and(|n| (least..=most).contains(&n))
            }
            Self::OneOf(words) => value.as_str().is_some_and(|word| words.contains(&word)),
            Self::Expression => value.as_str().is_some_and(|text| Pattern::new(text).is_ok()),
            Self::Age => value.as_str().is_some_and(|age| age_ms(age.as_bytes()).is_some()),
        }
    }
}

impl Merge {
    fn replaces(self, imposed: Option<i64>, present: Option<i64>) -> bool {
        match self {
            Self::Yields | Self::WinsIfQuorum => false,
            Self::Wins => true,
            Self::Lower => {
                present.is_none() || imposed.map(|n| n as u64) < present.map(|n| n as u64)
            }
            Self::Higher => imposed > present,
        }
    }
}

pub fn check(definition: &PolicyDefinition, kind: PolicyKind) -> Result<(), String> {
    if definition.is_empty() {
        return Err("no policy provided".into());
    }
    let mut unknown = PolicyDefinition::new();
    for (name, value) in definition {
        match key(name).filter(|key| kind == PolicyKind::Regular || key.operator.is_some()) {
            Some(key) if key.valid.accepts(value) => {}
            Some(key) => return Err(format!("{value} is not a valid {}", key.noun)),
            None => drop(unknown.insert(name.clone(), value.clone())),
        }
    }
    if definition.keys().filter(|name| name.starts_with("federation-upstream")).count() > 1 {
        return Err("cannot specify federation-upstream, federation-upstream-set or \
                    federation-upstream-pattern together"
            .into());
    }
    if unknown.is_empty() {
        return Ok(());
    }
    Err(format!("{} are not recognised policy settings", Json::Object(unknown)))
}

pub fn suit(definition: &PolicyDefinition, of: QueueType) -> bool {
    definition.keys().filter_map(|name| key(name)).all(|key| key.suits.contains(&of))
}

/// Merges an operator policy's definition into a policy's.
pub fn impose(definition: &mut PolicyDefinition, operator: &PolicyDefinition) {
    for (name, value) in operator {
        let Some(merge) = key(name).and_then(|key| key.operator) else { continue };
        if definition.get(name).is_none_or(|own| merge.replaces(value.as_i64(), own.as_i64())) {
            definition.insert(name.clone(), value.clone());
        }
    }
}

/// The arguments that would give a queue what its own and the definition come to. What overrides
/// goes first, since the first entry of a name is the one that is read.
pub fn as_arguments(definition: &PolicyDefinition, own: Table<'_>, of: QueueType) -> TableBuf {
    let mut merged = TableBuf::new();
    for (name, value) in definition {
        let merge = match key(name).and_then(|key| key.argument) {
            Some(Merge::WinsIfQuorum) if of == QueueType::Quorum => Merge::Wins,
            Some(_) if of == QueueType::Stream && name == "max-length-bytes" => Merge::Wins,
            Some(merge) => merge,
            None => continue,
        };
        let most = if matches!(&**name, "expires" | "message-ttl") {
            TEN_YEARS_MS as i64
        } else {
            i64::MAX
        };
        let imposed = match value.as_i64() {
            Some(number) => Value::I64(number.min(most)),
            None => value.as_str().unwrap_or_default().into(),
        };
        let name = format!("x-{name}");
        let present = own.get(name.as_bytes());
        if present.is_none_or(|present| merge.replaces(imposed.as_i64(), present.as_i64())) {
            merged.push(name, imposed);
        }
    }
    own.iter().fold(merged, |merged, (name, value)| merged.with(name, value))
}
