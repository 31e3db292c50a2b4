//! The client's side of the shard: an ordered conversation with queues on any core.
//!
//! It knows no wire format. A session calls it to publish, consume and settle, hands it the events
//! that are addressed to it, and encodes what it finds in its outbox.

mod confirms;
mod ledger;
mod outbox;
mod publishing;
mod reply_names;
mod report;
mod subscriptions;
mod tally;
mod timeouts;
mod transaction;

use std::rc::Rc;

use smallvec::SmallVec;

pub use outbox::{Item, Kind};
pub use publishing::Origin;
pub use reply_names::{is_reply_name, new_reply_name};
pub use report::{ChannelFigures, ConsumerFigures};
pub use subscriptions::{Subscribe, Subscription};
pub use timeouts::Review;

use super::Shard;
use super::envelope::{Answer, Asker, Cause, Event, Notice, Op, Question, Request};
use super::keeping::Told;
use crate::amqp::Fault;
use crate::catalog::{Command, QueueDef, Request as CatalogRequest};
use crate::ids::{ChannelRef, ConnectionId, QueueId, QueueRef, ShardId};
use crate::metrics::Stat;
use crate::queue::Outcome;
use confirms::Tickets;
use ledger::Ledger;
use outbox::Outbox;
use publishing::Staging;
use subscriptions::Subscriptions;
use tally::{ChannelMeter, Tally};
use timeouts::Timeouts;
use transaction::Transaction;

/// What an event means for the session.
pub enum Update {
    Nothing,
    Answer(Answer),
    /// The queue of the consumer with this label was deleted.
    Ended(Rc<[u8]>),
    Told(Box<Told>),
    /// The connection cannot go on.
    Failed(Box<Fault>),
}

/// All that there is to a channel that has nothing in flight and has never taken a message.
pub struct Modes {
    /// How many publishes have been confirmed, if confirms are on.
    confirmed: Option<u64>,
    shared_prefetch: u16,
    meter: ChannelMeter,
}

pub struct Channel {
    address: ChannelRef,
    outbox: Outbox,
    staging: Option<Box<Staging>>,
    tickets: Tickets,
    ledger: Ledger,
    subscriptions: Subscriptions,
    tally: Tally,
    timeouts: Timeouts,
    transaction: Option<Box<Transaction>>,
    /// The shards whose queues it has taken messages from.
    sources: SmallVec<[Source; 2]>,
    /// Questions and fences that have not been answered.
    questions: u32,
    /// Whether the get in progress wants no acknowledgement.
    get_no_ack: bool,
    closed: bool,
}

struct Source {
    shard: ShardId,
    /// Whether any of those queues is stored, so that a fence must wait for the disk.
    stored: bool,
}

impl Channel {
    pub fn new(address: ChannelRef) -> Self {
        Self {
            address,
            outbox: Outbox::default(),
            staging: None,
            tickets: Tickets::default(),
            ledger: Ledger::default(),
            subscriptions: Subscriptions::default(),
            tally: Tally::default(),
            timeouts: Timeouts::default(),
            transaction: None,
            sources: SmallVec::new(),
            questions: 0,
            get_no_ack: false,
            closed: false,
        }
    }

    /// Starts afresh under a new address, behind what the closed channel has still to write.
    pub fn reopen(&mut self, address: ChannelRef) {
        let outbox = std::mem::take(&mut self.outbox).for_successor();
        *self = Self { outbox, ..Self::new(address) };
    }

    #[inline]
    pub fn address(&self) -> ChannelRef {
        self.address
    }

    /// Whether every question is answered and every publish stored.
    pub fn is_quiet(&self) -> bool {
        self.questions == 0 && self.tickets.is_empty()
    }

    pub fn has_questions(&self) -> bool {
        self.questions > 0
    }

    /// What another shard needs to take the channel over, if but for its outbox that is all there is.
    pub fn modes(&self) -> Option<Modes> {
        let fresh = self.sources.is_empty() && self.transaction.is_none() && !self.has_staged();
        (fresh && self.is_quiet()).then(|| Modes {
            confirmed: self.tickets.confirmed_count(),
            shared_prefetch: self.subscriptions.shared_limit(),
            meter: self.tally.meter.clone(),
        })
    }

    pub fn resume(&mut self, modes: Modes, shard: &mut Shard) {
        self.tickets = Tickets::resumed(modes.confirmed);
        self.tally.meter = modes.meter;
        self.set_shared_prefetch(modes.shared_prefetch, shard);
    }

    /// Asks the owner of a queue something, after all that the channel has flushed.
    pub fn ask(&mut self, shard: &mut Shard, queue: QueueRef, question: Question) {
        self.questions += 1;
        let ask = Request::Queue(queue.id(), Op::Ask { from: self.address, question });
        shard.works.request_for(self.address, queue.shard(), ask);
    }

    pub fn ask_catalog(
        &mut self,
        shard: &mut Shard,
        vhost: std::sync::Arc<str>,
        connection: ConnectionId,
        commands: Vec<Command>,
    ) {
        self.questions += 1;
        let token = Asker::Channel(self.address);
        shard.ask_catalog(CatalogRequest { vhost, shard: shard.id(), connection, commands, token });
    }

    pub fn get(&mut self, shard: &mut Shard, queue: &QueueDef, no_ack: bool) {
        self.get_no_ack = no_ack;
        self.draw_on(queue, shard);
        self.ask(shard, queue.reference(), Question::Get(1));
    }

