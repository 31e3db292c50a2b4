//! Field tables and arrays, which stay encoded and are read in place.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, SeqAccess};
use serde::{Serialize, Serializer};

use super::wire::{Decoded, Malformed, Reader, Writer};
use super::{Fault, Value};

/// How deeply tables and arrays may nest in a method or in properties. A flat table has depth 1.
pub const MAX_TABLE_DEPTH: usize = 64;

/// The validated entries of a table, without the length that precedes them on the wire.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Table<'a>(pub(super) &'a [u8]);

/// Visits each byte once, and recurses no deeper than `depth_left`.
fn validate<const NAMED: bool>(bytes: &[u8], depth_left: usize) -> Decoded<()> {
    let depth_left = depth_left.checked_sub(1).ok_or(Malformed::TooDeep)?;
    let mut reader = Reader::new(bytes);
    while !reader.rest().is_empty() {
        if NAMED {
            reader.shortstr()?;
        }
        match Value::read(&mut reader)? {
            Value::Table(table) => validate::<true>(table.0, depth_left)?,
            Value::Array(array) => validate::<false>(array.0, depth_left)?,
            _ => {}
        }
    }
    Ok(())
}

impl<'a> Table<'a> {
    pub const EMPTY: Table<'static> = Table(&[]);

    /// Validates encoded entries.
    pub fn parse(bytes: &'a [u8], max_depth: usize) -> Result<Self, Fault> {
        Self::validate(bytes, max_depth).map_err(|why| why.fault("a table"))
    }

    #[inline]
    pub(super) fn validate(bytes: &'a [u8], max_depth: usize) -> Decoded<Self> {
        validate::<true>(bytes, max_depth).map(|()| Self(bytes))
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> + Clone + use<'a> {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Some((reader.shortstr().ok()?, Value::read(&mut reader).ok()?)))
    }

    /// The first entry of that name.
    #[inline]
    pub fn get(&self, name: &[u8]) -> Option<Value<'a>> {
        self.iter().find(|entry| entry.0 == name).map(|entry| entry.1)
    }

    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_buf(&self) -> TableBuf {
        TableBuf(self.0.to_vec())
    }
}

impl fmt::Debug for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.iter().map(|(name, value)| (String::from_utf8_lossy(name), value));
        f.debug_map().entries(entries).finish()
    }
}

/// The validated values of an array, without the length that precedes them on the wire.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Array<'a>(pub(super) &'a [u8]);

impl<'a> Array<'a> {
    pub fn iter(&self) -> impl Iterator<Item = Value<'a>> + Clone + use<'a> {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Value::read(&mut reader).ok())
    }

    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// An owned table. Equality and hashing are of its bytes, so order and integer width count.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableBuf(Vec<u8>);

impl TableBuf {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    #[inline]
    pub fn as_table(&self) -> Table<'_> {
        Table(&self.0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Appends an entry, even if there is one of that name. The name is cut to 255 bytes.
    pub fn push(&mut self, name: impl AsRef<[u8]>, value: Value<'_>) {
        Writer::new(&mut self.0).shortstr(name.as_ref());
        value.encode(&mut self.0);
    }

    /// Appends all the entries of another table.
    pub fn append(&mut self, entries: Table<'_>) {
        self.0.extend_from_slice(entries.0);
    }

    #[must_use]
    pub fn with(mut self, name: impl AsRef<[u8]>, value: Value<'_>) -> Self {
        self.push(name, value);
        self
    }
}

impl<'a, Name: AsRef<[u8]>> FromIterator<(Name, Value<'a>)> for TableBuf {
    fn from_iter<I: IntoIterator<Item = (Name, Value<'a>)>>(entries: I) -> Self {
        entries.into_iter().fold(Self::new(), |table, (name, value)| table.with(name, value))
    }
}

impl fmt::Debug for TableBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_table().fmt(f)
    }
}

impl Serialize for TableBuf {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for TableBuf {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(EntriesVisitor)
    }
}

struct EntriesVisitor;

impl<'de> de::Visitor<'de> for EntriesVisitor {
    type Value = TableBuf;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the bytes of an AMQP field table")
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<TableBuf, E> {
        Table::validate(bytes, MAX_TABLE_DEPTH).map(|table| table.to_buf()).map_err(E::custom)
    }

    /// Text formats write bytes as a list of numbers.
    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<TableBuf, A::Error> {
        self.visit_bytes(&Vec::deserialize(de::value::SeqAccessDeserializer::new(items))?)
    }
}

/// An owned array.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct ArrayBuf(Vec<u8>);

impl ArrayBuf {
    pub fn as_array(&self) -> Array<'_> {
        Array(&self.0)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn push(&mut self, value: Value<'_>) {
        value.encode(&mut self.0);
    }
}

impl<'a> FromIterator<Value<'a>> for ArrayBuf {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(values: I) -> Self {
        let mut array = Self::default();
        values.into_iter().for_each(|value| array.push(value));
        array
    }
}

impl fmt::Debug for ArrayBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_array().fmt(f)
    }
}
