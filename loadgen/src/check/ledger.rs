//! Which messages each queue has delivered, over all of its consumers.

use std::fmt;
use std::ops::Range;

use super::{Faults, Seen};
use crate::plan::Plan;

/// Consecutive messages of one publisher, as one consumer received them.
#[derive(Debug)]
pub(super) struct Run {
    pub queue: u32,
    pub publisher: u16,
    /// Every `stride`th number in this range.
    pub sequences: Range<u64>,
    /// Whether that consumer already had a later message.
    pub late: bool,
}

/// What one thread's checkers have yet to tell the ledger.
#[derive(Debug, Default)]
pub struct Findings {
    pub(super) runs: Vec<Run>,
    pub faults: Faults,
}

impl Findings {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.faults.is_empty()
    }
}

/// Names a message by its queue, publisher and sequence number.
pub(super) struct Named(pub u32, pub u16, pub u64);

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "message {} of publisher {} in queue {}", self.2, self.1, self.0)
    }
}

#[derive(Debug)]
pub struct Ledger {
    /// For each queue and publisher, the sequence numbers received, divided by the stride.
    seen: Vec<Seen>,
    /// How many messages each publisher sent.
    pub published: Vec<u64>,
    pub faults: Faults,
}

impl Ledger {
    pub fn new(plan: &Plan) -> Self {
        let publishers = usize::from(plan.workload.publishers);
        Self {
            seen: vec![Seen::default(); plan.workload.queues as usize * publishers],
            published: vec![0; publishers],
            faults: Faults::default(),
        }
    }

    pub fn absorb(&mut self, plan: &Plan, findings: &mut Findings) {
        for Run { queue, publisher, sequences, late } in findings.runs.drain(..) {
            let ordinals = match plan.stride {
                1 => sequences.clone(),
                stride => sequences.start / stride..sequences.end / stride,
            };
            let stream = queue as usize * self.published.len() + usize::from(publisher);
            let repeats = self.seen[stream].insert(ordinals);
            let first = Named(queue, publisher, sequences.start);
            if repeats > 0 {
                let example = format_args!("{repeats} delivered twice, at or after {first}");
                self.faults.add(|faults| &mut faults.duplicated, repeats, example);
            } else if late {
                let example = format_args!("{first} came after a later one");
                self.faults.add(|faults| &mut faults.reordered, 1, example);
            }
        }
        if !findings.faults.is_empty() {
            self.faults.merge(std::mem::take(&mut findings.faults));
        }
    }

    /// Counts what never arrived, once every checker has finished.
    ///
    /// A run that only consumes does not know what each publisher sent. It finds the gaps, and
    /// requires of each queue the count that it was given, so that no surplus can hide a loss.
    pub fn close(&mut self, plan: &Plan) {
        for (stream, seen) in self.seen.iter().enumerate() {
            let queue = (stream / self.published.len()) as u32;
            let publisher = stream % self.published.len();
            let first = plan.first_sequence(queue);
            let named = |ordinal| Named(queue, publisher as u16, first + ordinal * plan.stride);
            let sent = self.published[publisher].saturating_sub(first).div_ceil(plan.stride);
            let least = plan.workload.count.unwrap_or(0);
            let expected = if plan.workload.consume_only { seen.end().max(least) } else { sent };
            let mut received = seen.clone();
            let strays = seen.end().saturating_sub(expected);
            let strays = received.insert(expected..expected + strays);
            if strays > 0 {
                let example = format_args!("{} was never published", named(seen.end() - 1));
                self.faults.add(|faults| &mut faults.corrupted, strays, example);
            }
            let lost = expected - (seen.len() - strays);
            let example = format_args!("{lost} lost, from {}", named(seen.first_missing()));
            self.faults.add(|faults| &mut faults.lost, lost, example);
        }
    }
}
