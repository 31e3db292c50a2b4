//! What the arguments of a declare mean. One that is not listed here is kept and ignored.

use crate::amqp::{Fault, ReplyCode, Table, Value};
use crate::routing::show;

pub(super) struct Argument {
    name: &'static str,
    rule: Rule,
}

enum Rule {
    /// Tunes RabbitMQ's internals. It has no effect here, but a redeclare must repeat it.
    Tuning,
    /// Asks for the feature named, which we lack, unless it has the value that turns it off.
    Lacking(&'static str, Option<Value<'static>>),
    /// Only `classic`, which is also what its absence means.
    QueueType,
}

const fn tuning(name: &'static str) -> Argument {
    Argument { name, rule: Rule::Tuning }
}

const fn lacking(name: &'static str, feature: &'static str) -> Argument {
    Argument { name, rule: Rule::Lacking(feature, None) }
}

const fn only(name: &'static str, off: Value<'static>, feature: &'static str) -> Argument {
    Argument { name, rule: Rule::Lacking(feature, Some(off)) }
}

pub(super) const QUEUE: &[Argument] = &[
    Argument { name: "x-queue-type", rule: Rule::QueueType },
    lacking("x-expires", "queue expiry"),
    lacking("x-message-ttl", "message expiry"),
    lacking("x-dead-letter-exchange", "dead-lettering"),
    lacking("x-dead-letter-routing-key", "dead-lettering"),
    lacking("x-dead-letter-strategy", "dead-lettering"),
    lacking("x-max-length", "length limits"),
    lacking("x-max-length-bytes", "length limits"),
    only("x-overflow", Value::LongStr(b"drop-head"), "length limits"),
    only("x-max-priority", Value::I64(0), "priorities"),
    only("x-single-active-consumer", Value::Bool(false), "single active consumers"),
    lacking("x-delivery-limit", "delivery limits"),
    lacking("x-max-age", "streams"),
    lacking("x-stream-max-segment-size-bytes", "streams"),
    lacking("x-stream-filter-size-bytes", "streams"),
    tuning("x-queue-mode"),
    tuning("x-queue-version"),
    tuning("x-queue-master-locator"),
    tuning("x-queue-leader-locator"),
];

pub(super) const EXCHANGE: &[Argument] = &[lacking("alternate-exchange", "alternate exchanges")];

/// Refuses an argument that asks for behaviour which we lack.
pub(super) fn check_supported(
    known: &[Argument],
    arguments: Table<'_>,
    describe: impl Fn() -> String,
) -> Result<(), Fault> {
    for Argument { name, rule } in known {
        let Some(value) = arguments.get(name.as_bytes()) else { continue };
        let problem = match (rule, value) {
            (Rule::Tuning, _) | (Rule::QueueType, Value::LongStr(b"classic")) => continue,
            (Rule::Lacking(_, Some(off)), _) if off.equivalent(&value) => continue,
            (Rule::Lacking(feature, _), _) => format!("shardmq does not support {feature} yet"),
            (Rule::QueueType, Value::LongStr(b"quorum" | b"stream")) => {
                format!("shardmq does not support {} queues yet", show(value))
            }
            (Rule::QueueType, Value::LongStr(_)) => {
                format!("\"unsupported queue type '{}'\"", show(value))
            }
            (Rule::QueueType, _) => format!("{{unacceptable_type,{}}}", value.type_name()),
        };
        let text = format!("invalid arg '{name}' for {}: {problem}", describe());
        return Err(Fault::new(ReplyCode::PreconditionFailed, text));
    }
    Ok(())
}

/// Compares a redeclare with the definition that exists.
pub(super) struct Comparison<F> {
    pub describe: F,
}

impl<F: Fn() -> String> Comparison<F> {
    pub fn field<V: PartialEq + ToString>(
        &self,
        name: &str,
        received: V,
        current: V,
    ) -> Result<(), Fault> {
        if received == current {
            return Ok(());
        }
        let quote = |value: V| format!("'{}'", value.to_string());
        Err(self.inequivalent(name, quote(received), quote(current)))
    }

    pub fn arguments(
        &self,
        known: &[Argument],
        received: Table<'_>,
        current: Table<'_>,
    ) -> Result<(), Fault> {
        if received == current {
            return Ok(());
        }
        for Argument { name, rule } in known {
            let absent = matches!(rule, Rule::QueueType).then_some(Value::LongStr(b"classic"));
            let lookup = [received, current].map(|table| table.get(name.as_bytes()).or(absent));
            let [received, current] = match lookup {
                [None, None] => continue,
                [Some(received), Some(current)] if received.equivalent(&current) => continue,
                [Some(a), Some(b)] => [a, b].map(|value| format!("'{}'", show(value))),
                one_sided => one_sided.map(|value| match value {
                    Some(value) => {
                        format!("the value '{}' of type '{}'", show(value), value.type_name())
                    }
                    None => "none".into(),
                }),
            };
            return Err(self.inequivalent(name, received, current));
        }
        Ok(())
    }

    fn inequivalent(&self, name: &str, received: String, current: String) -> Fault {
        let subject = (self.describe)();
        let text = format!(
            "inequivalent arg '{name}' for {subject}: received {received} but current is {current}"
        );
        Fault::new(ReplyCode::PreconditionFailed, text)
    }
}
