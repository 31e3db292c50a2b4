//! What a shard counts for each queue, exchange and vhost. Only its own thread touches these.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ahash::AHashMap;

use crate::catalog::{ExchangeDef, Snapshot};
use crate::metrics::{
    Latencies, Meter, Reading, Readings, SERIES_COUNT, STAT_COUNT, ShardMetrics, Stat, Traffic,
};

/// A shard's part in a vhost.
#[derive(Default)]
pub struct VhostMeters {
    pub(super) traffic: Meter<STAT_COUNT>,
    /// Messages that are ready, and unacknowledged.
    pub(super) depth: Meter<2>,
    /// Received, and sent.
    pub octets: Meter<2>,
}

/// Publishes to an exchange, and the copies of them that went to queues.
pub(super) type ExchangeMeter = Rc<RefCell<Meter<2>>>;

#[derive(Default)]
pub(super) struct Meters {
    pub vhosts: AHashMap<Arc<str>, Rc<RefCell<VhostMeters>>>,
    /// By the address of the definition, which the weak reference keeps from being reused.
    exchanges: AHashMap<usize, (Weak<ExchangeDef>, ExchangeMeter)>,
    /// How many were left when the deleted ones were last dropped.
    exchanges_kept: usize,
    /// Gives rates to the shard's [`ShardMetrics`].
    series: Meter<SERIES_COUNT>,
    pub latencies: Latencies,
}

impl Meters {
    pub fn vhost(&mut self, name: &Arc<str>) -> Rc<RefCell<VhostMeters>> {
        self.vhosts.entry(name.clone()).or_default().clone()
    }

    pub fn forget_deleted_vhosts(&mut self, catalog: &Snapshot) {
        self.vhosts.retain(|name, _| catalog.vhost(name).is_some());
    }

    pub fn exchange(&mut self, def: &Arc<ExchangeDef>) -> ExchangeMeter {
        if self.exchanges.len() > 2 * self.exchanges_kept + 64 {
            self.exchanges.retain(|_, (def, _)| def.strong_count() > 0);
            self.exchanges_kept = self.exchanges.len();
        }
        let entry = self.exchanges.entry(Arc::as_ptr(def).addr());
        entry.or_insert_with(|| (Arc::downgrade(def), Rc::default())).1.clone()
    }

    pub fn read_exchange(&self, def: &Arc<ExchangeDef>, now: Duration) -> Readings<2> {
        let entry = self.exchanges.get(&Arc::as_ptr(def).addr());
        entry.map(|(_, meter)| meter.borrow().read(now)).unwrap_or_default()
    }

    #[inline]
    pub fn begin_turn(&mut self, metrics: &ShardMetrics, now: Duration) {
        if self.series.is_behind(now) {
            self.series.mirror(metrics.values(), now);
        }
    }

    pub fn read_series(&mut self, metrics: &ShardMetrics, now: Duration) -> Readings<SERIES_COUNT> {
        self.series.mirror(metrics.values(), now);
        self.series.read(now)
    }
}

/// The first so many of [`Stat`] are those that most queues see. The next so many are the others.
const USUAL_STATS: usize = Stat::Ack as usize + 1;
const RARE_STATS: usize = Stat::Redeliver as usize + 1 - USUAL_STATS;

/// Small, since every subscriber of a fan-out has one.
pub(super) struct QueueMeters {
    /// A queue that has had no message has none.
    own: Option<Box<OwnMeters>>,
    /// A hidden queue is in no vhost's totals.
    vhost: Option<Rc<RefCell<VhostMeters>>>,
}

#[derive(Default)]
struct OwnMeters {
    /// Ready and unacknowledged messages as the gauges last saw them, and then the usual stats.
    usual: Meter<{ 2 + USUAL_STATS }, u32>,
    rare: Option<Box<Meter<RARE_STATS, u32>>>,
}

impl QueueMeters {
    pub fn new(vhost: Option<Rc<RefCell<VhostMeters>>>) -> Self {
        Self { own: None, vhost }
    }

    /// Whether operators see the queue.
    pub fn is_listed(&self) -> bool {
        self.vhost.is_some()
    }

    #[inline]
    pub fn count(&mut self, stat: Stat, count: u64, now: Duration) {
        if count == 0 {
            return;
        }
        let own = self.own.get_or_insert_default();
        match (stat as usize).checked_sub(USUAL_STATS) {
            None => own.usual.at(now)[2 + stat as usize] += count,
            Some(index) => own.rare.get_or_insert_default().at(now)[index] += count,
        }
    }

    #[inline]
    pub fn count_dealt(&mut self, dealt: Dealt, now: Duration) {
        self.count(Stat::Deliver, dealt.to_settle, now);
        self.count(Stat::DeliverNoAck, dealt.no_ack, now);
        self.count(Stat::Redeliver, dealt.redelivered, now);
    }

    /// Notes how many messages are ready and unacknowledged, and returns how many were.
    #[inline]
    pub fn set_depth(&mut self, (ready, unacked): (u64, u64), now: Duration) -> (u64, u64) {
        if self.own.is_none() && ready + unacked == 0 {
            return (0, 0);
        }
        let totals = self.own.get_or_insert_default().usual.at(now);
        let before = (totals[0], totals[1]);
        (totals[0], totals[1]) = (ready, unacked);
        if let Some(vhost) = &self.vhost {
            let mut vhost = vhost.borrow_mut();
            let depth = vhost.depth.at(now);
            *depth = [depth[0] + ready - before.0, depth[1] + unacked - before.1];
        }
        before
    }

    pub fn read_depth(&self, now: Duration) -> [Reading; 2] {
        let Some(own) = &self.own else { return Default::default() };
        let [ready, unacked, ..] = own.usual.read(now).0;
        [ready, unacked]
    }

    pub fn read_traffic(&self, now: Duration) -> Traffic {
        let mut traffic = Traffic::default();
        let Some(own) = &self.own else { return traffic };
        traffic.0[..USUAL_STATS].copy_from_slice(&own.usual.read(now).0[2..]);
        if let Some(rare) = &own.rare {
            traffic.0[USUAL_STATS..][..RARE_STATS].copy_from_slice(&rare.read(now).0);
        }
        traffic
    }
}

/// The messages that one round of dispatch handed to consumers.
#[derive(Default)]
pub(super) struct Dealt {
    to_settle: u64,
    no_ack: u64,
    redelivered: u64,
}

impl Dealt {
    #[inline]
    pub fn add(&mut self, count: u32, no_ack: bool, redelivered: bool) {
        *if no_ack { &mut self.no_ack } else { &mut self.to_settle } += u64::from(count);
        self.redelivered += if redelivered { count.into() } else { 0 };
    }
}
