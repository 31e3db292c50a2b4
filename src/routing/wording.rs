//! How a definition is refused, here and in the catalog.

use crate::amqp::{Fault, ReplyCode, Value};

pub fn refusal(text: String) -> Fault {
    Fault::new(ReplyCode::PreconditionFailed, text)
}

/// A value as RabbitMQ's error texts print it.
pub fn show(value: Value<'_>) -> String {
    match value {
        Value::LongStr(text) | Value::Binary(text) => String::from_utf8_lossy(text).into_owned(),
        Value::Bool(value) => value.to_string(),
        Value::Void => "undefined".into(),
        Value::Timestamp(seconds) => seconds.to_string(),
        _ => (value.as_i64().map(|integer| integer.to_string()))
            .or_else(|| value.as_f64().map(|float| format!("{float:?}")))
            .unwrap_or_else(|| format!("{value:?}")),
    }
}
