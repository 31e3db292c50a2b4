//! What channels and the owners of queues say to each other.
//!
//! Everything that one shard sends another arrives in order.

use std::sync::Arc;

use super::keeping::Told;
use super::routes::{Refused, Routes};
use crate::amqp::Fault;
use crate::catalog::Reply;
use crate::ids::{ChannelRef, QueueId, QueueRef};
use crate::message::Batch;
use crate::metrics::Stat;
use crate::queue::{ConsumerKey, ConsumerSpec, Hand, Outcome, Seqs, SharedPrefetch};

/// To the shard that owns a queue.
pub(super) enum Request {
    Publish(Box<Publish>),
    Queue(QueueId, Op),
    /// Answered after all that came before it. With `sync`, once that is on disk too.
    Fence {
        from: ChannelRef,
        sync: bool,
    },
    /// The catalog has dropped the queue.
    Dropped(QueueId),
}

/// A batch, and the part of its routing that concerns one shard. Answered by [`Notice::Stored`].
pub(super) struct Publish {
    pub from: ChannelRef,
    pub ticket: u64,
    pub batch: Arc<Batch>,
    pub routes: Routes,
}

pub(super) enum Op {
    /// The queue was just declared.
    Open,
    Settle {
        consumer: Option<ConsumerKey>,
        seqs: Seqs,
        outcome: Outcome,
    },
    /// This much of a consumer's window has reached its socket.
    Written {
        consumer: ConsumerKey,
        weight: u32,
    },
    /// The channel's shared prefetch has room. Answered by [`Notice::Woken`].
    Wake {
        from: ChannelRef,
        consumer: ConsumerKey,
    },
    Share {
        consumer: ConsumerKey,
        prefetch: Arc<SharedPrefetch>,
    },
    /// For the queue's figures: what came of gets, which only their channel knows.
    Count(Stat, u32),
    Ask {
        from: ChannelRef,
        question: Question,
    },
}

/// Each gets exactly one [`Answer`].
pub enum Question {
    Count,
    Purge,
    /// Up to so many messages, of one page.
    Get(u32),
    Consume(Box<ConsumerSpec>),
    Cancel(ConsumerKey),
    /// A cancel by a channel that is closing, and so is about to give back all that it holds.
    Abandon(ConsumerKey),
    Delete {
        if_unused: bool,
        if_empty: bool,
    },
}

pub enum Answer {
    Count {
        messages: u64,
        consumers: u32,
    },
    Purged(u64),
    Deleted(u64),
    /// A get has put its message in the outbox.
    Got,
    Empty,
    Consuming {
        queue: QueueRef,
        subscription: u32,
        consumer: ConsumerKey,
    },
    Cancelled,
    Fenced,
    /// The queue no longer exists.
    Gone,
    Refused(Box<Fault>),
    Catalog(Box<Reply>),
}

/// To a channel. `R` is how it refers to messages: a hand within a shard, a slice between shards.
pub struct Event<R = Hand> {
    pub to: ChannelRef,
    pub notice: Notice<R>,
}

pub enum Notice<R = Hand> {
    /// Messages that are now this channel's to settle.
    Messages {
        queue: QueueRef,
        hand: R,
        redelivered: bool,
        cause: Cause,
    },
    /// One shard's part of a publish is in its queues and, where it must be, on disk.
    Stored {
        ticket: u64,
        ok: bool,
        refused: Vec<Refused>,
    },
    Answer(Answer),
    /// The consumer's queue was deleted.
    Ended {
        subscription: u32,
    },
    Starved {
        subscription: u32,
    },
    Woken,
    /// The page at the front of the outbox is back in memory, or cannot be read.
    Loaded(Result<(), Box<Fault>>),
    /// From the keeper, for the session itself.
    Told(Box<Told>),
}

#[derive(Clone, Copy)]
pub enum Cause {
    /// `claimed` says that they are already counted in the channel's shared prefetch.
    Consumer { subscription: u32, claimed: bool },
    /// Stands for the answer to a [`Question::Get`].
    Get { remaining: u32 },
}

impl<R> Event<R> {
    pub(super) fn map<S>(self, convert: impl FnOnce(R) -> S) -> Event<S> {
        let notice = match self.notice {
            Notice::Messages { queue, hand, redelivered, cause } => {
                Notice::Messages { queue, hand: convert(hand), redelivered, cause }
            }
            Notice::Stored { ticket, ok, refused } => Notice::Stored { ticket, ok, refused },
            Notice::Answer(answer) => Notice::Answer(answer),
            Notice::Ended { subscription } => Notice::Ended { subscription },
            Notice::Starved { subscription } => Notice::Starved { subscription },
            Notice::Woken => Notice::Woken,
            Notice::Loaded(result) => Notice::Loaded(result),
            Notice::Told(told) => Notice::Told(told),
        };
        Event { to: self.to, notice }
    }
}

/// A hand on its way between shards.
pub(super) struct Slice {
    /// An index into [`Parcel::batches`].
    pub batch: u32,
    pub start: u32,
    pub seqs: Seqs,
}

/// All that one shard has for another after a turn: one entry in a ring.
#[derive(Default)]
pub struct Parcel {
    pub(super) requests: Vec<Request>,
    pub(super) events: Vec<Event<Slice>>,
    /// Each crosses once, however many consumers want it.
    pub(super) batches: Vec<Arc<Batch>>,
}

/// Who is waiting for a reply from the catalog.
#[derive(Debug)]
pub enum Asker {
    Channel(ChannelRef),
    /// The shard that owns this queue, which is dying.
    Owner(QueueId),
    /// A thread that is not a shard.
    Outside(tokio::sync::oneshot::Sender<Reply>),
}
