//! The shard's dealings with its store: answers that wait for the disk, loads, checkpoints, and
//! copying out messages that linger.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use ahash::AHashMap;

use super::envelope::{Answer, Notice};
use super::{Shard, Works};
use crate::amqp::{Fault, ReplyCode};
use crate::ids::{ChannelRef, QueueId};
use crate::queue::{ConsumerKey, Queue, threshold};
use crate::store::{Barrier, Event as StoreEvent, Page, PageId};

/// How long a message may keep its read buffer alive, normally and when memory is short.
const LINGER: Duration = Duration::from_secs(1);
const LINGER_UNDER_PRESSURE: Duration = Duration::from_millis(20);

/// Messages copied, and runs restated, in one turn.
const TIDY_BUDGET: usize = threshold(16_384);
const CHECKPOINT_BUDGET: usize = threshold(2048);

pub(super) const UNREADABLE_RETRY: Duration = Duration::from_secs(5);

pub(super) enum Waiter {
    /// The whole queue, or one reader of a stream.
    Queue(QueueId, Option<ConsumerKey>),
    Channel(ChannelRef),
}

struct Lingering {
    since: Duration,
    queue: QueueId,
}

/// What is left to restate: whole queues, and where the last of them has got to.
struct Checkpoint {
    queues: Vec<QueueId>,
    from_seq: u64,
}

#[derive(Default)]
pub(super) struct Upkeep {
    syncing: VecDeque<(Barrier, ChannelRef, Notice)>,
    /// Receipts for publishes, held back while paging is behind. That stops their publishers.
    pub withheld: Vec<(ChannelRef, Notice)>,
    loading: AHashMap<PageId, (Rc<Page>, Vec<Waiter>)>,
    unreadable: VecDeque<(Duration, QueueId, Option<ConsumerKey>)>,
    lingering: VecDeque<Lingering>,
    checkpoint: Option<Checkpoint>,
}

impl Upkeep {
    pub fn await_page(&mut self, page: Rc<Page>, waiter: Waiter) {
        self.loading.entry(page.id()).or_insert_with(|| (page, Vec::new())).1.push(waiter);
    }

    pub fn watch(&mut self, queue: &mut Queue, now: Duration) {
        queue.mark_for_tidying();
        self.lingering.push_back(Lingering { since: now, queue: queue.def().id });
    }
}

impl Works {
    /// Sends a notice now or, with `sync`, once all that is recorded so far is safely on disk.
    pub(super) fn answer_when(&mut self, sync: bool, to: ChannelRef, notice: Notice) {
        if sync {
            let barrier = match notice {
                Notice::Stored { .. } => self.store.barrier(),
                _ => self.store.removal_barrier(),
            };
            self.upkeep.syncing.push_back((barrier, to, notice));
        } else {
            self.mail.notify(to, notice);
        }
    }

    fn answer_through(&mut self, barrier: Barrier, synced: bool) {
        while let Some((_, to, notice)) =
            self.upkeep.syncing.pop_front_if(|(at, ..)| *at <= barrier)
        {
            let notice = match notice {
                notice if synced => notice,
                Notice::Stored { ticket, refused, .. } => {
                    Notice::Stored { ticket, ok: false, refused }
                }
                _ => {
                    Notice::Answer(Answer::Refused(disk_fault("the journal could not be written")))
                }
            };
            self.mail.notify(to, notice);
        }
    }

    fn linger(&self) -> Duration {
        if self.pressure.evicting { LINGER_UNDER_PRESSURE } else { LINGER }
    }
}

fn disk_fault(text: impl Into<String>) -> Box<Fault> {
    Box::new(Fault::new(ReplyCode::InternalError, text))
}

impl Shard {
    pub(super) fn hear_store(&mut self) {
        while let Some(event) = self.works.store.poll_event() {
            match event {
                StoreEvent::Synced(barrier) => self.pass_barrier(barrier, true),
                StoreEvent::Failed(barrier) => self.pass_barrier(barrier, false),
                StoreEvent::Loaded(page) => self.end_wait(page, None),
                StoreEvent::Unreadable { page, error } => {
                    self.end_wait(page, Some(error.to_string()))
                }
            }
        }
        let works = &mut self.works;
        if !works.upkeep.withheld.is_empty() && !works.is_behind(true) {
            works.upkeep.withheld.drain(..).for_each(|(to, notice)| works.mail.notify(to, notice));
        }
    }

    fn pass_barrier(&mut self, barrier: Barrier, synced: bool) {
        self.commit_appends(barrier, synced);
        self.works.answer_through(barrier, synced);
    }

