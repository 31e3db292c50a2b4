//! What the journal owes while the disk refuses it.
//!
//! Only the last word on each message is kept. So it stays small however long the disk fails, and
//! its parts can be written in any order: removals while runs still wait for space.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::{Rc, Weak};

use crate::ids::QueueId;
use crate::store::log::Entry;
use crate::store::page::{Page, PageId, Run};
use crate::store::ranges::RangeMap;

/// Weak, so that a deleted queue's pages go. A page that is gone is in no queue.
#[derive(Clone)]
struct Source {
    page: Weak<Page>,
    /// The sequence number that the page's first message would have.
    origin: u64,
}

impl Source {
    fn run(&self, seqs: Range<u64>) -> Option<Run> {
        let (start, count) = (seqs.start.wrapping_sub(self.origin), seqs.end - seqs.start);
        let page = self.page.upgrade()?;
        Some(Run { page, start: start as u32, count: count as u32, seq: seqs.start })
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Source) -> bool {
        self.page.ptr_eq(&other.page) && self.origin == other.origin
    }
}

#[derive(Default)]
pub struct Parked {
    runs: RangeMap<Source>,
    removed: RangeMap<()>,
    deliveries: RangeMap<u32>,
    pages: BTreeMap<PageId, Weak<Page>>,
    delivered: Vec<(QueueId, u64)>,
}

impl Parked {
    pub fn has_runs(&self) -> bool {
        !self.runs.is_empty()
    }

    pub fn removals(&self) -> usize {
        self.removed.len()
    }

    pub fn add(&mut self, entry: Entry) {
        match entry {
            Entry::Run(queue, run) => {
                let origin = run.seq.wrapping_sub(run.start.into());
                let source = Source { page: Rc::downgrade(&run.page), origin };
                self.removed.remove(queue, run.seq..run.end_seq());
                self.runs.insert(queue, run.seq..run.end_seq(), source);
                self.add_page(&run.page);
            }
            Entry::Removed(queue, seqs) => {
                self.runs.remove(queue, seqs.clone());
                self.deliveries.remove(queue, seqs.clone());
                self.removed.insert(queue, seqs, ());
            }
            Entry::Delivered(queue, below) => self.delivered.push((queue, below)),
            Entry::Deliveries(queue, seqs, count) => self.deliveries.insert(queue, seqs, count),
            Entry::Page(page) => page.upgrade().iter().for_each(|page| self.add_page(page)),
            Entry::Move(..) | Entry::Barrier(_) | Entry::BeginCheckpoint | Entry::EndCheckpoint => {
            }
        }
    }

    fn add_page(&mut self, page: &Rc<Page>) {
        if !page.is_on_disk() {
            self.pages.insert(page.id(), Rc::downgrade(page));
        }
    }

    /// Forgets pages that are gone or written, and returns the weight of the others.
    pub fn prune(&mut self) -> usize {
        self.runs.retain(|_, _, source| source.page.strong_count() > 0);
        self.pages.retain(|_, page| page.upgrade().is_some_and(|page| !page.is_on_disk()));
        self.pages.values().filter_map(Weak::upgrade).map(|page| page.weight()).sum()
    }

    pub fn take_removals(&mut self) -> Vec<Entry> {
        let removed = std::mem::take(&mut self.removed);
        removed.iter().map(|(queue, seqs, ())| Entry::Removed(queue, seqs)).collect()
    }

    pub fn take_deliveries(&mut self) -> Vec<Entry> {
        let counts = std::mem::take(&mut self.deliveries);
        counts.iter().map(|(queue, seqs, count)| Entry::Deliveries(queue, seqs, *count)).collect()
    }

    /// Takes the runs that are chosen by their queue and first sequence number.
    pub fn take_runs(&mut self, chosen: impl Fn(QueueId, u64) -> bool) -> Vec<Entry> {
        let runs = self.runs.iter().filter(|(queue, seqs, _)| chosen(*queue, seqs.start));
        let runs =
            runs.filter_map(|(queue, seqs, source)| Some(Entry::Run(queue, source.run(seqs)?)));
        let runs = runs.collect();
        self.runs.retain(|queue, seq, _| !chosen(queue, seq));
        runs
    }

    pub fn into_entries(mut self) -> Vec<Entry> {
        let mut entries = self.take_removals();
        entries.extend(self.take_runs(|_, _| true));
        entries.extend(self.take_deliveries());
        entries.extend(self.pages.into_values().map(Entry::Page));
        entries.extend(self.delivered.into_iter().map(|(id, below)| Entry::Delivered(id, below)));
        entries
    }
}
