//! Keeping pages a healthy size, and moving a long queue's tail to disk.
//!
//! A run keeps its whole page alive, and a page its whole read buffer. So messages that linger in
//! small runs are copied together onto a new page, which also keeps the index of a deep backlog small.

use std::ops::Range;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use ahash::{AHashMap, RandomState};

use super::messages::{Held, Messages, RUN_OVERHEAD_BYTES};
use super::threshold;
use crate::message::BatchBuilder;
use crate::store::{Page, PageId, Run, Store};

/// A queue keeps this much in memory, or this many messages if they are huge, before it pages.
const MEMORY_WINDOW_BYTES: usize = threshold(8 << 20);
const MEMORY_WINDOW_MESSAGES: u64 = 16;

/// Once it pages, the head stays in memory for its consumers, and the newest messages stay for the
/// other queues of a fan-out, which are about to write them to their sockets.
const KEPT_BYTES: usize = threshold(2 << 20);
const SHELVING_STEP_BYTES: usize = threshold(1 << 20);

/// The mean and the greatest weight of a page that is made by copying.
const PAGE_BYTES: usize = threshold(256 << 10);
const LARGEST_PAGE_BYTES: usize = 4 * PAGE_BYTES;

/// A run of this weight is worth its entry in the index and its share of a read buffer.
const LARGE_RUN_BYTES: usize = threshold(32 << 10);

const REMEMBERED_COPIES: usize = 4096;

/// Makes the copies for one shard, and remembers them so that the queues of a fan-out share one.
#[derive(Default)]
pub struct Packer {
    copies: AHashMap<Sources, Weak<Page>>,
    older_copies: AHashMap<Sources, Weak<Page>>,
}

/// What a page was copied from: two independent hashes of the list of runs, and its first page.
#[derive(PartialEq, Eq, Hash)]
struct Sources {
    first: PageId,
    hashes: [u64; 2],
    stored: bool,
}

/// Page ids are not under a client's control, so fixed seeds are safe, and they make tests repeat.
const HASHERS: [RandomState; 2] =
    [RandomState::with_seeds(1, 2, 3, 4), RandomState::with_seeds(5, 6, 7, 8)];

impl Packer {
    /// One page that holds the messages of all of `runs`, which are resident.
    fn pack(&mut self, runs: &[Run], stored: bool, store: &mut Store) -> Rc<Page> {
        let hashes = HASHERS.map(|hasher| {
            runs.iter().fold(0, |hash, run| hasher.hash_one((hash, run.page.id(), run.range())))
        });
        let sources = Sources { first: runs[0].page.id(), hashes, stored };
        let known = self.copies.get(&sources).or_else(|| self.older_copies.get(&sources));
        if let Some(page) = known.and_then(Weak::upgrade) {
            return page;
        }
        let mut builder = BatchBuilder::default();
        builder.reserve(runs.iter().map(|run| run.count as usize).sum());
        for run in runs {
            let batch = run.page.resident().expect("only resident runs are packed");
            for message in batch.messages(run.range()) {
                builder.push_copy(message);
            }
        }
        let batch = builder.finish();
        let durable = stored && batch.persistent_count() > 0;
        let page = match runs[0].page.date_ms() {
            Some(_) => store.admit_dated(Arc::new(batch)),
            None => store.admit(Arc::new(batch), durable),
        };
        if self.copies.len() >= REMEMBERED_COPIES {
            self.older_copies = std::mem::take(&mut self.copies);
        }
        self.copies.insert(sources, Rc::downgrade(&page));
        page
    }
}

/// How well a resident run uses the memory that it keeps alive.
#[derive(Clone, Copy)]
struct Fit {
    weight: usize,
    /// It is less than a quarter of its page, or a small part of a read buffer.
    wasteful: bool,
}

impl Fit {
    fn of(runs: &[Run]) -> Option<Self> {
        let batch = runs.first()?.page.resident()?;
        let weight: usize = runs.iter().map(|run| batch.weight(run.range())).sum();
        let wasteful = weight * 4 < batch.weight(0..batch.len())
            || (weight < LARGE_RUN_BYTES && !batch.is_compact());
        Some(Self { weight, wasteful })
    }

