//! A route taken one exchange at a time, with the same matchers, to explain it to an operator.

use std::sync::Arc;

use super::route::Walk;
use super::{BindingDef, Exchange, ExchangeDef, Vhost};
use crate::amqp::Table;
use crate::ids::QueueRef;
use crate::routing::{Content, Matcher, Scratch, Seen, Selection, Subject, delay_ms};

/// What one exchange does with a message.
pub struct Hop {
    pub exchange: Arc<ExchangeDef>,
    /// Where its own bindings lead. The default exchange has none.
    pub queues: Vec<QueueRef>,
    pub exchanges: Vec<Arc<ExchangeDef>>,
    /// Where it passes the message because no binding matches.
    pub alternate: Option<Arc<ExchangeDef>>,
    /// How long it holds the message before it looks at its bindings.
    pub delay_ms: Option<u64>,
}

impl Vhost {
    /// The first `most` exchanges that [`route_keys`](Self::route_keys) visits, in its order.
    pub fn trace<'k>(
        &self,
        first: &Exchange,
        mut keys: impl Iterator<Item = &'k [u8]> + Clone,
        content: Content<'_>,
        most: usize,
    ) -> Vec<Hop> {
        let key = keys.next().unwrap_or_default();
        let (mut hops, mut reached) = (Vec::new(), Seen::default());
        reached.insert(first.slot);
        while hops.len() < most
            && let Some(&slot) = reached.as_slice().get(hops.len())
        {
            let (exchange, mut walk) = (&self.exchanges[slot], Walk::default());
            let found = walk.visit(exchange, key, keys.clone(), content);
            let alternate = exchange.alternate.as_ref().filter(|_| !found && !exchange.is_default);
            let alternate = alternate.and_then(|name| self.exchange(name));
            let onward = walk.exchanges.as_slice().iter().map(|slot| &self.exchanges[*slot]);
            for next in onward.clone().chain(alternate) {
                reached.insert(next.slot);
            }
            hops.push(Hop {
                exchange: exchange.def().clone(),
                queues: walk.queues.as_slice().to_vec(),
                exchanges: onward.map(|next| next.def().clone()).collect(),
                alternate: alternate.map(|next| next.def().clone()),
                delay_ms: exchange.delay_queue.and_then(|_| delay_ms(content.headers)),
            });
        }
        hops
    }
}

impl BindingDef {
    /// The keys of a message by which it follows this binding, given that it reaches the
    /// destination. Where the key does not decide, that is only the first.
    pub fn matching_keys<'k>(
        &self,
        keys: impl Iterator<Item = &'k [u8]>,
        headers: Table<'_>,
    ) -> Vec<&'k [u8]> {
        let Selection::Matching(kind) = self.source.selection() else {
            return keys.take(1).collect();
        };
        let (mut alone, mut scratch) = (Matcher::new(kind), Scratch::default());
        alone.add(self.subject(), ());
        let matches = |key: &&[u8]| {
            let mut found = false;
            alone.matches(Subject { key, table: headers }, &mut scratch, |_| found = true);
            found
        };
        keys.take(if alone.uses_key() { usize::MAX } else { 1 }).filter(matches).collect()
    }
}
