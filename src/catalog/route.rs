//! The walk from an exchange to its queues.

use std::iter::empty;

use super::exchange::{Bindings, Next};
use super::route_cache::RouteCache;
use super::{Exchange, Vhost};
use crate::ids::QueueRef;
use crate::routing::{Content, Matcher, MatcherKind, Scratch, Seen, Subject, Target, delay_ms};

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
        std::mem::take(&mut self.walk.matching.scratch.steps)
    }
}

#[derive(Debug, Default)]
pub(super) struct Walk {
    matching: Matching,
    pub queues: Seen<QueueRef>,
    /// The slots of the exchanges reached, which is also the list of those to visit.
    pub exchanges: Seen<usize>,
}

#[derive(Debug, Default)]
struct Matching {
    scratch: Scratch,
    /// The addresses of the slices that one matcher has emitted for a message's further keys.
    emitted: Seen<usize>,
    /// What the walk has depended on so far.
    uses_key: bool,
    uses_headers: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Route<'r> {
    /// Each once, in no order.
    pub queues: &'r [QueueRef],
    /// False if any other keys, with this content, give the same queues in this snapshot.
    pub uses_key: bool,
    /// False if any other headers and properties, with these keys, give the same queues in this
    /// snapshot.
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
        let Some(uses_key) = cached_by_key(exchange) else {
            return self.walk(exchange, key, empty(), content, walk);
        };
        let subject = if uses_key { key } else { content.headers.as_bytes() };
        let route = |walk| self.walk(exchange, key, empty(), content, walk).queues;
        let queues = cache.get_or_route(exchange.generation, subject, || route(walk));
        Route { queues, uses_key, uses_headers: !uses_key }
    }

    /// Like [`route`](Self::route), for a message with further keys in `CC` or `BCC`. Its own
    /// routing key comes first, and is the only one that a consistent-hash exchange looks at.
    pub fn route_keys<'r, 'k>(
        &self,
        exchange: &Exchange,
        mut keys: impl Iterator<Item = &'k [u8]> + Clone,
        content: Content<'_>,
        router: &'r mut Router,
    ) -> Route<'r> {
        let key = keys.next().unwrap_or_default();
        self.walk(exchange, key, keys, content, &mut router.walk)
    }

    fn walk<'r, 'k>(
        &self,
        exchange: &Exchange,
        key: &'k [u8],
        further_keys: impl Iterator<Item = &'k [u8]> + Clone,
        content: Content<'_>,
        walk: &'r mut Walk,
    ) -> Route<'r> {
        walk.queues.clear();
        if exchange.is_default {
            let mut add = |key| _ = self.queue(key).map(|it| walk.queues.insert(it.reference()));
            add(key);
            further_keys.for_each(add);
            return Route { queues: walk.queues.as_slice(), uses_key: true, uses_headers: false };
        }
        (walk.matching.uses_key, walk.matching.uses_headers) = (false, false);
        walk.exchanges.clear();
        walk.exchanges.insert(exchange.slot);
        let (mut exchange, mut visited) = (exchange, 1);
        loop {
            // A binding to an exchange counts as a match, even if that leads nowhere. The default
            // exchange has no bindings, so as an alternate it leads nowhere, as in RabbitMQ.
            if !walk.visit(exchange, key, further_keys.clone(), content)
                && let Some(alternate) =
                    exchange.alternate.as_ref().and_then(|it| self.exchange(it))
            {
                walk.exchanges.insert(alternate.slot);
            }
            let Some(&slot) = walk.exchanges.as_slice().get(visited) else { break };
            exchange = &self.exchanges[slot];
            visited += 1;
        }
        let Matching { uses_key, uses_headers, .. } = walk.matching;
        Route { queues: walk.queues.as_slice(), uses_key, uses_headers }
    }
}

/// If the exchange's routes are cached, whether by key or else by headers. A direct exchange is one
/// lookup anyway, and a generation covers no exchange further on.
#[inline]
fn cached_by_key(exchange: &Exchange) -> Option<bool> {
    let Bindings::Matched(matched) = &exchange.bindings else { return None };
    let cached = matched.kind != MatcherKind::Direct
        && matched.exchanges.is_none()
        && exchange.alternate.is_none()
        && exchange.delay_queue.is_none()
        && matched.queues.uses_key() != matched.queues.uses_headers();
    cached.then(|| matched.queues.uses_key())
}

impl Walk {
    /// Adds the exchange's own destinations for the message, and returns whether it has any.
    #[inline]
    pub fn visit<'k>(
        &mut self,
        exchange: &Exchange,
        key: &'k [u8],
        further_keys: impl Iterator<Item = &'k [u8]> + Clone,
        content: Content<'_>,
    ) -> bool {
        let Self { matching, queues, exchanges } = self;
        matching.scratch.steps += 1;
        if let Some(queue) = exchange.delay_queue {
            matching.uses_headers = true;
            if delay_ms(content.headers).is_some() {
                queues.insert(queue);
                return true;
            }
        }
        if let Some(horizon) = &exchange.horizon {
            matching.uses_headers = true;
            if !horizon.admits(content.headers) {
                return false;
            }
        }
        match &exchange.bindings {
            Bindings::Matched(matched) => {
                let message = Subject { key, table: content.headers };
                let mut found =
                    matching.add(&matched.queues, message, further_keys.clone(), queues);
                if let Some(onward) = &matched.exchanges {
                    found |= matching.add(onward, message, further_keys, exchanges);
                }
                found
            }
            Bindings::Hashed(hashed) => {
                matching.uses_key |= hashed.uses_key();
                matching.uses_headers |= !hashed.uses_key();
                match hashed.choose(key, content, &mut matching.scratch) {
                    Some(Next::Queue(queue)) => queues.insert(queue),
                    Some(Next::Exchange(slot)) => exchanges.insert(slot),
                    None => return false,
                };
                true
            }
        }
    }
}

impl Matching {
    /// Adds what any of the keys matches to `reached`, and returns whether anything matched.
    #[inline]
    fn add<'k, T: Target>(
        &mut self,
        matcher: &Matcher<T>,
        message: Subject<'_>,
        further_keys: impl Iterator<Item = &'k [u8]>,
        reached: &mut Seen<T>,
    ) -> bool {
        let Self { scratch, emitted, uses_key, uses_headers } = self;
        *uses_key |= matcher.uses_key();
        *uses_headers |= matcher.uses_headers();
        let mut found_count = 0;
        let mut add = |found: &[T]| {
            found_count += found.len();
            reached.insert_distinct(found);
        };
        matcher.matches(message, scratch, &mut add);
        for (index, key) in further_keys.take_while(|_| matcher.uses_key()).enumerate() {
            if index == 0 {
                emitted.clear();
            }
            scratch.steps += 1;
            // Else many keys that match one wide binding would cost their product.
            matcher.matches(Subject { key, ..message }, scratch, |found| {
                if emitted.insert(found.as_ptr().addr()) {
                    add(found);
                }
            });
        }
        scratch.steps += found_count / 4;
        found_count > 0
    }
}
