//! The end of a queue: its owner asks the catalog to drop it, and holds questions back meanwhile.

use super::envelope::{Answer, Asker, Notice, Request};
use super::owner::{Owned, Waiting};
use super::relay::Wait;
use super::{Shard, Works};
use crate::amqp::{Fault, ReplyCode};
use crate::catalog::{Command, Reply, Request as CatalogRequest};
use crate::ids::{ChannelRef, ConnectionId, QueueId};

impl Works {
    pub(super) fn delete(
        &mut self,
        owned: &mut Owned,
        from: ChannelRef,
        if_unused: bool,
        if_empty: bool,
    ) {
        let obstacle = if if_empty && owned.queue.message_count() > 0 {
            "not empty"
        } else if if_unused && owned.queue.consumer_count() > 0 {
            "in use"
        } else {
            return self.doom(owned).deleter = Some(from);
        };
        let text = format!("{} {obstacle}", owned.queue.def().describe());
        self.mail
            .answer(from, Answer::Refused(Fault::new(ReplyCode::PreconditionFailed, text).into()));
    }

    pub(super) fn doom<'q>(&mut self, owned: &'q mut Owned) -> &'q mut Waiting {
        self.collect_letters(owned);
        self.wait_for_letters(Wait::Drop(owned.queue.def().id));
        let waiting = owned.waiting.get_or_insert_default();
        waiting.dying = true;
        waiting
    }

    pub(super) fn drop_request(&mut self) -> Option<CatalogRequest<Asker>> {
        // A request each, so that a transient queue never waits for a durable one's commit.
        let queue = self.doomed.pop()?;
        Some(CatalogRequest {
            vhost: Default::default(),
            shard: self.mail.here(),
            connection: ConnectionId(0),
            commands: vec![Command::DropQueues(vec![queue])],
            token: Asker::Owner(queue),
        })
    }
}

impl Shard {
    /// The catalog has dropped these queues of ours.
    pub fn queues_dropped(&mut self, queues: Vec<QueueId>) {
        let here = self.id();
        queues.into_iter().for_each(|queue| self.works.mail.request(here, Request::Dropped(queue)));
    }

    pub fn catalog_replied(&mut self, asker: Asker, reply: Reply) {
        match (asker, reply) {
            (Asker::Channel(to), reply) => {
                self.works.mail.answer(to, Answer::Catalog(reply.into()))
            }
            (Asker::Outside(to), reply) => _ = to.send(reply),
            (Asker::Owner(_), Ok(_)) => {}
            (Asker::Owner(queue), Err(refusal)) => self.reprieve(queue, &refusal.fault),
        }
    }

    pub(super) fn bury(&mut self, id: QueueId) {
        let Some(mut owned) = self.queues.remove(&id) else { return };
        let works = &mut self.works;
        works.spend(4);
        works.disarm(&owned);
        let message_count = owned.queue.message_count();
        let lost = message_count + works.drop_parked(&mut owned);
        works.metrics().deleted.add(lost);
        works.metrics().queues.sub(owned.meters.is_listed().into());
        works.metrics().queues_deleted.add(owned.meters.is_listed().into());
        works.set_counts(&mut owned, (0, 0));
        let Owned { queue, waiting, .. } = *owned;
        let Waiting { gets, deleter, parked, .. } = *waiting.unwrap_or_default();
        if let Some(deleter) = deleter {
            works.mail.answer(deleter, Answer::Deleted(message_count));
        }
        // Second, because some clients raise an error for a cancel that comes during their delete.
        for to in queue.into_subscribers(&mut works.consumers) {
            works.mail.notify(to.channel, Notice::Ended { subscription: to.subscription });
        }
        for asker in gets.iter().map(|get| get.0).chain(parked.iter().map(|asked| asked.0)) {
            works.mail.answer(asker, Answer::Gone);
        }
        works.metrics().consumers.set(works.consumers.len() as u64);
    }

    /// The catalog could not drop a dying queue, so it lives on.
    fn reprieve(&mut self, id: QueueId, fault: &Fault) {
        let Some(owned) = self.queues.get_mut(&id) else { return };
        let Some(waiting) = &mut owned.waiting else { return };
        tracing::warn!(queue = ?owned.queue.def().name, %fault, "could not delete a queue");
        waiting.dying = false;
        if let Some(deleter) = waiting.deleter.take() {
            self.works.mail.answer(deleter, Answer::Refused(fault.clone().into()));
        }
        for (from, question) in std::mem::take(&mut waiting.parked) {
            self.works.ask(owned, from, question);
        }
        self.works.renew_lease(owned);
        self.works.changed(owned);
    }
}
