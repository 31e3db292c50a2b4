//! What a channel has to write, in order, and what follows from having written it.

use std::collections::VecDeque;
use std::rc::Rc;

use super::{Channel, Subscription};
use crate::ids::QueueRef;
use crate::metrics::Stat;
use crate::queue::{Hand, Outcome, threshold};
use crate::shard::Shard;
use crate::shard::upkeep::Waiter;
use crate::store::Resident;

/// A client that leaves this much of replies and returns unread is not read from either.
const CONGESTED_BYTES: usize = threshold(1 << 20);
const ITEM_BYTES: usize = 128;

pub enum Item {
    /// Already in the session's wire format.
    Bytes(Vec<u8>),
    /// The publishes up to `through`, of which there are `count`, are all stored or all not.
    Confirms {
        through: u64,
        count: u64,
        ok: bool,
    },
    Messages(Hand, Kind),
    /// Nothing to write: the deliveries before it are to be [requeued](Channel::requeue_all).
    Requeue,
}

pub enum Kind {
    Delivery {
        subscription: Rc<Subscription>,
        redelivered: bool,
    },
    Got {
        queue: QueueRef,
        redelivered: bool,
        remaining: u32,
        no_ack: bool,
    },
    /// The channel's own mandatory publish, which no queue took.
    Returned,
    /// Browsed, and still in its queue.
    Shown {
        redelivered: bool,
    },
    /// The channel closed while this was half written. It is back in its queue.
    Abandoned,
}

impl Item {
    /// Deliveries count for nothing, since each consumer's window bounds them.
    fn congestion(&self) -> usize {
        match self {
            Item::Messages(_, Kind::Delivery { .. }) => 0,
            // A close takes the message back, so no later request may be answered behind it.
            Item::Messages(_, Kind::Got { .. }) => CONGESTED_BYTES + 1,
            Item::Bytes(bytes) => ITEM_BYTES + bytes.len(),
            _ => ITEM_BYTES,
        }
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    items: VecDeque<Item>,
    congestion: usize,
    /// How much of the first message's body has been written, once its head has.
    progress: Option<usize>,
    /// Keeps the first item's page in memory from its loading until it is written.
    pin: Option<Resident>,
    loading: bool,
}

impl Outbox {
    #[inline]
    pub fn push_delivery(&mut self, hand: Hand, subscription: Rc<Subscription>, redelivered: bool) {
        if let Some(Item::Messages(last, Kind::Delivery { subscription: to, redelivered: same })) =
            self.items.back_mut()
            && Rc::ptr_eq(to, &subscription)
            && *same == redelivered
            && last.absorb(&hand)
        {
            return;
        }
        self.items.push_back(Item::Messages(hand, Kind::Delivery { subscription, redelivered }));
    }

    pub fn push_confirms(&mut self, through: u64, count: u64, ok: bool) {
        match self.items.back_mut() {
            Some(Item::Confirms { through: last, count: earlier, ok: same }) if *same == ok => {
                (*last, *earlier) = (through, *earlier + count);
            }
            _ => self.push(Item::Confirms { through, count, ok }),
        }
    }

    fn push(&mut self, item: Item) {
        self.congestion += item.congestion();
        self.items.push_back(item);
    }

    #[inline]
    fn pop(&mut self) {
        if let Some(item) = self.items.pop_front() {
            self.congestion -= item.congestion();
        }
        self.pin = None;
        if self.items.is_empty() && self.items.capacity() > 1024 {
            self.items = VecDeque::new();
        }
    }

    pub fn loaded(&mut self) {
        self.loading = false;
        if let Some(Item::Messages(hand, _)) = self.items.front() {
            self.pin = hand.page.resident();
        }
    }

    /// The end of a load is announced to the old address, so the successor has to ask again.
    pub fn for_successor(self) -> Self {
        Self { loading: false, ..self }
    }
}

impl Channel {
    pub fn push(&mut self, item: Item) {
        self.outbox.push(item);
    }

    /// Takes the confirms at the back, for a session that must not have them wait behind deliveries.
    /// It gets them all if it calls this after each event and each flush.
    #[inline]
    pub fn take_confirms(&mut self, mut each: impl FnMut(u64, bool)) {
        let Outbox { items, congestion, .. } = &mut self.outbox;
        let count = items.iter().rev().take_while(|it| matches!(it, Item::Confirms { .. })).count();
        for item in items.drain(items.len() - count..) {
            *congestion -= item.congestion();
            if let Item::Confirms { through, ok, .. } = item {
                each(through, ok);
            }
        }
    }

    /// The messages that have yet to be written.
    pub fn waiting_hands(&self) -> impl Iterator<Item = &Hand> {
        self.outbox.items.iter().filter_map(|item| match item {
            Item::Messages(hand, _) => Some(hand),
            _ => None,
        })
    }

    /// The tag of the first message that has yet to reach the outbox.
    pub fn tag_after_outbox(&self) -> u64 {
        self.next_tag() + self.waiting_hands().map(|hand| u64::from(hand.count())).sum::<u64>()
    }

