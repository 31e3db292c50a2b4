//! The broker's figures, as plain data. A [`Counter`] has one writer, and any thread may read it.
//! A [`Meter`] or a [`Latency`] belongs to one shard, which has to be asked.

mod latency;
mod meter;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub use latency::{Latencies, Latency};
pub use meter::{Meter, Reading, Readings, STAT_COUNT, Stat, Traffic};

/// A figure that only one thread writes, so that an update is a plain load and store rather than
/// a locked instruction. A second writer would lose updates.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    /// Wraps, so a total stays right when one shard counts a thing in and another counts it out.
    #[inline]
    pub fn sub(&self, amount: u64) {
        self.set(self.get().wrapping_sub(amount));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Goes up and down.
    Gauge,
    /// Only grows while the process runs.
    Counter,
}

/// Describes one field of [`ShardMetrics`].
pub struct Series {
    pub name: &'static str,
    pub help: &'static str,
    pub kind: Kind,
    /// What RabbitMQ calls the sum over all shards, if it has a series with that meaning.
    pub rabbitmq_name: Option<&'static str>,
    pub of: fn(&ShardMetrics) -> &Counter,
}

macro_rules! shard_metrics {
    (@option) => { None };
    (@option $name:literal) => { Some($name) };
    ($(#[doc = $help:literal] $name:ident: $kind:ident $(= $rabbitmq_name:literal)?,)+) => {
        /// What one shard counts. Aligned to two cache lines, which processors fetch as a pair.
        #[derive(Debug, Default)]
        #[repr(align(128))]
        pub struct ShardMetrics {
            $(#[doc = $help] pub $name: Counter,)+
        }

        pub static SHARD_SERIES: &[Series] = &[$(Series {
            name: stringify!($name),
            help: $help.trim_ascii(),
            kind: Kind::$kind,
            rabbitmq_name: shard_metrics!(@option $($rabbitmq_name)?),
            of: |shard| &shard.$name,
        },)+];
    };
}

shard_metrics! {
    /// Open connections
    connections: Gauge = "rabbitmq_connections",
    /// Open channels
    channels: Gauge = "rabbitmq_channels",
    /// Active consumers
    consumers: Gauge = "rabbitmq_consumers",
    /// Open channels that have published
    publishers: Gauge = "rabbitmq_global_publishers",
    /// Queues that exist
    queues: Gauge = "rabbitmq_queues",
    /// Messages waiting for a consumer
    messages_ready: Gauge = "rabbitmq_queue_messages_ready",
    /// Messages delivered and not yet acknowledged
    messages_unacked: Gauge = "rabbitmq_queue_messages_unacked",
    /// Messages waiting in delayed exchanges
    messages_delayed: Gauge,
    /// Dead letters that their target queues have yet to take
    messages_dead_lettering: Gauge,
    /// Connections opened
    connections_opened: Counter = "rabbitmq_connections_opened_total",
    /// Connections closed
    connections_closed: Counter = "rabbitmq_connections_closed_total",
    /// Channels opened
    channels_opened: Counter = "rabbitmq_channels_opened_total",
    /// Channels closed
    channels_closed: Counter = "rabbitmq_channels_closed_total",
    /// Declarations of queues by clients, whether or not the queue existed
    queues_declared: Counter = "rabbitmq_queues_declared_total",
    /// Queues created
    queues_created: Counter = "rabbitmq_queues_created_total",
    /// Queues deleted
    queues_deleted: Counter = "rabbitmq_queues_deleted_total",
    /// Messages received from publishers
    published: Counter = "rabbitmq_global_messages_received_total",
    /// Messages received from publishers that expect a confirm
    published_for_confirm: Counter = "rabbitmq_global_messages_received_confirm_total",
    /// Published messages routed to queues, once for each queue
    routed: Counter = "rabbitmq_global_messages_routed_total",
    /// Messages confirmed to publishers
    confirmed: Counter = "rabbitmq_global_messages_confirmed_total",
    /// Messages that matched no queue and were dropped
    unroutable_dropped: Counter = "rabbitmq_global_messages_unroutable_dropped_total",
    /// Mandatory messages that matched no queue and were returned
    unroutable_returned: Counter = "rabbitmq_global_messages_unroutable_returned_total",
    /// Direct replies dropped because their requester was gone
    replies_dropped: Counter,
    /// Messages delivered to consumers
    delivered: Counter = "rabbitmq_global_messages_delivered_total",
    /// Messages delivered to consumers that acknowledge
    delivered_manual_ack: Counter = "rabbitmq_global_messages_delivered_consume_manual_ack_total",
    /// Messages delivered to consumers that do not acknowledge
    delivered_auto_ack: Counter = "rabbitmq_global_messages_delivered_consume_auto_ack_total",
    /// Messages fetched by a get, to be acknowledged
    got_manual_ack: Counter = "rabbitmq_global_messages_delivered_get_manual_ack_total",
    /// Messages fetched by a get, not to be acknowledged
    got_auto_ack: Counter = "rabbitmq_global_messages_delivered_get_auto_ack_total",
    /// Gets that found their queue empty
    got_nothing: Counter = "rabbitmq_global_messages_get_empty_total",
    /// Deliveries of messages that had been delivered before
    redelivered: Counter = "rabbitmq_global_messages_redelivered_total",
    /// Messages acknowledged by consumers
    acknowledged: Counter = "rabbitmq_global_messages_acknowledged_total",
    /// Messages rejected without requeueing
    rejected: Counter = "rabbitmq_global_messages_dead_lettered_rejected_total",
    /// Messages whose time to live ran out
    expired: Counter = "rabbitmq_global_messages_dead_lettered_expired_total",
    /// Messages pushed out by a length limit
    overflowed: Counter = "rabbitmq_global_messages_dead_lettered_maxlen_total",
    /// Messages given back more often than their queue's delivery limit
    poisoned: Counter = "rabbitmq_global_messages_dead_lettered_delivery_limit_total",
    /// Dead letters that their target queues have answered for
    dead_lettered: Counter = "rabbitmq_global_messages_dead_lettered_confirmed_total",
    /// Rejected messages dropped for want of a dead-letter exchange
    rejected_dropped: Counter,
    /// Expired messages dropped for want of a dead-letter exchange
    expired_dropped: Counter,
    /// Messages over a length limit dropped for want of a dead-letter exchange
    overflowed_dropped: Counter,
    /// Messages over a delivery limit dropped for want of a dead-letter exchange
    poisoned_dropped: Counter,
    /// Dead letters dropped because they matched no queue
    dead_letter_unroutable_dropped: Counter,
    /// Dead letters dropped because they would have gone round for ever
    dead_letter_loop_dropped: Counter,
    /// Dead letters and delayed messages dropped because their target was full
    dead_letter_refused_dropped: Counter,
    /// Publishes and dead letters that a full queue turned away
    refused: Counter,
    /// Messages that went with their queue when it was deleted
    deleted: Counter,
    /// Messages removed by a purge
    purged: Counter,
    /// Messages that a stream dropped for their age or its size
    retention_dropped: Counter,
    /// Reads from client sockets
    socket_reads: Counter,
    /// Writes to client sockets
    socket_writes: Counter,
    /// Turns of the event loop
    turns: Counter,
    /// Time spent in turns, and so neither asleep nor polling
    busy_nanoseconds: Counter,
}

pub const SERIES_COUNT: usize = SHARD_SERIES.len();

impl ShardMetrics {
    /// In the order of [`SHARD_SERIES`].
    pub fn values(&self) -> [u64; SERIES_COUNT] {
        std::array::from_fn(|index| (SHARD_SERIES[index].of)(self).get())
    }
}

/// What has come of the logins that went to the directory.
#[derive(Debug, Default)]
pub struct LdapMetrics {
    pub accepted: Counter,
    /// Those of the accepted that the cache answered.
    pub cached: Counter,
    pub refused: Counter,
    /// No server gave an answer.
    pub failed: Counter,
    /// Users who lost rights while they were logged in.
    pub withdrawn: Counter,
}

#[derive(Debug)]
pub struct Metrics {
    pub shards: Box<[ShardMetrics]>,
    /// In bytes.
    pub memory_limit: Counter,
    /// Bytes free on the data folder's disk.
    pub disk_free: Counter,
    /// 1 while raised, otherwise 0.
    pub memory_alarm: Counter,
    /// 1 while raised, otherwise 0.
    pub disk_alarm: Counter,
}

impl Metrics {
    pub fn new(shard_count: usize) -> Self {
        Self {
            shards: (0..shard_count).map(|_| ShardMetrics::default()).collect(),
            memory_limit: Counter::default(),
            disk_free: Counter::default(),
            memory_alarm: Counter::default(),
            disk_alarm: Counter::default(),
        }
    }

    /// The sum over all shards. They are read one after another, so a gauge that is moving
    /// between them can add up to less than nothing, which is reported as zero.
    pub fn total(&self, of: impl Fn(&ShardMetrics) -> &Counter) -> u64 {
        let sum = self.shards.iter().map(|shard| of(shard).get()).fold(0, u64::wrapping_add);
        sum.cast_signed().max(0).cast_unsigned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_total_is_right_whichever_shard_counts_a_thing_out() {
        let metrics = Metrics::new(2);
        metrics.shards[1].consumers.sub(2);
        assert_eq!(metrics.total(|shard| &shard.consumers), 0);
        metrics.shards[0].consumers.add(5);
        assert_eq!(metrics.total(|shard| &shard.consumers), 3);
    }
}
