//! What a session has the keeper store, and the batches in which it is sent there.

use serde::{Deserialize, Serialize};

use super::retained::{Lookup, Retained};
use super::subscriptions::Options;
use super::topics::Filter;
use crate::ids::ChannelRef;
use crate::shard::Shard;
use crate::shard::keeping::{Ask, Change};

/// A batch is at most one read, or one message.
const MOST_UNANSWERED: u64 = 4;

/// The delivery of one message under a packet identifier.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Exchange {
    pub mark: u64,
    pub id: u16,
}

#[derive(Serialize, Deserialize)]
pub enum Record {
    Subscription(Filter, Options),
    /// A PUBLISH at QoS 2 that has been taken, and whose PUBREL has not come.
    Received(u16),
    /// One that has been sent to the client, which may be holding its identifier.
    Begun(Exchange),
    /// The same once the client has taken it, until its PUBCOMP.
    Released(Exchange),
    /// The same after that, for as long as the queue may still have the message.
    Spent(Exchange),
    /// What a connection that has ended had left to do for its subscriptions.
    Retained(Box<Retained>),
    /// A subscription that has yet to acknowledge all its retained messages, in case of a crash.
    Owed(Lookup),
}

impl Record {
    /// The stages of an exchange replace each other, and exchanges sort as their messages did.
    fn key(&self) -> String {
        match self {
            Self::Subscription(Filter { shared: Some(queue), .. }, _) => format!("g{queue}"),
            Self::Subscription(Filter { key, .. }, _) => format!("s{key}"),
            Self::Received(id) => format!("i{id}"),
            Self::Begun(it) | Self::Released(it) | Self::Spent(it) => {
                format!("o{:016x}{}", it.mark, it.id)
            }
            Self::Retained(_) => "r".into(),
            Self::Owed(lookup) => format!("w{}", lookup.filter.key),
        }
    }

    pub fn put(&self) -> Change {
        let value = serde_json::to_string(self).expect("a record's maps have texts for keys");
        Change::Put { key: self.key(), value }
    }

    pub fn delete(&self) -> Change {
        Change::Delete { key: self.key() }
    }
}

/// Batches are numbered from one, and answered in order.
#[derive(Default)]
pub struct Changes {
    staged: Vec<Change>,
    sync: bool,
    sent: u64,
    pub answered: u64,
}

impl Changes {
    /// Returns the number of its batch.
    pub fn push(&mut self, change: Change, sync: bool) -> u64 {
        self.staged.push(change);
        self.sync |= sync;
        self.sent + 1
    }

    #[inline]
    pub fn flush(&mut self, from: ChannelRef, shard: &mut Shard) {
        if !self.staged.is_empty() {
            self.sent += 1;
            let (changes, sync) =
                (std::mem::take(&mut self.staged), std::mem::take(&mut self.sync));
            shard.ask_keeper(from, Ask::Change { changes, sync });
        }
    }

    #[inline]
    pub fn is_behind(&self) -> bool {
        self.sent - self.answered >= MOST_UNANSWERED
    }
}
