//! Giving back all that a channel held, a slice in each turn, when that is too much for one.

use std::collections::VecDeque;

use super::Works;
use super::envelope::Request;
use crate::ids::{ChannelRef, QueueRef, ShardId};
use crate::queue::{ConsumerKey, Outcome, Seqs, threshold};

/// Unbroken ranges of messages. It leaves their queues' owners time for others.
const SLICE: usize = threshold(2048);

/// Messages, with their queue and the consumer that they went to.
type Held = (QueueRef, Option<ConsumerKey>, Seqs);

struct Return {
    from: ChannelRef,
    held: Box<dyn Iterator<Item = Held>>,
    /// What the channel has asked since, which must find the messages back in their queues.
    behind: Vec<(ShardId, Request)>,
}

#[derive(Default)]
pub(super) struct Returns(VecDeque<Return>);

impl Returns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn begin(&mut self, from: ChannelRef, held: impl Iterator<Item = Held> + 'static) {
        self.0.push_back(Return { from, held: Box::new(held), behind: Vec::new() });
    }
}

impl Works {
    /// Sends a channel's question or fence after all that it has given back.
    pub(super) fn request_for(&mut self, from: ChannelRef, to: ShardId, request: Request) {
        match self.returns.0.iter_mut().rfind(|it| it.from == from) {
            Some(last) => last.behind.push((to, request)),
            None => self.mail.request(to, request),
        }
    }

    pub(super) fn return_some(&mut self) {
        let mut work = 0;
        while let Some(first) = self.returns.0.front_mut().filter(|_| work < SLICE) {
            if let Some((queue, consumer, seqs)) = first.held.next() {
                self.mail.settle(queue, consumer, seqs, Outcome::Requeued);
                work += seqs.range_count();
            } else {
                first.behind.drain(..).for_each(|(to, request)| self.mail.request(to, request));
                self.returns.0.pop_front();
            }
        }
    }
}