    fn wants_packing(self) -> bool {
        self.wasteful || self.weight < LARGE_RUN_BYTES
    }
}

/// Whether a page ends after this run. It depends on the run alone, so queues that hold the same
/// messages cut them alike, wherever each began.
fn ends_page(run: &Run, weight: usize) -> bool {
    (HASHERS[0].hash_one((run.page.id(), run.range().end)) as usize % PAGE_BYTES) < weight
}

/// Small consecutive runs that are to become one page.
#[derive(Default)]
struct Group {
    runs: Vec<Run>,
    fits: Vec<Fit>,
    weight: usize,
}

impl Group {
    fn close(&mut self, out: &mut Vec<Run>, pack: &mut impl FnMut(&[Run]) -> Rc<Page>) {
        // A leading run that outweighs all that follow stays as it is, so that a queue that fills
        // slowly copies each message a logarithmic number of times.
        let mut kept = 0;
        while let Some(fit) = self.fits.get(kept).filter(|fit| !fit.wasteful)
            && fit.weight * 2 > self.weight
        {
            self.weight -= fit.weight;
            kept += 1;
        }
        out.extend(self.runs.drain(..kept));
        if let Some(first) = self.runs.first() {
            let count = self.runs.iter().map(|run| run.count).sum();
            out.push(Run { page: pack(&self.runs), start: 0, count, seq: first.seq });
        }
        self.runs.clear();
        self.fits.clear();
        self.weight = 0;
    }
}

impl Messages {
    #[inline]
    pub fn shelve(&mut self, stored: bool, packer: &mut Packer, store: &mut Store) -> bool {
        // On a full disk, a copy could keep the checkpoint that frees space from fitting.
        if self.unshelved_weight < self.share_of(KEPT_BYTES + SHELVING_STEP_BYTES)
            || store.is_failing()
        {
            return false;
        }
        let paging = self.fresh_from() < self.shelved_below;
        let outgrown = self.unshelved_weight > self.share_of(MEMORY_WINDOW_BYTES)
            && self.ready_count() > MEMORY_WINDOW_MESSAGES;
        if paging || outgrown {
            self.shelve_tail(
                if paging { 0 } else { self.share_of(KEPT_BYTES) },
                stored,
                packer,
                store,
            );
        }
        paging || outgrown
    }

    #[cold]
    fn shelve_tail(
        &mut self,
        kept_head: usize,
        stored: bool,
        packer: &mut Packer,
        store: &mut Store,
    ) {
        let first = self.first_run_from(self.shelved_below);
        let mut end = self.fresh.len();
        let mut kept_tail = 0;
        while end > first && kept_tail < self.share_of(KEPT_BYTES) {
            end -= 1;
            kept_tail += memory_weight(&self.fresh[end]);
        }
        let end = self.pack_fresh(first..end, false, &mut |runs| packer.pack(runs, stored, store));
        let mut head = 0;
        for run in self.fresh.range(first..end) {
            if head < kept_head {
                head += memory_weight(run);
            } else {
                store.release(&run.page);
            }
            self.shelved_below = run.end_seq();
        }
        self.unshelved_weight = self.fresh.range(end..).map(memory_weight).sum();
    }

    /// Packs what has been read back of these runs of a stored queue, and sends it to disk again.
    pub fn repack(&mut self, indexes: Range<usize>, packer: &mut Packer, store: &mut Store) {
        let first = indexes.start;
        let end = match store.is_failing() {
            true => indexes.end,
            false => self.pack_fresh(indexes, true, &mut |runs| packer.pack(runs, true, store)),
        };
        self.fresh.range(first..end).for_each(|run| store.release(&run.page));
    }

    pub fn first_run_from(&self, seq: u64) -> usize {
        self.fresh.partition_point(|run| run.seq < seq)
    }

