//! Keeping the shard's queues in step with the policies.
//!
//! A queue's definition here is the catalog's with the effective settings in place of its own, so
//! nothing else in the shard knows of policies. After a change, a queue is brought up to date
//! before anything is done with it, and a sweep reaches those that nobody uses.

use std::sync::Arc;

use super::owner::Owned;
use super::{Shard, Works};
use crate::catalog::{QueueDef, Reader, Snapshot};
use crate::ids::QueueId;
use crate::queue::threshold;

/// The work of one slice of a sweep, and of deriving one queue's settings without the matching, in
/// visits to a queue.
const SWEEP_BUDGET: usize = threshold(4096);
const DERIVATION_WORK: usize = 16;
const MATCHING_STEPS_PER_VISIT: usize = 32;

#[derive(Default)]
pub(super) struct Policies {
    /// The low bits of the catalog's generation of policies, as last seen.
    pub generation: u32,
    /// Whether any policy sets a consumer timeout.
    pub time_consumers: bool,
    /// The last generation that may have changed a consumer timeout.
    timeouts_generation: u32,
    /// The generation at which the latest sweep began, and the queues that it has yet to reach.
    swept: u32,
    unswept: Vec<QueueId>,
}

impl Policies {
    /// For a shard whose queues are all about to be made from this snapshot.
    pub fn new(catalog: &Snapshot) -> Self {
        let mut policies = Self::default();
        policies.notice(catalog);
        Self { swept: policies.generation, ..policies }
    }

    #[cold]
    fn notice(&mut self, catalog: &Snapshot) {
        self.generation = catalog.policy_generation() as u32;
        let time_consumers = catalog.times_consumers();
        if std::mem::replace(&mut self.time_consumers, time_consumers) || time_consumers {
            self.timeouts_generation = self.generation;
        }
    }

    pub fn is_sweeping(&self) -> bool {
        self.swept != self.generation || !self.unswept.is_empty()
    }
}

/// The queue as its shard holds it, and the work of matching it against the policies.
pub(super) fn under_policies(
    declared: &Arc<QueueDef>,
    catalog: &Snapshot,
) -> (Arc<QueueDef>, usize) {
    let mut steps = 0;
    let def = match catalog.effective_counting(declared, &mut steps).settings {
        settings if settings == declared.settings => declared.clone(),
        settings => Arc::new(QueueDef { settings, ..QueueDef::clone(declared) }),
    };
    (def, steps / MATCHING_STEPS_PER_VISIT)
}

impl Works {
    #[inline]
    pub(super) fn is_outdated(&self, owned: &Owned) -> bool {
        owned.policy_generation != self.policies.generation
    }

    /// Brings a queue up to date, and returns the work that this has spent. What it leaves the queue
    /// to do is done when that is next due.
    #[inline]
    pub(super) fn follow_policies(&mut self, owned: &mut Owned, catalog: &Reader) -> usize {
        if self.is_outdated(owned) { self.derive_settings(owned, &catalog.enter()) } else { 0 }
    }

    #[cold]
    fn derive_settings(&mut self, owned: &mut Owned, catalog: &Snapshot) -> usize {
        owned.policy_generation = self.policies.generation;
        let old = owned.queue.def();
        let (new, matching) = catalog.queue(old.id).map(|it| under_policies(it, catalog)).unzip();
        let work = DERIVATION_WORK + matching.unwrap_or(0);
        self.spend(work);
        if let Some(new) = new.filter(|new| new.settings != old.settings) {
            let is_new_lease = new.settings().expires_ms != old.settings().expires_ms;
            // Those that it has made so far died under the old settings.
            self.collect_letters(owned);
            self.relay.revise(&new);
            owned.queue.revise(new);
            if is_new_lease {
                self.renew_lease(owned);
            }
        }
        // Also if nothing is new: its timers stood still while it was out of date.
        self.changed(owned);
        work
    }
}

impl Shard {
    /// Call before serving requests. Any that was made after a change of policy then sees it.
    #[inline]
    pub(super) fn notice_policies(&mut self) {
        let catalog = self.catalog.enter();
        if catalog.policy_generation() as u32 != self.works.policies.generation {
            self.works.policies.notice(&catalog);
        }
    }

    /// Moves whenever the timeout of a delivery may have.
    #[inline]
    pub fn timeouts_generation(&self) -> u32 {
        self.works.policies.timeouts_generation
    }

    pub(super) fn sweep_policies(&mut self) {
        let policies = &mut self.works.policies;
        if !policies.is_sweeping() {
            return;
        }
        if policies.unswept.is_empty() {
            (policies.swept, policies.unswept) =
                (policies.generation, self.queues.keys().copied().collect());
        }
        let mut work = 0;
        while work < SWEEP_BUDGET {
            let Some(id) = self.works.policies.unswept.pop() else { break };
            let owned = self.queues.get_mut(&id);
            work += 1 + owned.map_or(0, |owned| self.works.follow_policies(owned, &self.catalog));
        }
        if self.works.policies.unswept.is_empty() {
            self.works.policies.unswept = Vec::new();
        }
    }
}
