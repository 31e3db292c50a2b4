//! What the broker remembers about a message beyond its properties.

use super::Message;
use crate::amqp::{Array, MAX_TABLE_DEPTH, Table, TableBuf, Value};

const CC: &[u8] = b"CC";
const BCC: &[u8] = b"BCC";
const DIED: &[u8] = b"died";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Notes<'a> {
    /// Further routing keys. Values that are not long strings count for nothing.
    pub cc: Array<'a>,
    /// The same, from the header that consumers must not see.
    pub bcc: Array<'a>,
    /// Whether the `x-death` header is the broker's own, and not something that a client sent.
    pub died: bool,
}

impl<'a> Notes<'a> {
    /// A message that carries none has only the keys in the `CC` of its `headers`.
    pub fn of(message: &Message<'a>, headers: Table<'a>) -> Self {
        let array = |table: Table<'a>, name| {
            table.get(name).and_then(|value| value.as_array()).unwrap_or_default()
        };
        if message.notes.is_empty() {
            return Self { cc: array(headers, CC), ..Self::default() };
        }
        let table = Table::parse(message.notes, MAX_TABLE_DEPTH).unwrap_or_default();
        let died = table.get(DIED) == Some(Value::Bool(true));
        Self { cc: array(table, CC), bcc: array(table, BCC), died }
    }

    /// Appends the entries of a field table. There is always one, so that they overrule the headers.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let keys =
            [(CC, self.cc), (BCC, self.bcc)].into_iter().filter(|(_, keys)| !keys.is_empty());
        let keys = keys.map(|(name, keys)| (name, Value::Array(keys)));
        let table: TableBuf = keys.chain([(DIED, Value::Bool(self.died))]).collect();
        out.extend_from_slice(table.as_table().as_bytes());
    }

    /// The routing keys beyond the one in the message's address.
    pub fn keys(&self) -> impl Iterator<Item = &'a [u8]> + Clone + use<'a> {
        self.cc.iter().chain(self.bcc.iter()).filter_map(|value| value.as_bytes())
    }
}
