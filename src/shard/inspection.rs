//! Reading a shard's figures for an operator, a slice at a time.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::owner::Owned;
use super::{Shard, VhostMeters};
use crate::catalog::ExchangeDef;
use crate::ids::QueueId;
use crate::metrics::{Latencies, Reading, Readings, SERIES_COUNT, Traffic};
use crate::queue::{
    Appetite, BodyBytes, ConsumerKey, ConsumerTable, Room, StreamExtent, Subscriber,
};

/// The most things that one reading visits. A visit is a few cache misses.
pub const READING_SLICE: usize = 2048;

/// A queue at this moment.
pub struct QueueView<'a> {
    owned: &'a Owned,
    consumers: &'a ConsumerTable,
    now: Duration,
    work: &'a Cell<usize>,
}

impl QueueView<'_> {
    /// Messages that are ready, and unacknowledged.
    pub fn depth(&self) -> [Reading; 2] {
        self.owned.meters.read_depth(self.now)
    }

    pub fn traffic(&self) -> Traffic {
        self.owned.meters.read_traffic(self.now)
    }

    pub fn body_bytes(&self) -> BodyBytes {
        let mut work = self.work.get();
        let bytes = self.owned.queue.body_bytes(&mut work);
        self.work.set(work);
        bytes
    }

    pub fn room(&self) -> Option<Room> {
        self.owned.queue.room()
    }

    /// `None` unless it is a stream.
    pub fn extent(&self) -> Option<StreamExtent> {
        self.owned.queue.extent()
    }

    pub fn consumer_count(&self) -> u32 {
        self.owned.queue.consumer_count()
    }

    /// One slice of its consumers, from the one at `position`.
    pub fn subscribers(&self, position: usize) -> Vec<Subscriber> {
        self.owned.queue.subscribers(position, self.consumers).take(READING_SLICE).collect()
    }

    /// Its exclusive consumer, or its single active one.
    pub fn sole_consumer(&self) -> Option<(ConsumerKey, Subscriber)> {
        self.owned.queue.sole_consumer(self.consumers)
    }

    pub fn appetite(&self) -> Appetite {
        self.owned.queue.appetite(self.consumers)
    }

    pub fn is_dying(&self) -> bool {
        self.owned.is_dying()
    }
}

/// A vhost's totals, or one shard's part of them.
#[derive(Clone, Copy, Default)]
pub struct VhostFigures {
    pub traffic: Traffic,
    /// Messages that are ready, and unacknowledged.
    pub depth: Readings<2>,
    /// Received, and sent.
    pub octets: Readings<2>,
}

impl std::ops::AddAssign for VhostFigures {
    fn add_assign(&mut self, other: Self) {
        self.traffic += other.traffic;
        self.depth += other.depth;
        self.octets += other.octets;
    }
}

impl Shard {
    /// Reads as many of these queues as make a slice, and at least the first. One that has not been
    /// used yet, or is gone, reads as the default.
    pub fn read_queues<T: Default>(
        &mut self,
        ids: &[QueueId],
        read: impl Fn(&QueueView<'_>) -> T,
    ) -> Vec<T> {
        self.notice_policies();
        let (work, now) = (Cell::new(0), self.clock().now);
        let ids = ids.iter().take_while(|_| work.replace(work.get() + 1) < READING_SLICE);
        ids.map(|id| {
            let Some(owned) = self.queues.get_mut(id) else { return T::default() };
            if self.works.is_outdated(owned) {
                let derivation = self.works.follow_policies(owned, &self.catalog);
                let ready = owned.queue.ready_count();
                self.works.groom(owned);
                self.works.changed(owned);
                let dropped = (ready - owned.queue.ready_count()) as usize;
                work.set(work.get() + derivation + dropped / 4);
            }
            read(&QueueView { owned, consumers: &self.works.consumers, now, work: &work })
        })
        .collect()
    }

    /// What this shard's channels have published to an exchange, and what that put in queues.
    pub fn read_exchange(&self, def: &Arc<ExchangeDef>) -> Readings<2> {
        self.works.meters.read_exchange(def, self.clock().now)
    }

    pub fn read_vhost(&self, name: &str) -> VhostFigures {
        let Some(meters) = self.works.meters.vhosts.get(name) else { return Default::default() };
        let (VhostMeters { traffic, depth, octets }, now) = (&*meters.borrow(), self.clock().now);
        VhostFigures {
            traffic: traffic.read(now),
            depth: depth.read(now),
            octets: octets.read(now),
        }
    }

    /// Its metrics with their rates, in the order of [`SHARD_SERIES`](crate::metrics::SHARD_SERIES).
    pub fn read_series(&mut self) -> Readings<SERIES_COUNT> {
        let metrics = &self.works.common.metrics.shards[self.id().index()];
        self.works.meters.read_series(metrics, self.works.clock.now)
    }

    #[inline]
    pub fn latencies(&mut self) -> &mut Latencies {
        &mut self.works.meters.latencies
    }

    /// Lets a new vhost of the same name start from nothing.
    pub fn forget_deleted_vhosts(&mut self) {
        self.works.meters.forget_deleted_vhosts(&self.catalog.enter());
    }

    /// Where this shard counts for a vhost.
    pub fn vhost_meters(&mut self, name: &Arc<str>) -> Rc<RefCell<VhostMeters>> {
        self.works.meters.vhost(name)
    }
}
