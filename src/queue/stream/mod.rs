//! A stream: a log that any number of consumers read, each at its own place, and none consumes.
//!
//! The log is the queue's first lane, whose messages are never handed out, so it is packed, paged
//! and checkpointed like any backlog. A message's sequence number is its offset. It enters the lane
//! only once it is synced, so no offset that a consumer has seen can be given again after a crash.

mod cache;
mod merging;
mod reading;
mod retention;
mod upkeep;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

pub(super) use reading::Cursor;

use super::{ConsumerKey, Queue, Size};
use crate::amqp::Value;
use crate::catalog::STREAM_OFFSET;
use crate::ids::QueueId;
use crate::message::{Batch, BatchBuilder, Message, OVERHEAD_BYTES, Stamper};
use crate::store::{RecoveredLane, Run, Store};
use cache::Cache;
use merging::Merging;

#[derive(Default)]
pub(super) struct Stream {
    /// How many messages have arrived and are yet to be recorded.
    announced: u64,
    /// Recorded, and waiting for the disk. These are never packed: a journal that cannot write
    /// forgets a page that is gone, which would leave a gap.
    unsynced: VecDeque<(Run, Size)>,
    /// The date of the newest message. Dates never go back, so the log can be searched by them.
    newest_ms: u64,
    /// What the synced messages count against the size limit.
    stored_bytes: u64,
    /// An empty message on an undated page, which no reader sees. It stands in the journal for the
    /// last one that was dropped while no later one is there, and so keeps the next offset.
    anchor: Option<Run>,
    /// Readers that have had everything. Some may have been cancelled since.
    caught_up: Vec<ConsumerKey>,
    cache: Cache,
    merging: Option<Merging>,
}

/// What a stream tells an operator of itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct StreamExtent {
    pub first_offset: u64,
    /// The offset after the last one that is synced.
    pub next_offset: u64,
    pub stored_bytes: u64,
}

/// The size of a run's addresses, properties and bodies, which needs no read.
fn stored_bytes(Run { page, count, .. }: &Run) -> u64 {
    let whole = page.weight() - OVERHEAD_BYTES * page.len() as usize;
    whole as u64 * u64::from(*count) / u64::from(page.len())
}

/// Copies messages as every reader will get them, with their offsets among their headers.
fn stamp(batch: &Batch, range: Range<u32>, first_offset: u64, published_ms: u64) -> Batch {
    let mut builder = BatchBuilder::default();
    builder.reserve(range.len());
    let mut stamper = Stamper::default();
    for (index, offset) in range.zip(first_offset..) {
        let message = batch.message(index);
        let offset = Value::I64(offset as i64);
        let properties = stamper.properties(message.properties, STREAM_OFFSET, offset);
        let stamped = Message { properties, notes: &[], persistent: true, published_ms, ..message };
        builder.push_revised(stamped, batch, index);
    }
    builder.finish()
}

impl Stream {
    /// Leaves the lane with only what readers may see.
    pub fn restore(&mut self, lane: &mut RecoveredLane) {
        // A crash can fall between the records of an anchor and of the removal of what it follows.
        if let Some(index) = lane.runs.iter().rposition(|run| run.page.date_ms().is_none()) {
            self.anchor = lane.runs.drain(..=index).next_back();
            lane.body_bytes = lane.runs.iter().map(|run| run.page.body_bytes() as u64).sum();
        }
        // This is where an empty lane goes on from, and it marks no message as redelivered.
        lane.delivered_below = self.anchor.as_ref().map_or(0, Run::end_seq);
        self.merging = lane.runs.last().map(|run| Merging::below(run.end_seq()));
        self.stored_bytes = lane.runs.iter().map(stored_bytes).sum();
        self.newest_ms = lane.runs.last().and_then(|run| run.page.date_ms()).unwrap_or(0);
    }

    /// What a checkpoint has to record besides the lane.
    pub fn runs_beyond_lane(&self) -> impl Iterator<Item = &Run> {
        self.anchor.iter().chain(self.unsynced.iter().map(|(run, _)| run))
    }

    fn lift_anchor(&mut self, id: QueueId, store: &mut Store) {
        if let Some(anchor) = self.anchor.take() {
            store.record_removed(id, 0..anchor.end_seq());
        }
    }
}

impl Queue {
    #[inline]
    pub fn is_stream(&self) -> bool {
        self.stream.is_some()
    }

    /// Gives a stream's next offsets to messages that [`append`](Self::append) will be called for,
    /// in the same order. Returns their date.
    pub fn announce(&mut self, count: usize, now_ms: u64) -> u64 {
        let Some(stream) = &mut self.stream else { return now_ms };
        stream.announced += count as u64;
        stream.newest_ms = stream.newest_ms.max(now_ms);
        stream.newest_ms
    }

    /// Records messages at the end of a stream. Readers get them after [`commit`](Self::commit).
    pub fn append(&mut self, batch: &Batch, range: Range<u32>, date_ms: u64, store: &mut Store) {
        let seq = self.recorded_below();
        let Some(stream) = &mut self.stream else { return };
        stream.announced -= range.len() as u64;
        let batch = stamp(batch, range, seq, date_ms);
        let (count, size) = (batch.len(), Size::of(&batch, 0..batch.len()));
        let run = Run { page: store.admit_dated(Arc::new(batch)), start: 0, count, seq };
        store.record_run(self.reference.id(), &run);
        stream.unsynced.push_back((run, size));
    }

    /// The offset after the last one that has been appended.
    pub fn recorded_below(&self) -> u64 {
        let last = self.stream.as_ref().and_then(|stream| stream.unsynced.back());
        last.map_or(self.content.lanes.first.next_seq(), |(run, _)| run.end_seq())
    }

    /// The offset that the next message to arrive will get.
    fn announced_below(&self) -> u64 {
        self.recorded_below() + self.stream.as_ref().map_or(0, |stream| stream.announced)
    }

    /// The count that a client is told, which has all its own publishes in it, synced or not.
    pub fn message_count(&self) -> u64 {
        self.ready_count() + self.announced_below() - self.content.lanes.first.next_seq()
    }

    /// The messages below this offset are synced.
    pub fn commit(&mut self, below: u64, store: &mut Store) {
        let Some(stream) = &mut self.stream else { return };
        while let Some((run, size)) = stream.unsynced.pop_front_if(|(run, _)| run.seq < below) {
            stream.stored_bytes += stored_bytes(&run);
            self.content.lanes.first.push(&run.page, run.range(), size);
            stream.lift_anchor(self.reference.id(), store);
        }
        self.consumers.turns.extend(stream.caught_up.drain(..));
    }

    pub fn extent(&self) -> Option<StreamExtent> {
        let log = &self.content.lanes.first;
        self.stream.as_ref().map(|stream| StreamExtent {
            first_offset: log.fresh_from(),
            next_offset: log.next_seq(),
            stored_bytes: stream.stored_bytes,
        })
    }
}
