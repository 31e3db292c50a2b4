//! Dropping the oldest pages of a stream, by size and by age.

use std::sync::Arc;

use super::{Stream, stored_bytes};
use crate::amqp::Properties;
use crate::catalog::{QueueKind, QueueSettings};
use crate::message::{BatchBuilder, Body, Message};
use crate::queue::Queue;
use crate::queue::messages::Messages;
use crate::store::{Run, Store};

fn anchor(seq: u64, store: &mut Store) -> Run {
    let mut builder = BatchBuilder::default();
    builder.push_copy(Message {
        address: &[0, 0],
        properties: Properties::NONE,
        notes: &[],
        body: Body::Whole(&[]),
        persistent: true,
        published_ms: 0,
    });
    Run { page: store.admit(Arc::new(builder.finish()), true), start: 0, count: 1, seq }
}

impl Stream {
    /// When the oldest page is to go. Nothing goes that is within a limit: the rest must fill the
    /// size, or the page's newest message have reached the age.
    pub(super) fn next_drop_ms(&self, log: &Messages, settings: &QueueSettings) -> Option<u64> {
        let QueueKind::Stream(retention) = settings.kind else { return None };
        let oldest = log.fresh.front()?;
        let rest = self.stored_bytes.saturating_sub(stored_bytes(oldest));
        if log.fresh.len() > 1 && retention.max_bytes.is_some_and(|most| rest >= most) {
            return Some(0);
        }
        oldest.page.date_ms()?.checked_add(retention.max_age_ms?)
    }
}

impl Queue {
    /// Drops what is beyond a stream's retention, until `budget` is spent. Returns how many messages.
    pub(super) fn trim(&mut self, now_ms: u64, store: &mut Store, budget: &mut usize) -> u64 {
        let Some(stream) = &mut self.stream else { return 0 };
        let (log, id) = (&mut self.content.lanes.first, self.reference.id());
        let mut dropped = 0;
        while *budget > 0
            && stream.next_drop_ms(log, self.def.settings()).is_some_and(|ms| ms <= now_ms)
            && let Some(run) = log.drop_first_run()
        {
            *budget -= 1;
            stream.stored_bytes = stream.stored_bytes.saturating_sub(stored_bytes(&run));
            dropped += u64::from(run.count);
        }
        if dropped > 0 {
            // The anchor replaces the last message, so the journal is never without one of the two.
            stream.anchor = log.fresh.is_empty().then(|| anchor(log.next_seq() - 1, store));
            stream.anchor.iter().for_each(|anchor| store.record_run(id, anchor));
            store.record_removed(id, 0..log.fresh_from() - u64::from(stream.anchor.is_some()));
        }
        dropped
    }
}
