//! Serving what channels ask of the queues that this shard owns.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use ahash::AHashMap;

use super::envelope::{Answer, Cause, Notice, Op, Question};
use super::meters::QueueMeters;
use super::policies::under_policies;
use super::ruling::Timing;
use super::upkeep::Waiter;
use super::{Shard, Works, streams};
use crate::catalog::{Overflow, QueueKind, Reader};
use crate::ids::{ChannelRef, QueueId};
use crate::metrics::Stat;
use crate::queue::{ConsumerKey, Outcome, PagedOut, Queue, threshold};

/// The most runs that are dealt in one go.
pub(super) const DISPATCH_BUDGET: usize = threshold(4096);

/// A queue, and what its shard has pending for it.
pub(super) struct Owned {
    pub queue: Queue,
    /// Whether it is listed in [`Works::due`], and among the lingering.
    due: bool,
    pub lingering: bool,
    /// Its next message is being loaded.
    pub awaits_page: bool,
    /// The generation of policies that its settings follow.
    pub policy_generation: u32,
    /// A classic queue drops its excess before it delivers again, once all that is coming is back.
    requeued: bool,
    pub meters: QueueMeters,
    pub waiting: Option<Box<Waiting>>,
    pub timing: Option<Box<Timing>>,
}

#[derive(Default)]
pub(super) struct Waiting {
    /// Gets behind a head that is paged out.
    pub gets: VecDeque<(ChannelRef, u32)>,
    /// Set from the moment that the catalog is asked to drop the queue.
    pub dying: bool,
    pub deleter: Option<ChannelRef>,
    /// Questions that arrived since, to be asked again when its fate is known.
    pub parked: Vec<(ChannelRef, Question)>,
}

impl Owned {
    pub fn new(queue: Queue, works: &mut Works) -> Box<Self> {
        let def = queue.def();
        let is_listed = !def.is_hidden();
        let meters = QueueMeters::new(is_listed.then(|| works.meters.vhost(&def.vhost)));
        let mut owned = Box::new(Self {
            queue,
            due: false,
            lingering: false,
            awaits_page: false,
            policy_generation: works.policies.generation,
            requeued: false,
            meters,
            waiting: None,
            timing: None,
        });
        works.metrics().queues.add(is_listed.into());
        works.renew_lease(&mut owned);
        works.recount(&mut owned);
        owned
    }

    pub fn is_dying(&self) -> bool {
        self.waiting.as_ref().is_some_and(|waiting| waiting.dying)
    }

    pub fn take_gets(&mut self) -> VecDeque<(ChannelRef, u32)> {
        self.waiting.as_mut().map(|waiting| std::mem::take(&mut waiting.gets)).unwrap_or_default()
    }
}

/// Finds a queue. Another shard can learn of a new one first, so a miss consults the catalog.
#[inline]
pub(super) fn find<'q>(
    queues: &'q mut AHashMap<QueueId, Box<Owned>>,
    id: QueueId,
    catalog: &Reader,
    works: &mut Works,
) -> Option<&'q mut Owned> {
    match queues.entry(id) {
        Entry::Occupied(entry) => {
            let owned = entry.into_mut();
            works.follow_policies(owned, catalog);
            Some(owned)
        }
        Entry::Vacant(entry) => {
            let catalog = catalog.enter();
            let (def, work) = under_policies(catalog.queue(id)?, &catalog);
            works.spend(work);
            let owned = entry.insert(Owned::new(Queue::new(def), works));
            works.metrics().queues_created.add(owned.meters.is_listed().into());
            Some(owned)
        }
    }
}

