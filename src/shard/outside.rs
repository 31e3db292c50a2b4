//! Questions for a queue's owner from outside the shards, where there is no channel to answer to.

use tokio::sync::oneshot;

use super::Shard;
use super::envelope::{Answer, Notice, Op, Question};
use crate::ids::{ChannelRef, OUTSIDE_SESSION, QueueRef};

impl Shard {
    /// For the questions that hand over no message: a count, a purge or a delete.
    pub fn ask_queue(&mut self, queue: QueueRef, question: Question, to: oneshot::Sender<Answer>) {
        let from = self.new_address(OUTSIDE_SESSION, 0);
        self.outsiders.insert(from.serial, to);
        self.works.mail.operate(queue, Op::Ask { from, question });
    }

    #[cold]
    pub(super) fn answer_outsider(&mut self, to: ChannelRef, notice: Notice) {
        if let (Some(asker), Notice::Answer(answer)) = (self.outsiders.remove(&to.serial), notice) {
            _ = asker.send(answer);
        }
    }
}
