//! Where a publish or a consume asks for one of RabbitMQ's extensions. One that this broker lacks
//! is refused, since ignoring it would send messages astray without a word.

use crate::amqp::{Fault, Properties, ReplyCode, Table, Value};
use crate::catalog::QueueDef;

const DIRECT_REPLY_QUEUE: &[u8] = b"amq.rabbitmq.reply-to";

/// RabbitMQ's limit: ten years.
const MAX_EXPIRATION_MS: i128 = 315_360_000_000;

#[cold]
fn refusal(text: impl Into<String>) -> Fault {
    Fault::new(ReplyCode::PreconditionFailed, text)
}

#[inline(always)]
pub(super) fn check_properties(properties: &Properties<'_>) -> Result<(), Fault> {
    if let Some(headers) = properties.headers {
        check_no_copies(headers)?;
    }
    if let Some(expiration) = properties.expiration {
        check_expiration(expiration)?;
    }
    if properties.reply_to == Some(DIRECT_REPLY_QUEUE) {
        return Err(refusal("fast reply consumer does not exist"));
    }
    Ok(())
}

fn check_no_copies(headers: Table<'_>) -> Result<(), Fault> {
    for (name, value) in headers.iter().filter(|(name, _)| matches!(*name, b"CC" | b"BCC")) {
        let problem = match value {
            Value::Array(keys) if keys.is_empty() => continue,
            Value::Array(_) => "shardmq does not support CC and BCC headers yet".to_owned(),
            _ => {
                let (name, kind) = (name.escape_ascii(), value.type_name());
                format!("{{unacceptable_type_in_header,\"{name}\",{kind}}}")
            }
        };
        return Err(refusal(format!("invalid message: {problem}")));
    }
    Ok(())
}

/// Nothing expires yet, but too many clients set the property for it to be refused.
fn check_expiration(expiration: &[u8]) -> Result<(), Fault> {
    let problem = match str::from_utf8(expiration).ok().and_then(|text| text.parse().ok()) {
        Some(0..=MAX_EXPIRATION_MS) => return Ok(()),
        Some(ms @ ..0) => format!("{{value_negative,{ms}}}"),
        Some(ms) => format!("{{value_too_large,{ms}}}"),
        None => "no_integer".to_owned(),
    };
    let expiration = String::from_utf8_lossy(expiration);
    Err(refusal(format!("invalid expiration '{expiration}': {problem}")))
}

pub(super) fn check_not_direct_reply(queue: &[u8]) -> Result<(), Fault> {
    if queue == DIRECT_REPLY_QUEUE {
        return Err(refusal("shardmq does not support direct reply-to yet"));
    }
    Ok(())
}

pub(super) fn check_consumer_arguments(
    arguments: Table<'_>,
    queue: &QueueDef,
) -> Result<(), Fault> {
    let priority = arguments.get(b"x-priority").filter(|value| value.as_i64() != Some(0));
    let (name, feature) = match (priority, arguments.get(b"x-stream-offset")) {
        (Some(_), _) => ("x-priority", "consumer priorities"),
        (_, Some(_)) => ("x-stream-offset", "streams"),
        _ => return Ok(()),
    };
    let queue = queue.describe();
    Err(refusal(format!(
        "invalid arg '{name}' for {queue}: shardmq does not support {feature} yet"
    )))
}
