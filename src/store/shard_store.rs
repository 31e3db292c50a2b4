//! One shard's store: the calls that queues make, and the ones that drive it.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ahash::AHashMap;

use super::io::{DiskDone, DiskOp, Ops, Purpose};
use super::journal::{Barrier, Journal};
use super::log::{Entry, Segments};
use super::options::Options;
use super::page::{Books, Page, PageId, Resident, Run, Shape};
use super::reader::{ReadError, Reader};
use super::recovery::{IndexedLane, Recovered};
use super::scratch::Scratch;
use super::segment::Segment;
use crate::ids::QueueId;
use crate::message::Batch;

/// How often a store that is in use looks for space to give back.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Event {
    /// Everything recorded before this barrier survives a power cut.
    Synced(Barrier),
    /// The barriers up to this one that have no answer yet are not safe.
    Failed(Barrier),
    /// The page is resident, until it is released or evicted again.
    Loaded(PageId),
    Unreadable {
        page: PageId,
        error: ReadError,
    },
}

/// A queue that had messages in the journal.
#[derive(Debug)]
pub struct RecoveredQueue {
    pub id: QueueId,
    /// Those that have messages, in order.
    pub lanes: Vec<RecoveredLane>,
}

#[derive(Debug, Default)]
pub struct RecoveredLane {
    /// In sequence order. Where a run had transient messages, those after them have moved up.
    pub runs: Vec<Run>,
    pub body_bytes: u64,
    /// Messages below this may have been delivered. It is at most the end of the last run.
    pub delivered_below: u64,
    /// How often messages have been given back, in sequence order, for those in `runs`.
    pub deliveries: Vec<(Range<u64>, u32)>,
}

pub struct Store {
    books: Rc<Books>,
    journal: Journal,
    scratch: Scratch,
    reader: Reader,
    ops: Ops,
    events: VecDeque<Event>,
    now: Duration,
    sweep_at: Option<Duration>,
    /// Whether queues have changed what is on disk since the last sweep.
    busy: bool,
    /// Whether the store's own work has got anywhere since the last sweep.
    stirred: bool,
    closing: bool,
}

impl Store {
    pub fn open(recovered: Recovered, options: Options) -> (Store, Vec<RecoveredQueue>) {
        let Recovered { identity, head, index, files, .. } = recovered;
        let books = Rc::<Books>::default();
        let mut segments = Segments::default();
        let mut by_id = AHashMap::new();
        for (id, size, share) in files {
            let segment = Segment::new(id);
            by_id.insert(id, segment.clone());
            segments.insert(segment, size, Some(share));
        }
        let pages = index.pages.into_iter().map(|(place, shape)| {
            let page = Page::new(&books, shape, true);
            page.settle(&by_id[&place.segment], place.offset, place.len);
            page
        });
        let pages: Vec<_> = pages.collect();
        let lane = |lane: IndexedLane| {
            let runs = lane.runs.into_iter().map(|run| Run {
                page: pages[run.page].clone(),
                start: run.start,
                count: run.count,
                seq: run.seq,
            });
            let IndexedLane { body_bytes, delivered_below, deliveries, .. } = lane;
            RecoveredLane { runs: runs.collect(), body_bytes, delivered_below, deliveries }
        };
        let queues = index.queues.into_iter().map(|queue| RecoveredQueue {
            id: queue.id,
            lanes: queue.lanes.into_iter().map(lane).collect(),
        });
        let queues: Vec<_> = queues.collect();
        let mut ops = Ops::default();
        let store = Store {
            books,
            journal: Journal::new(identity, head, segments, &queues, options, &mut ops),
            scratch: Scratch::new(identity, options),
            reader: Reader::default(),
            ops,
            events: VecDeque::new(),
            now: Duration::ZERO,
            sweep_at: None,
            busy: !queues.is_empty(),
            stirred: false,
            closing: false,
        };
        (store, queues)
    }

    /// Makes a resident page of a batch. If it is ever written, a `durable` one goes to the journal.
    pub fn admit(&mut self, batch: Arc<Batch>, durable: bool) -> Rc<Page> {
        self.admit_as(Shape::of(&batch), batch, durable)
    }

    /// Makes a durable page whose [date](Page::date_ms) is known without a read, also after a restart.
    pub fn admit_dated(&mut self, batch: Arc<Batch>) -> Rc<Page> {
        let date_ms = batch.message(batch.len() - 1).published_ms.max(1);
        self.admit_as(Shape { date_ms, ..Shape::of(&batch) }, batch, true)
    }

