//! The shard's side of streams: serving their readers, retention, and what they refuse.

use super::Works;
use super::envelope::{Answer, Question};
use super::owner::{DISPATCH_BUDGET, Owned};
use super::upkeep::Waiter;
use crate::amqp::{Fault, ReplyCode};
use crate::queue::Queue;

/// The answer to a question that would take messages out of a stream.
pub(super) fn refusal(queue: &Queue, question: &Question) -> Option<Answer> {
    let method = match question {
        Question::Get(_) if queue.is_stream() => "basic.get",
        Question::Purge if queue.is_stream() => "queue.purge",
        _ => return None,
    };
    let text = format!("{method} not supported by stream queues {}", queue.def().describe());
    Some(Answer::Refused(Fault::new(ReplyCode::NotImplemented, text).into()))
}

impl Works {
    pub(super) fn serve_readers(&mut self, owned: &mut Owned, budget: &mut usize) {
        let Works { consumers, store, mail, upkeep, .. } = self;
        let id = owned.queue.def().id;
        owned.queue.serve_readers(consumers, store, mail, budget, |reader, page| {
            upkeep.await_page(page, Waiter::Queue(id, Some(reader)))
        });
    }

    pub(super) fn trim(&mut self, owned: &mut Owned) {
        let mut budget = DISPATCH_BUDGET;
        let dropped = owned.queue.tend_stream(
            self.clock.unix_ms,
            &mut self.packer,
            &mut self.store,
            &mut budget,
        );
        self.metrics().retention_dropped.add(dropped);
        self.spend(DISPATCH_BUDGET - budget);
    }
}
