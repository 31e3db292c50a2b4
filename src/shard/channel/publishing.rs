//! Routing a channel's publishes into a batch, and sending it once to each shard that wants it.

use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

use super::tally::Census;
use super::{Channel, Item, Kind, is_reply_name};
use crate::amqp::{Fault, Table, split_address};
use crate::catalog::{Content, Vhost};
use crate::ids::QueueRef;
use crate::message::{BatchBuilder, Message, Notes};
use crate::metrics::Stat;
use crate::shard::Shard;
use crate::shard::routes::Routes;
use crate::store::Run;

const TARGET_BYTES: usize = 64;

/// Where a message's bytes are, and what routing needs to know beyond them.
pub struct Origin<'a> {
    /// The read buffer that it lies in. Without one, all but a body in pieces is copied.
    pub buffer: Option<&'a Bytes>,
    pub headers: Table<'a>,
    /// Its further routing keys, if it has any.
    pub copies: Option<&'a Notes<'a>>,
    pub mandatory: bool,
}

#[derive(Default)]
pub(super) struct Staging {
    builder: BatchBuilder,
    routes: Routes,
    census: Census,
    /// The latest message's route, which the next can reuse if its address begins with `prefix`.
    latest: Option<LatestRoute>,
    prefix: SmallVec<[u8; 96]>,
}

#[derive(Clone, Copy)]
struct LatestRoute {
    routed: bool,
    persistent: bool,
}

impl Staging {
    pub(super) fn len(&self) -> u32 {
        self.builder.len()
    }

    pub(super) fn restamp(&mut self, published_ms: u64) {
        self.builder.restamp(published_ms);
    }

    /// Finds the message's queues and opens a placement for it. Returns whether there are any.
    #[inline(always)]
    fn route(
        &mut self,
        message: &Message<'_>,
        origin: &Origin<'_>,
        vhost: &Vhost,
        shard: &mut Shard,
    ) -> Result<bool, Fault> {
        let persistent = message.persistent;
        if let Some(latest) = self.latest
            && origin.copies.is_none()
            && latest.persistent == persistent
            && message.address.starts_with(&self.prefix)
        {
            return Ok(latest.routed);
        }
        let content = Content { headers: origin.headers, properties: message.properties };
        self.route_anew(message.address, persistent, content, origin.copies, vhost, shard)
    }

    #[inline(never)]
    fn route_anew(
        &mut self,
        address: &[u8],
        persistent: bool,
        content: Content<'_>,
        copies: Option<&Notes<'_>>,
        vhost: &Vhost,
        shard: &mut Shard,
    ) -> Result<bool, Fault> {
        self.latest = None;
        let (name, key) = split_address(address);
        let exchange = vhost.find_exchange(name)?;
        exchange.def().check_publishable()?;
        let route = match copies {
            None => vhost.route(exchange, key, content, &mut shard.router),
            Some(copies) => {
                let keys = std::iter::once(key).chain(copies.keys());
                vhost.route_keys(exchange, keys, content, &mut shard.router)
            }
        };
        shard.widest_route = shard.widest_route.max(route.queues.len());
        let routed = !route.queues.is_empty();
        if !route.uses_headers && copies.is_none() {
            // Both parts begin with their length, so a prefix match is an exact one.
            let decisive = if route.uses_key { address.len() } else { 1 + name.len() };
            self.prefix.clear();
            self.prefix.extend_from_slice(&address[..decisive]);
            self.latest = Some(LatestRoute { routed, persistent });
        }
        if routed {
            self.routes.open(self.builder.len(), route.queues, persistent);
        }
        let width = route.queues.len();
        self.census.route(self.builder.len(), exchange.def(), width, shard);
        let work = width + 2 * shard.router.take_steps();
        shard.works.spend(work / 16);
        Ok(routed)
    }

    #[inline(always)]
    fn push(&mut self, message: Message<'_>, buffer: Option<&Bytes>) {
        match buffer {
            Some(buffer) => self.builder.push_shared(buffer, message),
            None => self.builder.push_assembled(message),
        };
        self.routes.extend();
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.builder.is_full() || self.routes.is_full()
    }

