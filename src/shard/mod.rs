//! One core's queues, and the envelopes that reach them from every core.
//!
//! [`Shard`] is the owner's side: it serves requests, and answers with events. [`Channel`] is the
//! client's side, which a session of any protocol embeds: publish, consume, settle, and an outbox.
//! The two talk only through envelopes, even when they are on the same core.

mod appends;
pub mod channel;
mod deletion;
mod envelope;
mod inspection;
mod intake;
pub mod keeping;
mod mail;
mod meters;
mod outside;
mod owner;
mod policies;
mod pressure;
mod relay;
mod returns;
mod routes;
mod ruling;
mod streams;
mod upkeep;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use ahash::AHashMap;
use tokio::sync::oneshot;

pub use channel::Channel;
pub use envelope::{Answer, Asker, Event, Notice, Parcel, Question};
pub use inspection::{QueueView, READING_SLICE, VhostFigures};
pub use meters::VhostMeters;
pub use pressure::{Alarm, Charge, Conditions, Limits, Overdraft, UnfinishedPool};
pub use relay::last_death;

use crate::catalog::{Reader, Request as CatalogRequest, Router};
use crate::ids::{ChannelRef, OUTSIDE_SESSION, QueueId, RELAY_SESSION, ShardId};
use crate::metrics::{Metrics, ShardMetrics};
use crate::queue::{ConsumerTable, Packer, Queue};
use crate::store::{RecoveredQueue, Store};
use envelope::Request;
use mail::Mail;
use owner::Owned;
use relay::Relay;
use upkeep::Upkeep;

/// The time, as a turn is handed it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    /// Since the broker started. Never goes back.
    pub now: Duration,
    pub unix_ms: u64,
}

/// What the shards of one broker have in common.
#[derive(Clone)]
pub struct Common {
    pub shard_count: usize,
    pub limits: Limits,
    pub unfinished: Arc<UnfinishedPool>,
    pub metrics: Arc<Metrics>,
    /// How many shards cannot write. They share a disk, and any publisher may feed any of them.
    pub failing_stores: Arc<AtomicUsize>,
    /// Set before any shard begins to shut down.
    pub stopping: Arc<AtomicBool>,
}

pub struct Shard {
    catalog: Reader,
    queues: AHashMap<QueueId, Box<Owned>>,
    works: Works,
    router: Router,
    widest_route: usize,
    next_serial: u64,
    /// Who waits for an answer from outside the shards, by the serial of its address.
    outsiders: AHashMap<u64, oneshot::Sender<Answer>>,
}

/// All that an operation on one queue may need besides the queue.
struct Works {
    common: Common,
    clock: Clock,
    mail: Mail,
    meters: meters::Meters,
    store: Store,
    consumers: ConsumerTable,
    packer: Packer,
    upkeep: Upkeep,
    policies: policies::Policies,
    pressure: pressure::Pressure,
    relay: Relay,
    timers: ruling::Timers,
    appends: appends::Appends,
    returns: returns::Returns,
    /// Queues that can dispatch, and will once the requests in hand are served.
    due: VecDeque<QueueId>,
    /// Queues that the catalog is to be asked to drop.
    doomed: Vec<QueueId>,
    budget: usize,
}

impl Works {
    #[inline]
    fn metrics(&self) -> &ShardMetrics {
        &self.common.metrics.shards[self.mail.here().index()]
    }

    #[inline]
    fn spend(&mut self, work: usize) {
        self.budget = self.budget.saturating_sub(work);
    }

    fn is_stopping(&self) -> bool {
        self.common.stopping.load(Relaxed)
    }

    fn is_any_store_failing(&self) -> bool {
        self.common.failing_stores.load(Relaxed) > 0
    }
}

impl Shard {
    pub fn new(
        id: ShardId,
        common: Common,
        catalog: Reader,
        store: Store,
        recovered: Vec<RecoveredQueue>,
    ) -> Self {
        let snapshot = catalog.enter();
        let mut works = Works {
            mail: Mail::new(id, common.shard_count),
            common,
            clock: Clock::default(),
            meters: meters::Meters::default(),
            store,
            consumers: ConsumerTable::default(),
            packer: Packer::default(),
            upkeep: Upkeep::default(),
            policies: policies::Policies::new(&snapshot),
            pressure: pressure::Pressure::default(),
            relay: Relay::default(),
            timers: ruling::Timers::new(),
            appends: appends::Appends::default(),
            returns: returns::Returns::default(),
            due: VecDeque::new(),
            doomed: Vec::new(),
            budget: 0,
        };
        works.relay = Relay::new(works.allowance());
        let mut queues = AHashMap::new();
        let mut recovered: AHashMap<_, _> = recovered.into_iter().map(|q| (q.id, q)).collect();
        for def in snapshot.queues().filter(|def| def.shard == id) {
            let mut queue = Queue::new(policies::under_policies(def, &snapshot).0);
            let lanes = recovered.remove(&def.id).into_iter().flat_map(|content| content.lanes);
            lanes.for_each(|lane| queue.restore(lane));
            // Its timers are set in the first turn, which knows the time.
            works.due.extend((!queue.is_plain()).then_some(def.id));
            queues.insert(def.id, Owned::new(queue, &mut works));
        }
        drop(snapshot);
        let (router, outsiders) = Default::default();
        Self { catalog, queues, works, router, widest_route: 0, next_serial: 0, outsiders }
    }

