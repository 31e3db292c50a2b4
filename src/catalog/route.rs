//! The walk from an exchange to its queues.

use super::route_cache::RouteCache;
use super::{Exchange, Vhost};
use crate::amqp::Table;
use crate::ids::QueueRef;
use crate::routing::{ExchangeKind, Scratch, Seen, Subject};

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
        headers: Table<'_>,
        router: &'r mut Router,
    ) -> Route<'r> {
        let Router { walk, cache } = router;
        let (uses_key, uses_headers) = (exchange.queues.uses_key(), exchange.queues.uses_headers());
        // A direct exchange is one lookup anyway, and a generation covers no exchange further on.
        if exchange.def().kind == ExchangeKind::Direct
            || exchange.exchanges.is_some()
            || uses_key == uses_headers
        {
            return self.walk(exchange, key, headers, walk);
        }
        let subject = if uses_key { key } else { headers.as_bytes() };
        let route = |walk| self.walk(exchange, key, headers, walk).queues;
        Route {
            queues: cache.get_or_route(exchange.generation, subject, || route(walk)),
            uses_key,
            uses_headers,
        }
    }

    fn walk<'r>(
        &self,
        exchange: &Exchange,
        key: &[u8],
        headers: Table<'_>,
        walk: &'r mut Walk,
    ) -> Route<'r> {
        let Walk { scratch, queues, exchanges } = walk;
        queues.clear();
        if exchange.is_default {
            if let Some(queue) = self.queue(key) {
                queues.insert(queue.reference());
            }
            return Route { queues: queues.as_slice(), uses_key: true, uses_headers: false };
        }
        let message = Subject { key, table: headers };
        let (mut uses_key, mut uses_headers) = (false, false);
        let (mut exchange, mut visited) = (exchange, 1);
        exchanges.clear();
        exchanges.insert(exchange.slot);
        loop {
            let mut found_count = 0;
            exchange.queues.matches(message, scratch, |found| {
                found_count += found.len();
                queues.insert_distinct(found);
            });
            uses_key |= exchange.queues.uses_key();
            uses_headers |= exchange.queues.uses_headers();
            if let Some(onward) = &exchange.exchanges {
                onward.matches(message, scratch, |found| {
                    found_count += found.len();
                    exchanges.insert_distinct(found);
                });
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
