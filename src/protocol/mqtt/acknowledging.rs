//! What a client says of the messages that it is sent, and what makes QoS 2 hold across a crash.
//!
//! In a persistent session each step is on disk before the next: the message before its PUBLISH,
//! the record of its release before its removal and its PUBREL, and that removal before the record
//! is deleted. Whatever a crash keeps, the broker then repeats the right packet.
//!
//! A message can also be removed in the middle of its exchange. Its identifier is then released all
//! the same, or the client would take the next message that has it for a repeat.

use std::collections::{BTreeMap, BTreeSet};

use super::Mqtt;
use super::flights::{Awaits, Flight, Flights};
use super::problem::{Problem, Reason};
use super::records::{Exchange, Record};
use super::wire::{PUBREL, put_ack};
use crate::protocol::common::Conversation;
use crate::queue::Outcome;
use crate::shard::Shard;

/// What only a persistent session with QoS 2 needs.
#[derive(Default)]
pub struct Exactness {
    /// The messages before this delivery tag are known to be on disk.
    synced_below: u64,
    wants_fence: bool,
    /// Those whose records can go once the removal of their messages is on disk.
    completed: Vec<Exchange>,
    /// What the fence in progress will vouch for: the same two.
    fence: Option<(u64, Vec<Exchange>)>,
    earlier: Option<Earlier>,
}

/// What earlier connections have left open with the session's own queue. It matters until the queue
/// delivers a message for the first time, since all that it has to repeat comes before that.
#[derive(Default)]
struct Earlier {
    /// The marks of the messages that were sent and have not come again, by identifier.
    begun: BTreeMap<u16, u64>,
    /// The marks of those that the client has taken, and that may not have been removed.
    spent: BTreeSet<u64>,
    /// Those of the latter whose PUBCOMP has come.
    completed: Vec<Exchange>,
}

impl Exchange {
    pub fn flight(self, awaits: Awaits) -> Flight {
        Flight { id: self.id, count: 1, awaits, tag: None, mark: self.mark }
    }
}

/// Rises from one message of a queue to the next, and differs even if sequence numbers start afresh.
pub fn mark(published_ms: u64, seq: u64) -> u64 {
    published_ms << 20 | seq & 0xF_FFFF
}

impl Mqtt {
    /// PUBACKs for `count` identifiers from `id` on. Any that was not awaited is ignored.
    #[inline]
    pub(super) fn acknowledged(
        &mut self,
        id: u16,
        count: u32,
        talk: &mut Conversation,
        shard: &mut Shard,
    ) -> Result<(), Problem> {
        let mut done = 0;
        while done < count {
            match self.flights.land(id + done as u16, count - done, Awaits::Puback) {
                Some(flight) => {
                    self.settle(flight, talk, shard)?;
                    done += u32::from(flight.count);
                }
                None => done += 1,
            }
        }
        self.stalled = false;
        Ok(())
    }

    #[inline]
    fn settle(
        &mut self,
        flight: Flight,
        talk: &mut Conversation,
        shard: &mut Shard,
    ) -> Result<(), Problem> {
        if let Some(tag) = flight.tag {
            let tags = tag..tag + u64::from(flight.count);
            talk.channel.settle_each(tags, Outcome::Acknowledged, shard)?;
        }
        if let Some(retained) = &mut self.retained {
            retained.forget(flight.id);
        }
        Ok(())
    }

    /// A PUBREC.
    pub(super) fn received(
        &mut self,
        id: u16,
        reason: Reason,
        talk: &mut Conversation,
        shard: &mut Shard,
    ) -> Result<(), Problem> {
        // The client may answer what an earlier connection sent it.
        if let Some(earlier) = self.earlier()
            && let Some(mark) = earlier.begun.remove(&id)
        {
            earlier.spent.insert(mark);
            self.flights.push(Exchange { mark, id }.flight(Awaits::Pubrec));
        }
        if reason.is_failure() {
            let Some(refused) = self.flights.land(id, 1, Awaits::Pubrec) else { return Ok(()) };
            self.end_exchange(Exchange { mark: refused.mark, id });
            return self.settle(refused, talk, shard);
        }
        let is_persistent = self.is_persistent();
        let reason = match self.flights.get_mut(id).map(|flight| (flight.awaits, flight)) {
            Some((Awaits::Pubrec, flight)) if is_persistent => {
                let record = Record::Released(Exchange { mark: flight.mark, id });
                flight.awaits = Awaits::Record(self.changes.push(record.put(), true));
                // The record stands for it from here on.
                self.retained.iter_mut().for_each(|retained| retained.forget(id));
                return Ok(());
            }
            Some((Awaits::Record(_), _)) => return Ok(()),
            Some((Awaits::Pubrec, flight)) => {
                flight.awaits = Awaits::Pubcomp;
                let flight = *flight;
                self.settle(flight, talk, shard)?;
                Reason::SUCCESS
            }
            Some((Awaits::Pubcomp, _)) => Reason::SUCCESS,
            Some((Awaits::Puback, _)) | None => Reason::PACKET_ID_NOT_FOUND,
        };
        put_ack(PUBREL, id, reason, self.speaker.v5, &mut self.control);
        Ok(())
    }

    pub(super) fn release_recorded(
        &mut self,
        talk: &mut Conversation,
        shard: &mut Shard,
    ) -> Result<(), Problem> {
        // A closed channel has given the messages back, and the next connection will release them.
        for flight in self.flights.iter_mut() {
            if flight.awaits == Awaits::Record(self.changes.answered) && !talk.is_ending() {
                flight.awaits = Awaits::Pubcomp;
                if let Some(tag) = flight.tag {
                    talk.channel.settle(tag, false, Outcome::Acknowledged, shard)?;
                }
                put_ack(PUBREL, flight.id, Reason::SUCCESS, false, &mut self.control);
            }
        }
        Ok(())
    }

