//! Limits on what is ready in a queue: how many messages, and how many bytes of bodies.

use std::collections::VecDeque;
use std::ops::Range;

use super::PagedOut;
use super::lanes::Lanes;
use super::messages::{Head, Messages};
use crate::catalog::QueueSettings;
use crate::store::{Run, Store};

/// The size of the messages that were given back. Only a queue with a limit on bytes keeps it, since
/// measuring them can mean reading them from disk.
#[derive(Default)]
pub(super) struct ReturnedBytes {
    measured: u64,
    unmeasured: VecDeque<Range<u64>>,
}

impl ReturnedBytes {
    pub fn add(&mut self, seqs: Range<u64>) {
        self.unmeasured.push_back(seqs);
    }

    pub fn is_exact(&self) -> bool {
        self.unmeasured.is_empty()
    }

    /// Must succeed before any of them is taken.
    pub fn measure(&mut self, lanes: &mut Lanes, store: &mut Store) -> Result<(), PagedOut> {
        while let Some(seqs) = self.unmeasured.front_mut() {
            let run = lanes.holding(seqs.start).held_in(seqs.clone()).next();
            let run = run.expect("a returned message is still held");
            let Some(batch) = run.page.resident() else {
                store.load(&run.page);
                return Err(PagedOut(run.page));
            };
            self.measured += batch.body_bytes(run.range()) as u64;
            seqs.start = run.end_seq();
            self.unmeasured.pop_front_if(|seqs| seqs.is_empty());
        }
        Ok(())
    }

    pub fn take(&mut self, head: &Head, count: u32) {
        let Run { start, .. } = head.run;
        self.measured -= head.batch.body_bytes(start..start + count) as u64;
    }
}

/// How far a queue is below its limits. Negative if it is over them.
#[derive(Clone, Copy)]
pub struct Room {
    messages: i64,
    bytes: i64,
}

impl Room {
    /// `others` count as messages, besides those that are ready.
    pub(super) fn of(
        settings: &QueueSettings,
        lanes: &Lanes,
        returned: &ReturnedBytes,
        others: u64,
    ) -> Self {
        let left = |limit: u64, used: u64| limit.min(i64::MAX as u64) as i64 - used as i64;
        Self {
            messages: (settings.max_length)
                .map_or(i64::MAX, |limit| left(limit, lanes.sum(Messages::ready_count) + others)),
            bytes: settings.max_bytes.map_or(i64::MAX, |limit| {
                left(limit, lanes.sum(Messages::fresh_bytes) + returned.measured)
            }),
        }
    }

    pub fn is_exceeded(self) -> bool {
        self.messages < 0 || self.bytes < 0
    }

    /// Uses the room for one message, if there is enough.
    pub fn claim(&mut self, body_bytes: usize) -> bool {
        let after = Self { messages: self.messages - 1, bytes: self.bytes - body_bytes as i64 };
        let fits = !after.is_exceeded();
        if fits {
            *self = after;
        }
        fits
    }

    /// How many of the head's messages must go to bring the queue within its limits, or all.
    pub(super) fn excess(mut self, head: &Head) -> u32 {
        let gone = head.batch.messages(head.run.range()).take_while(|message| {
            let exceeded = self.is_exceeded();
            self.messages = self.messages.saturating_add(1);
            self.bytes = self.bytes.saturating_add(message.body.len() as i64);
            exceeded
        });
        gone.count() as u32
    }
}
