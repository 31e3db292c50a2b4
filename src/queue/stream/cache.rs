//! The pages that a stream has read back, which its readers share.
//!
//! A backlog's pages go when they are acknowledged. A log's never are, so the oldest reads are let
//! go as new ones come, and all once nobody reads. When memory is short the store evicts them sooner.

use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use crate::queue::messages::{Messages, READ_AHEAD_BYTES};
use crate::queue::threshold;
use crate::store::{Page, Store};

/// What all of a stream's readers may have loading ahead of them.
const SHARED_READ_AHEAD_BYTES: usize = threshold(8 << 20);

/// Readers that start together drift apart, and within this much they still share their reads.
const KEPT_BYTES: usize = threshold(16 << 20);
const KEPT_BYTES_PER_READER: usize = threshold(1 << 20);

/// It is emptied after one to two of these without a reader finishing or missing a page.
const IDLE_MS: u64 = 2000;

#[derive(Default)]
pub(super) struct Cache {
    /// Oldest first, with their weights. Weak, so that retention frees their disk space.
    pages: VecDeque<(Weak<Page>, usize)>,
    weight: usize,
    /// Whether it has been used since the last review.
    is_used: bool,
    review_ms: u64,
}

impl Cache {
    /// Loads the run at `index` and some that follow, for one of so many readers.
    pub fn read_ahead(&mut self, log: &Messages, index: usize, readers: usize, store: &mut Store) {
        self.is_used = true;
        let bytes = READ_AHEAD_BYTES.min(SHARED_READ_AHEAD_BYTES / readers).max(1);
        for page in log.absent_pages(index, bytes) {
            if store.load(page) {
                self.pages.push_back((Rc::downgrade(page), page.weight()));
                self.weight += page.weight();
            }
        }
        // However large its messages are, a reader keeps the page that it is on.
        while self.weight > KEPT_BYTES + KEPT_BYTES_PER_READER * readers
            && self.pages.len() > 2 * readers
        {
            self.release_oldest(store);
        }
    }

    pub fn next_review_ms(&self) -> Option<u64> {
        (!self.pages.is_empty()).then_some(self.review_ms)
    }

    /// Lets go of what nobody is reading, until `budget` is spent.
    pub fn review(&mut self, now_ms: u64, store: &mut Store, budget: &mut usize) {
        if self.review_ms <= now_ms && std::mem::take(&mut self.is_used) {
            self.review_ms = now_ms + IDLE_MS;
        }
        while *budget > 0 && self.next_review_ms().is_some_and(|ms| ms <= now_ms) {
            *budget -= 1;
            self.release_oldest(store);
        }
    }

    fn release_oldest(&mut self, store: &mut Store) {
        let Some((page, weight)) = self.pages.pop_front() else { return };
        self.weight -= weight;
        page.upgrade().iter().for_each(|page| store.release(page));
    }
}