    /// A PUBCOMP.
    pub(super) fn completed(&mut self, id: u16) {
        if let Some(Flight { mark, .. }) = self.flights.land(id, 1, Awaits::Pubcomp) {
            self.end_exchange(Exchange { mark, id });
        }
    }

    fn end_exchange(&mut self, exchange: Exchange) {
        self.stalled = false;
        if let Some(earlier) = self.earlier().filter(|it| it.spent.contains(&exchange.mark)) {
            earlier.completed.push(exchange);
            self.changes.push(Record::Spent(exchange).put(), false);
        } else if self.is_persistent() {
            self.exactness.get_or_insert_default().completed.push(exchange);
        }
    }

    /// Follows the writing of a PUBLISH that needs an answer.
    #[inline]
    pub(super) fn launch(&mut self, flight: Flight) {
        let Flight { id, mark, awaits, .. } = flight;
        self.flights.push(flight);
        if awaits == Awaits::Pubrec {
            self.earlier().into_iter().for_each(|earlier| _ = earlier.begun.remove(&id));
            if self.is_persistent() {
                self.changes.push(Record::Begun(Exchange { mark, id }).put(), false);
            }
        }
    }

    fn earlier(&mut self) -> Option<&mut Earlier> {
        self.exactness.as_mut()?.earlier.as_mut()
    }

    /// Takes up a record of an exchange, after that of the retained messages.
    pub(super) fn resume_exchange(&mut self, record: &Record) {
        let earlier = self.exactness.get_or_insert_default().earlier.get_or_insert_default();
        match *record {
            Record::Begun(it) if Flights::is_own(it.id) => _ = earlier.begun.insert(it.id, it.mark),
            Record::Begun(it) if self.retained.as_ref().is_some_and(|all| all.repeats(it)) => {}
            Record::Begun(it) | Record::Released(it) => {
                earlier.spent.extend(Flights::is_own(it.id).then_some(it.mark));
                self.flights.push(it.flight(Awaits::Pubcomp));
            }
            Record::Spent(it) => {
                earlier.spent.insert(it.mark);
                earlier.completed.push(it);
            }
            _ => {}
        }
    }

    /// The session's own queue has nothing more to repeat.
    #[inline]
    pub(super) fn conclude_earlier(&mut self) {
        if let Some(exactness) = &mut self.exactness
            && let Some(Earlier { begun, completed, .. }) = exactness.earlier.take()
        {
            exactness.completed.extend(completed);
            begun.into_iter().for_each(|(id, mark)| self.release_removed(Exchange { mark, id }));
        }
    }

    /// The mark of the message that an earlier connection sent at QoS 2 under this identifier.
    pub(super) fn begun_as(&self, id: u16) -> Option<u64> {
        self.exactness.as_ref()?.earlier.as_ref()?.begun.get(&id).copied()
    }

    /// Its identifier is in use until the client has answered.
    pub(super) fn release_removed(&mut self, exchange: Exchange) {
        self.earlier().into_iter().for_each(|earlier| _ = earlier.begun.remove(&exchange.id));
        self.flights.push(exchange.flight(Awaits::Pubcomp));
        put_ack(PUBREL, exchange.id, Reason::SUCCESS, false, &mut self.control);
    }

    pub(super) fn repeat_releases(&mut self) {
        for flight in self.flights.iter_mut() {
            put_ack(PUBREL, flight.id, Reason::SUCCESS, false, &mut self.control);
        }
    }

    /// Whether a message that is delivered again is one that the client has had for certain.
    pub(super) fn is_spent(&self, mark: u64) -> bool {
        let earlier = self.exactness.as_ref().and_then(|exactness| exactness.earlier.as_ref());
        earlier.is_some_and(|earlier| earlier.spent.contains(&mark))
    }

    /// Whether the message with this tag is on disk. If a crash lost it after its PUBLISH, another
    /// would get its identifier, and the client would take that one for a repeat.
    pub(super) fn is_synced(&mut self, tag: u64) -> bool {
        let exactness = self.exactness.get_or_insert_default();
        let is_synced = tag < exactness.synced_below;
        exactness.wants_fence |= !is_synced && exactness.fence.is_none();
        is_synced
    }

    #[inline]
    pub(super) fn fence_if_due(&mut self, talk: &mut Conversation, shard: &mut Shard) {
        if let Some(exactness) = &mut self.exactness
            && (exactness.wants_fence || !exactness.completed.is_empty())
            && self.job.is_none()
            && !talk.channel.has_questions()
        {
            exactness.wants_fence = false;
            let completed = std::mem::take(&mut exactness.completed);
            exactness.fence = Some((talk.channel.tag_after_outbox(), completed));
            talk.channel.fence(shard);
            if !talk.channel.has_questions() {
                self.fenced();
            }
        }
    }

    pub(super) fn fenced(&mut self) {
        let Some(exactness) = &mut self.exactness else { return };
        let Some((synced_below, completed)) = exactness.fence.take() else { return };
        (exactness.synced_below, self.stalled) = (synced_below, false);
        self.forget(completed);
    }

    fn forget(&mut self, exchanges: Vec<Exchange>) {
        for exchange in exchanges {
            self.changes.push(Record::Spent(exchange).delete(), false);
        }
    }

    /// For when the channel has closed, which is a fence too.
    pub(super) fn forget_completed(&mut self) {
        self.fenced();
        self.exactness.take().into_iter().for_each(|exactness| self.forget(exactness.completed));
    }
}