impl Shard {
    #[inline]
    pub(super) fn operate(&mut self, id: QueueId, op: Op) {
        let works = &mut self.works;
        let Some(owned) = find(&mut self.queues, id, &self.catalog, works) else {
            return match op {
                Op::Ask { from, .. } => works.mail.answer(from, Answer::Gone),
                Op::Wake { from, .. } => works.mail.notify(from, Notice::Woken),
                Op::Settle { seqs, outcome, .. } if outcome != Outcome::Acknowledged => {
                    works.metrics().deleted.add(seqs.count.into());
                }
                _ => {}
            };
        };
        let queue = &mut owned.queue;
        match op {
            Op::Open => {}
            Op::Settle { consumer, seqs, outcome } => {
                if let Some(consumer) = consumer {
                    queue.credit(consumer, seqs.count, 0, &mut works.consumers);
                    if outcome == Outcome::Acknowledged {
                        owned.meters.count(Stat::Ack, seqs.count.into(), works.clock.now);
                    }
                }
                queue.settle(seqs, outcome, &mut works.store);
                match outcome {
                    // Dealing at once gives this consumer a whole run while the others are full.
                    Outcome::Acknowledged => works.dispatch(owned),
                    Outcome::Rejected if queue.is_plain() => {
                        works.metrics().rejected.add(seqs.count.into());
                        works.metrics().rejected_dropped.add(seqs.count.into());
                    }
                    Outcome::Rejected => {}
                    Outcome::Requeued | Outcome::Unsent { .. } => {
                        works.spend(seqs.range_count() - 1);
                        owned.requeued |= outcome == Outcome::Requeued
                            && !queue.is_plain()
                            && queue.def().settings().kind == QueueKind::Classic;
                        owned.awaits_page = false;
                    }
                }
            }
            Op::Written { consumer, weight } => {
                queue.credit(consumer, 0, weight, &mut works.consumers);
                works.dispatch(owned);
            }
            Op::Wake { from, consumer } => {
                queue.wake(consumer, &mut works.consumers);
                works.dispatch(owned);
                works.mail.notify(from, Notice::Woken);
            }
            Op::Share { consumer, prefetch } => {
                queue.share_prefetch(consumer, prefetch, &mut works.consumers);
            }
            Op::Count(stat, count) => {
                return owned.meters.count(stat, count.into(), works.clock.now);
            }
            Op::Ask { from, question } => works.ask(owned, from, question),
        }
        works.changed(owned);
    }
}

impl Works {
    pub(super) fn ask(&mut self, owned: &mut Owned, from: ChannelRef, question: Question) {
        if let Some(waiting) = owned.waiting.as_mut().filter(|waiting| waiting.dying) {
            return waiting.parked.push((from, question));
        }
        if let Some(refusal) = streams::refusal(&owned.queue, &question) {
            return self.mail.answer(from, refusal);
        }
        // What was given back or credited just before must be seen to have gone out.
        self.dispatch(owned);
        self.groom(owned);
        if !matches!(question, Question::Purge | Question::Delete { .. }) {
            self.renew_lease(owned);
        }
        let queue = &mut owned.queue;
        let answer = match question {
            Question::Count => {
                // An excess that is being read from disk is as good as gone.
                let settings = queue.def().settings();
                let most = settings.max_length.filter(|_| settings.overflow == Overflow::DropHead);
                let messages = queue.message_count().min(most.unwrap_or(u64::MAX));
                Answer::Count { messages, consumers: queue.consumer_count() }
            }
            Question::Purge => {
                let count = queue.purge(&mut self.store);
                let parked = self.drop_parked(owned);
                self.metrics().purged.add(count + parked);
                owned.awaits_page = false;
                // Also when it found nothing: whatever emptied the queue may not be synced yet.
                let sync = owned.queue.is_stored();
                return self.answer_when(sync, from, Notice::Answer(Answer::Purged(count)));
            }
            Question::Get(most) => {
                let behind_others = owned.waiting.as_ref().is_some_and(|w| !w.gets.is_empty());
                if behind_others || !self.get(owned, from, most) {
                    owned.waiting.get_or_insert_default().gets.push_back((from, most));
                }
                return;
            }
            Question::Consume(spec) => {
                let subscription = spec.subscriber.subscription;
                match queue.add_consumer(*spec, self.clock.unix_ms, &mut self.consumers) {
                    Ok(consumer) => {
                        Answer::Consuming { queue: queue.def().reference(), subscription, consumer }
                    }
                    Err(fault) => Answer::Refused(fault.into()),
                }
            }
            Question::Cancel(consumer) => return self.cancel(owned, from, consumer, false),
            Question::Abandon(consumer) => return self.cancel(owned, from, consumer, true),
            Question::Delete { if_unused, if_empty } => {
                return self.delete(owned, from, if_unused, if_empty);
            }
        };
        self.metrics().consumers.set(self.consumers.len() as u64);
        self.mail.answer(from, answer);
    }

    fn cancel(
        &mut self,
        owned: &mut Owned,
        from: ChannelRef,
        consumer: ConsumerKey,
        closing: bool,
    ) {
        let queue = &mut owned.queue;
        let removed = queue.remove_consumer(consumer, closing, &mut self.consumers);
        self.metrics().consumers.set(self.consumers.len() as u64);
        // A restart must keep a durable queue whose consumers the broker itself sent away. The flag
        // was set before the cancel was sent, and the ring orders the two.
        let abandoned = removed && queue.consumer_count() == 0 && !self.is_stopping();
        if abandoned && queue.def().auto_delete {
            // The answer waits with the rest, so that the queue is gone when it arrives.
            self.doom(owned).parked.push((from, Question::Cancel(consumer)));
        } else {
            self.mail.answer(from, Answer::Cancelled);
        }
    }

