//! An exchange as routing sees it: its bindings, indexed, and where else it sends messages.

use std::sync::Arc;

use super::{BindingDef, ExchangeDef};
use crate::ids::QueueRef;
use crate::routing::{
    ConsistentHash, ExchangeKind, Horizon, Matcher, MatcherKind, Selection, Target,
};

#[derive(Clone, Debug)]
pub struct Exchange {
    def: Arc<ExchangeDef>,
    pub(super) slot: usize,
    pub(super) is_default: bool,
    /// The snapshot's generation when it was added, or when its bindings last changed.
    pub(super) generation: u64,
    pub(super) bindings: Bindings,
    /// By name, since it may come and go.
    pub(super) alternate: Option<Box<[u8]>>,
    /// A delayed-message exchange has one, except while it is being deleted.
    pub(super) delay_queue: Option<QueueRef>,
    pub(super) horizon: Option<Box<Horizon>>,
}

/// Where a binding leads: to a queue, or to the slot of an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Next {
    Queue(QueueRef),
    Exchange(usize),
}

#[derive(Clone, Debug)]
pub(super) enum Bindings {
    Matched(Matched),
    Hashed(Box<ConsistentHash<Next>>),
}

#[derive(Clone, Debug)]
pub(super) struct Matched {
    pub kind: MatcherKind,
    pub queues: Matcher<QueueRef>,
    /// Leads to slots. Absent unless there is such a binding, as for most there never is.
    pub exchanges: Option<Box<Matcher<usize>>>,
    exchange_bindings: usize,
}

impl Exchange {
    pub(super) fn new(def: &Arc<ExchangeDef>, slot: usize, generation: u64) -> Self {
        let bindings = match def.selection() {
            Selection::Hashing(on) => Bindings::Hashed(ConsistentHash::new(on).into()),
            Selection::Matching(kind) => {
                let queues = Matcher::new(kind);
                Bindings::Matched(Matched { kind, queues, exchanges: None, exchange_bindings: 0 })
            }
        };
        Self {
            def: def.clone(),
            slot,
            is_default: def.name.is_empty(),
            generation,
            bindings,
            alternate: None,
            delay_queue: None,
            horizon: (def.kind == ExchangeKind::FederationUpstream)
                .then(|| Horizon::parse(def.arguments.as_table()).expect("it was checked").into()),
        }
    }

    #[inline]
    pub fn def(&self) -> &Arc<ExchangeDef> {
        &self.def
    }

    pub fn delay_queue(&self) -> Option<QueueRef> {
        self.delay_queue
    }

    pub(super) fn set_bound(&mut self, binding: &BindingDef, next: Next, bound: bool) {
        fn set<T: Target>(matcher: &mut Matcher<T>, binding: &BindingDef, target: T, bound: bool) {
            let change = if bound { Matcher::add } else { Matcher::remove };
            change(matcher, binding.subject(), target);
        }
        match (&mut self.bindings, next) {
            (Bindings::Matched(matched), Next::Queue(queue)) => {
                set(&mut matched.queues, binding, queue, bound);
            }
            (Bindings::Matched(matched), Next::Exchange(slot)) => {
                let Matched { kind, exchanges, exchange_bindings: count, .. } = matched;
                set(
                    exchanges.get_or_insert_with(|| Matcher::new(*kind).into()),
                    binding,
                    slot,
                    bound,
                );
                *count = if bound { *count + 1 } else { *count - 1 };
                exchanges.take_if(|_| *count == 0);
            }
            (Bindings::Hashed(hashed), _) => {
                // With the source in the name, two exchanges in a row choose independently.
                let kind =
                    if matches!(next, Next::Queue(_)) { "\nqueue\n" } else { "\nexchange\n" };
                let name = [&binding.source.name, kind, binding.destination.name()];
                let change = if bound { ConsistentHash::add } else { ConsistentHash::remove };
                change(hashed, &binding.key, &name, next);
            }
        }
    }
}
