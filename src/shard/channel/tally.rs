//! Counting a channel's messages by the batch or the run: for itself, its vhost and its exchanges.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use crate::catalog::ExchangeDef;
use crate::metrics::{Meter, STAT_COUNT, Stat, Traffic};
use crate::queue::Hand;
use crate::shard::meters::ExchangeMeter;
use crate::shard::{Shard, VhostMeters};

/// An idle channel has none.
pub(super) type ChannelMeter = Option<Box<Meter<STAT_COUNT, u32>>>;

#[derive(Default)]
pub(super) struct Tally {
    pub meter: ChannelMeter,
    vhost: Option<Rc<RefCell<VhostMeters>>>,
}

impl Tally {
    /// Call before the channel does anything in the vhost.
    #[inline]
    pub fn join(&mut self, vhost: &Arc<str>, shard: &mut Shard) {
        self.vhost.get_or_insert_with(|| shard.vhost_meters(vhost));
    }

    #[inline]
    pub fn count(&mut self, stat: Stat, count: u64, shard: &Shard) {
        let (now, metrics) = (shard.clock().now, shard.metrics());
        self.meter.get_or_insert_default().at(now)[stat as usize] += count;
        if let Some(vhost) = &self.vhost {
            vhost.borrow_mut().traffic.at(now)[stat as usize] += count;
        }
        let counter = match stat {
            // The shard counts a publish as it arrives, also one that is rolled back.
            Stat::Publish => return,
            Stat::Deliver => &metrics.delivered_manual_ack,
            Stat::DeliverNoAck => &metrics.delivered_auto_ack,
            Stat::Ack => &metrics.acknowledged,
            Stat::Get => &metrics.got_manual_ack,
            Stat::GetNoAck => &metrics.got_auto_ack,
            Stat::GetEmpty => &metrics.got_nothing,
            Stat::Redeliver => &metrics.redelivered,
            Stat::Confirm => &metrics.confirmed,
            Stat::ReturnUnroutable => &metrics.unroutable_returned,
            Stat::DropUnroutable => &metrics.unroutable_dropped,
        };
        counter.add(count);
    }

    /// The first `count` messages of the hand have been written.
    #[inline]
    pub fn wrote(&mut self, stat: Stat, hand: &Hand, count: u32, again: bool, shard: &mut Shard) {
        let count = u64::from(count);
        self.count(stat, count, shard);
        shard.metrics().delivered.add(count);
        if again {
            self.count(Stat::Redeliver, count, shard);
        } else if let Some(batch) = hand.page.resident() {
            let published_ms = batch.message(hand.start).published_ms;
            let waited_ms = shard.clock().unix_ms.saturating_sub(published_ms);
            shard.latencies().deliver.record_micros(waited_ms.saturating_mul(1000), count);
        }
    }

    /// A batch of so many routed messages is being sent.
    pub fn sent(&mut self, mut census: Census, routed: u32, confirming: bool, shard: &Shard) {
        census.leave_exchange(routed, shard);
        let (count, metrics) = (u64::from(routed) + census.unrouted, shard.metrics());
        metrics.published_for_confirm.add(if confirming { count } else { 0 });
        metrics.publishers.add((count > 0 && !self.has_published()).into());
        self.count(Stat::Publish, count, shard);
    }

    pub fn has_published(&self) -> bool {
        self.meter.as_ref().is_some_and(|meter| meter.totals()[Stat::Publish as usize] > 0)
    }

    pub fn read(&self, shard: &Shard) -> Traffic {
        self.meter.as_ref().map(|meter| meter.read(shard.clock().now)).unwrap_or_default()
    }
}

/// Follows a batch as it is built, and is told only where its route changes.
#[derive(Default)]
pub(super) struct Census {
    /// The latest exchange, and the address of its definition.
    exchange: Option<(usize, ExchangeMeter)>,
    /// What its meter has yet to be told.
    publishes: u64,
    copies: u64,
    /// The batch's messages from this one on each go to `width` queues.
    from: u32,
    width: u64,
    unrouted: u64,
}

impl Census {
    /// The messages from the one at `index` on go through this exchange to so many queues.
    #[inline]
    pub fn route(&mut self, index: u32, def: &Arc<ExchangeDef>, width: usize, shard: &mut Shard) {
        let address = Arc::as_ptr(def).addr();
        if self.exchange.as_ref().is_some_and(|(latest, _)| *latest == address) {
            self.end_stretch(index);
        } else {
            self.leave_exchange(index, shard);
            self.exchange = Some((address, shard.works.meters.exchange(def)));
        }
        self.width = width as u64;
    }

    /// A message for the latest exchange matched no queue, and so is not in the batch.
    pub fn count_unrouted(&mut self) {
        self.unrouted += 1;
        self.publishes += 1;
    }

    #[inline]
    fn end_stretch(&mut self, index: u32) {
        let count = u64::from(index - std::mem::replace(&mut self.from, index));
        self.publishes += count;
        self.copies += count * self.width;
    }

    fn leave_exchange(&mut self, index: u32, shard: &Shard) {
        self.end_stretch(index);
        let (publishes, copies) = (self.publishes, self.copies);
        (self.publishes, self.copies) = (0, 0);
        shard.metrics().routed.add(copies);
        if let Some((_, meter)) = self.exchange.take() {
            let mut meter = meter.borrow_mut();
            let totals = meter.at(shard.clock().now);
            *totals = [totals[0] + publishes, totals[1] + copies];
        }
    }
}
