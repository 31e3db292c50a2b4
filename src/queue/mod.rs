//! One queue: the order of its messages, its consumers, and what they have not acknowledged.
//!
//! A queue is touched only by the shard that owns it. It holds runs, never single messages, and
//! what it hands out goes to an [`Outlet`]. What it gets rid of otherwise becomes a [`Letter`].

mod browsing;
mod consumers;
mod content;
mod delay;
mod dispatch;
mod expiry;
mod hand;
mod inspection;
mod lanes;
mod letters;
mod limits;
mod messages;
mod outstanding;
mod packing;
mod quorum;
mod ranks;
mod revision;
mod rules;
mod shared_prefetch;
mod stream;
mod upkeep;

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

pub use consumers::{Appetite, ConsumerKey, ConsumerSpec, ConsumerTable, WINDOW_BYTES};
pub use hand::{Hand, Seqs};
pub use inspection::BodyBytes;
pub use letters::{Letter, Reason};
pub use limits::Room;
pub use messages::{Size, Taken};
pub use outstanding::{Outstanding, bit_ranges};
pub use packing::Packer;
pub use rules::Admitted;
pub use shared_prefetch::SharedPrefetch;
pub use stream::StreamExtent;

use crate::catalog::{QueueDef, QueueType};
use crate::ids::{ChannelRef, QueueRef};
use crate::message::Batch;
use crate::store::{Page, Store};
use consumers::Consumers;
use content::Content;
use messages::Messages;
use rules::Rules;
use stream::Stream;

/// A threshold, which unit tests and fuzzing lower so that a few hundred messages cross it.
pub const fn threshold(value: usize) -> usize {
    if cfg!(any(test, fuzzing)) { value / 32 } else { value }
}

/// What became of messages that a queue handed out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Acknowledged,
    Rejected,
    /// Back to their place, having been delivered.
    Requeued,
    /// Back to their place as they were, since they never reached a socket.
    Unsent {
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
    pub no_ack: bool,
}

pub struct Queue {
    def: Arc<QueueDef>,
    /// Copies from `def`, which spare a wide fan-out a cache miss for each queue.
    reference: QueueRef,
    stored: bool,
    content: Content,
    consumers: Consumers,
    /// A stream has rules too, which keep it off the paths of plain queues and are never applied.
    stream: Option<Box<Stream>>,
}

impl Queue {
    pub fn new(def: Arc<QueueDef>) -> Self {
        let rules = Rules::are_needed(def.settings()).then(|| Rules::new(&def));
        Self {
            reference: def.reference(),
            stored: def.is_stored(),
            content: Content { lanes: Default::default(), rules },
            consumers: Consumers::new(def.settings()),
            stream: (def.queue_type() == QueueType::Stream).then(Box::default),
            def,
        }
    }

    pub fn def(&self) -> &Arc<QueueDef> {
        &self.def
    }

    /// Whether its persistent messages outlive the process.
    pub fn is_stored(&self) -> bool {
        self.stored
    }

