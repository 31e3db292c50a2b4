//! The walk from an exchange to its queues.

use std::iter::once;

use super::route_cache::RouteCache;
use super::{Exchange, Vhost};
use crate::ids::QueueRef;
use crate::routing::{Content, ExchangeKind, Scratch, Seen, Subject};

/// Working memory for routing in one catalog. Reuse it, and routing does not allocate.
#[derive(Debug, Default)]
pub struct Router {
    walk: Walk,
    cache: RouteCache,
}

impl Router {
    /// How much work routing has been since this was last asked, in steps of some nanoseconds.
    #[inline]
    pub fn take_steps(&mut self) -> usize {
        std::mem::take(&mut self.walk.scratch.steps)
    }
}

#[derive(Debug, Default)]
struct Walk {
    scratch: Scratch,
    queues: Seen<QueueRef>,
    /// The slots of the exchanges reached, which is also the list of those to visit.
    exchanges: Seen<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Route<'r> {
    /// Each once, in no order.
    pub queues: &'r [QueueRef],
    /// False if any other key, with these headers, gives the same queues in this snapshot.
    pub uses_key: bool,
    /// False if any other headers, with this key, give the same queues in this snapshot.
    pub uses_headers: bool,
}

impl Vhost {
    /// `exchange` must come from this vhost, under the same guard.
    #[inline]
    pub fn route<'r>(
        &self,
        exchange: &Exchange,
        key: &[u8],
        content: Content<'_>,
        router: &'r mut Router,
    ) -> Route<'r> {
        let Router { walk, cache } = router;
        let (uses_key, uses_headers) = (exchange.queues.uses_key(), exchange.queues.uses_headers());
        // A direct exchange is one lookup anyway, and a generation covers no exchange further on.
        if exchange.def().kind == ExchangeKind::Direct
            || exchange.exchanges.is_some()
            || uses_key == uses_headers
        {
            return self.walk(exchange, once(key), content, walk);
        }
        let subject = if uses_key { key } else { content.headers.as_bytes() };
        let route = |walk| self.walk(exchange, once(key), content, walk).queues;
        Route {
            queues: cache.get_or_route(exchange.generation, subject, || route(walk)),
            uses_key,
            uses_headers,
        }
    }

    /// Like [`route`](Self::route), for a message with further keys in `CC` or `BCC`. Its own
    /// routing key comes first.
    pub fn route_keys<'r, 'k>(
        &self,
        exchange: &Exchange,
        keys: impl Iterator<Item = &'k [u8]> + Clone,
        content: Content<'_>,
        router: &'r mut Router,
    ) -> Route<'r> {
        self.walk(exchange, keys, content, &mut router.walk)
    }

    fn walk<'r, 'k>(
        &self,
        exchange: &Exchange,
        keys: impl Iterator<Item = &'k [u8]> + Clone,
        content: Content<'_>,
        walk: &'r mut Walk,
    ) -> Route<'r> {
        let Walk { scratch, queues, exchanges } = walk;
        queues.clear();
        if exchange.is_default {
            for queue in keys.filter_map(|key| self.queue(key)) {
                queues.insert(queue.reference());
            }
            return Route { queues: queues.as_slice(), uses_key: true, uses_headers: false };
        }
        let messages = keys.map(|key| Subject { key, table: content.headers });
        let (mut uses_key, mut uses_headers) = (false, false);
        let (mut exchange, mut visited) = (exchange, 1);
        exchanges.clear();
        exchanges.insert(exchange.slot);
        loop {
            let mut found_count = 0;
            for message in messages.clone() {
                exchange.queues.matches(message, scratch, |found| {
                    found_count += found.len();
                    queues.insert_distinct(found);
                });
            }
            uses_key |= exchange.queues.uses_key();
            uses_headers |= exchange.queues.uses_headers();
            if let Some(onward) = &exchange.exchanges {
                for message in messages.clone() {
                    onward.matches(message, scratch, |found| {
                        found_count += found.len();
                        exchanges.insert_distinct(found);
                    });
                }
                uses_key |= onward.uses_key();
                uses_headers |= onward.uses_headers();
            }
            scratch.steps += 1 + found_count / 4;
            let Some(&slot) = exchanges.as_slice().get(visited) else { break };
            exchange = &self.exchanges[slot];
            visited += 1;
        }
        Route { queues: queues.as_slice(), uses_key, uses_headers }
    }
}
