//! When a checkpoint is worth its cost, and which segments it frees.

use ahash::AHashMap;

use crate::ids::{QueueId, lane_of};
use crate::store::format::Position;
use crate::store::log::Segments;
use crate::store::options::Options;
use crate::store::page::Run;
use crate::store::segment::SegmentId;

/// A generous size for a run in a checkpoint: its record and its page's, both written twice.
pub const RUN_BYTES: u64 = 64;

/// What the caller is doing.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Recording {
    #[default]
    No,
    /// Its runs go to the log, after the mark of the beginning.
    Logged,
    /// The disk is failing, so its runs gather among the parked ones.
    Parked,
    /// The disk failed or recovered part of the way through. Its runs are ordinary records.
    Abandoned,
}

/// A checkpoint whose beginning is synced.
struct Begun {
    start: Position,
    dead: Vec<SegmentId>,
}

#[derive(Default)]
pub struct Checkpoints {
    pub recording: Recording,
    /// Set by a sweep that found enough to reclaim.
    pub reclaim: bool,
    /// Whether anything has happened since the last one began.
    pub changed: bool,
    /// From the call that begins one until its end is synced.
    under_way: bool,
    begun: Option<Begun>,
    /// Segments that go once this version of the head is safe.
    condemned: Option<(u64, Vec<SegmentId>)>,
    /// The runs in the last checkpoint, and those recorded since it began or since it ended.
    index_runs: u64,
    new_runs: u64,
    /// The cost of replaying from the beginning of the last one.
    replay_bytes: u64,
    /// For each lane, the end of the highest run synced since, and before, that beginning.
    high_water: [AHashMap<(QueueId, u16), u64>; 2],
}

impl Checkpoints {
    pub fn is_wanted(&self, failing: bool, options: &Options) -> bool {
        let limit = options.checkpoint_bytes.max(16 * self.index_bytes());
        (self.reclaim || (self.replay_bytes >= limit && !failing)) && self.is_at_rest()
    }

    pub fn is_at_rest(&self) -> bool {
        self.recording == Recording::No && !self.under_way && self.condemned.is_none()
    }

    pub fn index_bytes(&self) -> u64 {
        self.index_runs * RUN_BYTES
    }

    /// The most that the index can have grown by.
    pub fn growth_bytes(&self) -> u64 {
        self.new_runs * RUN_BYTES
    }

    /// Whether a run that starts here may replace messages that were confirmed.
    pub fn may_be_confirmed(&self, queue: QueueId, seq: u64) -> bool {
        let lane = (queue, lane_of(seq));
        self.high_water.iter().any(|ends| ends.get(&lane).is_some_and(|end| seq < *end))
    }

    pub fn begin(&mut self, recording: Recording) {
        (self.recording, self.under_way) = (recording, true);
        (self.reclaim, self.changed) = (false, false);
    }

    pub fn abandon(&mut self) {
        if self.recording != Recording::No {
            self.recording = Recording::Abandoned;
        }
        self.changed |= self.under_way;
        (self.under_way, self.begun) = (false, None);
    }

    pub fn commit_synced(&mut self, replay_bytes: u32) {
        self.replay_bytes += u64::from(replay_bytes);
    }

    pub fn run_synced(&mut self, queue: QueueId, run: &Run) {
        self.new_runs += 1;
        let end = self.high_water[0].entry((queue, lane_of(run.seq))).or_default();
        *end = run.end_seq().max(*end);
    }

    /// A checkpoint restates delivery counts too, so each range of them is reckoned as a run.
    pub fn deliveries_synced(&mut self, ranges: usize) {
        self.new_runs += ranges as u64;
    }

    /// No record from `start` on can name a segment that is dead now: the commit at `start` still
    /// holds those that it names, and a dead segment never comes back.
    pub fn beginning_synced(&mut self, start: Position, segments: &Segments) {
        self.begun = Some(Begun { start, dead: segments.dead() });
        (self.new_runs, self.replay_bytes) = (0, 0);
        for (lane, end) in std::mem::take(&mut self.high_water[0]) {
            let older = self.high_water[1].entry(lane).or_default();
            *older = end.max(*older);
        }
    }

    /// `publish` makes the head start at a position, and returns that version of it.
    pub fn end_synced(&mut self, publish: impl FnOnce(Position) -> u64) {
        self.under_way = false;
        if let Some(Begun { start, dead }) = self.begun.take() {
            // These include any that an earlier checkpoint condemned and that are still here.
            self.condemned = Some((publish(start), dead));
            self.high_water[1] = AHashMap::new();
            self.count_as_index();
        }
    }

    pub fn count_as_index(&mut self) {
        self.index_runs = std::mem::take(&mut self.new_runs);
    }

    /// The segments that no recovery needs, now that a version of the head is safe.
    pub fn head_written(&mut self, version: u64) -> Vec<SegmentId> {
        let due = self.condemned.take_if(|(needed, _)| *needed <= version);
        due.map(|(_, dead)| dead).unwrap_or_default()
    }
}
