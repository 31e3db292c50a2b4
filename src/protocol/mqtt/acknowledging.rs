//! What a client says of the messages that it is sent, and what makes QoS 2 hold across a crash.
//!
//! In a persistent session each step is on disk before the next: the message before its PUBLISH,
//! the record of its release before its removal and its PUBREL, and that removal before the record
//! is deleted. Whatever a crash keeps, the broker then repeats the right packet.

use std::collections::BTreeSet;

use super::Mqtt;
use super::flights::{Awaits, Flight};
use super::problem::{Problem, Reason};
use super::records::Record;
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
    /// The records of releases that the client has completed.
    completed: Vec<Record>,
    /// What the fence in progress will vouch for: the same two.
    fence: Option<(u64, Vec<Record>)>,
    /// The marks of messages that an earlier connection released, and may not have removed.
    spent: BTreeSet<u64>,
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
        if reason.is_failure() {
            self.stalled = false;
            let refused = self.flights.land(id, 1, Awaits::Pubrec);
            return refused.map_or(Ok(()), |flight| self.settle(flight, talk, shard));
        }
        let is_persistent = self.is_persistent();
        let reason = match self.flights.get_mut(id).map(|flight| (flight.awaits, flight)) {
            Some((Awaits::Pubrec, flight)) if is_persistent => {
                let record = Record::Released { mark: flight.mark, id };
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
        let Some(Flight { mark, .. }) = self.flights.land(id, 1, Awaits::Pubcomp) else { return };
        self.stalled = false;
        if self.is_persistent() {
            self.exactness.get_or_insert_default().completed.push(Record::Released { mark, id });
        }
    }

    pub(super) fn resume_release(&mut self, mark: u64, id: u16) {
        self.flights.push(Flight { id, count: 1, awaits: Awaits::Pubcomp, tag: None, mark });
        self.exactness.get_or_insert_default().spent.insert(mark);
    }

    pub(super) fn repeat_releases(&mut self) {
        for flight in self.flights.iter_mut() {
            put_ack(PUBREL, flight.id, Reason::SUCCESS, false, &mut self.control);
        }
    }

    /// Whether a message that is delivered again is one that the client has had for certain.
    pub(super) fn is_spent(&self, mark: u64) -> bool {
        self.exactness.as_ref().is_some_and(|exactness| exactness.spent.contains(&mark))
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
        completed.iter().for_each(|record| _ = self.changes.push(record.delete(), false));
    }

    /// For when the channel has closed, which is a fence too.
    pub(super) fn forget_completed(&mut self) {
        self.fenced();
        for record in self.exactness.take().into_iter().flat_map(|it| it.completed) {
            self.changes.push(record.delete(), false);
        }
    }
}
