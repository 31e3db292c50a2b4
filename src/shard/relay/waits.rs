//! Answers that wait for letters to arrive.

use smallvec::SmallVec;

use super::Relay;
use crate::ids::{ChannelRef, QueueId};
use crate::shard::Works;
use crate::shard::envelope::{Answer, Notice};

pub(in crate::shard) enum Wait {
    /// Until the letters that these queues had made by that serial number are dealt with.
    Fence { from: ChannelRef, sync: bool, queues: SmallVec<[QueueId; 2]>, serial: u64 },
    /// A dying queue holds the only durable copy of its letters, so it is dropped after the last.
    Drop(QueueId),
    /// A publisher that overflows a queue faster than its letters leave is slowed to their pace.
    Receipt { queue: QueueId, to: ChannelRef, sync: bool, notice: Notice },
}

impl Relay {
    fn oldest(&self, queue: QueueId) -> Option<u64> {
        self.lines.get(&queue)?.oldest()
    }

    fn is_over(&self, wait: &Wait) -> bool {
        match wait {
            Wait::Fence { queues, serial, .. } => {
                queues.iter().all(|queue| self.oldest(*queue).is_none_or(|oldest| oldest > *serial))
            }
            Wait::Drop(queue) => self.oldest(*queue).is_none(),
            Wait::Receipt { queue, .. } => !self.is_congested(*queue),
        }
    }
}

impl Works {
    /// A fence vouches for the rejections before it, whose messages must have left their queues.
    pub(in crate::shard) fn fence(&mut self, from: ChannelRef, sync: bool) {
        let relay = &mut self.relay;
        relay.settling.retain(|queue| {
            relay
                .lines
                .get(queue)
                .is_some_and(|l| l.oldest().is_some_and(|o| o <= l.latest_settled))
        });
        let (queues, serial) = (relay.settling.iter().copied().collect(), relay.serial);
        self.wait_for_letters(Wait::Fence { from, sync, queues, serial });
    }

    pub(in crate::shard) fn wait_for_letters(&mut self, wait: Wait) {
        // Letters stay put while a disk is failing, and it may take a deletion to mend that.
        if self.relay.is_over(&wait) || self.is_any_store_failing() {
            match wait {
                Wait::Fence { from, sync, .. } => {
                    self.answer_when(sync, from, Notice::Answer(Answer::Fenced));
                }
                Wait::Drop(queue) => self.doomed.push(queue),
                Wait::Receipt { to, sync, notice, .. } => self.answer_when(sync, to, notice),
            }
        } else {
            self.relay.waits.push(wait);
        }
    }

    pub(super) fn review_waits(&mut self) {
        for wait in std::mem::take(&mut self.relay.waits) {
            self.wait_for_letters(wait);
        }
    }
}
