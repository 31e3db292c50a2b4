//! A queue's messages in order: those never handed out, those that are out, and those given back.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use super::{Hand, Outstanding, PagedOut, Seqs, bit_ranges, threshold};
use crate::ids::{LANE_SHIFT, lane_of};
use crate::message::Batch;
use crate::store::{Page, RecoveredLane, Resident, Run, Store};

/// A reader of a backlog keeps this much of it loading ahead, in at most this many pages.
pub(super) const READ_AHEAD_BYTES: usize = threshold(2 << 20);
const READ_AHEAD_PAGES: usize = 32;

/// The memory that a run costs when it has a page to itself, as one published alone does.
pub(super) const RUN_OVERHEAD_BYTES: usize = 512;

/// A queue may have dozens of lanes in use, so each but the first keeps this much less in memory.
const UPPER_LANE_SHARE: usize = 8;

/// Of some consecutive messages.
#[derive(Clone, Copy)]
pub struct Size {
    weight: usize,
    body_bytes: usize,
}

impl Size {
    #[inline]
    pub fn of(batch: &Batch, range: Range<u32>) -> Self {
        Self { weight: batch.weight(range.clone()), body_bytes: batch.body_bytes(range) }
    }
}

/// Where a stretch of handed-out messages lies.
pub(super) struct Held {
    pub page: Rc<Page>,
    /// The index in `page` of the stretch's first number. It wraps below zero when the stretch's
    /// leading messages were gone before it moved to this page.
    pub start: u32,
}

impl Held {
    pub fn run(&self, first_seq: u64, offsets: Range<u32>) -> Run {
        Run {
            page: self.page.clone(),
            start: self.start.wrapping_add(offsets.start),
            count: offsets.end - offsets.start,
            seq: first_seq + u64::from(offsets.start),
        }
    }
}

struct Returned {
    count: u32,
    redelivered: bool,
}

/// The messages that are next in line, all on one resident page.
pub(super) struct Head {
    pub run: Run,
    pub batch: Resident,
    pub redelivered: bool,
    pub returned: bool,
}

impl Head {
    #[inline]
    pub fn count(&self) -> u32 {
        self.run.count
    }

    #[inline]
    pub fn count_reaching(&self, weight: usize) -> u32 {
        self.batch.count_reaching(self.run.range(), weight)
    }
}

/// Messages on their way out of a queue.
pub struct Taken {
    pub hand: Hand,
    pub batch: Resident,
    pub weight: usize,
    pub redelivered: bool,
}

impl Taken {
    /// The share of the player at `seat`, when these are dealt evenly among `players`.
    pub(super) fn dealt_to(&self, seat: u32, players: u32) -> Taken {
        let Hand { page, start, seqs } = self.hand.clone();
        let seqs = Seqs { first: seqs.at(seat), count: seqs.count / players, step: players };
        let hand = Hand { page, start: start + seat, seqs };
        let weight = hand.weight(seqs.count, &self.batch);
        Taken { hand, batch: self.batch.clone(), weight, redelivered: self.redelivered }
    }
}

#[derive(Default)]
pub(super) struct Messages {
    /// Never handed out by this process. All come after everything in `held`.
    pub fresh: VecDeque<Run>,
    fresh_count: u64,
    fresh_bytes: u64,
    /// Handed out, and not yet removed. A message that is given back stays here.
    pub held: Outstanding<Held>,
    /// The parts of `held` that are ready again, by first sequence number.
    returned: BTreeMap<u64, Returned>,
    returned_count: u64,
    next_seq: u64,
    /// Fresh messages below this may have been delivered before a restart.
    recovered_below: u64,
    /// Fresh messages below this have been sent to disk. The rest weigh `unshelved_weight`.
    pub shelved_below: u64,
    pub unshelved_weight: usize,
    /// Messages below this have been looked at for copying out.
    pub tidy_below: u64,
    /// Those below this are to be looked at next.
    pub tidy_mark: u64,
}

impl Messages {
    pub fn of_lane(lane: u16) -> Self {
        Self::from_seq(u64::from(lane) << LANE_SHIFT)
    }

    fn from_seq(seq: u64) -> Self {
        Self {
            next_seq: seq,
            shelved_below: seq,
            tidy_below: seq,
            tidy_mark: seq,
            ..Self::default()
        }
    }

    pub fn restore(
        &mut self,
        RecoveredLane { runs, body_bytes, delivered_below, .. }: RecoveredLane,
    ) {
        let next_seq = runs.last().map_or(0, Run::end_seq).max(delivered_below);
        *self = Self {
            fresh_count: runs.iter().map(|run| u64::from(run.count)).sum(),
            fresh_bytes: body_bytes,
            fresh: runs.into(),
            recovered_below: delivered_below,
            ..Self::from_seq(next_seq)
        };
    }

    #[inline]
    pub fn lane(&self) -> u16 {
        lane_of(self.next_seq)
    }

