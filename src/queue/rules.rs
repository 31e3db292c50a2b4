//! The path of a queue whose messages do more than wait their turn: they expire, overflow, overtake
//! each other, are counted or are dead-lettered. A plain queue has no [`Rules`], and never comes here.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::delay::Schedule;
use super::expiry::{Expiry, NEVER, Verdict, deadline_ms};
use super::lanes::Lanes;
use super::limits::{ReturnedBytes, Room};
use super::messages::{Head, Messages, Size};
use super::quorum::{self, Quorum};
use super::{Letter, PagedOut, Reason, Taken, threshold};
use crate::amqp::Properties;
use crate::catalog::{MQTT_SESSION_PREFIX, Overflow, QueueDef, QueueKind, QueueSettings};
use crate::message::{Batch, Message};
use crate::store::{Page, Run, Store};

/// The most messages that enter at once. One round of dispatch can offer them all to consumers
/// before any expires or overflows.
const ARRIVAL_STEP: usize = threshold(2048);

/// Above every priority. Persistent messages that are refused and dead-lettered pass through it, so
/// that they are stored: they may be another queue's letters, whose only copy this then is.
const REFUSED_LANE: u16 = 256;

pub(super) struct Rules {
    pub def: Arc<QueueDef>,
    pub expiry: Expiry,
    pub returned_bytes: ReturnedBytes,
    pub quorum: Option<Quorum>,
    pub schedule: Schedule,
    /// Those that the shard has yet to collect.
    pub letters: VecDeque<Letter>,
    /// Messages that are held only until their letters are dealt with.
    pub departing: u64,
}

/// What became of this many leading messages of an arrival.
pub enum Admitted {
    Taken(u32),
    Refused(u32),
}

impl Rules {
    pub fn new(def: &Arc<QueueDef>) -> Box<Self> {
        Box::new(Self {
            def: def.clone(),
            expiry: Expiry::default(),
            returned_bytes: ReturnedBytes::default(),
            quorum: (def.settings().kind == QueueKind::Quorum).then(Quorum::default),
            schedule: Schedule::default(),
            letters: VecDeque::new(),
            departing: 0,
        })
    }

    pub fn are_needed(settings: &QueueSettings) -> bool {
        settings.kind != QueueKind::Classic
            || settings.max_priority > 0
            || settings.dead_letter.is_some()
            || settings.is_limited()
            || settings.message_ttl_ms.or(settings.expires_ms).is_some()
    }

    fn settings(&self) -> &QueueSettings {
        self.def.settings()
    }

    pub fn is_delay(&self) -> bool {
        matches!(self.settings().kind, QueueKind::Delay { .. })
    }

    fn lane_for(&self, message: &Message<'_>) -> u16 {
        let top = self.settings().max_priority;
        if top == 0 && self.quorum.is_none() {
            return 0;
        }
        let properties = Properties::try_parse(message.properties);
        let priority = properties.and_then(|properties| properties.priority).unwrap_or(0);
        if self.quorum.is_some() { quorum::lane_for(priority) } else { priority.min(top).into() }
    }

    /// The lane whose turn it is, and for how many messages.
    fn next_lane<'l>(&self, lanes: &'l Lanes) -> (&'l Messages, u32) {
        match self.quorum.as_ref().map(|quorum| quorum.next_lane(lanes)) {
            // A damaged journal can give a quorum queue other lanes than its two.
            Some((lane, most)) if lane.ready_count() > 0 => (lane, most),
            _ => (lanes.iter().rfind(|l| l.ready_count() > 0).unwrap_or(&lanes.first), u32::MAX),
        }
    }

    pub fn room(&self, lanes: &Lanes) -> Room {
        let insistent = self.settings().dead_letter.as_ref().is_some_and(|to| to.insistent);
        let others = if insistent { self.departing } else { 0 };
        Room::of(self.settings(), lanes, &self.returned_bytes, others)
    }

    /// The room, if heads are to be dropped for want of it.
    fn overdrawn(&self, lanes: &Lanes) -> Option<Room> {
        let drops = self.settings().overflow == Overflow::DropHead;
        drops.then(|| self.room(lanes)).filter(|room| room.is_exceeded())
    }

    /// When [`Ruled::groom`] next has something to do.
    pub fn next_look_ms(&self, lanes: &Lanes) -> u64 {
        if self.is_delay() {
            return self.schedule.next_look_ms();
        } else if !self.returned_bytes.is_exact()
            || self.overdrawn(lanes).is_some()
            || lanes.get(REFUSED_LANE).is_some_and(Messages::has_fresh)
        {
            return 0;
        }
        let ttl_ms = self.settings().message_ttl_ms;
        let next = self.next_lane(lanes).0.peek();
        next.map_or(NEVER, |(seq, page)| self.expiry.next_look_ms(seq, page, ttl_ms))
    }

    pub fn post(&mut self, run: Run, reason: Reason) {
        self.departing += u64::from(run.count);
        Letter::new(run, reason).append_to(&mut self.letters);
    }

    /// These messages have left the queue.
    pub fn note_removed(&mut self, seqs: Range<u64>) {
        if let Some(quorum) = &mut self.quorum {
            quorum.forget(seqs);
        }
    }

    pub fn note_purge(&mut self) {
        self.returned_bytes = ReturnedBytes::default();
        self.quorum.iter_mut().for_each(Quorum::note_purge);
    }

    pub fn end_arrival(&mut self) {
        self.expiry.arriving = 0..0;
    }
}

