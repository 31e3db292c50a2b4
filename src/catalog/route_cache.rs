//! Remembers what topic and headers exchanges matched, since most traffic repeats a few keys.

use std::ops::Range;

use ahash::RandomState;
use hashbrown::HashTable;

use crate::ids::QueueRef;

/// The cache starts afresh when it holds this many routes, or this many bytes of them.
const MOST_ROUTES: usize = 8192;
const MOST_BYTES: usize = 1 << 20;
/// A longer key or table probably holds an id, and so will not be seen again.
const LONGEST_SUBJECT: usize = 256;
/// After filling up with fewer hits than entries, it sits out this many lookups.
const REST_LOOKUPS: u32 = 1 << 18;

#[derive(Debug)]
struct Entry {
    generation: u64,
    subject: Range<u32>,
    queues: Range<u32>,
}

/// An exchange's generation is unique in the catalog and changes with its bindings, so an entry
/// never has to be removed: it just stops being asked for.
#[derive(Debug, Default)]
pub(super) struct RouteCache {
    entries: HashTable<Entry>,
    subjects: Vec<u8>,
    queues: Vec<QueueRef>,
    hasher: RandomState,
    hits: usize,
    resting: u32,
}

fn part<'a, T>(items: &'a [T], range: &Range<u32>) -> &'a [T] {
    &items[range.start as usize..range.end as usize]
}

fn append<T: Copy>(items: &mut Vec<T>, new: &[T]) -> Range<u32> {
    let start = items.len() as u32;
    items.extend_from_slice(new);
    start..items.len() as u32
}

impl RouteCache {
    /// The queues that `subject` led to before, or else those that `route` finds.
    #[inline]
    pub fn get_or_route<'a>(
        &'a mut self,
        generation: u64,
        subject: &[u8],
        route: impl FnOnce() -> &'a [QueueRef],
    ) -> &'a [QueueRef] {
        if self.resting > 0 || subject.len() > LONGEST_SUBJECT {
            self.resting = self.resting.saturating_sub(1);
            return route();
        }
        let hash = self.hasher.hash_one((generation, subject));
        let same = |entry: &Entry| {
            entry.generation == generation && part(&self.subjects, &entry.subject) == subject
        };
        if let Some(entry) = self.entries.find(hash, same) {
            self.hits += 1;
            return part(&self.queues, &entry.queues);
        }
        let queues = route();
        self.insert(hash, generation, subject, queues);
        queues
    }

    fn insert(&mut self, hash: u64, generation: u64, subject: &[u8], queues: &[QueueRef]) {
        let bytes =
            self.subjects.len() + size_of::<QueueRef>() * (self.queues.len() + queues.len());
        if self.entries.len() >= MOST_ROUTES || bytes > MOST_BYTES {
            if std::mem::take(&mut self.hits) <= self.entries.len() {
                self.resting = REST_LOOKUPS;
            }
            self.entries.clear();
            self.subjects.clear();
            return self.queues.clear();
        }
        let entry = Entry {
            generation,
            subject: append(&mut self.subjects, subject),
            queues: append(&mut self.queues, queues),
        };
        self.entries.insert_unique(hash, entry, |entry| {
            self.hasher.hash_one((entry.generation, part(&self.subjects, &entry.subject)))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{QueueId, ShardId};

    #[test]
    fn it_gives_each_generation_and_subject_its_own_route_within_bounded_memory() {
        let queues: Vec<_> = (0..64).map(|id| QueueRef::new(QueueId(id), ShardId(0))).collect();
        let (mut cache, mut rng, mut misses) =
            (RouteCache::default(), fastrand::Rng::with_seed(1), 0);
        for _ in 0..100_000 {
            let keys = if rng.u8(..4) == 0 { u32::MAX } else { 50 };
            let (generation, key) = (rng.u64(0..3), rng.u32(0..keys));
            let expected = &queues[generation as usize..][..key as usize % 40];
            let found = cache.get_or_route(generation, &key.to_be_bytes(), || {
                misses += 1;
                expected
            });
            assert_eq!(found, expected);
            assert!(cache.entries.len() <= MOST_ROUTES && cache.queues.len() * 8 <= MOST_BYTES);
        }
        assert!(misses < 30_000, "{misses} misses");
    }
}
