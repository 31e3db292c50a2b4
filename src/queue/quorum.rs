//! What sets a quorum queue apart on one node: delivery counts, and two priorities that share turns.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::lanes::Lanes;
use super::messages::Messages;
use super::{Hand, Taken};
use crate::amqp::Value;
use crate::ids::QueueId;
use crate::message::{BatchBuilder, Stamper};
use crate::store::{RangeMap, Store};

const NORMAL: u16 = 0;
const HIGH: u16 = 1;
const HIGH_FROM_PRIORITY: u8 = 5;

/// The last turn in each round of this many goes to the older of the two heads.
const ROUND: u32 = 3;

/// Beyond this, a backlog's order of arrival is not kept, and that turn goes to normal priority.
const MOST_ARRIVALS: usize = 1 << 16;

const COUNT_HEADER: &str = "x-delivery-count";

/// A [`RangeMap`] can serve many queues, and here serves one.
const THIS: QueueId = QueueId(0);

#[derive(Default)]
pub(super) struct Quorum {
    /// How often each message has been given back, for those that have.
    returns: RangeMap<u32>,
    turn: u32,
    /// A normal message, and the high-priority one that was next to arrive after it.
    arrivals: VecDeque<(u64, u64)>,
}

pub(super) fn lane_for(priority: u8) -> u16 {
    if priority >= HIGH_FROM_PRIORITY { HIGH } else { NORMAL }
}

impl Quorum {
    /// Call before messages are added to `lane`.
    pub fn note_arrival(&mut self, lane: u16, lanes: &Lanes) {
        let Some(high) = lanes.get(HIGH).filter(|high| lane == NORMAL && high.has_fresh()) else {
            return;
        };
        let head = lanes.first.fresh_from();
        while self.arrivals.get(1).is_some_and(|(normal, _)| *normal <= head) {
            self.arrivals.pop_front();
        }
        let known = self.arrivals.back().is_some_and(|(_, next)| *next == high.next_seq());
        if !known && self.arrivals.len() < MOST_ARRIVALS {
            self.arrivals.push_back((lanes.first.next_seq(), high.next_seq()));
        }
    }

    /// The lane whose turn it is, and for how many messages.
    pub fn next_lane<'l>(&self, lanes: &'l Lanes) -> (&'l Messages, u32) {
        let normal = &lanes.first;
        let Some(high) = lanes.get(HIGH).filter(|high| high.ready_count() > 0) else {
            return (normal, u32::MAX);
        };
        if high.has_returned() || normal.ready_count() == 0 {
            (high, u32::MAX)
        } else if normal.has_returned() {
            (normal, u32::MAX)
        } else if self.turn < ROUND - 1 {
            (high, ROUND - 1 - self.turn)
        } else {
            let known = self.arrivals.partition_point(|(seq, _)| *seq <= normal.fresh_from());
            let older = known > 0 && high.fresh_from() < self.arrivals[known - 1].1;
            (if older { high } else { normal }, 1)
        }
    }

    pub fn note_purge(&mut self) {
        self.turn = 0;
        self.arrivals.clear();
    }

    pub fn took_fresh(&mut self, count: u32) {
        self.turn = (self.turn + count) % ROUND;
    }

    /// Returns how often the messages have now been given back, in stretches that are alike.
    pub fn count_return(&mut self, seqs: Range<u64>) -> Vec<(Range<u64>, u32)> {
        let mut raised = RangeMap::default();
        raised.insert(THIS, seqs.clone(), 1);
        self.counts(seqs).for_each(|(seqs, n)| raised.insert(THIS, seqs, n.saturating_add(1)));
        let raised: Vec<_> = raised.iter().map(|(_, seqs, count)| (seqs, *count)).collect();
        raised.iter().for_each(|(seqs, count)| self.restore(seqs.clone(), *count));
        raised
    }

    pub fn restore(&mut self, seqs: Range<u64>, count: u32) {
        self.returns.insert(THIS, seqs, count);
    }

    pub fn counts(&self, seqs: Range<u64>) -> impl Iterator<Item = (Range<u64>, u32)> {
        self.returns.within(THIS, seqs).map(|(seqs, count)| (seqs, *count))
    }

    pub fn forget(&mut self, seqs: Range<u64>) {
        self.returns.remove(THIS, seqs);
    }

    /// Replaces messages that have been delivered before with copies that say how often.
    pub fn stamp(&self, taken: Taken, store: &mut Store) -> Taken {
        let Taken { hand, batch, .. } = &taken;
        if self.counts(hand.seqs.span()).next().is_none() {
            return taken;
        }
        let (mut builder, mut stamper) = (BatchBuilder::default(), Stamper::default());
        for (index, seq) in hand.indexes(0..hand.count()).zip(hand.seqs.span()) {
            let mut message = batch.message(index);
            if let Some((_, count)) = self.counts(seq..seq + 1).next() {
                let count = Value::I64(count.into());
                message.properties = stamper.properties(message.properties, COUNT_HEADER, count);
            }
            builder.push_revised(message, batch, index);
        }
        let page = store.admit(Arc::new(builder.finish()), false);
        let batch = page.resident().expect("it was just admitted");
        Taken { weight: page.weight(), hand: Hand { page, start: 0, ..*hand }, batch, ..taken }
    }
}