    pub fn id(&self) -> ShardId {
        self.works.mail.here()
    }

    #[inline]
    pub fn clock(&self) -> Clock {
        self.works.clock
    }

    #[inline]
    pub fn metrics(&self) -> &ShardMetrics {
        self.works.metrics()
    }

    pub fn is_stopping(&self) -> bool {
        self.works.is_stopping()
    }

    pub fn store(&mut self) -> &mut Store {
        &mut self.works.store
    }

    /// The most queues that a message has been routed to since this was last asked.
    pub fn take_widest_route(&mut self) -> usize {
        std::mem::take(&mut self.widest_route)
    }

    /// Gives up memory that only saves time.
    pub fn shed_caches(&mut self) {
        self.router = Router::default();
    }

    /// An address that nothing on this shard has had before.
    pub fn new_address(&mut self, session: u32, number: u16) -> ChannelRef {
        self.next_serial += 1;
        ChannelRef { shard: self.id(), session, number, serial: self.next_serial }
    }

    pub fn begin_turn(&mut self, clock: Clock, conditions: Conditions) {
        self.follow_clock(clock);
        let metrics = &self.works.common.metrics.shards[self.id().index()];
        self.works.meters.begin_turn(metrics, clock.now);
        self.works.assess(conditions);
        self.works.store.tick(clock.now);
    }

    /// Allows so many units of work, each roughly one visit to a queue.
    pub fn set_budget(&mut self, budget: usize) {
        self.works.budget = budget;
    }

    #[inline]
    pub fn has_budget(&self) -> bool {
        self.works.budget > 0
    }

    #[inline]
    pub fn spend(&mut self, work: usize) {
        self.works.spend(work);
    }

    /// Serves requests and dispatches, while the turn's budget lasts.
    pub fn serve(&mut self) {
        self.notice_policies();
        self.hear_store();
        while self.has_budget()
            && let Some(request) = self.works.mail.next_request()
        {
            self.works.spend(1);
            match request {
                Request::Publish(publish) => self.take_in(*publish),
                Request::Queue(queue, op) => self.operate(queue, op),
                Request::Fence { from, sync } => self.works.fence(from, sync),
                Request::Dropped(queue) => self.bury(queue),
            }
        }
        self.append_some();
        // Dispatch gets a budget of its own, or a steady stream of requests could starve it.
        let left = std::mem::replace(&mut self.works.budget, owner::DISPATCH_BUDGET);
        for _ in 0..self.works.due.len() {
            let Some(id) = self.works.due.pop_front_if(|_| self.works.budget > 0) else { break };
            if let Some(owned) = self.queues.get_mut(&id) {
                self.works.follow_policies(owned, &self.catalog);
                self.works.dispatch_due(owned);
            }
        }
        self.works.budget = left.saturating_sub(owner::DISPATCH_BUDGET - self.works.budget);
        if self.works.relay.has_work() {
            self.run_relay();
        }
    }

    /// Whether [`serve`](Self::serve) or [`poll_event`](Self::poll_event) has something to do.
    pub fn has_work(&self) -> bool {
        let works = &self.works;
        works.mail.has_local()
            || !works.due.is_empty()
            || works.relay.has_work()
            || works.can_append()
    }

    /// The next event for one of this shard's channels.
    #[inline]
    pub fn poll_event(&mut self) -> Option<Event> {
        loop {
            match self.works.mail.next_event() {
                Some(Event { to, notice }) if to.session == RELAY_SESSION => {
                    self.relay_heard(to, notice)
                }
                Some(Event { to, notice }) if to.session == OUTSIDE_SESSION => {
                    self.answer_outsider(to, notice)
                }
                other => return other,
            }
        }
    }

    /// Takes in what another shard sent.
    pub fn receive(&mut self, parcel: Parcel) {
        self.works.mail.unpack(parcel, &mut self.works.store);
    }

    /// Offers each parcel that is ready to `send`, which gives it back if the ring is full.
    /// Returns whether all went.
    pub fn send_parcels(
        &mut self,
        send: impl FnMut(ShardId, Parcel) -> Result<(), Parcel>,
    ) -> bool {
        self.works.mail.send_parcels(send)
    }

    pub fn ask_catalog(&mut self, request: CatalogRequest<Asker>) {
        self.works.mail.for_catalog.push_back(request);
    }

    pub fn poll_catalog_request(&mut self) -> Option<CatalogRequest<Asker>> {
        self.works.mail.for_catalog.pop_front().or_else(|| self.works.drop_request())
    }
}
