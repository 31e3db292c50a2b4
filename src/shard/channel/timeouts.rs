//! Noticing a delivery that has gone unacknowledged for too long.
//!
//! A delivery reads no clock. Each review notes the tags that were handed out since the last one,
//! and their time runs from that review, so a timeout is never early.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::time::Duration;

use ahash::AHashSet;

use super::Channel;
use crate::shard::Shard;

/// What a review of a channel's unacknowledged deliveries found.
pub enum Review {
    /// None can time out until there are new ones.
    Clear,
    /// None can time out before this.
    Due(Duration),
    /// One has outlasted this timeout.
    Overdue(Duration),
}

/// The tags that one review noted.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Watch {
    due: Duration,
    noted: Duration,
    start: u64,
    end: u64,
}

#[derive(Default)]
pub(super) struct Timeouts {
    watches: BinaryHeap<Reverse<Watch>>,
    noted_below: u64,
    /// How many watches were left when the settled ones were last dropped.
    kept: usize,
    /// Whether the channel has drawn on a queue that has a timeout of its own.
    pub varied: bool,
    /// The shard's generation of timeouts at the last review.
    generation: u32,
}

impl Channel {
    /// `default` is the timeout for queues that have none of their own.
    pub fn review_deliveries(&mut self, default: Option<Duration>, shard: &Shard) -> Review {
        let (now, end) = (shard.clock().now, self.next_tag());
        let mut start = std::mem::replace(&mut self.timeouts.noted_below, end);
        if !self.has_unacked() {
            (self.timeouts.watches, self.timeouts.kept) = Default::default();
            return Review::Clear;
        }
        let generation = shard.timeouts_generation();
        if std::mem::replace(&mut self.timeouts.generation, generation) != generation {
            // Any watch may now be due sooner, and tags that had no timeout may now have one.
            let watches = self.timeouts.watches.drain();
            let watches = watches.map(|Reverse(watch)| Reverse(Watch { due: now, ..watch }));
            (self.timeouts.watches, start) = (watches.collect(), 0);
        }
        if let Some(timeout) = self.shortest_timeout(start..end, true, default, shard) {
            self.timeouts.watches.push(Reverse(Watch {
                due: now + timeout,
                noted: now,
                start,
                end,
            }));
            self.drop_settled_watches();
        }
        while self.timeouts.watches.peek().is_some_and(|Reverse(watch)| watch.due <= now)
            && let Some(Reverse(watch)) = self.timeouts.watches.pop()
        {
            let shortest =
                |marked| self.shortest_timeout(watch.start..watch.end, marked, default, shard);
            if let Some(timeout) = shortest(false).filter(|timeout| watch.noted + *timeout <= now) {
                return Review::Overdue(timeout);
            }
            // What an open transaction has settled is not late, but a rollback can make it so.
            if let Some(timeout) = shortest(true) {
                let due = (watch.noted + timeout).max(now + Duration::from_nanos(1));
                self.timeouts.watches.push(Reverse(Watch { due, ..watch }));
            }
        }
        self.timeouts.watches.peek().map_or(Review::Clear, |Reverse(watch)| Review::Due(watch.due))
    }

    /// Waiting for the watches to double makes this cheap, and keeps them in step with the ledger.
    fn drop_settled_watches(&mut self) {
        let Timeouts { watches, kept, .. } = &mut self.timeouts;
        if watches.len() > 2 * *kept + 2 {
            watches.retain(|Reverse(watch)| {
                self.ledger.queues_of(watch.start..watch.end, true).next().is_some()
            });
            *kept = watches.len();
        }
    }

    fn shortest_timeout(
        &self,
        tags: Range<u64>,
        with_marked: bool,
        default: Option<Duration>,
        shard: &Shard,
    ) -> Option<Duration> {
        let mut queues = self.ledger.queues_of(tags, with_marked);
        let by_policy = shard.works.policies.time_consumers;
        if !self.timeouts.varied && !by_policy {
            return queues.next().and(default);
        }
        let (catalog, mut seen) = (shard.catalog.enter(), AHashSet::new());
        let timeouts = queues.filter(|queue| seen.insert(*queue)).map(|queue| {
            let own = catalog.queue(queue.id()).and_then(|def| match by_policy {
                true => catalog.effective(def).settings?.consumer_timeout_ms,
                false => def.settings().consumer_timeout_ms,
            });
            own.map(Duration::from_millis).or(default)
        });
        timeouts.flatten().min()
    }
}
