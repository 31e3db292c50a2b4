//! What the threads of a run have in common: the phase, the clock, the totals and the window.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use mio::Waker;

use crate::check::Ledger;
use crate::plan::Plan;

/// A refill of the window is worth its write once it leads to this many deliveries.
const REFILL_DELIVERIES: u64 = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Running,
    /// Publishers stop, and stalled consumers read.
    Draining,
    Closing,
    Aborted,
}

struct Sleeper {
    waker: Waker,
    /// Whether the worker waits for room in the window.
    starved: AtomicBool,
}

pub struct Shared {
    epoch: Instant,
    pub warmup_ns: u64,
    phase: AtomicU8,
    sleepers: Vec<Sleeper>,
    window: u64,
    /// The last messages, which stay in the first queue and take no room in the window.
    kept: u64,
    refill: u64,
    /// Deliveries of one message to the consumers that are not stalled.
    pub live_copies: u64,
    pub published: AtomicU64,
    /// By a confirm or a commit.
    pub confirmed: AtomicU64,
    /// By a nack that was expected.
    pub refused: AtomicU64,
    pub delivered: AtomicU64,
    pub delivered_to_stalled: AtomicU64,
    /// Workers whose publishers will send no more and wait for no reply.
    pub settled_workers: AtomicU64,
    pub closed_connections: AtomicU64,
    /// When a message was last published, confirmed or delivered.
    pub last_traffic_ns: AtomicU64,
    /// Time that workers spent polling for the moment of a paced publish.
    pub spun_ns: AtomicU64,
    ledger: Mutex<Ledger>,
}

impl Shared {
    /// Starts the clock.
    pub fn new(plan: &Plan, wakers: Vec<Waker>) -> Self {
        let workload = &plan.workload;
        let bounded = workload.window > 0 && workload.consumes();
        let window = if bounded { workload.window.into() } else { u64::MAX / 2 };
        let live_copies = plan.copies() - u64::from(workload.stalled);
        let sleeper = |waker| Sleeper { waker, starved: AtomicBool::new(false) };
        Self {
            ledger: Mutex::new(Ledger::new(plan)),
            warmup_ns: if workload.is_timed() { workload.warmup.as_nanos() as u64 } else { 0 },
            phase: AtomicU8::new(Phase::Running as u8),
            sleepers: wakers.into_iter().map(sleeper).collect(),
            window,
            kept: workload.features.kept().unwrap_or(0),
            refill: window.div_ceil(4).min(REFILL_DELIVERIES.div_ceil(live_copies)),
            live_copies,
            published: AtomicU64::new(0),
            confirmed: AtomicU64::new(0),
            refused: AtomicU64::new(0),
            delivered: AtomicU64::new(0),
            delivered_to_stalled: AtomicU64::new(0),
            settled_workers: AtomicU64::new(0),
            closed_connections: AtomicU64::new(0),
            last_traffic_ns: AtomicU64::new(0),
            spun_ns: AtomicU64::new(0),
            epoch: Instant::now(),
        }
    }

    #[inline]
    pub fn now_ns(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    pub fn phase(&self) -> Phase {
        use Phase::*;
        [Running, Draining, Closing, Aborted][usize::from(self.phase.load(SeqCst))]
    }

    /// Moves on to `phase`, unless the run is past it.
    pub fn enter(&self, phase: Phase) {
        self.phase.fetch_max(phase as u8, SeqCst);
        self.sleepers.iter().for_each(Sleeper::wake);
    }

    /// Ends the run. Only the first error is kept, since the others follow from it.
    pub fn abort(&self, error: anyhow::Error) {
        if self.phase.swap(Phase::Aborted as u8, SeqCst) != Phase::Aborted as u8 {
            self.ledger().faults.add_error(error);
        }
        self.enter(Phase::Aborted);
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Once this is true, the totals of the publishers are final.
    pub fn have_publishers_settled(&self) -> bool {
        self.settled_workers.load(SeqCst) == self.sleepers.len() as u64
    }

    /// How many of these messages are to be delivered.
    pub fn deliverable(&self, published: u64) -> u64 {
        published.saturating_sub(self.kept + self.refused.load(SeqCst))
    }

    fn room(&self, published: u64) -> u64 {
        let received = self.delivered.load(SeqCst) / self.live_copies;
        (self.window + received).saturating_sub(self.deliverable(published))
    }

    /// Takes room in the window for up to `wanted` messages, or for exactly that many if `whole`.
    /// If it gets none, the worker is woken when there may be some.
    pub fn claim(&self, worker: usize, wanted: u64, whole: bool) -> u64 {
        let least = if whole { wanted } else { wanted.min(self.refill) };
        // Raised before the totals are read, so a delivery is either counted here or sees the flag.
        let starved = &self.sleepers[worker].starved;
        starved.store(true, SeqCst);
        let mut granted = 0;
        let claimed = self.published.fetch_update(Relaxed, Relaxed, |published| {
            granted = self.room(published).min(wanted);
            (granted >= least).then_some(published + granted)
        });
        if claimed.is_err() {
            return 0;
        }
        starved.store(false, Relaxed);
        granted
    }

    /// Returns the room of messages that a worker has received.
    pub fn release(&self, worker: usize, deliveries: u64) {
        self.delivered.fetch_add(deliveries, SeqCst);
        for (index, sleeper) in self.sleepers.iter().enumerate() {
            if index != worker
                && sleeper.starved.load(SeqCst)
                && self.room(self.published.load(Relaxed)) >= self.refill
                && sleeper.starved.swap(false, SeqCst)
            {
                sleeper.wake();
            }
        }
    }
}

impl Sleeper {
    fn wake(&self) {
        self.waker.wake().expect("an eventfd that is open accepts a write");
    }
}
