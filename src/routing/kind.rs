//! The types that an exchange can be declared with, and how each chooses among its bindings.

use serde::{Deserialize, Serialize};

use super::hash::{HashOn, weight};
use super::{Horizon, MatcherKind, Subject, refusal};
use crate::amqp::{Fault, Table, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ExchangeKind {
    Matching(MatcherKind),
    ConsistentHash,
    /// Holds back messages that ask for it, and else acts as the type in `x-delayed-type`.
    Delayed,
    /// A fanout that a federation link declares upstream, which drops what is past its [`Horizon`].
    FederationUpstream,
}

/// What an exchange's type and arguments make of its bindings.
#[derive(Clone, Debug)]
pub enum Selection {
    /// All that match.
    Matching(MatcherKind),
    /// One, by a hash.
    Hashing(HashOn),
}

impl ExchangeKind {
    pub fn all() -> impl Iterator<Item = Self> {
        let matching = MatcherKind::ALL.iter().copied().map(Self::Matching);
        matching.chain([Self::ConsistentHash, Self::Delayed, Self::FederationUpstream])
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Matching(kind) => kind.name(),
            Self::ConsistentHash => "x-consistent-hash",
            Self::Delayed => "x-delayed-message",
            Self::FederationUpstream => "x-federation-upstream",
        }
    }

    pub fn parse(name: &[u8]) -> Result<Self, Fault> {
        Self::all().find(|kind| kind.name().as_bytes() == name).ok_or_else(|| {
            refusal(format!("unknown exchange type '{}'", String::from_utf8_lossy(name)))
        })
    }

    /// Refuses arguments that an exchange of this type cannot be declared with.
    pub fn selection(self, arguments: Table<'_>) -> Result<Selection, Fault> {
        match self {
            Self::Matching(kind) => Ok(Selection::Matching(kind)),
            Self::ConsistentHash => HashOn::parse(arguments).map(Selection::Hashing),
            Self::Delayed => Self::delayed_type(arguments)?.selection(arguments),
            Self::FederationUpstream => {
                Horizon::parse(arguments).map(|_| Selection::Matching(MatcherKind::Fanout))
            }
        }
    }

    fn delayed_type(arguments: Table<'_>) -> Result<Self, Fault> {
        let problem = match arguments.get(b"x-delayed-type") {
            Some(Value::LongStr(name) | Value::Binary(name)) => match Self::parse(name)? {
                Self::Delayed => "'x-delayed-message' can't be used for 'x-delayed-type'",
                kind => return Ok(kind),
            },
            _ => "'x-delayed-type' must be an existing exchange type",
        };
        Err(refusal(format!("Invalid argument, {problem}")))
    }
}

impl Selection {
    /// Refuses a binding that it cannot interpret.
    pub fn check_binding(&self, binding: Subject<'_>) -> Result<(), Fault> {
        match self {
            Self::Matching(kind) => kind.check_binding(binding),
            Self::Hashing(_) => weight(binding.key).map(drop),
        }
    }
}
