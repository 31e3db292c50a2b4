//! Tracking a channel's batches until every shard has them, for confirms and for flow control.

use std::collections::VecDeque;
use std::time::Duration;

use super::Channel;
use crate::amqp::{Fault, ReplyCode};
use crate::metrics::Stat;
use crate::queue::threshold;
use crate::shard::Shard;
use crate::shard::routes::Refused;

/// A channel's credit: what it may have on its way to queues and to the disk.
const UNSTORED_BYTES: usize = threshold(4 << 20);

/// One batch.
struct Ticket {
    /// The number of its last publish, counting from `confirm.select`.
    through: u64,
    issued: Duration,
    shards_awaited: usize,
    weight: usize,
    ok: bool,
    /// The numbers of the publishes that matched no queue, and so are not in the batch.
    unrouted: Vec<u64>,
    refused: Vec<Refused>,
}

impl Ticket {
    /// Calls `each(through, ok)` for the stretches of publishes after `before` that share a verdict.
    fn verdicts(mut self, before: u64, mut each: impl FnMut(u64, bool)) {
        self.refused.sort_unstable_by_key(|refused| refused.messages.start);
        let (mut skipped, mut next_index) = (0, 0);
        for Refused { messages, .. } in self.refused.iter().filter(|_| self.ok) {
            for index in messages.start.max(next_index)..messages.end {
                let number = |skipped: usize| before + 1 + u64::from(index) + skipped as u64;
                while self.unrouted.get(skipped).is_some_and(|at| *at <= number(skipped)) {
                    skipped += 1;
                }
                each(number(skipped) - 1, true);
                each(number(skipped), false);
            }
            next_index = next_index.max(messages.end);
        }
        each(self.through, self.ok);
    }
}

#[derive(Default)]
pub(super) struct Tickets {
    open: VecDeque<Ticket>,
    first: u64,
    unstored_bytes: usize,
    confirming: bool,
    published: u64,
    confirmed: u64,
    unrouted: Vec<u64>,
    /// Whether any batch has failed. A transaction reads it.
    failed: bool,
    /// The length of the last batch, which the next is likely to match.
    pub batch_size_hint: usize,
}

impl Tickets {
    pub fn resumed(confirmed: Option<u64>) -> Self {
        let count = confirmed.unwrap_or(0);
        Self {
            confirming: confirmed.is_some(),
            published: count,
            confirmed: count,
            ..Self::default()
        }
    }

    pub fn confirmed_count(&self) -> Option<u64> {
        self.confirming.then_some(self.confirmed)
    }

    pub fn unconfirmed_count(&self) -> Option<u64> {
        self.confirming.then_some(self.published - self.confirmed)
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    #[inline]
    pub fn count_publish(&mut self) {
        self.published += u64::from(self.confirming);
    }

    /// The publish that was counted last matched no queue.
    pub fn count_unrouted(&mut self) {
        self.unrouted.extend(self.confirming.then_some(self.published));
    }

    pub fn next_number(&self) -> u64 {
        self.first + self.open.len() as u64
    }

    pub fn issue(&mut self, shards_awaited: usize, weight: usize, ok: bool, issued: Duration) {
        self.unstored_bytes += weight;
        let (through, unrouted) = (self.published, std::mem::take(&mut self.unrouted));
        let refused = Vec::new();
        self.open.push_back(Ticket {
            through,
            issued,
            shards_awaited,
            weight,
            ok,
            unrouted,
            refused,
        });
    }
}

impl Channel {
    pub fn is_confirming(&self) -> bool {
        self.tickets.confirming
    }

    pub fn select_confirms(&mut self) -> Result<(), Fault> {
        if self.transaction.is_some() {
            let text = "cannot switch from tx to confirm mode";
            return Err(Fault::new(ReplyCode::PreconditionFailed, text));
        }
        self.tickets.confirming = true;
        Ok(())
    }

    /// Whether it may publish more before hearing back.
    #[inline]
    pub fn has_credit(&self) -> bool {
        self.tickets.unstored_bytes < UNSTORED_BYTES
    }

    /// With confirms on and straight after a publish: whether any queue is to have it.
    #[inline]
    pub fn was_routed(&self) -> bool {
        self.tickets.unrouted.last() != Some(&self.tickets.published)
    }

    /// Whether a batch has failed since this was last asked.
    pub fn take_failure(&mut self) -> bool {
        std::mem::take(&mut self.tickets.failed)
    }

    /// Answers a publish with a nack, in its turn.
    pub fn refuse_publish(&mut self, shard: &mut Shard) {
        self.flush(shard);
        self.tickets.count_publish();
        self.tickets.issue(0, 0, false, shard.clock().now);
        self.confirm_finished(shard);
    }

    pub(super) fn stored(
        &mut self,
        ticket: u64,
        ok: bool,
        refused: Vec<Refused>,
        shard: &mut Shard,
    ) {
        let ticket = &mut self.tickets.open[(ticket - self.tickets.first) as usize];
        ticket.shards_awaited -= 1;
        ticket.ok &= ok;
        ticket.refused.extend(refused);
        self.confirm_finished(shard);
    }

    pub(super) fn confirm_finished(&mut self, shard: &mut Shard) {
        let tickets = &mut self.tickets;
        while let Some(ticket) = tickets.open.pop_front_if(|ticket| ticket.shards_awaited == 0) {
            tickets.first += 1;
            tickets.unstored_bytes -= ticket.weight;
            tickets.failed |= !ticket.ok || !ticket.refused.is_empty();
            if ticket.through == tickets.confirmed {
                continue;
            }
            let waited = shard.clock().now - ticket.issued;
            shard.latencies().confirm.record(waited, ticket.through - tickets.confirmed);
            ticket.verdicts(tickets.confirmed, |through, ok| {
                let count = through - std::mem::replace(&mut tickets.confirmed, through);
                if count > 0 {
                    self.outbox.push_confirms(through, count, ok);
                    self.tally.count(Stat::Confirm, if ok { count } else { 0 }, shard);
                }
            });
        }
    }
}