    /// Packs the small runs among `fresh[indexes]`, and returns the index after the last one that
    /// it dealt with. Without `all`, the runs after the last natural cut are left for next time.
    fn pack_fresh(
        &mut self,
        indexes: Range<usize>,
        all: bool,
        pack: &mut impl FnMut(&[Run]) -> Rc<Page>,
    ) -> usize {
        let rest: Vec<Run> = self.fresh.drain(indexes.end..).collect();
        let (mut packed, mut group) = (Vec::new(), Group::default());
        for run in self.fresh.drain(indexes.start..) {
            let Some(fit) = Fit::of(std::slice::from_ref(&run)).filter(|fit| fit.wants_packing())
            else {
                group.close(&mut packed, pack);
                packed.push(run);
                continue;
            };
            if group.runs.last().is_some_and(|last| last.end_seq() != run.seq) {
                group.close(&mut packed, pack);
            }
            group.weight += fit.weight;
            let ends = group.weight >= LARGEST_PAGE_BYTES || ends_page(&run, fit.weight);
            group.runs.push(run);
            group.fits.push(fit);
            if ends {
                group.close(&mut packed, pack);
            }
        }
        // Tiny runs take so much more memory than they weigh that they cannot wait for a cut.
        if all || group.runs.len() * RUN_OVERHEAD_BYTES > self.share_of(SHELVING_STEP_BYTES) / 2 {
            group.close(&mut packed, pack);
        }
        self.fresh.extend(packed);
        let end = self.fresh.len();
        self.fresh.extend(group.runs.into_iter().chain(rest));
        end
    }

    #[inline]
    pub fn is_untidy(&self) -> bool {
        self.held.end() > self.tidy_below
            || (!self.fresh.is_empty() && self.next_seq() > self.tidy_below)
    }

    pub fn tidy(&mut self, stored: bool, packer: &mut Packer, store: &mut Store) -> usize {
        let (below, mut work) = (self.tidy_mark, 1);
        let pack = &mut |runs: &[Run]| {
            work += runs.iter().map(|run| run.count as usize).sum::<usize>();
            packer.pack(runs, stored, store)
        };
        self.pack_held(self.tidy_below..below, pack);

        // Small runs that were tidy last time join in, since there may now be more to merge with.
        let unshelved = self.first_run_from(self.shelved_below);
        let mut first = self.first_run_from(self.tidy_below.max(self.shelved_below));
        let earlier = self.fresh.range(unshelved..first).rev();
        first -= earlier.take(16).take_while(|run| is_small(run)).count();
        let end = self.first_run_from(below).max(first);
        let runs_before = self.fresh.len();
        self.pack_fresh(first..end, true, pack);
        let saved = (runs_before - self.fresh.len()) * RUN_OVERHEAD_BYTES;
        self.unshelved_weight = self.unshelved_weight.saturating_sub(saved);
        self.tidy_below = below;
        work
    }

    /// Moves handed-out messages off pages that they alone would keep alive.
    fn pack_held(&mut self, seqs: Range<u64>, pack: &mut impl FnMut(&[Run]) -> Rc<Page>) {
        // A stretch has one page, so it moves whole: from its first live message to its last.
        let from = seqs.start.saturating_sub(u64::from(u64::BITS));
        let from = self.held.iter_from(from).map(|(_, first, _)| first).next().unwrap_or(from);
        let spans: Vec<Run> = (self.held.iter_from(from))
            .take_while(|(_, first, _)| *first < seqs.end)
            .map(|(held, first, mask)| {
                held.run(first, mask.trailing_zeros()..u64::BITS - mask.leading_zeros())
            })
            .collect();
        for runs in spans.chunk_by(|one, other| Rc::ptr_eq(&one.page, &other.page)) {
            if !Fit::of(runs).is_some_and(|fit| fit.wasteful) {
                continue;
            }
            let (page, mut index) = (pack(runs), 0u32);
            for run in runs {
                self.held.visit(run.seq..run.end_seq(), |held, first, _| {
                    let start = index.wrapping_sub((run.seq - first) as u32);
                    *held = Held { page: page.clone(), start };
                    0
                });
                index += run.count;
            }
        }
    }
}

/// Whether its whole page is worth packing with others.
pub(super) fn is_small(run: &Run) -> bool {
    run.page.weight() < LARGE_RUN_BYTES
}

fn memory_weight(run: &Run) -> usize {
    run.page.resident().map_or(0, |batch| batch.weight(run.range())) + RUN_OVERHEAD_BYTES
}
