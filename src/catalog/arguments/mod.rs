//! What the arguments of a declare or a consume mean, and how they are checked and compared. The
//! rules, their order and their texts are RabbitMQ's. An unknown argument is kept and ignored.

pub(super) mod checks;
pub(super) mod consumer;
pub(super) mod queue;

use crate::amqp::{Fault, Table, Value};
pub(super) use crate::routing::refusal;
use crate::routing::show;

pub(super) const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

fn invalid(name: &str, subject: &str, problem: &str) -> Fault {
    refusal(format!("invalid arg '{name}' for {subject}: {problem}"))
}

/// An argument that names an exchange has an error of its own, ahead of the others.
pub(super) fn check_names_exchange(
    name: &str,
    arguments: Table<'_>,
    subject: &str,
) -> Result<(), Fault> {
    match arguments.get(name.as_bytes()) {
        None | Some(Value::LongStr(_)) => Ok(()),
        Some(value) => {
            let kind = value.type_name();
            Err(refusal(format!("invalid type '{kind}' for arg '{name}' in {subject}")))
        }
    }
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

    /// `values` are the one received and the current one.
    pub fn argument(&self, name: &str, values: [Option<Value<'_>>; 2]) -> Result<(), Fault> {
        let [received, current] = match values {
            [None, None] => return Ok(()),
            [Some(received), Some(current)] if received.equivalent(&current) => return Ok(()),
            [Some(a), Some(b)] => [a, b].map(|value| match value {
                Value::Void => "none".into(),
                _ => format!("'{}'", show(value)),
            }),
            one_sided => one_sided.map(|value| match value {
                Some(value) => {
                    format!("the value '{}' of type '{}'", show(value), value.type_name())
                }
                None => "none".into(),
            }),
        };
        Err(self.inequivalent(name, received, current))
    }

    fn inequivalent(&self, name: &str, received: String, current: String) -> Fault {
        let subject = (self.describe)();
        refusal(format!(
            "inequivalent arg '{name}' for {subject}: received {received} but current is {current}"
        ))
    }
}
