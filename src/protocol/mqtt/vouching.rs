//! A session's two parts in keeping a repeated PUBLISH at QoS 2 from arriving twice: vouching for
//! the messages that it publishes, and asking about those that it is to send. [`Serial`] has the idea.

use ahash::AHashMap;

use super::{Mqtt, translation};
use crate::message::Message;
use crate::protocol::common::Conversation;
use crate::shard::Shard;
use crate::shard::keeping::{Ask, Serial, Standing};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stint {
    #[default]
    None,
    Asked,
    Begun(u64),
}

/// What a subscriber knows of the stints of the messages in its outbox.
#[derive(Default)]
pub struct Standings {
    known: AHashMap<u64, Standing>,
    is_wanted: bool,
    is_asking: bool,
}

impl Mqtt {
    /// Precedes a publish at QoS 2. Returns false while that has to wait for its stint.
    pub(super) fn prepare_stint(&mut self, talk: &Conversation, shard: &mut Shard) -> bool {
        if self.receipts.stint == Stint::None && self.is_persistent() {
            self.receipts.stint = Stint::Asked;
            shard.ask_keeper(talk.channel.address(), Ask::BeginStint);
        }
        self.receipts.stint != Stint::Asked
    }

    /// Whether a message may be sent at QoS 2. After `None`, the keeper is to be asked.
    pub(super) fn counts(&mut self, message: &Message<'_>) -> Option<bool> {
        let Some(Serial { stint, number }) = translation::serial_of(message) else {
            return Some(true);
        };
        let standings = self.standings.get_or_insert_default();
        let verdict = standings.known.get(&stint).and_then(|standing| standing.counts(number));
        standings.is_wanted = verdict.is_none();
        verdict
    }

    /// Asks about all that is in the outbox at once.
    pub(super) fn ask_standings(&mut self, talk: &Conversation, shard: &mut Shard) {
        let Some(standings) = self.standings.as_mut().filter(|it| it.is_wanted && !it.is_asking)
        else {
            return;
        };
        let mut latest = AHashMap::new();
        for hand in talk.channel.waiting_hands() {
            let Some(batch) = hand.page.resident() else { continue };
            let serial = |index| translation::serial_of(&batch.message(index));
            for serial in hand.indexes(0..hand.count()).filter_map(serial) {
                let known: &mut Serial = latest.entry(serial.stint).or_insert(serial);
                known.number = known.number.max(serial.number);
            }
        }
        standings.is_asking = true;
        shard.ask_keeper(talk.channel.address(), Ask::Standings(latest.into_values().collect()));
    }

    pub(super) fn has_standings(&mut self, known: AHashMap<u64, Standing>) {
        self.standings = Some(Standings { known, ..Standings::default() }.into());
        self.stalled = false;
    }
}
