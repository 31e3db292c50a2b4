//! A matcher per exchange type: given a message's key and headers, which bindings apply.
//!
//! Matchers know nothing of queues or exchanges. They file copies of an opaque target, and hand
//! them back in slices. To add an exchange type, implement `Index` in a new file and add a line
//! to `matcher_kinds!` below. The types that do something other than match are in `kind`.

mod delay;
mod direct;
mod fanout;
mod hash;
mod headers;
mod horizon;
mod kind;
mod sets;
#[cfg(test)]
mod tests;
mod topic;
mod wording;

use std::hash::Hash;

use serde::{Deserialize, Serialize};

use crate::amqp::{Fault, Properties, Table};
pub use delay::{TEN_YEARS_MS, delay_ms};
pub use hash::{ConsistentHash, HashOn};
pub use horizon::{Horizon, RECEIVED_FROM, has_visited};
pub use kind::{ExchangeKind, Selection};
pub(crate) use sets::{Seen, trim};
pub(crate) use wording::{refusal, show};

/// What a binding leads to.
pub trait Target: Copy + Eq + Hash {}

impl<T: Copy + Eq + Hash> Target for T {}

/// A routing key and a table: a binding's key and arguments, or a message's key and headers.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub key: &'a [u8],
    pub table: Table<'a>,
}

/// What routing may look at in a message, besides its keys.
#[derive(Clone, Copy, Debug)]
pub struct Content<'a> {
    pub headers: Table<'a>,
    /// The flags and values of its content header.
    pub properties: &'a [u8],
}

impl Content<'_> {
    pub const EMPTY: Content<'static> =
        Content { headers: Table::EMPTY, properties: Properties::NONE };
}

/// Working memory for matching, which keeps its capacity so that routing does not allocate.
#[derive(Debug, Default)]
pub struct Scratch {
    topic: topic::Scratch,
    headers: headers::Scratch,
    /// Counts the nodes that matching visits, so that a caller can bound its time.
    pub steps: usize,
}

/// What an exchange type provides. [`Matcher`] documents the methods.
trait Index<T> {
    fn check(_binding: Subject<'_>) -> Result<(), Fault> {
        Ok(())
    }

    fn add(&mut self, binding: Subject<'_>, target: T);

    fn remove(&mut self, binding: Subject<'_>, target: T);

    fn matches(&self, message: Subject<'_>, scratch: &mut Scratch, emit: impl FnMut(&[T]));

    fn uses_key(&self) -> bool {
        false
    }

    fn uses_headers(&self) -> bool {
        false
    }
}

macro_rules! matcher_kinds {
    ($($variant:ident = $name:literal, $index:ty;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum MatcherKind {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl MatcherKind {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// Refuses a binding that an exchange of this type cannot interpret.
            fn check_binding(self, binding: Subject<'_>) -> Result<(), Fault> {
                fn check<T: Target>(kind: MatcherKind, binding: Subject<'_>) -> Result<(), Fault> {
                    match kind {
                        $(MatcherKind::$variant => <$index>::check(binding),)*
                    }
                }
                check::<()>(self, binding)
            }
        }

        /// The bindings of one exchange.
        #[derive(Clone, Debug)]
        pub struct Matcher<T>(AnyIndex<T>);

        #[derive(Clone, Debug)]
        enum AnyIndex<T> {
            $($variant($index),)*
        }

        impl<T: Target> Matcher<T> {
            pub fn new(kind: MatcherKind) -> Self {
                Self(match kind {
                    $(MatcherKind::$variant => AnyIndex::$variant(<$index>::new()),)*
                })
            }

            /// Bindings are counted: one that is added twice holds until it is removed twice.
            pub fn add(&mut self, binding: Subject<'_>, target: T) {
                match &mut self.0 {
                    $(AnyIndex::$variant(index) => index.add(binding, target),)*
                }
            }

            /// Undoes an earlier `add` of the same binding and target.
            pub fn remove(&mut self, binding: Subject<'_>, target: T) {
                match &mut self.0 {
                    $(AnyIndex::$variant(index) => index.remove(binding, target),)*
                }
            }

            /// Emits the targets of the matching bindings. No slice is empty or holds a target
            /// twice, but two slices may share one.
            #[inline]
            pub fn matches(
                &self,
                message: Subject<'_>,
                scratch: &mut Scratch,
                emit: impl FnMut(&[T]),
            ) {
                match &self.0 {
                    $(AnyIndex::$variant(index) => index.matches(message, scratch, emit),)*
                }
            }

            /// False if all routing keys give the same targets.
            #[inline]
            pub fn uses_key(&self) -> bool {
                match &self.0 {
                    $(AnyIndex::$variant(index) => index.uses_key(),)*
                }
            }

            /// False if all headers give the same targets.
            #[inline]
            pub fn uses_headers(&self) -> bool {
                match &self.0 {
                    $(AnyIndex::$variant(index) => index.uses_headers(),)*
                }
            }
        }
    };
}

matcher_kinds! {
    Direct = "direct", direct::Direct<T>;
    Fanout = "fanout", fanout::Fanout<T>;
    Topic = "topic", topic::Topic<T>;
    Headers = "headers", headers::Headers<T>;
}
