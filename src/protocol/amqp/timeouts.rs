//! Closing the channel of a consumer that has held a delivery for too long.

use std::time::Duration;

use smallvec::SmallVec;

use super::channels::{AmqpChannel, State};
use super::{Peer, Phase, Session};
use crate::amqp::MethodId;
use crate::config::Config;
use crate::protocol::common::overdue;
use crate::shard::Shard;
use crate::shard::channel::Review;

/// The channels whose deliveries may time out, so that a sweep visits no others.
#[derive(Default)]
pub(super) struct Holders {
    /// In order.
    numbers: SmallVec<[u16; 8]>,
    review_at: Duration,
    /// The shard's generation of timeouts at the last sweep.
    generation: u32,
}

impl Holders {
    /// The channel may have made deliveries since the last review.
    #[inline]
    pub fn note(&mut self, number: u16) {
        self.review_at = Duration::ZERO;
        if let Err(index) = self.numbers.binary_search(&number) {
            self.numbers.insert(index, number);
        }
    }
}

impl Session {
    pub(super) fn review_deliveries(&mut self, shard: &mut Shard, config: &Config) {
        let generation = shard.timeouts_generation();
        if std::mem::replace(&mut self.holders.generation, generation) != generation {
            let holding = self.channels.iter_mut().filter(|channel| channel.core.has_unacked());
            holding.for_each(|channel| self.holders.note(channel.number()));
        }
        let Holders { numbers, review_at, .. } = &mut self.holders;
        if shard.clock().now < *review_at || !matches!(self.phase, Phase::Open) {
            return;
        }
        *review_at = Duration::MAX;
        let default = Some(config.consumer_timeout).filter(|timeout| !timeout.is_zero());
        numbers.retain(|number| {
            let Some(channel) = self.channels.get_mut(*number) else { return false };
            match channel.core.review_deliveries(default, shard) {
                Review::Clear => {}
                Review::Due(due) => {
                    *review_at = due.min(*review_at);
                    return true;
                }
                Review::Overdue(timeout) => {
                    if channel.incoming().is_some() {
                        self.admission.end_message();
                    }
                    channel.overdue = Some(timeout);
                    channel.close_if_overdue(&self.peer, shard);
                    channel.list_if_writable(&mut self.writable);
                }
            }
            false
        });
    }
}

impl AmqpChannel {
    /// A request that is under way is answered first, so that the client knows what became of it.
    #[inline]
    pub(super) fn close_if_overdue(&mut self, peer: &Peer, shard: &mut Shard) {
        if let Some(timeout) = self.overdue
            && matches!(self.state, State::Ready | State::Receiving(_) | State::Batching(_))
        {
            self.close(Some(overdue(self.number(), timeout)), MethodId::NONE, peer, shard);
        }
    }
}