/// A queue's messages together with its rules.
pub(super) struct Ruled<'q> {
    pub lanes: &'q mut Lanes,
    pub rules: &'q mut Rules,
}

impl Ruled<'_> {
    pub fn admit(
        &mut self,
        page: &Rc<Page>,
        batch: &Batch,
        range: Range<u32>,
        store: &mut Store,
    ) -> Admitted {
        if self.rules.is_delay() {
            self.file(page, batch, range.clone(), None, store);
            return Admitted::Taken(range.len() as u32);
        }
        let rules = &mut *self.rules;
        let overflow = rules.settings().overflow;
        let (limited, ttl_ms) = (rules.settings().is_limited(), rules.settings().message_ttl_ms);
        let drops = overflow == Overflow::DropHead;
        rules.expiry.is_uneven |= page.may_expire();
        let minds_room = limited && (!drops || rules.expiry.is_uneven);
        let mut room = minds_room.then(|| rules.room(self.lanes));
        let mut fits = |m: &Message<'_>| room.as_mut().is_none_or(|room| room.claim(m.body.len()));
        let messages = || batch.messages(range.clone()).take(ARRIVAL_STEP);
        let lane = rules.lane_for(&batch.message(range.start));
        // What expires makes room, so the next arrival waits if this one has no time to live, or
        // if the head that it pushes out may uncover one that has expired.
        let mut is_last = false;
        let together = messages().take_while(|message| {
            if is_last || rules.lane_for(message) != lane {
                return false;
            }
            let fits = fits(message);
            is_last = limited && (!fits || deadline_ms(message, ttl_ms) == 0);
            fits || drops
        });
        let count = together.count() as u32;
        if count == 0 {
            let count = messages().take_while(|message| !fits(message)).count() as u32;
            let is_safe = rules.def.is_stored() && page.is_durable();
            let passes_on = overflow == Overflow::RejectPublishDlx;
            if passes_on && is_safe && rules.settings().dead_letter.is_some() {
                self.append(REFUSED_LANE, page, batch, range.start..range.start + count, store);
                // Only those from before a crash can be on disk, and grooming waits for them.
                _ = self.pass_on_refused(store, &mut 1);
            } else if passes_on {
                let run = Run { page: page.clone(), start: range.start, count, seq: 0 };
                rules
                    .letters
                    .push_back(Letter { held: false, ..Letter::new(run, Reason::Overflowed) });
            }
            return Admitted::Refused(count);
        }
        if let Some(quorum) = &mut rules.quorum {
            quorum.note_arrival(lane, self.lanes);
        }
        if self.lanes.iter().all(|lane| lane.ready_count() == 0) {
            let first = self.lanes.open(lane).next_seq();
            rules.expiry.arriving = first..first + u64::from(count);
        }
        self.append(lane, page, batch, range.start..range.start + count, store);
        Admitted::Taken(count)
    }

    fn pass_on_refused(&mut self, store: &mut Store, budget: &mut usize) -> Result<(), PagedOut> {
        while *budget > 0
            && let Some(lane) = self.lanes.get(REFUSED_LANE)
            && let Some(head) = lane.head(store)?
        {
            let count = head.count();
            *budget = budget.saturating_sub(1 + count as usize / 4);
            self.remove(head, count, Reason::Overflowed, store);
        }
        Ok(())
    }

    pub fn append(
        &mut self,
        lane: u16,
        page: &Rc<Page>,
        batch: &Batch,
        range: Range<u32>,
        store: &mut Store,
    ) {
        let def = &self.rules.def;
        let run = self.lanes.open(lane).push(page, range.clone(), Size::of(batch, range));
        if def.is_stored() && page.is_durable() {
            store.record_run(def.id, run);
        }
    }

    fn next_in_line(&mut self, store: &mut Store) -> Result<Option<Head>, PagedOut> {
        self.rules.returned_bytes.measure(self.lanes, store)?;
        let (lane, most) = self.rules.next_lane(self.lanes);
        let mut head = lane.head(store)?;
        head.iter_mut().for_each(|head| head.run.count = head.run.count.min(most));
        Ok(head)
    }

    /// The live messages that are next in line. `None` too if `budget` went on expired ones.
    pub fn head(
        &mut self,
        now_ms: u64,
        store: &mut Store,
        budget: &mut usize,
    ) -> Result<Option<Head>, PagedOut> {
        while *budget > 0
            && let Some(mut head) = self.next_in_line(store)?
        {
            // MQTT completes a delivery that it has begun.
            if head.returned
                && head.redelivered
                && self.rules.def.name.starts_with(MQTT_SESSION_PREFIX)
            {
                self.rules.expiry.spare(head.run.seq..head.run.end_seq());
            }
            match self.rules.expiry.judge(&head, self.rules.def.settings().message_ttl_ms, now_ms) {
                Verdict::Live(count) => {
                    head.run.count = count;
                    return Ok(Some(head));
                }
                Verdict::Expired(count) => {
                    *budget = budget.saturating_sub(1 + count as usize / 4);
                    self.remove(head, count, Reason::Expired, store);
                }
            }
        }
        Ok(None)
    }

    fn take(&mut self, head: Head, count: u32, store: &mut Store) -> Taken {
        if head.returned && self.rules.settings().max_bytes.is_some() {
            self.rules.returned_bytes.take(&head, count);
        }
        if let Some(quorum) = self.rules.quorum.as_mut().filter(|_| !head.returned) {
            quorum.took_fresh(count);
        }
        self.lanes.holding(head.run.seq).take(head, count, store)
    }

    pub fn hand_out(&mut self, head: Head, count: u32, store: &mut Store) -> Taken {
        let taken = self.take(head, count, store);
        match &self.rules.quorum {
            Some(quorum) => quorum.stamp(taken, store),
            None => taken,
        }
    }

    /// Makes a letter of the first `count` messages of `head`.
    pub fn remove(&mut self, head: Head, count: u32, reason: Reason, store: &mut Store) {
        let run = head.run.slice(0..count);
        self.take(head, count, store);
        self.rules.post(run, reason);
    }

    pub fn groom(
        &mut self,
        now_ms: u64,
        store: &mut Store,
        budget: &mut usize,
    ) -> Result<(), PagedOut> {
        if self.rules.is_delay() {
            return self.release_due(now_ms, store, budget);
        }
        self.pass_on_refused(store, budget)?;
        self.rules.returned_bytes.measure(self.lanes, store)?;
        while *budget > 0
            && let Some(room) = self.rules.overdrawn(self.lanes)
            && let Some(head) = self.next_in_line(store)?
        {
            let count = room.excess(&head);
            *budget = budget.saturating_sub(1 + count as usize / 4);
            self.remove(head, count, Reason::Overflowed, store);
        }
        if self.rules.next_look_ms(self.lanes) <= now_ms {
            self.head(now_ms, store, budget)?;
        }
        Ok(())
    }

    /// Makes letters of messages that were handed out.
    pub fn fail(&mut self, seqs: Range<u64>, reason: Reason) {
        for run in self.lanes.holding(seqs.start).held_in(seqs) {
            self.rules.post(run, reason);
        }
    }

    pub fn give_back(&mut self, seqs: Range<u64>, redelivered: bool) {
        if self.rules.settings().max_bytes.is_some() {
            self.rules.returned_bytes.add(seqs.clone());
        }
        self.lanes.holding(seqs.start).give_back(seqs, redelivered);
    }

    /// Gives back messages that were delivered, unless that has happened too often.
    pub fn requeue(&mut self, seqs: Range<u64>, store: &mut Store) {
        let Some(quorum) = &mut self.rules.quorum else { return self.give_back(seqs, true) };
        for (seqs, count) in quorum.count_return(seqs) {
            if self.rules.settings().delivery_limit.is_some_and(|limit| u64::from(count) > limit) {
                self.fail(seqs, Reason::DeliveryLimit);
            } else {
                store.record_deliveries(self.rules.def.id, seqs.clone(), count);
                self.give_back(seqs, true);
            }
        }
    }
}
