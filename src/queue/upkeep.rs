//! A queue's part in paging, checkpoints and recovery.

use super::messages::Messages;
use super::{Packer, Queue};
use crate::ids::lane_of;
use crate::store::{RecoveredLane, Run, Store};

impl Queue {
    /// Gives a new queue a lane that was found in the journal.
    pub fn restore(&mut self, mut lane: RecoveredLane) {
        let Some(last) = lane.runs.last() else { return };
        let (number, next_seq) = (lane_of(last.seq), last.end_seq());
        self.stream.iter_mut().for_each(|stream| stream.restore(&mut lane));
        if number > 0 || lane.runs.iter().any(|run| run.page.may_expire()) {
            self.content.make_ruled(&self.def);
        }
        if let Some(rules) = &mut self.content.rules {
            if rules.is_delay() {
                rules.schedule.restore(number, next_seq);
            }
            if let Some(quorum) = &mut rules.quorum {
                lane.deliveries.drain(..).for_each(|(seqs, count)| quorum.restore(seqs, count));
            }
        }
        self.content.lanes.open(number).restore(lane);
    }

    /// Moves the tail to disk if the queue has outgrown its window. Returns whether it is paging.
    #[inline]
    pub fn shelve(&mut self, packer: &mut Packer, store: &mut Store) -> bool {
        let lanes = self.content.lanes.iter_mut();
        lanes.fold(false, |paging, lane| lane.shelve(self.stored, packer, store) | paging)
    }

    /// Whether it holds messages that [`tidy`](Self::tidy) has not looked at.
    #[inline]
    pub fn is_untidy(&self) -> bool {
        self.content.lanes.iter().any(Messages::is_untidy)
    }

    /// The messages that are here now are those that the next `tidy` is for.
    pub fn mark_for_tidying(&mut self) {
        self.content.lanes.iter_mut().for_each(|lane| lane.tidy_mark = lane.next_seq());
    }

    /// Copies lingering messages out of the buffers that they keep alive, and returns the work done.
    pub fn tidy(&mut self, packer: &mut Packer, store: &mut Store) -> usize {
        let lanes = self.content.lanes.iter_mut().filter(|lane| lane.tidy_mark > lane.tidy_below);
        lanes.map(|lane| lane.tidy(self.stored, packer, store)).sum()
    }

    /// Whether a checkpoint has anything to say of it.
    pub fn has_stored_messages(&self) -> bool {
        let count = self.content.lanes.sum(|lane| lane.ready_count() + lane.unacked_count());
        self.stored && (count > 0 || self.runs_beyond_lanes().next().is_some())
    }

    fn runs_beyond_lanes(&self) -> impl Iterator<Item = &Run> {
        self.stream.iter().flat_map(|stream| stream.runs_beyond_lane())
    }

    /// Records the queue's durable runs again for a checkpoint, from `from_seq` until `budget` is
    /// spent. Returns where to go on from.
    pub fn restate(&self, from_seq: u64, budget: &mut usize, store: &mut Store) -> Option<u64> {
        let id = self.reference.id();
        let quorum = self.content.rules.as_ref().and_then(|rules| rules.quorum.as_ref());
        for run in self.content.lanes.iter().flat_map(|lane| lane.runs_from(from_seq)) {
            if *budget == 0 {
                return Some(run.seq);
            }
            *budget -= 1;
            if run.page.is_durable() {
                store.record_run(id, &run);
            }
            for (seqs, count) in quorum.iter().flat_map(|q| q.counts(run.seq..run.end_seq())) {
                *budget = budget.saturating_sub(1);
                store.record_deliveries(id, seqs, count);
            }
        }
        self.runs_beyond_lanes().for_each(|run| store.record_run(id, run));
        None
    }

    /// Records, for a clean stop, how far each lane has been handed out.
    pub fn record_delivered(&self, store: &mut Store) {
        for lane in self.content.lanes.iter() {
            store.record_delivered(self.reference.id(), lane.delivered_below());
        }
    }
}