    /// This lane's part of an amount of memory.
    #[inline]
    pub fn share_of(&self, bytes: usize) -> usize {
        if self.lane() == 0 { bytes } else { bytes / UPPER_LANE_SHARE }
    }

    pub fn has_fresh(&self) -> bool {
        self.fresh_count > 0
    }

    pub fn has_returned(&self) -> bool {
        self.returned_count > 0
    }

    /// The size of the bodies that were never handed out.
    pub fn fresh_bytes(&self) -> u64 {
        self.fresh_bytes
    }

    #[inline]
    pub fn ready_count(&self) -> u64 {
        self.fresh_count + self.returned_count
    }

    #[inline]
    pub fn unacked_count(&self) -> u64 {
        self.held.len() - self.returned_count
    }

    pub fn next_seq(&self) -> u64 {
        self.next_seq
    }

    #[inline]
    pub fn fresh_from(&self) -> u64 {
        self.fresh.front().map_or(self.next_seq, |run| run.seq)
    }

    pub fn delivered_below(&self) -> u64 {
        self.fresh_from().max(self.recovered_below)
    }

    #[inline]
    pub fn push(&mut self, page: &Rc<Page>, range: Range<u32>, size: Size) -> &Run {
        let count = range.end - range.start;
        let seq = self.next_seq;
        self.fresh.push_back(Run { page: page.clone(), start: range.start, count, seq });
        self.next_seq += u64::from(count);
        self.fresh_count += u64::from(count);
        self.fresh_bytes += size.body_bytes as u64;
        self.unshelved_weight += size.weight + RUN_OVERHEAD_BYTES;
        &self.fresh[self.fresh.len() - 1]
    }

    #[inline]
    pub fn head(&self, store: &mut Store) -> Result<Option<Head>, PagedOut> {
        let (run, redelivered, returned) = if self.returned_count > 0 {
            let (run, redelivered) = self.first_returned();
            (run, redelivered, true)
        } else if let Some(run) = self.fresh.front() {
            let mut run = run.clone();
            let redelivered = run.seq < self.recovered_below;
            if redelivered {
                run.count = (self.recovered_below - run.seq).min(run.count.into()) as u32;
            }
            (run, redelivered, false)
        } else {
            return Ok(None);
        };
        let Some(batch) = run.page.resident() else {
            store.load(&run.page);
            self.read_ahead(store);
            return Err(PagedOut(run.page));
        };
        Ok(Some(Head { run, batch, redelivered, returned }))
    }

    /// The number and the page of the next message, which need not be in memory.
    pub fn peek(&self) -> Option<(u64, &Page)> {
        match self.returned.first_key_value() {
            Some((&seq, _)) => self.held.iter_from(seq).next().map(|(held, ..)| (seq, &*held.page)),
            None => self.fresh.front().map(|run| (run.seq, &*run.page)),
        }
    }

    fn first_returned(&self) -> (Run, bool) {
        let (&seq, returned) = self.returned.first_key_value().expect("some are counted");
        let mut run = self.held_from(seq).next().expect("a returned message is still held");
        run.count = run.count.min(returned.count);
        (run, returned.redelivered)
    }

    /// Hands out the first `count` messages of `head`.
    #[inline]
    pub fn take(&mut self, head: Head, count: u32, store: &mut Store) -> Taken {
        let Head { mut run, batch, redelivered, returned } = head;
        run.count = count;
        let Size { weight, body_bytes } = Size::of(&batch, run.range());
        if returned {
            self.take_returned(count);
        } else {
            self.fresh_bytes -= body_bytes as u64;
            self.take_fresh(&run, weight, store);
        }
        Taken { hand: run.into(), batch, weight, redelivered }
    }

    fn take_returned(&mut self, count: u32) {
        let (seq, mut rest) = self.returned.pop_first().expect("the head was returned");
        self.returned_count -= u64::from(count);
        rest.count -= count;
        if rest.count > 0 {
            self.returned.insert(seq + u64::from(count), rest);
        }
    }

    #[inline]
    fn take_fresh(&mut self, run: &Run, mut weight: usize, store: &mut Store) {
        self.fresh_count -= u64::from(run.count);
        self.held.push(
            run.seq..run.end_seq(),
            |held, distance| {
                Rc::ptr_eq(&held.page, &run.page) && held.start.wrapping_add(distance) == run.start
            },
            |offset| Held { page: run.page.clone(), start: run.start + offset },
        );
        let shelved = run.seq < self.shelved_below;
        let front = &mut self.fresh[0];
        if front.count == run.count {
            self.fresh.pop_front();
            weight += RUN_OVERHEAD_BYTES;
            if shelved {
                self.read_ahead(store);
            }
        } else {
            front.start += run.count;
            front.count -= run.count;
            front.seq += u64::from(run.count);
        }
        if self.fresh.is_empty() {
            self.forget_fresh();
        } else if !shelved {
            self.unshelved_weight = self.unshelved_weight.saturating_sub(weight);
        }
    }

