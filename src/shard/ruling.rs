//! The shard's side of queues that have rules: their timers, leases, letters and refusals.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use super::owner::{DISPATCH_BUDGET, Owned};
use super::{Clock, Shard, Works};
use crate::catalog::QueueKind;
use crate::ids::QueueId;
use crate::message::Batch;
use crate::queue::Admitted;
use crate::store::Page;

/// How long the next single active consumer waits for the last one's messages, when gets or
/// consumers that were cancelled earlier hold some too and so hide their return.
const INTERREGNUM: Duration = Duration::from_millis(100);

/// A smaller gain of the system clock is taken for rounding and drift.
const CLOCK_JUMP_MS: i128 = 100;

/// The queues that are to be looked at, by when.
pub(super) type Timers = BTreeSet<(Duration, QueueId)>;

#[derive(Default)]
pub(super) struct Timing {
    /// Its entry in [`Timers`]. One that turns out to be early is left to fire.
    armed: Option<Duration>,
    /// When its lease was last renewed.
    used: Duration,
    interregnum_ends: Option<Duration>,
}

impl Works {
    /// Offers messages to a queue that has rules or needs them, and tells `refuse` the positions
    /// among them of those that it has no room for.
    pub(super) fn admit(
        &mut self,
        owned: &mut Owned,
        (page, batch): (&Rc<Page>, &Batch),
        range: Range<u32>,
        mut refuse: impl FnMut(Range<u32>),
    ) {
        // What has expired must not count against the limits.
        self.groom(owned);
        let mut at = range.start;
        while at < range.end {
            match owned.queue.admit(page, batch, at..range.end, &mut self.store) {
                Admitted::Taken(count) => {
                    at += count;
                    self.dispatch(owned);
                    owned.queue.end_arrival();
                    self.groom(owned);
                }
                Admitted::Refused(count) => {
                    refuse(at - range.start..at - range.start + count);
                    self.metrics().refused.add(count.into());
                    at += count;
                }
            }
        }
        self.spend(range.len() / 8);
    }

    /// A queue whose letters pile up keeps the rest, which may be on disk, until they have gone.
    fn may_groom(&self, owned: &Owned) -> bool {
        !owned.awaits_page
            && !owned.is_dying()
            && !self.is_outdated(owned)
            && !self.relay.is_congested(owned.queue.def().id)
            && !self.is_stopping()
    }

    #[inline]
    pub(super) fn groom(&mut self, owned: &mut Owned) {
        if owned.queue.is_plain() || !self.may_groom(owned) {
            return;
        }
        if owned.queue.is_stream() {
            return self.trim(owned);
        }
        let mut budget = DISPATCH_BUDGET;
        if let Err(paged_out) = owned.queue.groom(self.clock.unix_ms, &mut self.store, &mut budget)
        {
            self.await_head(owned, paged_out);
        }
        self.spend(DISPATCH_BUDGET - budget);
    }

    /// Call when a queue is declared, polled or left by a consumer.
    pub(super) fn renew_lease(&self, owned: &mut Owned) {
        if owned.queue.def().settings().expires_ms.is_some() {
            owned.timing.get_or_insert_default().used = self.clock.now;
        }
    }

    /// Sees to what a change leaves a queue with rules to do. Returns whether some of it is for now.
    pub(super) fn review_rules(&mut self, owned: &mut Owned) -> bool {
        self.collect_letters(owned);
        let (now, unix_ms) = (self.clock.now, self.clock.unix_ms);
        let groom_ms = owned.queue.next_groom_ms().filter(|_| self.may_groom(owned));
        let groom = groom_ms.map(|ms| now + Duration::from_millis(ms.saturating_sub(unix_ms)));
        let ends = [self.review_lease(owned), self.review_succession(owned)];
        let later = ends.into_iter().chain([groom]).flatten().filter(|at| *at > now).min();
        if let Some(at) = later {
            let (id, timing) = (owned.queue.def().id, owned.timing.get_or_insert_default());
            if timing.armed.is_none_or(|armed| at < armed) {
                timing.armed.replace(at).map(|armed| self.timers.remove(&(armed, id)));
                self.timers.insert((at, id));
            }
        }
        groom == Some(now)
    }

    /// Deletes a queue that has been unused for too long, or says when it will have been.
    fn review_lease(&mut self, owned: &mut Owned) -> Option<Duration> {
        let lease = Duration::from_millis(owned.queue.def().settings().expires_ms?);
        let is_used = owned.queue.consumer_count() > 0;
        if self.is_outdated(owned) || is_used || owned.is_dying() || self.is_stopping() {
            return None;
        }
        let end = owned.timing.as_ref()?.used + lease;
        // What has expired is dead-lettered first. Grooming brings the queue back here.
        let is_groomed = owned.queue.next_groom_ms().is_none_or(|ms| ms > self.clock.unix_ms);
        if end <= self.clock.now && is_groomed {
            self.doom(owned);
        }
        Some(end)
    }

    fn review_succession(&mut self, owned: &mut Owned) -> Option<Duration> {
        if !owned.queue.is_between_consumers() {
            return None;
        }
        let timing = owned.timing.get_or_insert_default();
        let end = *timing.interregnum_ends.get_or_insert(self.clock.now + INTERREGNUM);
        if owned.queue.unacked_count() == 0 || end <= self.clock.now {
            timing.interregnum_ends = None;
            owned.queue.activate_next_consumer(&mut self.consumers);
        }
        timing.interregnum_ends
    }

    pub(super) fn disarm(&mut self, owned: &Owned) {
        if let Some(armed) = owned.timing.as_ref().and_then(|timing| timing.armed) {
            self.timers.remove(&(armed, owned.queue.def().id));
        }
    }
}

impl Owned {
    /// Whether it is the hidden queue of a delayed exchange.
    pub(super) fn is_delay(&self) -> bool {
        !self.queue.is_plain()
            && matches!(self.queue.def().settings().kind, QueueKind::Delay { .. })
    }
}

impl Shard {
    /// Timers do not follow the system clock, so when that jumps ahead, as after a suspension, they
    /// all fire and are set again.
    pub(super) fn follow_clock(&mut self, clock: Clock) {
        let offset_ms = |clock: Clock| i128::from(clock.unix_ms) - clock.now.as_millis() as i128;
        if offset_ms(clock) - offset_ms(self.works.clock) > CLOCK_JUMP_MS {
            for (_, id) in std::mem::take(&mut self.works.timers) {
                let owned = self.queues.get_mut(&id).expect("a queue is disarmed when it goes");
                owned.timing.get_or_insert_default().armed = Some(clock.now);
                self.works.timers.insert((clock.now, id));
            }
        }
        self.works.clock = clock;
    }

    pub(super) fn fire_timers(&mut self) {
        let works = &mut self.works;
        for _ in 0..DISPATCH_BUDGET / 4 {
            let Some(&(_, id)) = works.timers.first().filter(|(at, _)| *at <= works.clock.now)
            else {
                break;
            };
            works.timers.pop_first();
            let owned = self.queues.get_mut(&id).expect("a queue is disarmed when it goes");
            owned.timing.get_or_insert_default().armed = None;
            works.changed(owned);
        }
    }
}