    fn admit_as(&mut self, shape: Shape, batch: Arc<Batch>, durable: bool) -> Rc<Page> {
        let page = Page::new(&self.books, shape, durable);
        page.hold(Resident::new(batch));
        page
    }

    /// Drops the store's hold on a page's memory, once the page is on disk.
    pub fn release(&mut self, page: &Rc<Page>) {
        if !page.leave() || self.closing {
            return;
        }
        self.busy = true;
        if page.is_durable() {
            self.journal.push(Entry::Page(Rc::downgrade(page)));
        } else {
            self.scratch.write(page);
        }
    }

    /// Releases the oldest pages until `weight` is gone or on its way out. Pages that are already
    /// waiting for their write count, so asking again before they have gone releases no more.
    pub fn evict(&mut self, weight: usize) {
        let mut released = self.books.leaving_weight.get();
        while released < weight
            && let Some(page) = self.books.oldest()
        {
            released += page.weight();
            self.release(&page);
        }
    }

    /// The weight of the pages that the store holds in memory, including those on their way out.
    #[inline]
    pub fn resident_weight(&self) -> usize {
        self.books.resident_weight.get()
    }

    /// Makes a page resident and the youngest, which ends in [`Event::Loaded`] (also if it was
    /// resident already) or [`Event::Unreadable`]. Calls made during one read share its event.
    /// Returns whether this call is the one that has it read.
    pub fn load(&mut self, page: &Rc<Page>) -> bool {
        let Some(messages) = page.resident() else {
            return !std::mem::replace(&mut self.reader.request(page).to_load, true);
        };
        self.loaded(page, messages);
        false
    }

    /// Starts no further read while this much is being read.
    pub fn limit_reads(&mut self, bytes: usize) {
        self.reader.most_bytes = Some(bytes as u64);
    }

    fn loaded(&mut self, page: &Rc<Page>, messages: Resident) {
        page.hold(messages);
        self.events.push_back(Event::Loaded(page.id()));
    }

    /// Records that a queue holds these messages, in place of any with the same numbers.
    ///
    /// # Panics
    /// If the run has persistent messages and its page was not admitted as durable.
    pub fn record_run(&mut self, queue: QueueId, run: &Run) {
        if !run.page.is_durable() {
            let batch = run.page.resident().filter(|batch| batch.persistent_count() > 0);
            let lost = batch.is_some_and(|batch| batch.messages(run.range()).any(|m| m.persistent));
            assert!(!lost, "persistent messages were recorded from a page that is not durable");
        } else if run.count > 0 {
            self.busy |= !run.page.is_on_disk() || !self.journal.is_recording_checkpoint();
            run.page.expect_write();
            self.journal.push(Entry::Run(queue, run.clone()));
        }
    }

    /// Records that a queue no longer holds any message in a range.
    #[inline]
    pub fn record_removed(&mut self, queue: QueueId, seqs: Range<u64>) {
        if !seqs.is_empty() {
            self.busy = true;
            self.journal.push(Entry::Removed(queue, seqs));
        }
    }

    /// Records that these messages have been given back `count` times, in place of any earlier
    /// count. It lasts until they are removed, and a checkpoint must record it again.
    ///
    /// The queue must have only persistent messages, whose numbers a restart does not change.
    pub fn record_deliveries(&mut self, queue: QueueId, seqs: Range<u64>, count: u32) {
        if !seqs.is_empty() {
            self.busy |= !self.journal.is_recording_checkpoint();
            self.journal.push(Entry::Deliveries(queue, seqs, count));
        }
    }

    /// Records how far the lane of `below_seq` has delivered. It counts only if a clean stop follows.
    pub fn record_delivered(&mut self, queue: QueueId, below_seq: u64) {
        self.journal.push(Entry::Delivered(queue, below_seq));
    }

    /// Everything recorded so far. [`Event::Synced`] or [`Event::Failed`] answers it, with this
    /// barrier or a later one.
    pub fn barrier(&mut self) -> Barrier {
        self.journal.barrier()
    }

    /// Like [`barrier`](Self::barrier), but on a full disk it covers only removals, which can
    /// still be written while refused messages wait for space.
    pub fn removal_barrier(&mut self) -> Barrier {
        self.journal.removal_barrier()
    }

    /// About how much is queued or in flight in both logs.
    pub fn unwritten_bytes(&self) -> usize {
        self.books.unwritten_weight.get() + self.journal.pending_entries() * size_of::<Entry>()
    }

    /// Whether the last attempt to write either log failed.
    pub fn is_failing(&self) -> bool {
        self.journal.is_failing() || self.scratch.is_failing()
    }

    pub fn wants_checkpoint(&self) -> bool {
        self.journal.wants_checkpoint()
    }

