//! The journal while the disk refuses it.
//!
//! Everything unwritten is parked, and a new segment is tried with back-off. If the cause is a
//! full disk, what frees space goes on meanwhile in the reserve: removals, checkpoints, and
//! emptying a segment that is nearly dead.

use std::io;
use std::time::Duration;

use ahash::AHashSet;

use super::Journal;
use super::checkpoint::{RUN_BYTES, Recording};
use super::parked::Parked;
use crate::store::format::BLOCK_BYTES;
use crate::store::io::Ops;
use crate::store::log::{Active, Entry};

/// Each commit takes at least a block of the reserve, so removals gather for this long.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
const REMOVAL_BYTES: u64 = 24;

#[derive(Default)]
pub struct Trouble {
    pub parked: Parked,
    pub full: bool,
    probing: bool,
    flush_at: Option<Duration>,
}

impl Trouble {
    pub fn flush_at(&self, now: Duration) -> Option<Duration> {
        self.flush_at.filter(|at| *at > now)
    }
}

pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

impl Journal {
    pub(super) fn fail(&mut self, error: &io::Error, now: Duration, ops: &mut Ops) {
        if !self.is_failing() {
            tracing::error!(%error, "cannot write the journal; persistent messages are refused");
        }
        self.backoff.fail(now);
        let trouble = self.trouble.get_or_insert_default();
        trouble.full = is_full(error);
        let was_probe = std::mem::take(&mut trouble.probing);
        if was_probe {
            // Whatever was logged meanwhile is bound for the reserve, and can still go there.
            return;
        }
        let newer = std::mem::take(&mut trouble.parked).into_entries();
        for entry in self.log.take_pending().into_iter().chain(newer) {
            trouble.parked.add(entry);
        }
        self.answer(self.last_barrier, false);
        self.checkpoints.abandon();
        self.relocation.cancel(&mut self.log);
        self.trim_spares(ops);
    }

    /// Tries for a segment that can take what is parked, once there is a reserve to fall back on.
    pub(super) fn probe_if_due(&mut self, now: Duration, ops: &mut Ops) {
        let Some(trouble) = &mut self.trouble else { return };
        if self.last_probe_made || !(self.closing || self.backoff.is_due(now)) {
            return;
        }
        let weight = trouble.parked.prune().min(self.options.max_segment_bytes as usize) as u32;
        if trouble.full && !self.closing && self.spares.reserve_bytes() == 0 {
            self.fit_reserve(ops);
        }
        let Some(trouble) = &mut self.trouble else { return };
        if self.spares.is_making_reserve() && self.spares.reserve_bytes() == 0 && !self.closing {
            return self.backoff.fail(now);
        }
        (trouble.probing, self.last_probe_made) = (true, self.closing);
        let capacity = weight.next_multiple_of(BLOCK_BYTES) + self.options.min_segment_bytes;
        self.log.create(capacity, None, ops);
    }

    pub(super) fn segment_created(&mut self) {
        let Some(trouble) = self.trouble.take_if(|trouble| trouble.probing) else { return };
        if self.checkpoints.recording == Recording::Parked {
            self.checkpoints.abandon();
        }
        self.checkpoints.changed = true;
        trouble.parked.into_entries().into_iter().for_each(|entry| self.log.push(entry));
        self.log.hurry();
    }

    pub(super) fn grow_into_reserve(&mut self, needed: u32, now: Duration, ops: &mut Ops) {
        match self.spares.take_reserve(needed) {
            Some(reserve) => self.log.create(reserve.size, Some(reserve.file), ops),
            None => self.fail(&io::ErrorKind::StorageFull.into(), now, ops),
        }
    }

    /// What may be written on a full disk while leaving room for a checkpoint.
    pub(super) fn spare_room(&self) -> u64 {
        if !self.is_full() {
            return 0;
        }
        let in_active = |active: &Active| (active.capacity / 2).saturating_sub(active.written);
        self.log.active().map_or(0, in_active).max(self.spares.reserve_bytes() / 2).into()
    }

    pub(super) fn log_removals(&mut self) -> bool {
        let room = self.spare_room();
        let Some(Trouble { parked, flush_at, .. }) = &mut self.trouble else { return false };
        let fits = parked.removals() as u64 * REMOVAL_BYTES <= room;
        if fits {
            *flush_at = None;
            parked.take_removals().into_iter().for_each(|entry| self.log.push(entry));
            self.log.hurry();
        }
        fits
    }

    pub(super) fn flush_removals_if_due(&mut self, now: Duration) {
        let Some(trouble) = &mut self.trouble else { return };
        if trouble.parked.removals() > 0 && !self.last_probe_made {
            let at = *trouble.flush_at.get_or_insert(now + FLUSH_INTERVAL);
            if self.closing || at <= now {
                self.log_removals();
            }
        }
    }

    /// Whether a barrier can be honoured, which is when only removals are owed and they fit.
    pub(super) fn log_all_that_is_parked(&mut self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| !trouble.parked.has_runs())
            && self.log_removals()
    }

    /// Logs a checkpoint of every run that may have been confirmed, all of which the caller has
    /// just recorded. That includes copies of confirmed messages whose new page is unwritten,
    /// because their old page may be in a segment that the checkpoint frees. New runs stay parked.
    pub(super) fn log_parked_checkpoint(&mut self) {
        let Some(Trouble { parked, .. }) = &mut self.trouble else { return };
        let mut runs = parked.take_runs(|queue, seq| self.checkpoints.may_be_confirmed(queue, seq));
        runs.extend(parked.take_deliveries());
        let mut pages = AHashSet::new();
        let cost = runs.iter().map(|entry| match entry {
            Entry::Run(_, run) if !run.page.is_on_disk() && pages.insert(run.page.id()) => {
                RUN_BYTES + run.page.weight() as u64
            }
            _ => RUN_BYTES,
        });
        let cost = cost.sum::<u64>() + u64::from(BLOCK_BYTES);
        let room = self.log.active().map_or(0, |active| active.capacity - active.written);
        if cost > room.max(self.spares.reserve_bytes()).into() {
            runs.into_iter().for_each(|entry| parked.add(entry));
            return self.checkpoints.abandon();
        }
        if cost <= self.spares.reserve_bytes().into() {
            self.retire_if_wasteful();
        }
        self.log.push(Entry::BeginCheckpoint);
        runs.into_iter().chain([Entry::EndCheckpoint]).for_each(|entry| self.log.push(entry));
    }
}
