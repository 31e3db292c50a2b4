//! The tally of what went wrong.

use std::fmt;

use serde::Serialize;

const MAX_EXAMPLES: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Faults {
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
    /// Changed on the way, in the wrong queue, never published, or wrongly tagged or flagged.
    pub corrupted: u64,
    /// Delivered before their delay or their time to live had passed.
    pub early: u64,
    /// Publishes that the broker nacked.
    pub nacked: u64,
    /// Still in a queue after all had been delivered and acknowledged.
    pub leftover: u64,
    /// Lost connections, closed channels, wrong confirms and timeouts.
    pub errors: u64,
    /// The first few, in words.
    pub examples: Vec<String>,
}

impl Faults {
    pub fn is_empty(&self) -> bool {
        self.examples.is_empty()
    }

    /// Counts `count` faults of one kind.
    #[cold]
    pub(crate) fn add(
        &mut self,
        kind: fn(&mut Self) -> &mut u64,
        count: u64,
        example: fmt::Arguments<'_>,
    ) {
        *kind(self) += count;
        if count > 0 && self.examples.len() < MAX_EXAMPLES {
            self.examples.push(example.to_string());
        }
    }

    pub(crate) fn add_error(&mut self, error: impl fmt::Display) {
        self.add(|faults| &mut faults.errors, 1, format_args!("{error:#}"));
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.lost += other.lost;
        self.duplicated += other.duplicated;
        self.reordered += other.reordered;
        self.corrupted += other.corrupted;
        self.early += other.early;
        self.nacked += other.nacked;
        self.leftover += other.leftover;
        self.errors += other.errors;
        self.examples.extend(other.examples);
        self.examples.truncate(MAX_EXAMPLES);
    }
}
