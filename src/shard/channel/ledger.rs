//! Delivery tags, and settling the messages that they stand for.

use std::ops::Range;

use super::Channel;
use crate::amqp::{Fault, ReplyCode};
use crate::ids::QueueRef;
use crate::metrics::Stat;
use crate::queue::{ConsumerKey, Outcome, Outstanding, Seqs, bit_ranges, threshold};
use crate::shard::Shard;
use crate::shard::envelope::Op;

const HOARD_STRETCHES: usize = threshold(4096);

/// A longer ledger is given back over several turns.
const STRETCHES_AT_ONCE: usize = threshold(256);

/// What a stretch of tags stands for.
pub(super) struct Delivered {
    queue: QueueRef,
    /// `None` for a get.
    consumer: Option<ConsumerKey>,
    /// The sequence numbers from the stretch's first tag on. Their count is not kept up.
    seqs: Seqs,
    /// The tags that the open transaction has settled.
    pub marked: u64,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub unacked: Outstanding<Delivered>,
    /// How many of those were fetched by a get.
    got: u64,
    last_tag: u64,
}

impl Ledger {
    /// The queue of each stretch that has any of these tags unsettled. Those that the open
    /// transaction has settled count only `with_marked`.
    pub fn queues_of(&self, tags: Range<u64>, with_marked: bool) -> impl Iterator<Item = QueueRef> {
        let stretches = self.unacked.iter_from(tags.start);
        let stretches = stretches.take_while(move |(_, first, _)| *first < tags.end);
        stretches.filter_map(move |(delivered, first, mask)| {
            let mask = if with_marked { mask } else { mask & !delivered.marked };
            let lowest = first + u64::from(mask.trailing_zeros());
            (mask != 0 && lowest < tags.end).then_some(delivered.queue)
        })
    }

    /// Gives the next tags to messages that have been written.
    #[inline]
    pub fn enter(
        &mut self,
        queue: QueueRef,
        consumer: Option<ConsumerKey>,
        seqs: Seqs,
        no_ack: bool,
        shard: &mut Shard,
    ) {
        let count = u64::from(seqs.count);
        let tags = self.last_tag + 1..self.last_tag + 1 + count;
        self.last_tag += count;
        if no_ack {
            // Such a consumer has no prefetch limit, and so no credit to get back.
            return shard.works.mail.settle(queue, None, seqs, Outcome::Acknowledged);
        }
        if consumer.is_none() {
            self.got += count;
        }
        self.unacked.push(
            tags,
            |last, distance| {
                (last.queue, last.consumer) == (queue, consumer)
                    && (last.seqs.at(distance), last.seqs.step) == (seqs.first, seqs.step)
            },
            |offset| Delivered { queue, consumer, seqs: seqs.slice(offset..seqs.count), marked: 0 },
        );
    }
}

impl Channel {
    /// The tag of the next message to be written.
    #[inline]
    pub fn next_tag(&self) -> u64 {
        self.ledger.last_tag + 1
    }

    pub fn has_unacked(&self) -> bool {
        !self.ledger.unacked.is_empty()
    }

    /// Whether memory is so short, and its ledger so long, that its consumers must ack to get more.
    #[inline]
    pub(super) fn is_hoarding(&self, shard: &Shard) -> bool {
        self.ledger.unacked.stretch_count() > HOARD_STRETCHES && shard.is_out_of_memory()
    }

    /// Settles one tag or, with `multiple`, all up to it, where zero means all.
    #[inline]
    pub fn settle(
        &mut self,
        tag: u64,
        multiple: bool,
        outcome: Outcome,
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        let own = tag..tag.saturating_add(1);
        let tags = match multiple {
            false => own,
            true if tag == 0 => 0..self.next_tag(),
            true if self.unsettled_until(&own) > tag => 0..own.end,
            true => return Err(unknown_tag(tag)),
        };
        let settled = self.settle_or_mark(tags, outcome, shard);
        if settled == 0 && !multiple { Err(unknown_tag(tag)) } else { Ok(()) }
    }

