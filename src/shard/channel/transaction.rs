//! Holding a channel's publishes and acknowledgements until it commits.

use std::ops::Range;

use super::publishing::Staging;
use super::{Channel, Item};
use crate::amqp::{Fault, ReplyCode};
use crate::queue::Outcome;
use crate::shard::{Charge, Shard};

#[derive(Default)]
pub(super) struct Transaction {
    /// Full batches. The one being filled is the channel's own.
    batches: Vec<Staging>,
    returns: Vec<Item>,
    /// In order. A tag that lies in several takes the outcome of the first.
    settled: Vec<(Range<u64>, Outcome)>,
    /// Every tag below this is settled, so that repeated multiple acks do not revisit them.
    settled_below: u64,
    settled_count: u64,
    charge: Charge,
}

impl Transaction {
    /// How many messages it holds, with those that are `staged`, and how many it has settled.
    pub fn uncommitted(&self, staged: Option<&Staging>) -> (u64, u64) {
        let batches = self.batches.iter().chain(staged);
        (batches.map(|batch| u64::from(batch.len())).sum(), self.settled_count)
    }

    pub fn hold_return(&mut self, item: Item, weight: usize, shard: &Shard) -> Result<(), Fault> {
        self.returns.push(item);
        self.charge.grow_transaction(weight + 512, shard.unfinished())
    }
}

fn not_transactional() -> Fault {
    Fault::new(ReplyCode::PreconditionFailed, "channel is not transactional")
}

impl Channel {
    pub fn select_transactions(&mut self) -> Result<(), Fault> {
        if self.is_confirming() {
            let text = "cannot switch from confirm to tx mode";
            return Err(Fault::new(ReplyCode::PreconditionFailed, text));
        }
        self.transaction.get_or_insert_default();
        Ok(())
    }

    pub(super) fn hold_for_commit(
        &mut self,
        growth: usize,
        full: bool,
        shard: &Shard,
    ) -> Result<(), Fault> {
        let Some(transaction) = &mut self.transaction else { return Ok(()) };
        if full {
            transaction.batches.extend(self.staging.take().map(|staging| *staging));
        }
        transaction.charge.grow_transaction(growth, shard.unfinished())
    }

    /// Marks tags as settled, and returns how many were not already.
    pub(super) fn settle_in_transaction(&mut self, mut tags: Range<u64>, outcome: Outcome) -> u64 {
        let Some(transaction) = &mut self.transaction else { return 0 };
        if tags.start <= transaction.settled_below {
            tags.start = transaction.settled_below.min(tags.end);
        }
        let mut marked = 0;
        self.ledger.unacked.visit(tags.clone(), |delivered, _, mask| {
            marked += u64::from((mask & !delivered.marked).count_ones());
            delivered.marked |= mask;
            0
        });
        if marked > 0 {
            if tags.start == transaction.settled_below {
                transaction.settled_below = tags.end;
            }
            transaction.settled_count += marked;
            transaction.settled.push((tags, outcome));
        }
        marked
    }

    /// Applies the transaction. It has taken effect when the channel is quiet, unless
    /// [`take_failure`](Self::take_failure) then says otherwise or a fence is refused.
    pub fn commit(&mut self, shard: &mut Shard) -> Result<(), Fault> {
        let Transaction { batches, returns, settled, .. } = self.end_transaction()?;
        self.take_failure();
        returns.into_iter().for_each(|item| self.push(item));
        for mut staging in batches {
            // A time to live starts when the message reaches its queue.
            staging.restamp(shard.clock().unix_ms);
            self.send(staging, shard);
        }
        if !settled.is_empty() {
            for (tags, outcome) in settled {
                self.settle_tags(tags, outcome, shard);
            }
            self.fence(shard);
        }
        Ok(())
    }

    pub fn roll_back(&mut self) -> Result<(), Fault> {
        self.end_transaction().map(drop)
    }

    pub(super) fn abandon_transaction(&mut self) {
        if self.roll_back().is_ok() {
            self.transaction = None;
        }
    }

    /// Takes all that the transaction holds, and begins the next.
    fn end_transaction(&mut self) -> Result<Transaction, Fault> {
        let transaction = self.transaction.as_deref_mut().ok_or_else(not_transactional)?;
        let mut ended = std::mem::take(transaction);
        ended.batches.extend(self.staging.take().map(|staging| *staging));
        for (tags, _) in &ended.settled {
            self.ledger.unacked.visit(tags.clone(), |delivered, _, _| {
                delivered.marked = 0;
                0
            });
        }
        Ok(ended)
    }
}
