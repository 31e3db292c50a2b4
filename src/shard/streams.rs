//! The shard's side of streams: showing readers what has been synced, and their waits for pages.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use super::envelope::{Answer, Question};
use super::owner::{DISPATCH_BUDGET, Owned};
use super::upkeep::Waiter;
use super::{Shard, Works};
use crate::amqp::{Fault, ReplyCode};
use crate::ids::QueueId;
use crate::message::Batch;
use crate::queue::Queue;
use crate::store::Barrier;

/// How often a stream asks whether the journal has caught up with messages that it once refused.
const SYNC_RETRY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Appends {
    /// With the offset below which the barrier covers the stream.
    syncing: VecDeque<(Barrier, QueueId, u64)>,
    /// Streams whose barrier failed. Their messages keep their offsets, and are written later.
    failed: BTreeSet<QueueId>,
    pub retry_at: Option<Duration>,
}

/// The answer to a question that would take messages out of a stream.
pub(super) fn refusal(queue: &Queue, question: &Question) -> Option<Answer> {
    let method = match question {
        Question::Get(_) if queue.is_stream() => "basic.get",
        Question::Purge if queue.is_stream() => "queue.purge",
        _ => return None,
    };
    let text = format!("{method} not supported by stream queues {}", queue.def().describe());
    Some(Answer::Refused(Fault::new(ReplyCode::NotImplemented, text).into()))
}

impl Works {
    pub(super) fn append(&mut self, owned: &mut Owned, batch: &Batch, range: Range<u32>) {
        self.spend(range.len() / 4);
        owned.queue.append(batch, range, self.clock.unix_ms, &mut self.store);
        self.await_sync(&owned.queue);
    }

    fn await_sync(&mut self, stream: &Queue) {
        let entry = (self.store.barrier(), stream.def().id, stream.uncommitted().end);
        self.appends.syncing.push_back(entry);
    }

    pub(super) fn serve_readers(&mut self, owned: &mut Owned, budget: &mut usize) {
        let Works { consumers, store, mail, upkeep, .. } = self;
        let id = owned.queue.def().id;
        owned.queue.serve_readers(consumers, store, mail, budget, |reader, page| {
            upkeep.await_page(page, Waiter::Queue(id, Some(reader)))
        });
    }

    pub(super) fn trim(&mut self, owned: &mut Owned) {
        let mut budget = DISPATCH_BUDGET;
        let dropped = owned.queue.trim(self.clock.unix_ms, &mut self.store, &mut budget);
        self.metrics().retention_dropped.add(dropped);
        self.spend(DISPATCH_BUDGET - budget);
    }
}

impl Shard {
    /// Call before the publishers are answered, so that a consumer finds all that was confirmed.
    pub(super) fn commit_appends(&mut self, barrier: Barrier, synced: bool) {
        let works = &mut self.works;
        while let Some((_, id, below)) = works.appends.syncing.pop_front_if(|it| it.0 <= barrier) {
            let Some(owned) = self.queues.get_mut(&id) else { continue };
            if synced {
                owned.queue.commit(below, &mut works.store);
                owned.queue.shelve(&mut works.packer, &mut works.store);
                works.changed(owned);
            } else {
                works.appends.failed.insert(id);
                works.appends.retry_at.get_or_insert(works.clock.now + SYNC_RETRY);
            }
        }
    }

    pub(super) fn retry_appends(&mut self) {
        let works = &mut self.works;
        if works.appends.retry_at.take_if(|at| *at <= works.clock.now).is_some() {
            let failed = std::mem::take(&mut works.appends.failed);
            let streams = failed.iter().filter_map(|id| self.queues.get(id));
            streams.for_each(|owned| works.await_sync(&owned.queue));
        }
    }
}