    /// Returns false if the get has to wait, for the disk or behind a mass of expired messages.
    fn get(&mut self, owned: &mut Owned, from: ChannelRef, most: u32) -> bool {
        if owned.awaits_page {
            return false;
        }
        let mut budget = DISPATCH_BUDGET;
        let got = owned.queue.get(most, self.clock.unix_ms, &mut self.store, &mut budget);
        self.spend(DISPATCH_BUDGET - budget);
        match got {
            Ok(Some(taken)) => {
                self.groom(owned);
                let again = if taken.redelivered { taken.hand.count() } else { 0 };
                owned.meters.count(Stat::Redeliver, again.into(), self.clock.now);
                let remaining = owned.queue.ready_count().try_into().unwrap_or(u32::MAX);
                let queue = owned.queue.def().reference();
                self.mail.hand_over(queue, from, taken, Cause::Get { remaining });
                return true;
            }
            Ok(None) if owned.queue.ready_count() > 0 => return false,
            Ok(None) => {
                owned.meters.count(Stat::GetEmpty, 1, self.clock.now);
                self.mail.answer(from, Answer::Empty);
            }
            Err(paged_out) => self.await_head(owned, paged_out),
        }
        !owned.awaits_page
    }

    pub(super) fn await_head(&mut self, owned: &mut Owned, PagedOut(page): PagedOut) {
        owned.awaits_page = true;
        self.upkeep.await_page(page, Waiter::Queue(owned.queue.def().id, None));
    }

    /// Serves waiting gets, then consumers.
    #[inline]
    pub(super) fn dispatch(&mut self, owned: &mut Owned) {
        if owned.requeued {
            owned.requeued = false;
            self.groom(owned);
        }
        if owned.waiting.is_some() {
            if owned.is_dying() {
                return;
            }
            let mut gets = owned.take_gets();
            while gets.pop_front_if(|(from, most)| self.get(owned, *from, *most)).is_some() {}
            owned.waiting =
                (!gets.is_empty()).then(|| Waiting { gets, ..Waiting::default() }.into());
        }
        if owned.awaits_page || !owned.queue.can_dispatch() {
            return;
        }
        let mut budget = DISPATCH_BUDGET;
        let Works { consumers, store, mail, clock, .. } = self;
        if owned.queue.is_stream() {
            self.serve_readers(owned, &mut budget);
        } else if let Err(paged_out) =
            owned.queue.dispatch(clock.unix_ms, consumers, store, mail, &mut budget)
        {
            self.await_head(owned, paged_out);
        }
        owned.meters.count_dealt(std::mem::take(&mut self.mail.dealt), self.clock.now);
        self.spend(DISPATCH_BUDGET - budget);
    }

    pub(super) fn dispatch_due(&mut self, owned: &mut Owned) {
        owned.due = false;
        self.dispatch(owned);
        self.groom(owned);
        self.changed(owned);
    }

    /// Notes what a change to the queue leaves to be done.
    #[inline]
    pub(super) fn changed(&mut self, owned: &mut Owned) {
        let has_rules = !owned.queue.is_plain() || owned.queue.is_between_consumers();
        let wanted = (has_rules && self.review_rules(owned))
            || owned.queue.can_dispatch()
            || owned.waiting.is_some();
        if wanted && !owned.due && !owned.awaits_page && !owned.is_dying() {
            owned.due = true;
            self.due.push_back(owned.queue.def().id);
        }
        if !owned.lingering && owned.queue.is_untidy() {
            owned.lingering = true;
            self.upkeep.watch(&mut owned.queue, self.clock.now);
        }
        self.recount(owned);
    }

    #[inline]
    fn recount(&self, owned: &mut Owned) {
        let counts = (owned.queue.ready_count(), owned.queue.unacked_count());
        self.set_counts(owned, counts);
    }

    #[inline]
    pub(super) fn set_counts(&self, owned: &mut Owned, counts: (u64, u64)) {
        let before = owned.meters.set_depth(counts, self.clock.now);
        let metrics = self.metrics();
        let ready =
            if owned.is_delay() { &metrics.messages_delayed } else { &metrics.messages_ready };
        ready.set(ready.get() + counts.0 - before.0);
        metrics.messages_unacked.set(metrics.messages_unacked.get() + counts.1 - before.1);
    }
}
