//! How large the journal's files are, and when they go.

use std::io;
use std::sync::Arc;

use super::Journal;
use super::spares::Spare;
use crate::store::io::{Action, FileName, Ops, Purpose};
use crate::store::segment::SegmentId;

/// How much the journal is being used.
pub struct Usage {
    /// As of the last sweep.
    live_bytes: u64,
    /// Written since the last sweep, and between the two before.
    written_bytes: [u64; 2],
    /// After a segment was refused for lack of space, the size to try instead.
    ceiling_bytes: u32,
    /// The least that the segment being created could have been.
    floor_bytes: u32,
    /// Whether the last sweep found the active segment worth leaving.
    wasteful: bool,
}

impl Usage {
    pub fn new(live_bytes: u64) -> Self {
        let ceiling_bytes = u32::MAX;
        Self { live_bytes, written_bytes: [0; 2], ceiling_bytes, floor_bytes: 0, wasteful: false }
    }

    pub fn wrote(&mut self, bytes: u32) {
        self.written_bytes[0] += u64::from(bytes);
    }

    /// Whether a smaller segment may succeed where one of this capacity failed.
    pub fn try_smaller(&mut self, error: &io::Error, capacity: u32) -> bool {
        self.ceiling_bytes = (capacity / 4).next_power_of_two();
        super::trouble::is_full(error) && capacity > self.floor_bytes
    }

    fn recent_bytes(&self) -> u64 {
        self.written_bytes[0].max(self.written_bytes[1])
    }
}

impl Journal {
    /// Large under load and under a backlog, and otherwise small.
    fn segment_bytes(&self) -> u32 {
        let wanted = self.usage.recent_bytes().max(self.usage.live_bytes / 8).next_power_of_two();
        let most = self.options.max_segment_bytes.min(self.usage.ceiling_bytes);
        (wanted.min(most.into()) as u32).max(self.options.min_segment_bytes)
    }

    pub(super) fn grow(&mut self, needed: u32, ops: &mut Ops) {
        self.usage.floor_bytes = needed.max(self.options.min_segment_bytes);
        match self.spares.take_reusable(needed) {
            Some(spare) => self.log.create(spare.size, Some(spare.file), ops),
            None => self.log.create(needed.max(self.segment_bytes()), None, ops),
        }
    }

    /// Half of the reserve is for a checkpoint, and half for removals and moved pages.
    pub(super) fn fit_reserve(&mut self, ops: &mut Ops) {
        if self.closing || (self.log.segments.is_empty() && self.log.active().is_none()) {
            return;
        }
        let most = u64::from(self.options.max_segment_bytes) / 2;
        let index = self.checkpoints.index_bytes() + self.checkpoints.growth_bytes().min(most);
        let moves = (self.usage.live_bytes / 2).min(most);
        let wanted = self.options.tolerated_waste_bytes() + 2 * index + moves;
        self.spares.fit_reserve(wanted.min(1 << 30) as u32, ops);
    }

    /// Keeps as many dead segments as the present load will reuse soon.
    pub(super) fn trim_spares(&mut self, ops: &mut Ops) {
        let soon = self.usage.recent_bytes().min(self.options.checkpoint_bytes) * 2;
        let total = if self.closing || self.is_failing() { 0 } else { soon };
        self.spares.trim(self.segment_bytes() / 2, total, ops);
    }

    pub(super) fn let_go(&mut self, dead: Vec<SegmentId>, ops: &mut Ops) {
        if dead.is_empty() {
            return;
        }
        for kept in dead.into_iter().filter_map(|id| self.log.segments.remove(id)) {
            let file = FileName::Journal(kept.segment.id);
            match kept.share.map(Arc::into_inner) {
                None => self.spares.add(Spare { file, size: kept.size }),
                Some(Some(())) => ops.remove(file),
                Some(None) => ops.push(Purpose::Close, file, Action::Close),
            }
        }
        if self.trouble.is_some() {
            self.fit_reserve(ops);
        }
        self.trim_spares(ops);
    }

    fn active_is_oversized(&self) -> bool {
        self.log.active().is_some_and(|active| active.capacity / 4 > self.segment_bytes())
    }

    /// What leaving the active segment would lead to getting back.
    fn active_waste_bytes(&self) -> u64 {
        let Some(active) = self.log.active() else { return 0 };
        let oversized = self.active_is_oversized();
        let size = u64::from(if oversized { active.capacity } else { active.written });
        let live = active.segment.live_bytes();
        if live < size / 2 { size - live } else { 0 }
    }

    pub(super) fn retire_if_wasteful(&mut self) {
        if std::mem::take(&mut self.usage.wasteful) {
            self.log.retire_active();
        }
    }

    /// `busy` says whether the store was used since the last sweep. True if another sweep may
    /// find more to do.
    pub fn sweep(&mut self, busy: bool, ops: &mut Ops) -> bool {
        let active_live = self.log.active().map_or(0, |active| active.segment.live_bytes());
        self.usage.live_bytes = self.log.segments.live_bytes() + active_live;
        self.usage.written_bytes = [0, self.usage.written_bytes[0]];
        self.usage.ceiling_bytes = self.usage.ceiling_bytes.saturating_mul(2);
        // Until the head says that the last commit was synced, damage to it looks like a tear.
        let end = self.log.end();
        self.head.update(|head| head.synced = end);
        self.checkpoints.changed |= busy;
        if busy {
            self.fit_reserve(ops);
        }
        self.trim_spares(ops);

        let dead = self.log.segments.dead_bytes();
        self.plan_checkpoint(busy, dead);
        let budget = self.trouble.as_ref().map(|_| if dead > 0 { 0 } else { self.spare_room() });
        let unjudged = self.relocation.sweep(&mut self.log, busy, budget, &self.options);
        unjudged || self.usage.recent_bytes() > 0
    }

    fn plan_checkpoint(&mut self, busy: bool, dead_bytes: u64) {
        if !self.checkpoints.is_at_rest() {
            return;
        }
        let may_leave = !busy && (self.trouble.is_none() || self.spares.reserve_bytes() > 0);
        let active_waste = if may_leave { self.active_waste_bytes() } else { 0 };
        // The next checkpoint will take about as much as the last one's segments give back.
        let index = self.checkpoints.index_bytes();
        let gain = (dead_bytes + active_waste).saturating_sub(index);
        let cost = if busy { 4 * index } else { index / 4 };
        let worthwhile = gain >= cost.max(self.options.tolerated_waste_bytes());
        self.usage.wasteful = active_waste >= self.options.min_segment_bytes.into();
        let changed = self.checkpoints.changed;
        self.checkpoints.reclaim = match &self.trouble {
            // A segment becomes too large only after the load, and its last checkpoint, are over.
            None => worthwhile && (changed || (self.usage.wasteful && self.active_is_oversized())),
            Some(trouble) => changed && trouble.full && (worthwhile || dead_bytes > 0),
        };
    }
}