    fn end_wait(&mut self, page: PageId, error: Option<String>) {
        let Some((_, waiters)) = self.works.upkeep.loading.remove(&page) else { return };
        let fault =
            || disk_fault("a message could not be read from disk; the broker's log has more");
        for waiter in waiters {
            match (waiter, &error) {
                (Waiter::Channel(to), None) => self.works.mail.notify(to, Notice::Loaded(Ok(()))),
                (Waiter::Channel(to), Some(error)) => {
                    tracing::error!(error, "could not read messages that are being delivered");
                    self.works.mail.notify(to, Notice::Loaded(Err(fault())));
                }
                (Waiter::Queue(id, reader), None) => self.retry_head(id, reader),
                (Waiter::Queue(id, reader), Some(error)) => {
                    let Some(owned) = self.queues.get_mut(&id) else { continue };
                    let def = owned.queue.def();
                    tracing::error!(
                        vhost = ?def.vhost, queue = ?def.name, error,
                        "a queue is stopped at messages that cannot be read; \
                         stop the broker and run `shardmq salvage` to keep the rest"
                    );
                    for (from, _) in owned.take_gets() {
                        self.works.mail.answer(from, Answer::Refused(fault()));
                    }
                    let retry_at = self.works.clock.now + UNREADABLE_RETRY;
                    self.works.upkeep.unreadable.push_back((retry_at, id, reader));
                }
            }
        }
    }

    fn retry_head(&mut self, id: QueueId, reader: Option<ConsumerKey>) {
        if let Some(owned) = self.queues.get_mut(&id) {
            owned.awaits_page = false;
            reader.into_iter().for_each(|key| owned.queue.resume(key, &mut self.works.consumers));
            self.works.follow_policies(owned, &self.catalog);
            // Any number of readers can wait for one page, so the rest are served as they are due.
            if reader.is_none() || self.works.budget > 0 {
                self.works.dispatch(owned);
                self.works.groom(owned);
            }
            self.works.changed(owned);
        }
    }

    /// Does a slice of the background work. Call it once a turn, after the sockets are written.
    pub fn keep_up(&mut self) {
        let now = self.works.clock.now;
        while let Some((_, id, reader)) =
            self.works.upkeep.unreadable.pop_front_if(|it| it.0 <= now)
        {
            self.retry_head(id, reader);
        }
        self.works.return_some();
        self.retry_appends();
        self.sweep_policies();
        self.fire_timers();
        self.retry_letters();
        self.tidy();
        self.works.relieve_pressure();
        self.checkpoint();
        self.hear_store();
    }

    fn tidy(&mut self) {
        let works = &mut self.works;
        let (now, linger, mut work) = (works.clock.now, works.linger(), 0);
        while work < TIDY_BUDGET
            && !works.store.is_failing()
            && let Some(entry) = works.upkeep.lingering.pop_front_if(|e| e.since + linger <= now)
        {
            let Some(owned) = self.queues.get_mut(&entry.queue) else { continue };
            work += 16 + owned.queue.tidy(&mut works.packer, &mut works.store);
            owned.lingering = false;
            works.changed(owned);
        }
    }

    fn checkpoint(&mut self) {
        let Works { upkeep, store, .. } = &mut self.works;
        if upkeep.checkpoint.is_none() && store.wants_checkpoint() {
            store.begin_checkpoint();
            let stored = self.queues.iter().filter(|(_, owned)| owned.queue.has_stored_messages());
            let mut queues: Vec<_> = stored.map(|(id, _)| *id).collect();
            queues.sort_unstable();
            upkeep.checkpoint = Some(Checkpoint { queues, from_seq: 0 });
        }
        let Some(checkpoint) = &mut upkeep.checkpoint else { return };
        let mut budget = CHECKPOINT_BUDGET;
        while let Some(id) = checkpoint.queues.last() {
            let owned = self.queues.get(id);
            match owned
                .and_then(|owned| owned.queue.restate(checkpoint.from_seq, &mut budget, store))
            {
                Some(seq) => return checkpoint.from_seq = seq,
                None => checkpoint.from_seq = 0,
            }
            checkpoint.queues.pop();
        }
        upkeep.checkpoint = None;
        store.end_checkpoint();
    }

    /// When [`keep_up`](Self::keep_up) next has something to do.
    pub fn next_deadline(&self) -> Option<Duration> {
        let Works { upkeep, store, clock, timers, relay, .. } = &self.works;
        let busy = upkeep.checkpoint.is_some()
            || store.wants_checkpoint()
            || self.works.policies.is_sweeping()
            || !self.works.returns.is_empty();
        [
            busy.then_some(clock.now),
            (upkeep.lingering.front().filter(|_| !store.is_failing()))
                .map(|entry| entry.since + self.works.linger()),
            upkeep.unreadable.front().map(|(at, ..)| *at),
            self.works.appends.retry_at,
            timers.first().map(|(at, _)| *at),
            relay.next_deadline(),
            self.works.pressure_deadline(),
            store.next_deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Records what has been delivered, and closes the store. Nothing may be served afterwards.
    pub fn shut_down(&mut self) {
        self.append_all();
        while self.works.upkeep.checkpoint.is_some() {
            self.checkpoint();
        }
        for owned in self.queues.values().filter(|owned| owned.queue.has_stored_messages()) {
            owned.queue.record_delivered(&mut self.works.store);
        }
        self.works.store.shut_down();
    }
}
