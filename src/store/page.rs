//! A batch that is in memory, on disk or both, and the runs that refer to it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Deref, Range};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::segment::{Place, Segment};
use crate::message::Batch;

/// Names a page within one store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageId(u64);

/// A page's messages, in memory for as long as this is held. A clone touches no atomic.
#[derive(Clone, Debug)]
#[allow(clippy::redundant_allocation, reason = "the outer count is the one without atomics")]
pub struct Resident(Rc<Arc<Batch>>);

impl Resident {
    pub fn new(batch: Arc<Batch>) -> Self {
        Self(Rc::new(batch))
    }

    /// The batch, for handing to another shard.
    #[inline]
    pub fn shared(&self) -> &Arc<Batch> {
        &self.0
    }

    #[inline]
    pub fn same(&self, other: &Resident) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl Deref for Resident {
    type Target = Batch;

    #[inline]
    fn deref(&self) -> &Batch {
        &self.0
    }
}

/// What is known of a page without reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Shape {
    pub len: u32,
    pub weight: u32,
    pub body_bytes: u32,
    /// Without it, any transient messages in the page's block are from before a restart, and are
    /// not part of the page.
    pub has_transient: bool,
    pub may_expire: bool,
    /// When the last message was published. Only a stream's pages say, and the others have zero.
    pub date_ms: u64,
}

impl Shape {
    pub fn of(batch: &Batch) -> Self {
        let len = batch.len();
        Self {
            len,
            weight: batch.weight(0..len) as u32,
            body_bytes: batch.body_bytes(0..len) as u32,
            has_transient: batch.persistent_count() < len,
            may_expire: batch.may_expire(),
            date_ms: 0,
        }
    }
}

/// Totals over one store's pages, which the pages keep true themselves, also as they are dropped.
#[derive(Default)]
pub(super) struct Books {
    pub resident_weight: Cell<usize>,
    /// The part of `resident_weight` that goes as soon as it is written.
    pub leaving_weight: Cell<usize>,
    pub unwritten_weight: Cell<usize>,
    /// Set when a page on disk is dropped.
    pub space_freed: Cell<bool>,
    by_age: RefCell<BTreeMap<u64, Weak<Page>>>,
    counter: Cell<u64>,
}

impl Books {
    /// The page that has been in memory longest, of those that are not leaving.
    pub fn oldest(&self) -> Option<Rc<Page>> {
        self.by_age.borrow().first_key_value().and_then(|(_, page)| page.upgrade())
    }

    fn next(&self) -> u64 {
        self.counter.set(self.counter.get() + 1);
        self.counter.get()
    }
}

struct Home {
    segment: Rc<Segment>,
    offset: u32,
    len: u32,
}

/// One batch, shared by every holder on a shard. Dropping it frees its memory and its disk space.
pub struct Page {
    id: PageId,
    books: Rc<Books>,
    /// The store's own hold on the messages. A page without a `home` always has it.
    held: Cell<Option<Resident>>,
    seen: Cell<Weak<Arc<Batch>>>,
    home: RefCell<Option<Home>>,
    /// Its key in `Books::by_age`, or zero.
    age: Cell<u64>,
    shape: Shape,
    durable: bool,
    leaving: Cell<bool>,
    unwritten: Cell<bool>,
}

impl Page {
    pub(super) fn new(books: &Rc<Books>, shape: Shape, durable: bool) -> Rc<Page> {
        Rc::new(Page {
            id: PageId(books.next()),
            books: books.clone(),
            held: Cell::new(None),
            seen: Cell::default(),
            home: RefCell::new(None),
            age: Cell::new(0),
            shape,
            durable,
            leaving: Cell::new(false),
            unwritten: Cell::new(false),
        })
    }

    #[inline]
    pub fn id(&self) -> PageId {
        self.id
    }

    /// The messages, if the store or anyone else still has them in memory.
    #[inline]
    pub fn resident(&self) -> Option<Resident> {
        let seen = self.seen.take();
        let resident = seen.upgrade().map(Resident);
        self.seen.set(seen);
        resident
    }

    #[inline]
    pub fn len(&self) -> u32 {
        self.shape.len
    }

    pub fn is_empty(&self) -> bool {
        self.shape.len == 0
    }

    #[inline]
    pub fn weight(&self) -> usize {
        self.shape.weight as usize
    }

    #[inline]
    pub fn body_bytes(&self) -> usize {
        self.shape.body_bytes as usize
    }

    /// Whether any of its messages has the `expiration` property.
    #[inline]
    pub fn may_expire(&self) -> bool {
        self.shape.may_expire
    }

