//! A channel's consumers, and the prefetch limit that they may share.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use ahash::AHashMap;
use slab::Slab;

use super::Channel;
use crate::amqp::{Table, TableBuf};
use crate::catalog::{QueueDef, QueueType};
use crate::ids::QueueRef;
use crate::queue::{ConsumerKey, ConsumerSpec, SharedPrefetch, Subscriber, WINDOW_BYTES};
use crate::shard::Shard;
use crate::shard::envelope::{Answer, Op, Question};

/// A consumer's window is reopened in steps of this size, to keep the envelopes few.
const WINDOW_STEP_BYTES: usize = WINDOW_BYTES / 8;

/// Stands for no limit, with room to spare for arithmetic.
const UNLIMITED: i64 = i64::MAX / 2;

pub struct Subscribe<'a> {
    pub queue: &'a QueueDef,
    /// The client's name for the consumer.
    pub label: &'a [u8],
    pub no_ack: bool,
    pub exclusive: bool,
    /// Zero is unlimited.
    pub prefetch: u16,
    pub priority: i64,
    /// A stream reads them. Otherwise they are kept only to be reported.
    pub arguments: Table<'a>,
}

pub struct Subscription {
    pub label: Rc<[u8]>,
    pub(super) queue: QueueRef,
    pub no_ack: bool,
    pub(super) exclusive: bool,
    pub(super) prefetch: u16,
    pub(super) arguments: Option<Box<TableBuf>>,
    /// Known from the owner's answer, which comes before any delivery.
    consumer: Cell<ConsumerKey>,
    unreported_weight: Cell<u32>,
}

impl Subscription {
    #[inline]
    pub(super) fn consumer(&self) -> ConsumerKey {
        self.consumer.get()
    }

    #[inline]
    pub(super) fn wrote(&self, weight: usize, withhold: bool, shard: &mut Shard) {
        let mut weight = self.unreported_weight.get() as usize + weight;
        if weight >= WINDOW_STEP_BYTES && !withhold {
            let written = Op::Written { consumer: self.consumer(), weight: weight as u32 };
            shard.works.mail.operate(self.queue, written);
            weight = 0;
        }
        self.unreported_weight.set(weight as u32);
    }
}

/// What the channel is waiting to hear about one of its subscriptions.
#[derive(Clone, Copy)]
enum Asked {
    Consume(u32),
    Cancel(u32),
}

struct Shared {
    prefetch: Arc<SharedPrefetch>,
    limit: i64,
    /// Consumers that were refused, longest waiting first, and how many are being woken.
    starved: VecDeque<(QueueRef, ConsumerKey)>,
    waking: i64,
}

#[derive(Default)]
pub(super) struct Subscriptions {
    pub slots: Slab<Rc<Subscription>>,
    by_label: AHashMap<Rc<[u8]>, u32>,
    asked: Option<Asked>,
    /// Messages that consumers have been sent and have to settle.
    unsettled: u64,
    shared: Option<Box<Shared>>,
}

impl Subscriptions {
    #[inline]
    pub fn receive(&mut self, slot: u32, count: u32, claimed: bool) -> Rc<Subscription> {
        let subscription = self.slots[slot as usize].clone();
        if !subscription.no_ack {
            self.unsettled += u64::from(count);
            if let Some(shared) = self.shared.as_ref().filter(|_| !claimed) {
                shared.prefetch.adjust(-i64::from(count));
            }
        }
        subscription
    }

    /// Zero is unlimited.
    pub fn shared_limit(&self) -> u16 {
        self.shared.as_ref().and_then(|shared| shared.limit.try_into().ok()).unwrap_or(0)
    }

    pub fn report_windows(&self, shard: &mut Shard) {
        self.slots.iter().for_each(|(_, subscription)| subscription.wrote(0, false, shard));
    }

    pub fn remove(&mut self, slot: u32) -> Option<Rc<[u8]>> {
        let label = self.slots.try_remove(slot as usize)?.label.clone();
        self.by_label.remove(&label);
        Some(label)
    }
}

impl Channel {
    /// The queue of the consumer with this label, if there is one.
    pub fn queue_of(&self, label: &[u8]) -> Option<QueueRef> {
        let slot = *self.subscriptions.by_label.get(label)?;
        Some(self.subscriptions.slots[slot as usize].queue)
    }

    /// The label and the queue of each consumer.
    pub fn consumer_queues(&self) -> impl Iterator<Item = (&Rc<[u8]>, QueueRef)> {
        self.subscriptions.slots.iter().map(|(_, it)| (&it.label, it.queue))
    }