    /// Gets up to `most` messages that are to be settled, and fewer where a page ends.
    pub fn get_many(&mut self, shard: &mut Shard, queue: &QueueDef, most: u32) {
        self.get_no_ack = false;
        self.draw_on(queue, shard);
        self.ask(shard, queue.reference(), Question::Get(most));
    }

    /// Puts some ready messages of one of this shard's queues in the outbox, and leaves them as they
    /// are in the queue. Returns how many it has ready.
    pub fn browse(&mut self, shard: &Shard, queue: QueueId, skip: u64, count: u64) -> u64 {
        let Some(owned) = shard.queues.get(&queue) else { return 0 };
        for (run, redelivered) in owned.queue.browse(skip, count) {
            self.push(Item::Messages(run.into(), Kind::Shown { redelivered }));
        }
        owned.queue.ready_count()
    }

    fn draw_on(&mut self, queue: &QueueDef, shard: &mut Shard) {
        self.tally.join(&queue.vhost, shard);
        self.timeouts.varied |= queue.settings().consumer_timeout_ms.is_some();
        match self.sources.iter_mut().find(|source| source.shard == queue.shard) {
            Some(source) => source.stored |= queue.is_stored(),
            None => self.sources.push(Source { shard: queue.shard, stored: queue.is_stored() }),
        }
    }

    /// After this, the channel is quiet only once all that it has settled so far has taken effect.
    pub fn fence(&mut self, shard: &mut Shard) {
        for source in &self.sources {
            self.questions += 1;
            let fence = Request::Fence { from: self.address, sync: source.stored };
            shard.works.request_for(self.address, source.shard, fence);
        }
    }

    /// Ends its consumers and gives back all that it holds. It is quiet once that has taken effect.
    pub fn close(&mut self, shard: &mut Shard) {
        if std::mem::replace(&mut self.closed, true) {
            return;
        }
        self.abandon_transaction();
        self.flush(shard);
        shard.metrics().publishers.sub(self.tally.has_published().into());
        self.cancel_all(shard);
        self.requeue_all(shard);
        self.return_unwritten(shard);
        self.fence(shard);
    }

    #[inline]
    pub fn handle(&mut self, notice: Notice, shard: &mut Shard) -> Update {
        match notice {
            Notice::Messages { cause, .. } if self.closed => {
                // These crossed with the close, so its fence does not cover their return.
                shard.bounce(Event { to: self.address, notice });
                self.questions -= u32::from(matches!(cause, Cause::Get { .. }));
                self.fence(shard);
            }
            Notice::Messages { queue, hand, redelivered, cause } => match cause {
                Cause::Consumer { subscription, claimed } => {
                    let subscription =
                        self.subscriptions.receive(subscription, hand.count(), claimed);
                    self.outbox.push_delivery(hand, subscription, redelivered);
                }
                Cause::Get { remaining } => {
                    let no_ack = self.get_no_ack;
                    let stat = if no_ack { Stat::GetNoAck } else { Stat::Get };
                    shard.works.mail.operate(queue, Op::Count(stat, hand.count()));
                    self.push(Item::Messages(
                        hand,
                        Kind::Got { queue, redelivered, remaining, no_ack },
                    ));
                    self.questions -= 1;
                    return Update::Answer(Answer::Got);
                }
            },
            Notice::Stored { ticket, ok, refused } => self.stored(ticket, ok, refused, shard),
            Notice::Answer(answer) => {
                self.questions -= 1;
                if matches!(answer, Answer::Empty) {
                    self.tally.count(Stat::GetEmpty, 1, shard);
                }
                self.note_answer(&answer, shard);
                return Update::Answer(answer);
            }
            Notice::Ended { subscription } => {
                return self
                    .subscriptions
                    .remove(subscription)
                    .map_or(Update::Nothing, Update::Ended);
            }
            Notice::Starved { subscription } => self.starved(subscription, shard),
            Notice::Woken => self.woken(shard),
            Notice::Loaded(Ok(())) => {
                self.outbox.loaded();
                // The outbox holds it until it is written, and no ack will come to free it.
                if let Some(Item::Messages(hand, Kind::Shown { .. })) = self.front() {
                    shard.works.store.release(&hand.page);
                }
            }
            Notice::Loaded(Err(fault)) => return Update::Failed(fault),
            Notice::Told(told) => return Update::Told(told),
        }
        Update::Nothing
    }
}

impl Shard {
    /// Undoes an event whose channel is gone.
    pub fn bounce(&mut self, Event { to, notice }: Event) {
        let mail = &mut self.works.mail;
        match notice {
            Notice::Messages { queue, hand, redelivered, .. } => {
                mail.settle(queue, None, hand.seqs, Outcome::Unsent { redelivered });
            }
            Notice::Answer(Answer::Consuming { queue, consumer, .. }) => {
                mail.operate(queue, Op::Ask { from: to, question: Question::Abandon(consumer) });
            }
            _ => {}
        }
    }

    /// Tells a new queue's owner of it.
    pub fn open_queue(&mut self, queue: QueueRef) {
        self.works.mail.operate(queue, Op::Open);
    }

    /// The same for each of these that exists.
    pub fn open_queues(&mut self, vhost: &str, names: &[std::sync::Arc<str>]) {
        let catalog = self.catalog.enter();
        for def in names.iter().filter_map(|name| catalog.vhost(vhost)?.queue(name.as_bytes())) {
            self.works.mail.operate(def.reference(), Op::Open);
        }
    }
}
