//! Looking at a queue's ready messages without changing anything.

use super::Queue;
use super::messages::Messages;
use crate::store::Run;

impl Queue {
    /// The ready messages at these positions, highest priority first, and whether each run has
    /// been delivered before. Their pages may be on disk.
    pub fn browse(&self, mut skip: u64, mut count: u64) -> Vec<(Run, bool)> {
        let mut found = Vec::new();
        for (run, redelivered) in self.content.lanes.iter().rev().flat_map(Messages::ready_runs) {
            if count == 0 {
                break;
            }
            let start = skip.min(run.count.into());
            let end = (start + count).min(run.count.into());
            (skip, count) = (skip - start, count - (end - start));
            found.extend((start < end).then(|| (run.slice(start as u32..end as u32), redelivered)));
        }
        found
    }
}
