//! Entries, and gathering them into a commit.
//!
//! An entry names its page and not the page's place, and is encoded only when its commit is
//! sealed. So it is still right after the page has moved, or when a failed commit is tried again.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::{Rc, Weak};

use ahash::AHashMap;

use super::Step;
use crate::ids::QueueId;
use crate::store::format::block;
use crate::store::format::commit::Draft;
use crate::store::format::record::Location;
use crate::store::page::{Page, PageId, Resident, Run};

pub enum Entry {
    Run(QueueId, Run),
    Removed(QueueId, Range<u64>),
    Delivered(QueueId, u64),
    /// How often these messages have been given back.
    Deliveries(QueueId, Range<u64>, u32),
    /// Writes a page, unless by then it is on disk or gone.
    Page(Weak<Page>),
    /// Writes a page again, to empty the segment that it is in.
    Move(Weak<Page>, Resident),
    Barrier(u64),
    BeginCheckpoint,
    EndCheckpoint,
}

impl Entry {
    /// Makes this stand for the next entry too, if it can.
    #[inline]
    pub(super) fn absorb(&mut self, next: &Entry) -> bool {
        match (self, next) {
            (Entry::Removed(queue, seqs), Entry::Removed(next_queue, next))
                if queue == next_queue && next.start <= seqs.end && seqs.start <= next.end =>
            {
                *seqs = seqs.start.min(next.start)..seqs.end.max(next.end);
            }
            (Entry::Deliveries(queue, seqs, count), Entry::Deliveries(next_queue, next, same))
                if queue == next_queue && count == same && seqs.end == next.start =>
            {
                seqs.end = next.end;
            }
            (Entry::Barrier(barrier), Entry::Barrier(next)) => *barrier = *next,
            _ => return false,
        }
        true
    }

    /// The page that has to be written for this entry, with its messages.
    #[inline]
    fn unwritten_page(&self) -> Option<(Rc<Page>, Resident)> {
        let page = match self {
            Entry::Run(_, run) => run.page.clone(),
            Entry::Page(page) => page.upgrade()?,
            Entry::Move(page, messages) => return Some((page.upgrade()?, messages.clone())),
            _ => return None,
        };
        let messages = (!page.is_on_disk()).then(|| page.resident())?;
        Some((page, messages.expect("a page is held until it is on disk")))
    }
}

pub(super) struct NewBlock {
    pub page: Rc<Page>,
    /// From the commit's first block.
    pub offset: u32,
    pub len: u32,
}

#[derive(Default)]
pub(super) struct Gathered {
    pub draft: Draft,
    pub entries: Vec<Entry>,
    pub blocks: Vec<NewBlock>,
}

/// Takes entries for a commit of at most `room` bytes, or says why there is none.
pub(super) fn gather(
    pending: &mut VecDeque<Entry>,
    room: u32,
    effort_limit: u32,
) -> Result<Gathered, Step> {
    if pending.is_empty() {
        return Err(Step::Wait);
    }
    let mut commit = Gathered::default();
    let mut own_pages = AHashMap::<PageId, Location>::new();
    while let Some(entry) = pending.front() {
        let new = entry.unwritten_page().filter(|(page, _)| !own_pages.contains_key(&page.id()));
        match *entry {
            Entry::Barrier(barrier) if commit.entries.is_empty() => {
                pending.pop_front();
                return Err(Step::Reached(barrier));
            }
            Entry::Page(_) | Entry::Move(..) if new.is_none() => {
                pending.pop_front();
                continue;
            }
            Entry::Barrier(_) => {}
            _ if commit.draft.effort() >= effort_limit => break,
            _ => {
                let len = new.as_ref().map_or(0, |(_, messages)| block::len(messages));
                match commit.draft.len_with(len) {
                    needed if needed <= room => {}
                    needed if commit.entries.is_empty() => return Err(Step::NeedsSegment(needed)),
                    _ => break,
                }
                if let Some((page, messages)) = new {
                    let offset = commit.draft.add_block(messages, len);
                    own_pages.insert(page.id(), Location::Own { offset, len });
                    commit.blocks.push(NewBlock { page, offset, len });
                }
                add_record(&mut commit.draft, entry, &own_pages);
            }
        }
        commit.entries.extend(pending.pop_front());
    }
    if commit.entries.is_empty() { Err(Step::Wait) } else { Ok(commit) }
}

#[inline]
fn add_record(draft: &mut Draft, entry: &Entry, own_pages: &AHashMap<PageId, Location>) {
    match entry {
        Entry::Run(queue, run) => {
            let earlier = || run.page.location().map(|(_, place)| Location::Earlier(place));
            let location = own_pages.get(&run.page.id()).copied().or_else(earlier);
            let location = location.expect("a run's page is written before it");
            draft.records.run(*queue, run.seq, run.range(), (location, run.page.shape()));
        }
        Entry::Removed(queue, seqs) => draft.records.removed(*queue, seqs),
        Entry::Delivered(queue, below) => draft.records.delivered(*queue, *below),
        Entry::Deliveries(queue, seqs, count) => draft.records.deliveries(*queue, seqs, *count),
        _ => {}
    }
}