    /// When its last message was published, if it was [admitted](super::Store::admit_dated) so.
    pub fn date_ms(&self) -> Option<u64> {
        Some(self.shape.date_ms).filter(|ms| *ms > 0)
    }

    /// Whether it goes to the journal, and not the scratch log, when it is written.
    #[inline]
    pub fn is_durable(&self) -> bool {
        self.durable
    }

    #[inline]
    pub fn is_on_disk(&self) -> bool {
        self.home.borrow().is_some()
    }

    pub(super) fn shape(&self) -> Shape {
        self.shape
    }

    pub(super) fn location(&self) -> Option<(Rc<Segment>, Place)> {
        let home = self.home.borrow();
        let Home { segment, offset, len } = home.as_ref()?;
        Some((segment.clone(), Place { segment: segment.id, offset: *offset, len: *len }))
    }

    /// Keeps the messages in memory, as the youngest page.
    pub(super) fn hold(self: &Rc<Self>, resident: Resident) {
        self.let_go();
        self.seen.set(Rc::downgrade(&resident.0));
        self.held.set(Some(resident));
        self.age.set(self.books.next());
        self.books.by_age.borrow_mut().insert(self.age.get(), Rc::downgrade(self));
        self.books.resident_weight.update(|total| total + self.weight());
    }

    /// Drops the messages now or once they are written. True if that write is yet to be asked for.
    pub(super) fn leave(&self) -> bool {
        if self.is_on_disk() {
            self.let_go();
            return false;
        }
        self.leave_age_order();
        self.expect_write();
        self.mark(&self.leaving, &self.books.leaving_weight, true)
    }

    pub(super) fn expect_write(&self) {
        self.mark(&self.unwritten, &self.books.unwritten_weight, !self.is_on_disk());
    }

    /// Notes where the page has been written, or moved to.
    pub(super) fn settle(self: &Rc<Self>, segment: &Rc<Segment>, offset: u32, len: u32) {
        self.vacate();
        segment.add_page(offset, len, Rc::downgrade(self));
        self.home.replace(Some(Home { segment: segment.clone(), offset, len }));
        self.mark(&self.unwritten, &self.books.unwritten_weight, false);
        if self.leaving.get() {
            self.let_go();
        }
    }

    fn vacate(&self) -> bool {
        self.home.take().map(|home| home.segment.remove_page(home.offset, home.len)).is_some()
    }

    fn let_go(&self) {
        if self.held.take().is_some() {
            self.books.resident_weight.update(|total| total - self.weight());
            self.leave_age_order();
            self.mark(&self.leaving, &self.books.leaving_weight, false);
        }
    }

    fn leave_age_order(&self) {
        self.books.by_age.borrow_mut().remove(&self.age.take());
    }

    /// Sets a flag and the total of the pages that have it. True if that is a change.
    fn mark(&self, flag: &Cell<bool>, total: &Cell<usize>, value: bool) -> bool {
        let changed = flag.replace(value) != value;
        if changed {
            total.update(|total| if value { total + self.weight() } else { total - self.weight() });
        }
        changed
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        self.let_go();
        self.mark(&self.unwritten, &self.books.unwritten_weight, false);
        if self.vacate() {
            self.books.space_freed.set(true);
        }
    }
}

impl PartialEq for Page {
    fn eq(&self, other: &Page) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Page({}, {} messages)", self.id.0, self.len())
    }
}

/// Consecutive messages of a page, with consecutive sequence numbers in a queue.
#[derive(Clone, Debug)]
pub struct Run {
    pub page: Rc<Page>,
    pub start: u32,
    pub count: u32,
    /// The queue's sequence number of the first message.
    pub seq: u64,
}

impl Run {
    /// The messages' indexes in the page.
    #[inline]
    pub fn range(&self) -> Range<u32> {
        self.start..self.start + self.count
    }

    #[inline]
    pub fn end_seq(&self) -> u64 {
        self.seq + u64::from(self.count)
    }

    /// The messages at these positions.
    pub fn slice(&self, positions: Range<u32>) -> Run {
        let Range { start: skipped, end } = positions;
        let (start, seq) = (self.start + skipped, self.seq + u64::from(skipped));
        Run { page: self.page.clone(), start, count: end - skipped, seq }
    }

    /// Takes in `next` if it carries on where this ends, on the same page.
    pub fn absorb(&mut self, next: &Run) -> bool {
        let follows = self.end_seq() == next.seq
            && Rc::ptr_eq(&self.page, &next.page)
            && self.range().end == next.start;
        self.count += if follows { next.count } else { 0 };
        follows
    }
}