    #[inline]
    fn forget_fresh(&mut self) {
        self.unshelved_weight = 0;
        if self.fresh.capacity() > 1024 {
            self.fresh = VecDeque::new();
        }
    }

    #[cold]
    fn read_ahead(&self, store: &mut Store) {
        for page in self.absent_pages(0, self.share_of(READ_AHEAD_BYTES)) {
            store.load(page);
        }
    }

    /// The pages that are not in memory, within about `bytes` of `fresh[index]`.
    pub fn absent_pages(&self, index: usize, bytes: usize) -> impl Iterator<Item = &Rc<Page>> {
        let mut weight = 0;
        let pages = self.fresh.range(index..).take(READ_AHEAD_PAGES).map(|run| &run.page);
        let ahead = pages.take_while(move |page| {
            weight += page.weight();
            weight - page.weight() < bytes
        });
        ahead.filter(|page| page.resident().is_none())
    }

    /// Drops the oldest of a stream's runs, each of which is a whole page, without reading it.
    pub fn drop_first_run(&mut self) -> Option<Run> {
        let run = self.fresh.pop_front()?;
        self.fresh_count -= u64::from(run.count);
        self.fresh_bytes = self.fresh_bytes.saturating_sub(run.page.body_bytes() as u64);
        if self.fresh.is_empty() {
            self.forget_fresh();
        } else if run.seq >= self.shelved_below {
            let weight = run.page.weight() + RUN_OVERHEAD_BYTES;
            self.unshelved_weight = self.unshelved_weight.saturating_sub(weight);
        }
        Some(run)
    }

    /// Removes handed-out messages. Returns whether any lay on a durable page.
    #[inline]
    pub fn remove_held(&mut self, seqs: Seqs) -> bool {
        let mut durable = false;
        self.held.visit(seqs.span(), |held, first, _| {
            durable |= held.page.is_durable();
            seqs.pattern(first)
        });
        durable
    }

    /// Makes handed-out messages ready again.
    pub fn give_back(&mut self, seqs: Range<u64>, redelivered: bool) {
        let count = seqs.end - seqs.start;
        self.returned.insert(seqs.start, Returned { count: count as u32, redelivered });
        self.returned_count += count;
    }

    /// The messages that have been given back.
    pub fn returned_seqs(&self) -> impl Iterator<Item = Range<u64>> {
        self.returned.iter().map(|(&first, returned)| first..first + u64::from(returned.count))
    }

    pub fn purge(&mut self, mut removed: impl FnMut(Range<u64>)) {
        for (first, Returned { count, .. }) in std::mem::take(&mut self.returned) {
            let seqs = Seqs { first, count, step: 1 };
            self.remove_held(seqs);
            removed(seqs.span());
        }
        if !self.fresh.is_empty() {
            removed(self.fresh_from()..self.next_seq);
        }
        self.fresh.clear();
        self.forget_fresh();
        (self.fresh_count, self.fresh_bytes, self.returned_count) = (0, 0, 0);
    }

    fn held_from(&self, seq: u64) -> impl Iterator<Item = Run> {
        self.held.iter_from(seq).flat_map(|(held, first, mask)| {
            bit_ranges(mask).map(move |offsets| held.run(first, offsets))
        })
    }

    /// The handed-out messages among these.
    pub fn held_in(&self, seqs: Range<u64>) -> impl Iterator<Item = Run> {
        let runs = self.held_from(seqs.start).take_while(move |run| run.seq < seqs.end);
        runs.map(move |run| Run { count: (seqs.end - run.seq).min(run.count.into()) as u32, ..run })
    }

    /// Those that are ready, in order, and whether they count as redelivered.
    pub fn ready_runs(&self) -> impl Iterator<Item = (Run, bool)> {
        let returned = self.returned.iter().flat_map(|(&first, returned)| {
            let runs = self.held_in(first..first + u64::from(returned.count));
            runs.map(|run| (run, returned.redelivered))
        });
        returned.chain(self.fresh.iter().flat_map(|run| {
            let cut = self.recovered_below.saturating_sub(run.seq).min(run.count.into()) as u32;
            [(run.slice(0..cut), true), (run.slice(cut..run.count), false)]
        }))
    }

    /// Every message from `seq` on, handed out or not, in order.
    pub fn runs_from(&self, seq: u64) -> impl Iterator<Item = Run> {
        let first_fresh = self.fresh.partition_point(|run| run.end_seq() <= seq);
        let mut runs =
            self.held_from(seq).chain(self.fresh.range(first_fresh..).cloned()).peekable();
        std::iter::from_fn(move || {
            let mut run = runs.next()?;
            while runs.next_if(|next| run.absorb(next)).is_some() {}
            Some(run)
        })
    }
}
