//! The segments that a log no longer writes to.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::store::segment::{Segment, SegmentId};

pub struct Kept {
    pub segment: Rc<Segment>,
    pub size: u32,
    /// For a segment from before this start: one for each shard that has not let go of it.
    pub share: Option<Arc<()>>,
    /// Its live bytes at the last sweep, if it was sealed by then.
    pub live_before: Option<u64>,
    /// The first busy sweep at which its pages may be moved, or tried again.
    pub movable_from: u64,
}

impl Kept {
    /// No page is in it and no read is under way. Being sealed, it stays so.
    pub fn is_dead(&self) -> bool {
        Rc::strong_count(&self.segment) == 1
    }
}

#[derive(Default)]
pub struct Segments(BTreeMap<SegmentId, Kept>);

impl Segments {
    pub fn insert(&mut self, segment: Rc<Segment>, size: u32, share: Option<Arc<()>>) {
        let kept = Kept { segment, size, share, live_before: None, movable_from: 0 };
        self.0.insert(kept.segment.id, kept);
    }

    pub fn remove(&mut self, id: SegmentId) -> Option<Kept> {
        self.0.remove(&id)
    }

    pub fn get_mut(&mut self, id: SegmentId) -> Option<&mut Kept> {
        self.0.get_mut(&id)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Kept> {
        self.0.values_mut()
    }

    pub fn dead(&self) -> Vec<SegmentId> {
        self.0.values().filter(|kept| kept.is_dead()).map(|kept| kept.segment.id).collect()
    }

    pub fn dead_bytes(&self) -> u64 {
        self.0.values().filter(|kept| kept.is_dead()).map(|kept| u64::from(kept.size)).sum()
    }

    pub fn live_bytes(&self) -> u64 {
        self.0.values().map(|kept| kept.segment.live_bytes()).sum()
    }
}