    /// Before [`end_checkpoint`](Self::end_checkpoint), every message that a stored queue still
    /// holds by then, unacknowledged ones included, must have been recorded after this call.
    pub fn begin_checkpoint(&mut self) {
        self.journal.begin_checkpoint();
    }

    pub fn end_checkpoint(&mut self) {
        self.journal.end_checkpoint();
    }

    /// Moves the store's clock, which is any that never goes back.
    pub fn tick(&mut self, now: Duration) {
        self.now = now;
        if self.sweep_at.take_if(|at| *at <= now).is_some() && !self.closing {
            let busy = std::mem::take(&mut self.busy) | self.books.space_freed.take();
            let journal = self.journal.sweep(busy, &mut self.ops);
            self.stirred = self.scratch.sweep(busy, &mut self.ops) || journal || busy;
        }
        self.sweep_at = self.next_sweep();
    }

    fn next_sweep(&self) -> Option<Duration> {
        let wanted = self.busy || self.stirred || self.books.space_freed.get();
        self.sweep_at.or((wanted && !self.closing).then(|| self.now + SWEEP_INTERVAL))
    }

    /// When to tick and poll next. Ask after the last [`poll_op`](Self::poll_op) of a turn: that
    /// can leave an event, and then the answer is now.
    pub fn next_deadline(&self) -> Option<Duration> {
        if !self.events.is_empty() || !self.journal.answers.is_empty() {
            return Some(self.now);
        }
        let scratch = self.scratch.deadline(self.now).filter(|_| !self.closing);
        [self.journal.deadline(self.now), scratch, self.next_sweep()].into_iter().flatten().min()
    }

    /// The next operation for the disk. This is what seals a commit, so call it at the end of a
    /// turn, until it returns `None`.
    pub fn poll_op(&mut self) -> Option<DiskOp> {
        self.ops.pop().or_else(|| {
            self.journal.poll(self.now, &mut self.reader, &mut self.ops);
            if !self.closing {
                self.scratch.poll(self.now, &mut self.reader, &mut self.ops);
            }
            self.reader.poll(&mut self.ops);
            self.sweep_at = self.next_sweep();
            self.ops.pop()
        })
    }

    pub fn complete(&mut self, DiskDone { ticket, result }: DiskDone) {
        let (now, ops) = (self.now, &mut self.ops);
        ops.finish(ticket.0);
        self.stirred |=
            matches!(ticket.0, Purpose::Journal { .. } | Purpose::Scratch { .. } | Purpose::Head);
        match ticket.0 {
            Purpose::Journal { offset } => {
                self.journal.complete(offset, result.map(drop), now, ops)
            }
            Purpose::Scratch { offset } => {
                self.scratch.complete(offset, result.map(drop), now, ops)
            }
            Purpose::Head => self.journal.complete_head(result.map(drop), now, ops),
            Purpose::Reserve => self.journal.complete_reserve(result.map(drop), ops),
            Purpose::Read(id) => self.complete_read(id, result),
            Purpose::Close => {}
            Purpose::Remove(file) => {
                if let Err(error) = result {
                    tracing::warn!(%error, %file, "cannot remove a file; the next start will");
                }
            }
        }
    }

    fn complete_read(&mut self, id: PageId, result: std::io::Result<bytes::Bytes>) {
        let (request, messages) = self.reader.complete(id, result);
        let page = &request.page;
        if request.to_move {
            let messages = messages.as_ref().ok().cloned();
            if page.is_durable() {
                self.journal.page_read(page, messages);
            } else {
                self.scratch.page_read(page, messages);
            }
        }
        match messages {
            Ok(messages) if request.to_load => self.loaded(page, messages),
            Ok(_) => {}
            Err(error) if request.to_load => {
                self.events.push_back(Event::Unreadable { page: id, error });
            }
            Err(error) => tracing::error!(%error, "cannot move messages to free their segment"),
        }
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        let answers = self.journal.answers.drain(..);
        self.events.extend(answers.map(|(barrier, safe)| match safe {
            true => Event::Synced(barrier),
            false => Event::Failed(barrier),
        }));
        self.events.pop_front()
    }

    /// Starts to sync what has been recorded and to mark the stop as clean. Keep driving the store
    /// until [`is_closed`](Self::is_closed).
    pub fn shut_down(&mut self) {
        self.closing = true;
        self.journal.shut_down(&mut self.ops);
    }

    /// Also true once a failing disk has refused a last attempt: see
    /// [`is_failing`](Self::is_failing).
    pub fn is_closed(&self) -> bool {
        self.journal.is_closed() && self.ops.is_idle()
    }
}
