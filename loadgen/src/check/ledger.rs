//! Which messages each queue has delivered, over all of its consumers.

use std::fmt;
use std::ops::Range;

use super::{Faults, Seen};
use crate::ExchangeKind;
use crate::plan::{Leg, Plan};

/// With this many keys for each queue, a fair hash leaves a queue empty once in 10^21 times.
const KEYS_FOR_EVERY_QUEUE: u64 = 50;

/// Consecutive messages of one publisher, as one consumer received them.
#[derive(Debug)]
pub(super) struct Run {
    pub leg: Leg,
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
    /// For each finished consumer, what it must have had to itself: keys of a hash, or a queue.
    pub(super) claims: Vec<Vec<u32>>,
    pub faults: Faults,
}

impl Findings {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.faults.is_empty()
    }

    /// A refused message is accounted for as a delivered one is, so it must not also arrive.
    pub fn refuse(&mut self, publisher: u16, sequence: u64) {
        match self.runs.last_mut() {
            Some(run)
                if (run.publisher, run.sequences.end, run.late) == (publisher, sequence, false) =>
            {
                run.sequences.end += 1;
            }
            _ => {
                let sequences = sequence..sequence + 1;
                self.runs.push(Run { leg: Leg::Last, queue: 0, publisher, sequences, late: false });
            }
        }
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
    /// For each leg, queue and publisher, the sequence numbers received, divided by the stride.
    seen: Vec<Seen>,
    claimed: Seen,
    claimants: u32,
    /// How many messages each publisher sent.
    pub published: Vec<u64>,
    pub faults: Faults,
}

impl Ledger {
    pub fn new(plan: &Plan) -> Self {
        let publishers = usize::from(plan.workload.publishers);
        let legs = 1 + usize::from(plan.first_leg.is_some());
        Self {
            seen: vec![Seen::default(); legs * plan.known_queues() as usize * publishers],
            claimed: Seen::default(),
            claimants: 0,
            published: vec![0; publishers],
            faults: Faults::default(),
        }
    }

    pub fn absorb(&mut self, plan: &Plan, findings: &mut Findings) {
        let queues = plan.known_queues();
        for Run { leg, queue, publisher, sequences, late } in findings.runs.drain(..) {
            let ordinals = match plan.stride {
                1 => sequences.clone(),
                stride => sequences.start / stride..sequences.end / stride,
            };
            let row = if leg == Leg::First { queues } else { queue.min(queues - 1) };
            let stream = row as usize * self.published.len() + usize::from(publisher);
            let repeats = self.seen[stream].insert(ordinals);
            let first = Named(queue, publisher, sequences.start);
            if repeats > 0 {
                let or = if plan.workload.features.refusals { " or though refused" } else { "" };
                let example = format_args!("{repeats} delivered twice{or}, at or after {first}");
                self.faults.add(|faults| &mut faults.duplicated, repeats, example);
            } else if late {
                let example = format_args!("{first} came after a later one");
                self.faults.add(|faults| &mut faults.reordered, 1, example);
            }
        }
        findings.claims.drain(..).for_each(|claims| self.claim(plan, &claims));
        if !findings.faults.is_empty() {
            self.faults.merge(std::mem::take(&mut findings.faults));
        }
    }

    fn claim(&mut self, plan: &Plan, claims: &[u32]) {
        self.claimants += 1;
        for &claim in claims {
            let shared = self.claimed.insert(claim.into()..u64::from(claim) + 1);
            let example = match plan.workload.exchange {
                ExchangeKind::ConsistentHash => format_args!("key k{claim} went to several queues"),
                _ => format_args!("queue {claim} had more than one active consumer"),
            };
            self.faults.add(|faults| &mut faults.corrupted, shared, example);
        }
    }

    /// Counts what never arrived, once every checker has finished.
    ///
    /// A run that only consumes does not know what each publisher sent. It finds the gaps, and
    /// requires of each queue the count that it was given, so that no surplus can hide a loss.
    pub fn close(&mut self, plan: &Plan) {
        let queues = plan.workload.queues;
        if self.claimed.len() >= KEYS_FOR_EVERY_QUEUE * u64::from(queues) {
            let empty = queues.saturating_sub(self.claimants).into();
            let example = format_args!("the hash sent nothing to {empty} of {queues} queues");
            self.faults.add(|faults| &mut faults.corrupted, empty, example);
        }
        let kept = plan.workload.features.kept();
        for (stream, seen) in self.seen.iter().enumerate() {
            let row = (stream / self.published.len()) as u32;
            let (queue, leg) = if row < queues { (row, "") } else { (0, " on the first leg") };
            let publisher = stream % self.published.len();
            let first = plan.first_sequence(queue);
            let named = |ordinal| Named(queue, publisher as u16, first + ordinal * plan.stride);
            let sent = self.published[publisher].saturating_sub(first).div_ceil(plan.stride);
            let sent = sent.saturating_sub(kept.unwrap_or(0));
            let least = plan.workload.count.unwrap_or(0);
            let expected = if plan.workload.consume_only { seen.end().max(least) } else { sent };
            let mut received = seen.clone();
            let strays = seen.end().saturating_sub(expected);
            let strays = received.insert(expected..expected + strays);
            if strays > 0 {
                let never = if kept.is_some() { "pushed out" } else { "published" };
                let example = format_args!("{} was never {never}", named(seen.end() - 1));
                self.faults.add(|faults| &mut faults.corrupted, strays, example);
            }
            let lost = expected - (seen.len() - strays);
            let example = format_args!("{lost} lost{leg}, from {}", named(seen.first_missing()));
            self.faults.add(|faults| &mut faults.lost, lost, example);
        }
    }
}
