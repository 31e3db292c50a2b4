//! Setting one header of a message, in a copy of its properties.

use crate::amqp::{Properties, Table, TableBuf, Value};

/// Buffers that are reused from message to message.
#[derive(Default)]
pub struct Stamper {
    headers: TableBuf,
    properties: Vec<u8>,
}

impl Stamper {
    /// These headers, with this one last and in place of any of its name.
    #[inline]
    pub fn headers(&mut self, headers: Table<'_>, name: &str, value: Value<'_>) -> Table<'_> {
        self.headers.clear();
        let others = headers.iter().filter(|(other, _)| *other != name.as_bytes());
        others.for_each(|(name, value)| self.headers.push(name, value));
        self.headers.push(name, value);
        self.headers.as_table()
    }

    /// The same for the headers within encoded properties.
    #[inline]
    pub fn properties(&mut self, encoded: &[u8], name: &str, value: Value<'_>) -> &[u8] {
        let properties = Properties::try_parse(encoded).unwrap_or_default();
        self.headers(properties.headers.unwrap_or_default(), name, value);
        self.properties.clear();
        Properties { headers: Some(self.headers.as_table()), ..properties }
            .encode(&mut self.properties);
        &self.properties
    }
}
