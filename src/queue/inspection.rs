//! What a queue tells an operator of itself.

use super::messages::Messages;
use super::{ConsumerKey, ConsumerTable, Queue, Room, Subscriber};
use crate::store::Run;

/// Of the messages that have been handed out, a lane measures this many runs and estimates the rest.
const MEASURED_RUNS: usize = 64;

/// The size of the bodies in a queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct BodyBytes {
    pub ready: u64,
    pub unacked: u64,
}

/// The size of the bodies of `count` messages, which begin with those of `runs`.
fn measure(runs: impl Iterator<Item = Run>, count: u64, work: &mut usize) -> u64 {
    let (mut bytes, mut measured) = (0, 0);
    for run in runs.take(MEASURED_RUNS) {
        *work += 1;
        measured += u64::from(run.count);
        bytes += match run.page.resident() {
            Some(batch) => batch.body_bytes(run.range()),
            None => run.page.body_bytes() * run.count as usize / run.page.len() as usize,
        };
    }
    (bytes as u128 * u128::from(count)).checked_div(measured.into()).unwrap_or(0) as u64
}

impl Messages {
    fn body_bytes(&self, work: &mut usize) -> BodyBytes {
        let held = measure(self.held_in(0..u64::MAX), self.held.len(), work);
        let returned = self.returned_seqs().flat_map(|seqs| self.held_in(seqs));
        let returned = measure(returned, self.held.len() - self.unacked_count(), work);
        let unacked = if self.unacked_count() == 0 { 0 } else { held.saturating_sub(returned) };
        BodyBytes { ready: self.fresh_bytes() + returned, unacked }
    }
}

impl Queue {
    /// Measured when asked for, so that settling need not read messages that are on disk.
    pub fn body_bytes(&self, work: &mut usize) -> BodyBytes {
        let lanes = self.content.lanes.iter().map(|lane| lane.body_bytes(work));
        let sum = lanes.fold(BodyBytes::default(), |sum, lane| BodyBytes {
            ready: sum.ready + lane.ready,
            unacked: sum.unacked + lane.unacked,
        });
        // The lanes also hold letters that are on their way out.
        let held = self.content.lanes.sum(Messages::unacked_count).max(1);
        let unacked = u128::from(sum.unacked) * u128::from(self.unacked_count()) / u128::from(held);
        BodyBytes { unacked: unacked as u64, ..sum }
    }

    /// `None` if it has no rules, and so no limits.
    pub fn room(&self) -> Option<Room> {
        self.content.rules.as_ref().map(|rules| rules.room(&self.content.lanes))
    }

    /// Its consumers from the one at `position` on, in no order.
    pub fn subscribers(
        &self,
        position: usize,
        table: &ConsumerTable,
    ) -> impl Iterator<Item = Subscriber> {
        self.consumers.all.iter().skip(position).map(|key| table.0[*key].subscriber)
    }

    /// The only consumer that gets messages, for being exclusive or the single active one.
    pub fn sole_consumer(&self, table: &ConsumerTable) -> Option<(ConsumerKey, Subscriber)> {
        let key = match &self.consumers.succession {
            Some(succession) => succession.active?,
            None => *self.consumers.all.first().filter(|_| self.consumers.exclusive)?,
        };
        Some((key, table.0[key].subscriber))
    }
}