    /// Starts a consumer. Like [`cancel`](Self::cancel), it must be the only question open.
    pub fn consume(&mut self, request: Subscribe<'_>, shard: &mut Shard) {
        let Subscribe { queue, label, no_ack, exclusive, prefetch, priority, arguments } = request;
        let subscriptions = &mut self.subscriptions;
        let label: Rc<[u8]> = label.into();
        let slot = subscriptions.slots.insert(Rc::new(Subscription {
            label: label.clone(),
            queue: queue.reference(),
            no_ack,
            exclusive,
            prefetch,
            arguments: (!arguments.is_empty()).then(|| arguments.to_buf().into()),
            consumer: Cell::default(),
            unreported_weight: Cell::new(0),
        })) as u32;
        subscriptions.by_label.insert(label, slot);
        subscriptions.asked = Some(Asked::Consume(slot));
        let is_stream = queue.queue_type() == QueueType::Stream;
        let shares = if is_stream { subscriptions.shared_limit() > 0 } else { !no_ack };
        let shared = subscriptions.shared.as_ref().filter(|_| shares);
        let spec = ConsumerSpec {
            subscriber: Subscriber { channel: self.address, subscription: slot, no_ack },
            prefetch: ((is_stream || !no_ack) && prefetch > 0).then_some(prefetch),
            shared: shared.map(|shared| shared.prefetch.clone()),
            exclusive,
            priority,
            arguments: if is_stream { arguments.to_buf() } else { TableBuf::new() },
        };
        self.draw_on(queue, shard);
        self.ask(shard, queue.reference(), Question::Consume(spec.into()));
    }

    /// Returns whether there is such a consumer. Its last delivery comes before the answer.
    pub fn cancel(&mut self, label: &[u8], shard: &mut Shard) -> bool {
        let Some(&slot) = self.subscriptions.by_label.get(label) else { return false };
        self.subscriptions.asked = Some(Asked::Cancel(slot));
        let subscription = &self.subscriptions.slots[slot as usize];
        self.ask(shard, subscription.queue, Question::Cancel(subscription.consumer()));
        true
    }

    pub(super) fn cancel_all(&mut self, shard: &mut Shard) {
        let Subscriptions { slots, asked, .. } = std::mem::take(&mut self.subscriptions);
        for (slot, subscription) in slots {
            // One that is being started is cancelled when its answer comes.
            if !matches!(asked, Some(Asked::Consume(new)) if new as usize == slot) {
                self.ask(shard, subscription.queue, Question::Abandon(subscription.consumer()));
            }
        }
    }

    pub(super) fn note_answer(&mut self, answer: &Answer, shard: &mut Shard) {
        match (self.subscriptions.asked.take(), answer) {
            (_, &Answer::Consuming { queue, consumer, .. }) if self.closed => {
                self.ask(shard, queue, Question::Abandon(consumer));
            }
            (_, &Answer::Consuming { subscription, consumer, .. }) => {
                self.subscriptions.slots[subscription as usize].consumer.set(consumer);
            }
            (Some(Asked::Consume(slot) | Asked::Cancel(slot)), _) => {
                self.subscriptions.remove(slot);
            }
            (None, _) => {}
        }
    }

    /// Limits what all of the channel's consumers may hold together. Zero is unlimited.
    pub fn set_shared_prefetch(&mut self, limit: u16, shard: &mut Shard) {
        let subscriptions = &mut self.subscriptions;
        let limit = if limit == 0 { UNLIMITED } else { limit.into() };
        if let Some(shared) = &mut subscriptions.shared {
            shared.prefetch.adjust(limit - std::mem::replace(&mut shared.limit, limit));
            self.wake_starved(shard);
        } else if limit != UNLIMITED {
            let prefetch = Arc::new(SharedPrefetch::new(limit - subscriptions.unsettled as i64));
            for (_, subscription) in subscriptions.slots.iter().filter(|(_, s)| !s.no_ack) {
                let share =
                    Op::Share { consumer: subscription.consumer(), prefetch: prefetch.clone() };
                shard.works.mail.operate(subscription.queue, share);
            }
            let shared = Shared { prefetch, limit, starved: VecDeque::new(), waking: 0 };
            subscriptions.shared = Some(shared.into());
        }
    }

    #[inline]
    pub(super) fn release_prefetch(&mut self, count: u64, shard: &mut Shard) {
        self.subscriptions.unsettled = self.subscriptions.unsettled.saturating_sub(count);
        if let Some(shared) = &self.subscriptions.shared {
            shared.prefetch.adjust(count as i64);
            self.wake_starved(shard);
        }
    }

    pub(super) fn starved(&mut self, slot: u32, shard: &mut Shard) {
        let Subscriptions { slots, shared: Some(shared), .. } = &mut self.subscriptions else {
            return;
        };
        let subscription = &slots[slot as usize];
        shared.starved.push_back((subscription.queue, subscription.consumer()));
        if shared.starved.len() > 2 * slots.len() {
            let live: ahash::AHashSet<_> =
                slots.iter().map(|(_, s)| (s.queue, s.consumer())).collect();
            shared.starved.retain(|consumer| live.contains(consumer));
        }
        self.wake_starved(shard);
    }

    pub(super) fn woken(&mut self, shard: &mut Shard) {
        if let Some(shared) = &mut self.subscriptions.shared {
            shared.waking -= 1;
            self.wake_starved(shard);
        }
    }

    /// Wakes no more consumers than could be served. One that takes nothing passes the turn on.
    fn wake_starved(&mut self, shard: &mut Shard) {
        let Some(shared) = &mut self.subscriptions.shared else { return };
        while shared.waking < shared.prefetch.available()
            && let Some((queue, consumer)) = shared.starved.pop_front()
        {
            shared.waking += 1;
            shard.works.mail.operate(queue, Op::Wake { from: self.address, consumer });
        }
    }
}
