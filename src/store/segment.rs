//! One file of a log, and the pages that a shard has in it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use super::page::Page;

/// Unique within a data folder, and ordered by age within one shard's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentId {
    /// Counts the starts of the broker.
    pub generation: u64,
    /// The shard that wrote it. After a restart any shard may refer to it.
    pub shard: u16,
    pub number: u64,
}

/// Where a page's block lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Place {
    pub segment: SegmentId,
    pub offset: u32,
    pub len: u32,
}

/// Held by its log, by the pages in it and by reads of it, so the log's hold is the last one only
/// when the file is no longer needed for its pages.
pub(super) struct Segment {
    pub id: SegmentId,
    live_bytes: Cell<u64>,
    pages: RefCell<BTreeMap<u32, Weak<Page>>>,
}

impl Segment {
    pub fn new(id: SegmentId) -> Rc<Self> {
        Rc::new(Self { id, live_bytes: Cell::new(0), pages: RefCell::default() })
    }

    pub fn live_bytes(&self) -> u64 {
        self.live_bytes.get()
    }

    /// The first live page at or after an offset.
    pub fn page_from(&self, offset: u32) -> Option<Rc<Page>> {
        self.pages.borrow().range(offset..).find_map(|(_, page)| page.upgrade())
    }

    pub fn add_page(&self, offset: u32, len: u32, page: Weak<Page>) {
        self.pages.borrow_mut().insert(offset, page);
        self.live_bytes.update(|bytes| bytes + u64::from(len));
    }

    pub fn remove_page(&self, offset: u32, len: u32) {
        self.pages.borrow_mut().remove(&offset);
        self.live_bytes.update(|bytes| bytes - u64::from(len));
    }
}
