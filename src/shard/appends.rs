//! A message's way into a stream: it waits its turn, is copied and recorded, and is shown to
//! readers once it is synced.
//!
//! Every stream has a copy of its own, with its offset in it, so a fan-out multiplies what a
//! publisher's credit allows. The copies are therefore made only as fast as the disk takes them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::intake::Receipt;
use super::owner::{DISPATCH_BUDGET, Owned};
use super::{Shard, Works};
use crate::ids::QueueId;
use crate::message::Batch;
use crate::queue::Queue;
use crate::store::Barrier;

/// How often a stream asks whether the journal has caught up with messages that it once refused.
const SYNC_RETRY: Duration = Duration::from_millis(250);

/// The most that a shard's streams may have copied and not synced, however much memory there is.
const UNSYNCED_BYTES: usize = 32 << 20;

/// Copying this much counts as one visit to a queue.
const BYTES_PER_VISIT: usize = 512;

struct Append {
    stream: QueueId,
    batch: Arc<Batch>,
    range: Range<u32>,
    date_ms: u64,
}

struct Syncing {
    barrier: Barrier,
    stream: QueueId,
    /// The offset below which the barrier covers the stream.
    below: u64,
    weight: usize,
}

#[derive(Default)]
pub(super) struct Appends {
    waiting: VecDeque<Append>,
    /// How many have ever left `waiting`.
    done: usize,
    /// Each is due when so many are done.
    receipts: VecDeque<(usize, Receipt)>,
    syncing: VecDeque<Syncing>,
    /// Streams whose barrier failed, and the weight that it was for. Their messages keep their
    /// offsets, and are written later.
    failed: BTreeMap<QueueId, usize>,
    /// Of those that are syncing or have failed.
    unsynced_weight: usize,
    pub retry_at: Option<Duration>,
}

impl Appends {
    /// Keeps a receipt until all that is waiting now has been recorded.
    pub fn hold(&mut self, receipt: Receipt) {
        self.receipts.push_back((self.done + self.waiting.len(), receipt));
    }
}

impl Works {
    pub(super) fn announce(&mut self, owned: &mut Owned, batch: &Arc<Batch>, range: Range<u32>) {
        let date_ms = owned.queue.announce(range.len(), self.clock.unix_ms);
        let (stream, batch) = (owned.queue.def().id, batch.clone());
        self.appends.waiting.push_back(Append { stream, batch, range, date_ms });
    }

    #[inline]
    pub(super) fn can_append(&self) -> bool {
        !self.appends.waiting.is_empty()
            && self.appends.unsynced_weight <= UNSYNCED_BYTES.min(self.allowance())
    }

    fn await_sync(&mut self, stream: &Queue, weight: usize) {
        let (barrier, below) = (self.store.barrier(), stream.recorded_below());
        self.appends.syncing.push_back(Syncing { barrier, stream: stream.def().id, below, weight });
        self.appends.unsynced_weight += weight;
    }
}

impl Shard {
    /// Records a slice of what is waiting, under a budget of its own so that nothing starves it.
    #[inline]
    pub(super) fn append_some(&mut self) {
        let mut work = 0;
        while self.works.can_append() && work < DISPATCH_BUDGET {
            work += self.append_next();
        }
        self.works.spend(work);
    }

    pub(super) fn append_all(&mut self) {
        while !self.works.appends.waiting.is_empty() {
            self.append_next();
        }
    }

    /// Returns the work done.
    fn append_next(&mut self) -> usize {
        let (works, mut work) = (&mut self.works, 1);
        if let Some(Append { stream, batch, range, date_ms }) = works.appends.waiting.pop_front()
            && let Some(owned) = self.queues.get_mut(&stream)
        {
            let weight = batch.weight(range.clone());
            work += range.len() / 4 + weight / BYTES_PER_VISIT;
            owned.queue.append(&batch, range, date_ms, &mut works.store);
            works.await_sync(&owned.queue, weight);
        }
        works.appends.done += 1;
        let done = works.appends.done;
        while let Some((_, receipt)) = works.appends.receipts.pop_front_if(|it| it.0 <= done) {
            works.give_receipt(receipt, false);
        }
        work
    }

    /// Call before the publishers are answered, so that a consumer finds all that was confirmed.
    pub(super) fn commit_appends(&mut self, barrier: Barrier, synced: bool) {
        let works = &mut self.works;
        while let Some(Syncing { stream, below, weight, .. }) =
            works.appends.syncing.pop_front_if(|it| it.barrier <= barrier)
        {
            if !synced {
                *works.appends.failed.entry(stream).or_default() += weight;
                works.appends.retry_at.get_or_insert(works.clock.now + SYNC_RETRY);
                continue;
            }
            works.appends.unsynced_weight -= weight;
            if let Some(owned) = self.queues.get_mut(&stream) {
                owned.queue.commit(below, &mut works.store);
                owned.queue.shelve(&mut works.packer, &mut works.store);
                works.changed(owned);
            }
        }
        // No room will come until the disk mends, and a publisher is not kept waiting for that.
        if !synced && !works.appends.failed.is_empty() {
            while let Some((_, receipt)) = works.appends.receipts.pop_front() {
                works.refuse_receipt(receipt);
            }
        }
    }

    pub(super) fn retry_appends(&mut self) {
        let works = &mut self.works;
        if works.appends.retry_at.take_if(|at| *at <= works.clock.now).is_some() {
            for (stream, weight) in std::mem::take(&mut works.appends.failed) {
                works.appends.unsynced_weight -= weight;
                if let Some(owned) = self.queues.get(&stream) {
                    works.await_sync(&owned.queue, weight);
                }
            }
        }
    }
}
