//! The consistent-hash exchange: a binding's key is a weight, and a hash of the message picks one
//! destination.
//!
//! The choice depends only on the message and on the destinations' names and weights. Applications
//! rely on it for order, so a change to any hash here reorders their messages across an upgrade.

mod lottery;
#[cfg(test)]
mod tests;

use sha2::{Digest, Sha256};

use super::delay::parse_integer;
use super::{Content, Scratch, Target, refusal, show};
use crate::amqp::{Fault, Properties, Table, Value};
use lottery::{Entrant, Lottery};

/// The part of a message that is hashed. Messages that lack it all go to the same destination.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HashOn {
    Key,
    Header(Box<[u8]>),
    MessageId,
    CorrelationId,
    Timestamp,
}

impl HashOn {
    pub(super) fn parse(arguments: Table<'_>) -> Result<Self, Fault> {
        let problem = match (arguments.get(b"hash-header"), arguments.get(b"hash-property")) {
            (None, None) => return Ok(Self::Key),
            (Some(Value::LongStr(name)), None) => return Ok(Self::Header(name.into())),
            (None, Some(Value::LongStr(b"message_id"))) => return Ok(Self::MessageId),
            (None, Some(Value::LongStr(b"correlation_id"))) => return Ok(Self::CorrelationId),
            (None, Some(Value::LongStr(b"timestamp"))) => return Ok(Self::Timestamp),
            (None, Some(other)) => format!("Unsupported property: {}", show(other)),
            (Some(other), None) => {
                format!("hash-header must be a string, not {}", other.type_name())
            }
            (Some(_), Some(_)) => "hash-header and hash-property are mutually exclusive".into(),
        };
        Err(refusal(problem))
    }

    fn hash(&self, key: &[u8], content: Content<'_>) -> u64 {
        let properties = || Properties::try_parse(content.properties).unwrap_or_default();
        let hash = match self {
            Self::Key => Some(hash_bytes(key)),
            Self::Header(name) => content.headers.get(name).and_then(hash_value),
            Self::MessageId => properties().message_id.map(hash_bytes),
            Self::CorrelationId => properties().correlation_id.map(hash_bytes),
            Self::Timestamp => properties().timestamp,
        };
        hash.unwrap_or(0)
    }
}

/// It need only tell values apart, as the lottery mixes it.
fn hash_bytes(bytes: &[u8]) -> u64 {
    crc32fast::hash(bytes).into()
}

/// A number hashes alike in every width, since clients choose widths as they please.
fn hash_value(value: Value<'_>) -> Option<u64> {
    match value {
        Value::LongStr(bytes) | Value::Binary(bytes) => Some(hash_bytes(bytes)),
        Value::Array(array) => Some(hash_bytes(array.as_bytes())),
        Value::Table(table) => Some(hash_bytes(table.as_bytes())),
        Value::Bool(value) => Some(value.into()),
        Value::Timestamp(seconds) => Some(seconds),
        Value::Decimal { scale, value } => Some(u64::from(scale) << 32 | u64::from(value)),
        _ => value.as_i64().map(i64::cast_unsigned).or(value.as_f64().map(f64::to_bits)),
    }
}

pub(super) fn weight(key: &[u8]) -> Result<u64, Fault> {
    let problem = match parse_integer(key) {
        Some(weight @ 1..) => return Ok(weight as u64),
        Some(_) => "greater than 0".into(),
        None if key.is_empty() => "an integer: <<>>".into(),
        None => format!("an integer: <<\"{}\">>", String::from_utf8_lossy(key)),
    };
    Err(refusal(format!("The binding key must be {problem}")))
}

/// The bindings of one exchange. A destination that is bound twice has the greater weight.
#[derive(Clone, Debug)]
pub struct ConsistentHash<T> {
    on: HashOn,
    lottery: Lottery<T>,
}

impl<T: Target> ConsistentHash<T> {
    pub fn new(on: HashOn) -> Self {
        Self { on, lottery: Lottery::default() }
    }

    /// `name` stands for the target, in parts, and is the same after a restart.
    pub fn add(&mut self, key: &[u8], name: &[&str], target: T) {
        self.lottery.add(entrant(key, name, target));
    }

    /// Undoes an earlier `add` of the same.
    pub fn remove(&mut self, key: &[u8], name: &[&str], target: T) {
        self.lottery.remove(entrant(key, name, target));
    }

    pub fn choose(&self, key: &[u8], content: Content<'_>, scratch: &mut Scratch) -> Option<T> {
        self.lottery.draw(self.on.hash(key, content), &mut scratch.steps)
    }

    /// Whether the key decides. If not, the content does.
    pub fn uses_key(&self) -> bool {
        self.on == HashOn::Key
    }
}

fn entrant<T>(key: &[u8], name: &[&str], target: T) -> Entrant<T> {
    let digest = name.iter().fold(Sha256::new(), Sha256::chain_update).finalize();
    let id = u64::from_le_bytes(*digest.first_chunk().expect("a digest has 32 bytes"));
    Entrant { id, weight: weight(key).unwrap_or(1), target }
}
