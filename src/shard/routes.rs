//! Which of a batch's messages go to which queues.

use std::ops::Range;

use ahash::AHashMap;
use smallvec::SmallVec;

use crate::ids::{QueueRef, ShardId};

/// Fewer than this are not worth sorting.
const GROUP_FROM_PLACEMENTS: usize = 16;

/// A batch is sent once it names this many queues, which bounds the work of taking it in.
const FULL_TARGETS: usize = 8192;

#[derive(Clone, Default)]
pub(super) struct Routes {
    pub placements: Vec<Placement>,
    pub targets: Vec<QueueRef>,
    /// Whether a queue refuses what it has no room for, whatever it does with other overflow.
    pub must_fit: bool,
}

/// Consecutive messages that go to the same queues, and are all persistent or all not.
#[derive(Clone)]
pub(super) struct Placement {
    pub messages: Range<u32>,
    /// Indexes into [`Routes::targets`].
    pub targets: Range<u32>,
    pub persistent: bool,
}

/// Messages of a batch that a queue had no room for.
#[derive(Clone)]
pub struct Refused {
    pub(super) queue: QueueRef,
    pub(super) messages: Range<u32>,
}

impl Routes {
    #[inline]
    pub fn targets_of(&self, placement: &Placement) -> &[QueueRef] {
        &self.targets[placement.targets.start as usize..placement.targets.end as usize]
    }

    /// Says where the messages from the one at `index` on are to go.
    #[inline]
    pub fn open(&mut self, index: u32, queues: &[QueueRef], persistent: bool) {
        let Self { placements, targets, .. } = self;
        if placements.last().is_some_and(|last| {
            last.persistent == persistent && targets[last.targets.start as usize..] == *queues
        }) {
            return;
        }
        let first = targets.len() as u32;
        targets.extend_from_slice(queues);
        let targets = first..targets.len() as u32;
        placements.push(Placement { messages: index..index, targets, persistent });
    }

    /// Adds the next message to the placement that was opened last.
    #[inline(always)]
    pub fn extend(&mut self) {
        self.placements.last_mut().expect("it was routed").messages.end += 1;
    }

    /// However wide one route is, more messages for it add no visits.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.targets.len() >= FULL_TARGETS && self.placements.len() > 1
    }

    /// Splits them by the shard that owns each queue.
    pub fn split(self, shard_count: usize) -> SmallVec<[(ShardId, Routes); 2]> {
        let Some(first) = self.targets.first().map(|target| target.shard()) else {
            return SmallVec::new();
        };
        if shard_count == 1 || self.targets.iter().all(|target| target.shard() == first) {
            return smallvec::smallvec![(first, self)];
        }
        let mut parts = vec![Routes { must_fit: self.must_fit, ..Routes::default() }; shard_count];
        for placement in &self.placements {
            for &target in self.targets_of(placement) {
                let Routes { placements, targets, .. } = &mut parts[target.shard().index()];
                let at = targets.len() as u32;
                targets.push(target);
                match placements.last_mut() {
                    Some(last) if last.messages == placement.messages => last.targets.end += 1,
                    _ => placements.push(Placement { targets: at..at + 1, ..placement.clone() }),
                }
            }
        }
        let parts = (0..).map(ShardId).zip(parts);
        parts.filter(|(_, routes)| !routes.targets.is_empty()).collect()
    }

    /// Brings together the messages for each queue, so that it gets one run of them and not many.
    /// That keeps every queue's order only if no message is for more than one.
    pub fn group_by_queue(&mut self) {
        let Self { placements, targets, .. } = self;
        if placements.len() < GROUP_FROM_PLACEMENTS || targets.len() != placements.len() {
            return;
        }
        let (mut groups, mut sizes) = (AHashMap::new(), Vec::new());
        let group_of: Vec<usize> = (targets.iter())
            .map(|target| {
                let group = *groups.entry(*target).or_insert(sizes.len());
                sizes.resize(groups.len(), 0);
                sizes[group] += 1;
                group
            })
            .collect();
        // A counting sort, with the index at which each group's next member goes.
        let starts = sizes.iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size)));
        let mut next: Vec<usize> = starts.collect();
        for (placement, group) in placements.clone().into_iter().zip(group_of) {
            placements[next[group]] = placement;
            next[group] += 1;
        }
    }
}