    /// Settles a tag and those from `from` up to it that went to the same consumer.
    pub fn settle_for_consumer(
        &mut self,
        from: u64,
        tag: u64,
        outcome: Outcome,
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        let found = self.ledger.unacked.iter_from(tag).next();
        let found =
            found.filter(|&(_, first, mask)| first + u64::from(mask.trailing_zeros()) == tag);
        let (last, ..) = found.ok_or_else(|| unknown_tag(tag))?;
        let own = (last.queue, last.consumer);
        self.settle_chosen(from..tag + 1, |it| (it.queue, it.consumer) == own, outcome, shard);
        Ok(())
    }

    /// Does what settling each of these tags in turn would do.
    pub fn settle_each(
        &mut self,
        tags: Range<u64>,
        outcome: Outcome,
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        let end = self.unsettled_until(&tags);
        self.settle_or_mark(tags.start..end, outcome, shard);
        if end < tags.end { Err(unknown_tag(end)) } else { Ok(()) }
    }

    #[inline]
    fn settle_or_mark(&mut self, tags: Range<u64>, outcome: Outcome, shard: &mut Shard) -> u64 {
        match self.transaction {
            Some(_) => self.settle_in_transaction(tags, outcome),
            None => self.settle_tags(tags, outcome, shard),
        }
    }

    /// The first of these tags that cannot be settled, or their end.
    fn unsettled_until(&self, tags: &Range<u64>) -> u64 {
        let mut next = tags.start;
        for (delivered, first, mask) in self.ledger.unacked.iter_from(next) {
            if next >= tags.end || !(first..first + u64::from(u64::BITS)).contains(&next) {
                break;
            }
            next += u64::from(((mask & !delivered.marked) >> (next - first)).trailing_ones());
        }
        next.min(tags.end)
    }

    /// Puts every unacknowledged message back in its queue, but for those that an open transaction
    /// has settled.
    pub fn requeue_all(&mut self, shard: &mut Shard) {
        let Ledger { unacked, got, .. } = &mut self.ledger;
        if unacked.stretch_count() <= STRETCHES_AT_ONCE || self.transaction.is_some() {
            self.settle_tags(0..u64::MAX, Outcome::Requeued, shard);
            return;
        }
        let from_consumers = unacked.len() - std::mem::take(got);
        let held = std::mem::take(unacked).into_stretches().flat_map(|(it, mask)| {
            bit_ranges(mask).map(move |offsets| (it.queue, it.consumer, it.seqs.slice(offsets)))
        });
        shard.works.returns.begin(self.address, held);
        self.release_prefetch(from_consumers, shard);
    }

    #[inline]
    pub(super) fn settle_tags(
        &mut self,
        tags: Range<u64>,
        outcome: Outcome,
        shard: &mut Shard,
    ) -> u64 {
        self.settle_chosen(tags, |_| true, outcome, shard)
    }

    #[inline]
    fn settle_chosen(
        &mut self,
        tags: Range<u64>,
        is_chosen: impl Fn(&Delivered) -> bool,
        outcome: Outcome,
        shard: &mut Shard,
    ) -> u64 {
        let mut from_consumers = 0;
        let settled = self.ledger.unacked.visit(tags, |delivered, _, mask| {
            let mask = if is_chosen(delivered) { mask & !delivered.marked } else { 0 };
            for offsets in bit_ranges(mask) {
                let seqs = delivered.seqs.slice(offsets);
                shard.works.mail.settle(delivered.queue, delivered.consumer, seqs, outcome);
            }
            if delivered.consumer.is_some() {
                from_consumers += u64::from(mask.count_ones());
            } else if outcome == Outcome::Acknowledged && mask != 0 {
                shard.works.mail.operate(delivered.queue, Op::Count(Stat::Ack, mask.count_ones()));
            }
            mask
        });
        if outcome == Outcome::Acknowledged {
            self.tally.count(Stat::Ack, settled, shard);
        }
        self.ledger.got -= settled - from_consumers;
        self.release_prefetch(from_consumers, shard);
        settled
    }
}

#[cold]
fn unknown_tag(tag: u64) -> Fault {
    Fault::new(ReplyCode::PreconditionFailed, format!("unknown delivery tag {tag}"))
}
