//! The PUBACKs, PUBRECs and PUBCOMPs that a client is owed, which go out in order: each once its
//! message is confirmed, and the keeper has synced what it was told on that account.

use std::collections::{BTreeSet, VecDeque};

use super::Mqtt;
use super::problem::{Problem, Reason};
use super::records::Record;
use super::vouching::Stint;
use super::wire::{PUBACK, PUBCOMP, PUBREC, Publish, put_ack};
use crate::protocol::common::Conversation;
use crate::shard::keeping::{Change, Serial};

/// As many as there are packet identifiers.
const MOST_OWED: usize = u16::MAX as usize;

pub struct Owed {
    kind: u8,
    id: u16,
    pub reason: Reason,
    /// Whether it answers a PUBLISH at QoS 2 that had been taken before.
    pub is_repeat: bool,
    /// The number of its publish on the channel, and of its batch of changes. Zero is none.
    pub publish: u64,
    pub changes: u64,
}

impl Owed {
    #[inline]
    pub fn new(publish: &Publish<'_>) -> Self {
        Self::of(if publish.qos == 2 { PUBREC } else { PUBACK }, publish.id)
    }

    #[inline]
    fn of(kind: u8, id: u16) -> Self {
        Self { kind, id, reason: Reason::SUCCESS, is_repeat: false, publish: 0, changes: 0 }
    }
}

#[derive(Default)]
pub struct Receipts {
    owed: VecDeque<Owed>,
    /// How many of those no longer wait for a confirm.
    settled: usize,
    published: u64,
    confirmed: u64,
    /// The identifiers of the PUBLISHes at QoS 2 that await their PUBREL.
    pub received: BTreeSet<u16>,
    pub stint: Stint,
    /// The number of the latest publish at QoS 2, which is also that of its serial.
    pub last_serial: u64,
    /// A client of version 3 is about to lose its connection over a refused message, and will send
    /// that and all later ones again.
    awaits_repeats: bool,
    /// Something could not be stored and the client cannot be told, so it is promised no more.
    silenced: bool,
    last_refusal: Option<Reason>,
}

impl Receipts {
    #[inline]
    pub fn count_publish(&mut self) -> u64 {
        self.published += 1;
        self.published
    }

    pub fn next_serial(&self) -> Option<Serial> {
        self.serial(self.published + 1)
    }

    fn serial(&self, number: u64) -> Option<Serial> {
        let Stint::Begun(stint) = self.stint else { return None };
        Some(Serial { stint, number })
    }

    #[inline]
    pub fn owe(&mut self, owed: Owed) {
        self.owed.push_back(owed);
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.owed.len() >= MOST_OWED
    }

    /// Whether the client has used up the Receive Maximum, which is all the identifiers.
    #[inline]
    pub fn has_no_quota(&self) -> bool {
        self.received.len() == MOST_OWED
    }

    pub fn silence(&mut self) {
        self.silenced = true;
    }

    /// Returns whether it is news, so that a client cannot fill the log.
    pub fn note_refusal(&mut self, reason: Reason) -> bool {
        self.last_refusal.replace(reason) != Some(reason)
    }

    pub fn trim(&mut self) {
        if self.owed.is_empty() {
            self.owed = VecDeque::new();
        }
    }
}

impl Mqtt {
    /// A PUBREL.
    pub(super) fn released(&mut self, id: u16) {
        let mut owed = Owed::of(PUBCOMP, id);
        if !self.receipts.received.remove(&id) {
            owed.reason = Reason::PACKET_ID_NOT_FOUND;
        } else if self.is_persistent() {
            // The client will use the identifier again, and that message must not pass for a repeat.
            owed.changes = self.changes.push(Record::Received(id).delete(), true);
        }
        self.receipts.owe(owed);
    }

    #[inline]
    pub(super) fn send_receipts(&mut self, talk: &mut Conversation) -> Result<(), Problem> {
        if self.receipts.owed.is_empty() && self.receipts.confirmed == self.receipts.published {
            return Ok(());
        }
        talk.channel.take_confirms(|through, ok| self.confirmed(through, ok));
        self.confirmed(self.receipts.confirmed, true);

        let (receipts, v5, mut result) = (&mut self.receipts, self.speaker.v5, Ok(()));
        while receipts.settled > 0
            && let Some(mut owed) =
                receipts.owed.pop_front_if(|it| it.changes <= self.changes.answered)
        {
            receipts.settled -= 1;
            if owed.is_repeat && !receipts.received.contains(&owed.id) {
                owed.reason = Reason::IMPLEMENTATION_SPECIFIC;
            }
            if !v5 && owed.kind != PUBCOMP && owed.reason.is_failure() {
                receipts.silenced = true;
                result = Err(Problem::new(owed.reason, "a queue could not take a message"));
            }
            if !receipts.silenced {
                put_ack(owed.kind, owed.id, owed.reason, v5, &mut self.control);
            }
        }
        result
    }

    /// The publishes after the last that was confirmed, up to `through`, are all stored or all not.
    fn confirmed(&mut self, through: u64, ok: bool) {
        let (is_persistent, receipts) = (self.is_persistent(), &mut self.receipts);
        receipts.confirmed = through;
        let mut vouched = None;
        while let Some(owed) =
            receipts.owed.get_mut(receipts.settled).filter(|it| it.publish <= through)
        {
            receipts.settled += 1;
            if !ok && owed.publish > 0 {
                owed.reason = Reason::IMPLEMENTATION_SPECIFIC;
                receipts.awaits_repeats |= !self.speaker.v5;
            }
            if owed.kind != PUBREC || owed.publish == 0 {
                continue;
            }
            if !ok || receipts.awaits_repeats {
                receipts.received.remove(&owed.id);
            } else if is_persistent && receipts.received.contains(&owed.id) {
                // Only now, or a crash could leave the record of a message that no queue has.
                owed.changes = self.changes.push(Record::Received(owed.id).put(), true);
            }
            vouched = Some(owed.publish).filter(|_| !receipts.awaits_repeats);
        }
        if let Some(through) = vouched.and_then(|number| receipts.serial(number)) {
            self.changes.push(Change::Vouch(through), true);
        }
    }
}
