//! Numbers for the header names and values that bindings mention.

use ahash::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use crate::amqp::Value;
use crate::routing::trim;

/// The values that can equal each other. A binding's `Present` stands for any value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Class {
    Name,
    Present,
    Bool,
    Integer,
    Float,
    Decimal,
    Text,
    Array,
    Table,
}

/// A name, or a value under a name, in a form whose bytes are equal when RabbitMQ matches them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atom<'a> {
    name: u32,
    class: Class,
    number: i128,
    bytes: &'a [u8],
}

impl<'a> Atom<'a> {
    #[inline]
    pub fn name(bytes: &'a [u8]) -> Self {
        Self { name: 0, class: Class::Name, number: 0, bytes }
    }

    #[inline]
    pub fn value(name: u32, value: Value<'a>) -> Self {
        let (class, number, bytes): (_, i128, &[u8]) = match value {
            Value::LongStr(bytes) | Value::Binary(bytes) => (Class::Text, 0, bytes),
            Value::Void => (Class::Present, 0, &[]),
            Value::Bool(value) => (Class::Bool, value.into(), &[]),
            Value::Timestamp(seconds) => (Class::Integer, seconds.into(), &[]),
            Value::F32(value) => (Class::Float, f64::from(value).to_bits().into(), &[]),
            Value::F64(value) => (Class::Float, value.to_bits().into(), &[]),
            Value::Decimal { scale, value } => {
                (Class::Decimal, i128::from(scale) << 32 | i128::from(value), &[])
            }
            Value::Array(array) => (Class::Array, 0, array.as_bytes()),
            Value::Table(table) => (Class::Table, 0, table.as_bytes()),
            integer => (Class::Integer, integer.as_i64().unwrap_or_default().into(), &[]),
        };
        Self { name, class, number, bytes }
    }

    /// RabbitMQ turns a message's timestamps into milliseconds, and leaves a binding's alone.
    #[inline]
    pub fn header(name: u32, value: Value<'a>) -> Self {
        let mut atom = Self::value(name, value);
        if let Value::Timestamp(_) = value {
            atom.number *= 1000;
        }
        atom
    }

    #[inline]
    fn hash(&self, hasher: &RandomState) -> u64 {
        let scope = u64::from(self.name) << 8 | self.class as u64;
        match self.bytes {
            [] => hasher.hash_one((scope, self.number)),
            bytes => hasher.hash_one((scope, bytes)),
        }
    }
}

#[derive(Clone, Debug)]
struct Entry {
    name: u32,
    class: Class,
    number: i128,
    bytes: Box<[u8]>,
    uses: u32,
}

impl Entry {
    #[inline]
    fn atom(&self) -> Atom<'_> {
        Atom { name: self.name, class: self.class, number: self.number, bytes: &self.bytes }
    }
}

/// Gives each atom a number for as long as a binding uses it.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    entries: Slab<Entry>,
    index: HashTable<u32>,
    hasher: RandomState,
    presence_tests: usize,
}

impl Terms {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn find(&self, atom: Atom<'_>) -> Option<u32> {
        let same = |&id: &u32| self.entries[id as usize].atom() == atom;
        self.index.find(atom.hash(&self.hasher), same).copied()
    }

    /// The term that any value of that header satisfies, if a binding has it.
    #[inline]
    pub fn find_presence(&self, name: u32) -> Option<u32> {
        if self.presence_tests == 0 { None } else { self.find(Atom::value(name, Value::Void)) }
    }

    pub fn acquire(&mut self, atom: Atom<'_>) -> u32 {
        let id = self.find(atom).unwrap_or_else(|| {
            let Atom { name, class, number, bytes } = atom;
            let entry = Entry { name, class, number, bytes: bytes.into(), uses: 0 };
            let id = self.entries.insert(entry) as u32;
            let rehash = |&id: &u32| self.entries[id as usize].atom().hash(&self.hasher);
            self.index.insert_unique(rehash(&id), id, rehash);
            self.presence_tests += usize::from(class == Class::Present);
            id
        });
        self.entries[id as usize].uses += 1;
        id
    }

    pub fn release(&mut self, id: u32) {
        self.entries[id as usize].uses -= 1;
        if self.entries[id as usize].uses > 0 {
            return;
        }
        let entry = self.entries.remove(id as usize);
        self.presence_tests -= usize::from(entry.class == Class::Present);
        let indexed = self.index.find_entry(entry.atom().hash(&self.hasher), |&other| other == id);
        indexed.expect("an entry is indexed").remove();
        trim(self.index.len(), self.index.capacity(), |size| {
            self.index.shrink_to(size, |&id| self.entries[id as usize].atom().hash(&self.hasher));
        });
    }
}