    /// Whether the message that answers a get is still to be written.
    pub fn owes_get(&self) -> bool {
        let is_got = |item: &Item| matches!(item, Item::Messages(_, Kind::Got { .. }));
        self.is_congested() && self.outbox.items.iter().any(is_got)
    }

    #[inline]
    pub fn is_congested(&self) -> bool {
        self.outbox.congestion > CONGESTED_BYTES
    }

    pub fn is_drained(&self) -> bool {
        self.outbox.items.is_empty()
    }

    /// Whether there is something to write that is not waiting for the disk.
    #[inline]
    pub fn can_write(&self) -> bool {
        !self.outbox.items.is_empty() && !self.outbox.loading
    }

    #[inline]
    pub fn front(&self) -> Option<&Item> {
        self.outbox.items.front()
    }

    /// The batch of the messages at the front. If it was paged out, an event will say when it is back.
    #[inline]
    pub fn front_batch(&mut self, shard: &mut Shard) -> Option<Resident> {
        let Some(Item::Messages(hand, _)) = self.outbox.items.front() else { return None };
        let batch = hand.page.resident();
        if batch.is_none() && !std::mem::replace(&mut self.outbox.loading, true) {
            shard.works.store.load(&hand.page);
            shard.works.upkeep.await_page(hand.page.clone(), Waiter::Channel(self.address));
        }
        batch
    }

    /// How much of the first message's body has been written, if it has been begun.
    #[inline]
    pub fn progress(&self) -> Option<usize> {
        self.outbox.progress
    }

    pub fn wrote_part(&mut self, body_bytes: usize, batch: Resident) {
        self.outbox.progress = Some(body_bytes);
        self.outbox.pin = Some(batch);
    }

    /// Call now and then while memory is short, and once after. It lets the store page out all that
    /// a stalled client holds, and reopens windows that were kept shut to save memory.
    pub fn review_memory(&mut self, stalled: bool, shard: &mut Shard) {
        if stalled {
            self.outbox.pin = None;
        }
        if !self.is_hoarding(shard) {
            self.subscriptions.report_windows(shard);
        }
    }

    /// The item at the front, which holds no messages, has been written.
    pub fn wrote_item(&mut self) {
        self.outbox.pop();
    }

    /// The first `count` messages at the front have been written whole, under consecutive tags.
    #[inline]
    pub fn wrote_messages(&mut self, count: u32, weight: usize, shard: &mut Shard) {
        let hoarding = self.is_hoarding(shard);
        let Some(Item::Messages(hand, kind)) = self.outbox.items.front_mut() else { return };
        let seqs = hand.seqs.slice(0..count);
        match kind {
            Kind::Delivery { subscription, redelivered } => {
                let Subscription { queue, no_ack, .. } = **subscription;
                let consumer = Some(subscription.consumer());
                self.ledger.enter(queue, consumer, seqs, no_ack, shard);
                let stat = if no_ack { Stat::DeliverNoAck } else { Stat::Deliver };
                self.tally.wrote(stat, hand, count, *redelivered, shard);
                subscription.wrote(weight, hoarding, shard);
            }
            Kind::Got { queue, redelivered, no_ack, .. } => {
                self.ledger.enter(*queue, None, seqs, *no_ack, shard);
                let stat = if *no_ack { Stat::GetNoAck } else { Stat::Get };
                self.tally.wrote(stat, hand, count, *redelivered, shard);
            }
            Kind::Returned | Kind::Shown { .. } | Kind::Abandoned => {}
        }
        self.outbox.progress = None;
        if count == hand.count() {
            self.outbox.pop();
        } else {
            hand.advance(count);
        }
    }

    /// Gives back the deliveries that have not reached the socket whole.
    pub(super) fn return_unwritten(&mut self, shard: &mut Shard) {
        let mut begun = self.outbox.progress.is_some();
        self.outbox.congestion = 0;
        for item in std::mem::take(&mut self.outbox.items) {
            let first_is_begun = std::mem::take(&mut begun);
            let (mut hand, queue, redelivered) = match item {
                Item::Messages(hand, Kind::Delivery { subscription, redelivered }) => {
                    (hand, subscription.queue, redelivered)
                }
                Item::Messages(hand, Kind::Got { queue, redelivered, .. }) => {
                    (hand, queue, redelivered)
                }
                other => {
                    self.outbox.push(other);
                    continue;
                }
            };
            let mut give_back = |seqs, outcome| shard.works.mail.settle(queue, None, seqs, outcome);
            // Nothing else may be sent on a channel in the middle of a message, so that one is
            // finished. The client may see it, and so it counts as delivered.
            if first_is_begun {
                let first = Hand { seqs: hand.seqs.slice(0..1), ..hand.clone() };
                hand.advance(1);
                give_back(first.seqs, Outcome::Requeued);
                self.outbox.push(Item::Messages(first, Kind::Abandoned));
            }
            if hand.count() > 0 {
                give_back(hand.seqs, Outcome::Unsent { redelivered });
            }
        }
    }
}