    #[inline]
    fn weight(&self) -> usize {
        self.builder.weight() + self.routes.targets.len() * TARGET_BYTES
    }
}

impl Channel {
    /// Whether there are publishes that [`flush`](Self::flush) has yet to send.
    #[inline]
    pub fn has_staged(&self) -> bool {
        self.staging.is_some()
    }

    /// Routes a message and adds it to the channel's batch.
    #[inline(always)]
    pub fn publish(
        &mut self,
        message: Message<'_>,
        origin: Origin<'_>,
        vhost: &Vhost,
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        let staging = match &mut self.staging {
            Some(staging) => staging,
            None => {
                self.tally.join(vhost.name(), shard);
                let staging = self.staging.insert(Box::default());
                staging.builder.reserve(self.tickets.batch_size_hint);
                staging
            }
        };
        let weight_before = staging.weight();
        let routed = staging.route(&message, &origin, vhost, shard)?;
        if routed {
            // A transaction may stay open, so it must not keep whole read buffers alive.
            staging.push(message, origin.buffer.filter(|_| self.transaction.is_none()));
        }
        let (growth, full) = (staging.weight() - weight_before, staging.is_full());
        self.tickets.count_publish();
        shard.metrics().published.add(1);
        if !routed {
            self.unroutable(message, origin.mandatory, shard)?;
        }
        if self.transaction.is_some() {
            return self.hold_for_commit(growth, full, shard);
        }
        if full {
            self.flush(shard);
        }
        Ok(())
    }

    /// Adds a copy of a message for these queues, whatever its address says. It pushes no other
    /// message out of them.
    pub fn publish_to(&mut self, message: Message<'_>, queues: &[QueueRef], shard: &mut Shard) {
        let staging = self.staging.get_or_insert_default();
        (staging.latest, staging.routes.must_fit) = (None, true);
        staging.routes.open(staging.builder.len(), queues, message.persistent);
        staging.push(message, None);
        self.tickets.count_publish();
        shard.metrics().published.add(1);
        if staging.is_full() {
            self.flush(shard);
        }
    }

    #[cold]
    fn unroutable(
        &mut self,
        message: Message<'_>,
        mandatory: bool,
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        self.tickets.count_unrouted();
        self.staging.iter_mut().for_each(|staging| staging.census.count_unrouted());
        // As in RabbitMQ, a reply that comes too late is not returned.
        if let ([], key) = split_address(message.address)
            && is_reply_name(key)
        {
            shard.metrics().replies_dropped.add(1);
            return Ok(());
        }
        if !mandatory {
            self.tally.count(Stat::DropUnroutable, 1, shard);
            return Ok(());
        }
        self.tally.count(Stat::ReturnUnroutable, 1, shard);
        let mut builder = BatchBuilder::default();
        builder.push_assembled(message);
        let page = shard.works.store.admit(Arc::new(builder.finish()), false);
        let item = Item::Messages(Run { page, start: 0, count: 1, seq: 0 }.into(), Kind::Returned);
        match &mut self.transaction {
            Some(transaction) => transaction.hold_return(item, message.weight(), shard),
            None => {
                self.push(item);
                Ok(())
            }
        }
    }

    /// Sends what has been published. Call it before asking anything, and when the input runs out.
    pub fn flush(&mut self, shard: &mut Shard) {
        if self.transaction.is_some() {
            // The catalog may change before the next publish.
            if let Some(staging) = &mut self.staging {
                staging.latest = None;
            }
        } else if let Some(staging) = self.staging.take() {
            self.send(*staging, shard);
        }
    }

    pub(super) fn send(&mut self, mut staging: Staging, shard: &mut Shard) {
        let weight = staging.weight();
        self.tickets.batch_size_hint = staging.builder.len() as usize;
        self.tally.sent(staging.census, staging.builder.len(), self.is_confirming(), shard);
        let (ticket, batch) = (self.tickets.next_number(), staging.builder.finish());
        let shards = shard.works.mail.publish(self.address, ticket, batch, staging.routes);
        self.tickets.issue(shards, weight, true, shard.clock().now);
        self.confirm_finished(shard);
    }
}