    /// A plain queue is fed by [`push`](Self::push), and needs no [`groom`](Self::groom)ing.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.content.rules.is_none()
    }

    #[inline]
    pub fn ready_count(&self) -> u64 {
        self.content.lanes.sum(Messages::ready_count)
    }

    #[inline]
    pub fn unacked_count(&self) -> u64 {
        let departing = self.content.rules.as_ref().map_or(0, |rules| rules.departing);
        self.content.lanes.sum(Messages::unacked_count) - departing
    }

    /// Appends messages of a resident page, none of which expires, to a plain queue.
    #[inline]
    pub fn push(&mut self, page: &Rc<Page>, range: Range<u32>, size: Size, store: &mut Store) {
        let run = self.content.lanes.first.push(page, range, size);
        if self.stored && page.is_durable() {
            store.record_run(self.reference.id(), run);
        }
    }

    /// Takes or refuses the leading messages of `range`, whatever they and the queue are. Dispatch
    /// and groom before offering the rest.
    pub fn admit(
        &mut self,
        page: &Rc<Page>,
        batch: &Batch,
        range: Range<u32>,
        store: &mut Store,
    ) -> Admitted {
        self.content.make_ruled(&self.def).admit(page, batch, range, store)
    }

    /// Hands out up to `most` of the next messages without a consumer. `None` with messages still ready means that
    /// `budget` went on expired ones.
    pub fn get(
        &mut self,
        most: u32,
        now_ms: u64,
        store: &mut Store,
        budget: &mut usize,
    ) -> Result<Option<Taken>, PagedOut> {
        let head = self.content.head(now_ms, store, budget)?;
        Ok(head.map(|head| {
            let count = head.count().min(most);
            self.content.hand_out(head, count, store)
        }))
    }

    /// Ends the delivery of some messages.
    #[inline]
    pub fn settle(&mut self, seqs: Seqs, outcome: Outcome, store: &mut Store) {
        let redelivered = match outcome {
            // A reader holds nothing, and every outcome only gives it credit.
            _ if self.is_stream() => return,
            Outcome::Acknowledged => return self.remove(seqs, store),
            Outcome::Rejected => {
                return match self.content.ruled() {
                    Some(mut ruled) => seqs.ranges().for_each(|s| ruled.fail(s, Reason::Rejected)),
                    None => self.remove(seqs, store),
                };
            }
            Outcome::Requeued => true,
            Outcome::Unsent { redelivered } => redelivered,
        };
        for seqs in seqs.ranges() {
            match self.content.ruled() {
                None => self.content.lanes.first.give_back(seqs, redelivered),
                Some(mut ruled) if outcome == Outcome::Requeued => ruled.requeue(seqs, store),
                Some(mut ruled) => ruled.give_back(seqs, redelivered),
            }
        }
    }

    #[inline]
    fn remove(&mut self, seqs: Seqs, store: &mut Store) {
        self.content.lanes.remove_held(seqs, self.stored.then_some(self.reference.id()), store);
        if let Some(rules) = &mut self.content.rules {
            seqs.ranges().for_each(|seqs| rules.note_removed(seqs));
        }
    }

    /// Makes letters of what has expired, is over the limits or is due, until `budget` is spent.
    pub fn groom(
        &mut self,
        now_ms: u64,
        store: &mut Store,
        budget: &mut usize,
    ) -> Result<(), PagedOut> {
        self.content.ruled().map_or(Ok(()), |mut ruled| ruled.groom(now_ms, store, budget))
    }

    /// When grooming next has something to do, in milliseconds since the Unix epoch.
    pub fn next_groom_ms(&self) -> Option<u64> {
        if self.is_stream() {
            return self.next_trim_ms();
        }
        let at_ms = self.content.rules.as_ref()?.next_look_ms(&self.content.lanes);
        (at_ms != expiry::NEVER).then_some(at_ms)
    }

    /// Consumers have had their chance at what was just admitted.
    pub fn end_arrival(&mut self) {
        if let Some(rules) = &mut self.content.rules {
            rules.end_arrival();
        }
    }

    pub fn next_letter(&mut self) -> Option<Letter> {
        self.content.rules.as_mut()?.letters.pop_front()
    }

    /// Lets go of messages that have been dropped, or have safely arrived elsewhere.
    pub fn forget(&mut self, letter: &Letter, store: &mut Store) {
        if let Some(rules) = self.content.rules.as_mut().filter(|_| letter.held) {
            rules.departing -= u64::from(letter.run.count);
            self.remove(Seqs { first: letter.run.seq, count: letter.run.count, step: 1 }, store);
        }
    }

    /// Drops every ready message, and returns how many there were.
    pub fn purge(&mut self, store: &mut Store) -> u64 {
        let count = self.ready_count();
        let Content { lanes, rules } = &mut self.content;
        rules.iter_mut().for_each(|rules| rules.note_purge());
        for lane in lanes.iter_mut() {
            lane.purge(|seqs| {
                if let Some(rules) = rules {
                    rules.note_removed(seqs.clone());
                }
                if self.stored {
                    store.record_removed(self.reference.id(), seqs);
                }
            });
        }
        count
    }
}

/// The queue's next message is on disk. The page is being loaded.
pub struct PagedOut(pub Rc<Page>);
