//! What a queue deals to one taker: a run or, among competing consumers, every nth message of one.

use std::ops::Range;
use std::rc::Rc;

use crate::message::Batch;
use crate::store::{Page, Run};

/// `count` sequence numbers from `first`, `step` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seqs {
    pub first: u64,
    pub count: u32,
    pub step: u32,
}

impl Seqs {
    /// The number that would come `position` places after the first.
    #[inline]
    pub fn at(self, position: u32) -> u64 {
        self.first + u64::from(position) * u64::from(self.step)
    }

    #[inline]
    pub fn slice(self, positions: Range<u32>) -> Self {
        Self { first: self.at(positions.start), count: positions.end - positions.start, ..self }
    }

    /// Takes in `next` if it carries on from these.
    #[inline]
    pub fn absorb(&mut self, next: Self) -> bool {
        let follows = self.step == next.step && self.at(self.count) == next.first;
        let count = self.count.checked_add(next.count).filter(|_| follows);
        count.map(|count| self.count = count).is_some()
    }

    /// The least range that holds them all.
    #[inline]
    pub fn span(self) -> Range<u64> {
        self.first..self.at(self.count - 1) + 1
    }

    /// Them, as unbroken ranges.
    #[inline]
    pub fn ranges(self) -> impl Iterator<Item = Range<u64>> {
        let (ranges, len) = if self.step == 1 { (1, self.count.into()) } else { (self.count, 1) };
        (0..ranges).map(move |position| self.at(position)..self.at(position) + len)
    }

    /// How many [`ranges`](Self::ranges) there are.
    #[inline]
    pub fn range_count(self) -> usize {
        if self.step == 1 { 1 } else { self.count as usize }
    }

    /// Which of the 64 numbers from `from` fall in with the step, if they are within the span.
    #[inline]
    pub fn pattern(self, from: u64) -> u64 {
        if self.step == 1 {
            return u64::MAX;
        }
        let step = u64::from(self.step);
        let lowest = (self.first + from.saturating_sub(self.first).next_multiple_of(step)) - from;
        (lowest..u64::BITS.into()).step_by(self.step as usize).fold(0, |bits, bit| bits | 1 << bit)
    }
}

/// Messages of one page. Their indexes in it are as far apart as their sequence numbers.
#[derive(Clone)]
pub struct Hand {
    pub page: Rc<Page>,
    pub start: u32,
    pub seqs: Seqs,
}

impl From<Run> for Hand {
    #[inline]
    fn from(Run { page, start, count, seq }: Run) -> Self {
        Self { page, start, seqs: Seqs { first: seq, count, step: 1 } }
    }
}

impl Hand {
    #[inline]
    pub fn count(&self) -> u32 {
        self.seqs.count
    }

    /// The indexes in the page of the messages at these positions.
    #[inline]
    pub fn indexes(&self, positions: Range<u32>) -> impl Iterator<Item = u32> + use<> {
        let (start, step) = (self.start, self.seqs.step);
        positions.map(move |position| start + position * step)
    }

    /// The weight of the first `count` messages.
    #[inline]
    pub fn weight(&self, count: u32, batch: &Batch) -> usize {
        match self.seqs.step {
            1 => batch.weight(self.start..self.start + count),
            _ => self.indexes(0..count).map(|index| batch.weight(index..index + 1)).sum(),
        }
    }

    /// Drops the first `count` messages.
    #[inline]
    pub fn advance(&mut self, count: u32) {
        self.start += count * self.seqs.step;
        self.seqs = self.seqs.slice(count..self.count());
    }

    /// Takes in `next` if it carries on from these.
    #[inline]
    pub fn absorb(&mut self, next: &Hand) -> bool {
        Rc::ptr_eq(&self.page, &next.page)
            && self.start + self.count() * self.seqs.step == next.start
            && self.seqs.absorb(next.seqs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::Outstanding;

    #[test]
    fn the_pattern_removes_just_the_numbers_that_the_ranges_list() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let seqs = Seqs { first: rng.u64(5..200), count: rng.u32(1..40), step: rng.u32(1..70) };
            let mut set = Outstanding::default();
            set.push(5..3000, |_, _| false, |_| ());
            let mut removed = Vec::new();
            set.visit(seqs.span(), |_, first, mask| {
                let mask = mask & seqs.pattern(first);
                removed.extend((0..64).filter(|bit| mask >> bit & 1 == 1).map(|bit| first + bit));
                mask
            });
            assert_eq!(removed, seqs.ranges().flatten().collect::<Vec<_>>());
            assert_eq!(removed.len(), seqs.count as usize);
        }
    }
}
