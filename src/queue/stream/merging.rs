//! Merging the small pages that a stream is recovered with.
//!
//! Small pages are packed in memory, but the journal hears of that only at a checkpoint. So a start
//! finds the latest messages as they were published, perhaps one to a page, and each page would cost
//! every reader a read for as long as the stream keeps it.

use crate::queue::Packer;
use crate::queue::messages::Messages;
use crate::queue::packing::is_small;
use crate::store::Store;

/// The pages of one step, and how many of them must be small and follow a small one.
const WINDOW: usize = 128;
const FEWEST_NEIGHBOURS: usize = 16;

/// How often it looks whether they have been read, and when it goes on without the rest.
const POLL_MS: u64 = 2;
const PATIENCE_MS: u64 = 2000;

/// It works from the newest page to the oldest.
pub(super) struct Merging {
    below: u64,
    /// When the pages before that offset were asked for, if they have been.
    asked_ms: Option<u64>,
    next_step_ms: u64,
}

impl Merging {
    pub fn below(offset: u64) -> Self {
        Self { below: offset, asked_ms: None, next_step_ms: 0 }
    }

    pub fn next_step_ms(&self) -> u64 {
        self.next_step_ms
    }

    /// Goes on until it must wait or `budget` is spent. Returns whether there is more to do.
    pub fn advance(
        &mut self,
        log: &mut Messages,
        now_ms: u64,
        packer: &mut Packer,
        store: &mut Store,
        budget: &mut usize,
    ) -> bool {
        while *budget > 0 && self.next_step_ms <= now_ms {
            let end = log.first_run_from(self.below);
            if end == 0 {
                return false;
            }
            *budget = budget.saturating_sub(WINDOW / 4);
            let window = end.saturating_sub(WINDOW)..end;
            let runs = log.fresh.range(window.clone());
            let pairs = runs.clone().zip(runs.clone().skip(1));
            let neighbours = pairs.filter(|(one, next)| is_small(one) && is_small(next)).count();
            let mut absent = runs.filter(|run| is_small(run) && run.page.resident().is_none());
            let first = log.fresh[window.start].seq;
            match self.asked_ms {
                // On a full disk, a copy could keep the checkpoint that frees space from fitting.
                None if neighbours < FEWEST_NEIGHBOURS || store.is_failing() => self.below = first,
                None => {
                    absent.for_each(|run| _ = store.load(&run.page));
                    (self.asked_ms, self.next_step_ms) = (Some(now_ms), now_ms + POLL_MS);
                }
                Some(asked_ms) if now_ms < asked_ms + PATIENCE_MS && absent.next().is_some() => {
                    self.next_step_ms = now_ms + POLL_MS;
                }
                Some(_) => {
                    log.repack(window, packer, store);
                    (self.below, self.asked_ms, *budget) = (first, None, 0);
                }
            }
        }
        true
    }
}
