//! What a channel tells an operator of itself and its consumers.

use super::Channel;
use crate::amqp::TableBuf;
use crate::ids::QueueRef;
use crate::metrics::Traffic;
use crate::queue::ConsumerKey;
use crate::shard::Shard;

pub struct ChannelFigures {
    pub traffic: Traffic,
    pub consumers: usize,
    /// Zero is unlimited.
    pub shared_prefetch: u16,
    pub unacked: u64,
    /// Publishes that are still to be confirmed, if confirms are on.
    pub unconfirmed: Option<u64>,
    /// The publishes and the acknowledgements of the open transaction, if it has transactions.
    pub uncommitted: Option<(u64, u64)>,
    /// Whether it has to wait for its queues before it may publish more.
    pub throttled: bool,
}

pub struct ConsumerFigures {
    pub label: String,
    pub queue: QueueRef,
    pub key: ConsumerKey,
    pub no_ack: bool,
    pub exclusive: bool,
    /// Zero is unlimited.
    pub prefetch: u16,
    pub arguments: TableBuf,
}

impl Channel {
    pub fn figures(&self, shard: &Shard) -> ChannelFigures {
        let staged = self.staging.as_deref();
        ChannelFigures {
            traffic: self.tally.read(shard),
            consumers: self.subscriptions.slots.len(),
            shared_prefetch: self.subscriptions.shared_limit(),
            unacked: self.ledger.unacked.len(),
            unconfirmed: self.tickets.unconfirmed_count(),
            uncommitted: self.transaction.as_ref().map(|it| it.uncommitted(staged)),
            throttled: !self.has_credit(),
        }
    }

    /// Its consumers are in slots below this, with gaps.
    pub fn consumer_slots(&self) -> u32 {
        self.subscriptions.slots.capacity() as u32
    }

    pub fn consumer_figures(&self, slot: u32) -> Option<ConsumerFigures> {
        let subscription = self.subscriptions.slots.get(slot as usize)?;
        Some(ConsumerFigures {
            label: String::from_utf8_lossy(&subscription.label).into_owned(),
            queue: subscription.queue,
            key: subscription.consumer(),
            no_ack: subscription.no_ack,
            exclusive: subscription.exclusive,
            prefetch: subscription.prefetch,
            arguments: subscription.arguments.as_deref().cloned().unwrap_or_default(),
        })
    }
}
