//! Sending a new subscription its retained messages, a page at a time and at the client's pace.
//!
//! They are those that the keeper had between the binding and the SUBACK. Any later one comes from
//! the queue, all of whose deliveries wait behind them. A persistent session takes up where its last
//! connection left off, and after a crash starts those lookups again that it had not seen through.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::Mqtt;
use super::acknowledging::mark;
use super::delivering::{Packet, awaited};
use super::records::{Exchange, Record};
use super::subscriptions::{Options, Terms};
use super::topics::Filter;
use super::translation::{self, Rendition};
use crate::message::Kept;
use crate::protocol::Output;
use crate::protocol::common::Conversation;
use crate::shard::Shard;
use crate::shard::keeping::Ask;
use crate::store::Resident;

/// No more is looked up while this much awaits acknowledgement.
const MOST_SENT_BYTES: usize = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Lookup {
    pub filter: Filter,
    options: Options,
    version: u64,
    from: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Found {
    message: Kept,
    options: Options,
    /// Once it has been sent.
    sent_as: Option<Exchange>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Retained {
    lookups: VecDeque<Lookup>,
    found: VecDeque<Found>,
    /// What a persistent session has to send again unless it is acknowledged.
    sent: VecDeque<Found>,
    /// Those that have a [`Record::Owed`], by their binding key.
    owed: BTreeMap<String, Lookup>,
    #[serde(skip)]
    sent_bytes: usize,
    #[serde(skip)]
    is_asking: bool,
}

impl Retained {
    /// Takes up a record, unless the last connection has said how far it got with that.
    pub fn resume_owed(&mut self, lookup: Lookup) {
        if self.owed.insert(lookup.filter.key.clone(), lookup.clone()).is_none() {
            self.lookups.push_back(lookup);
        }
    }

    pub fn lookup_count(&self) -> usize {
        self.lookups.len()
    }

    #[inline]
    pub fn is_in_progress(&self) -> bool {
        !self.lookups.is_empty() || self.has_found()
    }

    #[inline]
    pub fn has_found(&self) -> bool {
        !self.found.is_empty()
    }

    pub fn resume(&mut self) {
        self.sent.append(&mut self.found);
        self.found = std::mem::take(&mut self.sent);
    }

    /// Whether it is among those that are to be sent again.
    pub fn repeats(&self, exchange: Exchange) -> bool {
        self.found.iter().map_while(|found| found.sent_as).any(|it| it.id == exchange.id)
    }

    pub fn forget(&mut self, id: u16) {
        let index = self.sent.iter().position(|sent| sent.sent_as.is_some_and(|it| it.id == id));
        if let Some(sent) = index.and_then(|index| self.sent.remove(index)) {
            self.sent_bytes -= sent.message.as_bytes().len();
        }
    }
}

impl Mqtt {
    /// Returns the batch of changes that has to be on disk before the SUBACK, if there is one.
    pub(super) fn owe_retained(
        &mut self,
        filter: Filter,
        options: Options,
        version: u64,
    ) -> Option<u64> {
        let (is_persistent, retained) =
            (self.is_persistent(), self.retained.get_or_insert_default());
        let lookup = Lookup { filter, options, version, from: Vec::new() };
        retained.lookups.push_back(lookup.clone());
        is_persistent.then(|| {
            retained.owed.insert(lookup.filter.key.clone(), lookup.clone());
            self.changes.push(Record::Owed(lookup).put(), true)
        })
    }

    /// Follows an UNSUBSCRIBE.
    pub(super) fn waive_retained(&mut self, filter: &Filter) {
        let retained = self.retained.as_mut().filter(|_| filter.shared.is_none());
        if let Some(lookup) = retained.and_then(|retained| retained.owed.remove(&filter.key)) {
            self.changes.push(Record::Owed(lookup).delete(), false);
        }
    }

    #[inline]
    pub(super) fn look_up_retained(&mut self, talk: &Conversation, shard: &mut Shard) {
        let Some(retained) = &mut self.retained else { return };
        if retained.is_asking || retained.has_found() || retained.sent_bytes > MOST_SENT_BYTES {
            return;
        }
        let is_given_up = |it: &mut Lookup| self.subscriptions.get(&it.filter).is_none();
        while retained.lookups.pop_front_if(is_given_up).is_some() {}
        match retained.lookups.front() {
            Some(Lookup { filter, version, from, .. }) => {
                retained.is_asking = true;
                let lookup =
                    Ask::Lookup { key: filter.key.clone(), version: *version, from: from.clone() };
                shard.ask_keeper(talk.channel.address(), lookup);
            }
            None if retained.sent.is_empty() => {
                for lookup in std::mem::take(&mut retained.owed).into_values() {
                    // Not synced, so that a full disk cannot end a connection that may drain it.
                    self.changes.push(Record::Owed(lookup).delete(), false);
                }
                self.retained = None;
            }
            None => {}
        }
    }

    pub(super) fn found_retained(&mut self, messages: Vec<Kept>, next: Option<Vec<u8>>) {
        let Some(retained) = &mut self.retained else { return };
        let Some(lookup) = retained.lookups.front_mut() else { return };
        let options = lookup.options;
        match next {
            Some(from) => lookup.from = from,
            None => drop(retained.lookups.pop_front()),
        }
        retained.is_asking = false;
        let is_wanted = |kept: &Kept| {
            !(options.no_local && translation::is_from(&kept.message(), &self.client_id))
        };
        let wanted = messages.into_iter().filter(is_wanted);
        retained.found.extend(wanted.map(|message| Found { message, options, sent_as: None }));
    }

    #[inline(never)]
    pub(super) fn write_retained(
        &mut self,
        talk: &Conversation,
        out: &mut Output,
        shard: &mut Shard,
    ) {
        let (is_persistent, now_ms) = (self.is_persistent(), shard.clock().unix_ms);
        let Some(mut retained) = self.retained.take() else { return };
        let mut rendered = Vec::new();
        while out.has_room()
            && let Some(found) = retained.found.front()
        {
            let message = found.message.message();
            rendered.clear();
            Rendition::render(&message, self.speaker.v5, &mut rendered);
            let terms = Terms { retain_as_published: true, ..found.options.into() };
            let (rendition, is_repeat) = (Rendition::read(&rendered), found.sent_as.is_some());
            let Some(packet) =
                Packet::new(&message, rendition, &terms, is_repeat, now_ms, self.speaker)
            else {
                retained.found.pop_front();
                continue;
            };
            let exchange @ Exchange { id, .. } = found.sent_as.unwrap_or_else(|| {
                let id = self.flights.other_id();
                Exchange { mark: mark(now_ms, id.into()), id }
            });
            let awaits = awaited(packet.qos);
            if let Some(awaits) = awaits {
                if self.flights.room_from(id) == 0 {
                    self.stalled = true;
                    break;
                }
                self.launch(exchange.flight(awaits));
            }
            packet.write(id, &Resident::new(found.message.to_batch().into()), 0, out);
            let sent = retained.found.pop_front().filter(|_| is_persistent && awaits.is_some());
            if let Some(sent) = sent {
                retained.sent_bytes += sent.message.as_bytes().len();
                retained.sent.push_back(Found { sent_as: Some(exchange), ..sent });
            }
        }
        self.retained = Some(retained);
        self.look_up_retained(talk, shard);
    }
}
