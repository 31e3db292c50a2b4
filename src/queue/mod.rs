//! One queue: the order of its messages, its consumers, and what they have not acknowledged.
//!
//! A queue is touched only by the shard that owns it. It holds runs, never single messages, and
//! what it hands out goes to an [`Outlet`].

mod consumers;
mod dispatch;
mod hand;
mod messages;
mod outstanding;
mod packing;
mod shared_prefetch;

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

pub use consumers::{ConsumerKey, ConsumerSpec, ConsumerTable, WINDOW_BYTES};
pub use hand::{Hand, Seqs};
pub use messages::Taken;
pub use outstanding::{Outstanding, bit_ranges};
pub use packing::Packer;
pub use shared_prefetch::SharedPrefetch;

use crate::catalog::QueueDef;
use crate::ids::{ChannelRef, QueueRef};
use crate::store::{Page, RecoveredQueue, Run, Store};
use consumers::Consumers;
use messages::Messages;

/// A threshold, which unit tests lower so that a few hundred messages cross it.
pub const fn threshold(value: usize) -> usize {
    if cfg!(test) { value / 32 } else { value }
}

/// What became of messages that a queue handed out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Acknowledged,
    Rejected,
    /// Back to their place. They are not `redelivered` if they never reached a socket.
    Returned {
        redelivered: bool,
    },
}

/// Receives what queues hand to their consumers.
pub trait Outlet {
    /// `claimed` says that the run is already counted in the channel's [`SharedPrefetch`].
    fn deliver(&mut self, queue: QueueRef, to: Subscriber, taken: Taken, claimed: bool);

    /// The consumer has messages waiting, and its channel's shared prefetch is used up.
    fn starved(&mut self, to: Subscriber);
}

/// A consumer, as its channel knows it.
#[derive(Clone, Copy, Debug)]
pub struct Subscriber {
    pub channel: ChannelRef,
    pub subscription: u32,
}

pub struct Queue {
    def: Arc<QueueDef>,
    /// Copies from `def`, which spare a wide fan-out a cache miss for each queue.
    reference: QueueRef,
    stored: bool,
    messages: Messages,
    consumers: Consumers,
}

impl Queue {
    pub fn new(def: Arc<QueueDef>) -> Self {
        let (reference, stored) = (def.reference(), def.is_stored());
        Self {
            def,
            reference,
            stored,
            messages: Messages::default(),
            consumers: Consumers::default(),
        }
    }

    pub fn recovered(def: Arc<QueueDef>, content: RecoveredQueue) -> Self {
        let lane = content.lanes.into_iter().next().unwrap_or_default();
        let messages = Messages::recovered(lane.runs, lane.delivered_below);
        Self { messages, ..Self::new(def) }
    }

    pub fn def(&self) -> &Arc<QueueDef> {
        &self.def
    }

    /// Whether its persistent messages outlive the process.
    pub fn is_stored(&self) -> bool {
        self.stored
    }

    pub fn ready_count(&self) -> u64 {
        self.messages.ready_count()
    }

    pub fn unacked_count(&self) -> u64 {
        self.messages.unacked_count()
    }

    /// Appends a range of a resident page whose weight is `weight`.
    #[inline]
    pub fn push(&mut self, page: &Rc<Page>, range: Range<u32>, weight: usize, store: &mut Store) {
        let run = self.messages.push(page, range, weight);
        if self.stored && page.is_durable() {
            store.record_run(self.reference.id(), run);
        }
    }

    /// Hands out the next message without a consumer.
    pub fn get(&mut self, store: &mut Store) -> Result<Option<Taken>, PagedOut> {
        Ok(self.messages.head(store)?.map(|head| self.messages.take(head, 1, store)))
    }

    /// Ends the delivery of some messages.
    #[inline]
    pub fn settle(&mut self, seqs: Seqs, outcome: Outcome, store: &mut Store) {
        if let Outcome::Returned { redelivered } = outcome {
            seqs.ranges().for_each(|range| self.messages.give_back(range, redelivered));
        } else if self.messages.remove_held(seqs) && self.stored {
            seqs.ranges().for_each(|range| store.record_removed(self.reference.id(), range));
        }
    }

    /// Drops every ready message, and returns how many there were.
    pub fn purge(&mut self, store: &mut Store) -> u64 {
        let count = self.ready_count();
        self.messages.purge(|seqs| {
            if self.stored {
                store.record_removed(self.reference.id(), seqs);
            }
        });
        count
    }

    /// Moves the tail to disk if the queue has outgrown its window. Returns whether it is paging.
    #[inline]
    pub fn shelve(&mut self, packer: &mut Packer, store: &mut Store) -> bool {
        self.messages.shelve(self.stored, packer, store)
    }

    /// Whether it holds messages that [`tidy`](Self::tidy) has not looked at.
    #[inline]
    pub fn is_untidy(&self) -> bool {
        self.messages.is_untidy()
    }

    /// The sequence number that the next message will get.
    pub fn next_seq(&self) -> u64 {
        self.messages.next_seq()
    }

    /// Copies lingering messages out of the buffers that they keep alive, and returns the work done.
    pub fn tidy(&mut self, below_seq: u64, packer: &mut Packer, store: &mut Store) -> usize {
        self.messages.tidy(below_seq, self.stored, packer, store)
    }

    /// Records the queue's durable runs again for a checkpoint, from `from_seq` until `budget` is
    /// spent. Returns where to go on from.
    pub fn restate(&self, from_seq: u64, budget: &mut usize, store: &mut Store) -> Option<u64> {
        for run in self.messages.runs_from(from_seq) {
            if *budget == 0 {
                return Some(run.seq);
            }
            *budget -= 1;
            self.record(&run, store);
        }
        None
    }

    fn record(&self, run: &Run, store: &mut Store) {
        if run.page.is_durable() {
            store.record_run(self.reference.id(), run);
        }
    }

    /// Every message below this sequence number has been handed out at least once.
    pub fn delivered_below(&self) -> u64 {
        self.messages.delivered_below()
    }
}

/// The queue's next message is on disk. The page is being loaded.
pub struct PagedOut(pub Rc<Page>);
