//! What MQTT's sessions ask of the *keeper*, and what it tells them.
//!
//! The keeper is one thread beside the shards. It knows which connection has each client id, and
//! stores what outlives a connection but is not in a queue: sessions, wills and retained messages.

use std::sync::Arc;

use ahash::AHashMap;
use serde::{Deserialize, Serialize};

use super::{Notice, Shard};
use crate::ids::ChannelRef;
use crate::message::Kept;

/// The expiry of a session that has none.
pub const NEVER_EXPIRES: u32 = u32::MAX;

/// Names a message that a persistent session has published at QoS 2.
///
/// The queues store the message before the keeper stores its packet identifier. After a crash in
/// between, the client sends it again, and the queues have it twice. So a connection's messages form a
/// *stint*, and it *vouches* for each in the transaction that stores the identifier. A subscriber at
/// QoS 2 waits for that. If the stint ends first there was no PUBREC, and the message is void.
#[derive(Clone, Copy)]
pub struct Serial {
    pub stint: u64,
    pub number: u64,
}

/// How far a stint has got.
#[derive(Clone, Copy)]
pub struct Standing {
    pub vouched: u64,
    pub is_over: bool,
}

impl Standing {
    pub const WHOLE: Self = Self { vouched: u64::MAX, is_over: true };

    /// Whether the message with this number counts, once that is decided.
    pub fn counts(self, number: u64) -> Option<bool> {
        (number <= self.vouched || self.is_over).then_some(number <= self.vouched)
    }
}

/// A connection's requests are served in order.
pub enum Ask {
    /// Answered by [`Told::Attached`] once any earlier connection with the id has let go.
    Attach(Box<Attach>),
    /// Answered by [`Told::Changed`], and with `sync` only when they are on disk.
    Change { changes: Vec<Change>, sync: bool },
    /// Answered by [`Told::Version`] once the keeper has every retained message that was routed
    /// before the asker's bindings could be seen. So its queue gets all of a later version.
    Version,
    /// For a page of the retained messages that a binding key matches, up to a version, from where
    /// the last page left off. Answered by [`Told::Found`].
    Lookup { key: String, version: u64, from: Vec<u8> },
    /// Answered by [`Told::Stint`] once that is on disk.
    BeginStint,
    /// Answered by [`Told::Standings`] once it is decided whether each of these counts.
    Standings(Vec<Serial>),
    /// The connection holds nothing any more, and asks nothing after this. `last_serial` is the
    /// number of its stint's last message.
    Detach { expiry_secs: u32, publishes_will: bool, last_serial: u64 },
}

pub struct Attach {
    pub vhost: Arc<str>,
    pub client_id: Arc<str>,
    pub user: Arc<str>,
    /// Whether it may have a session with queues that was another user's.
    pub may_take_over: bool,
    /// Whether an earlier session is to end.
    pub clean: bool,
    pub expiry_secs: u32,
    pub will: Option<Box<Will>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Will {
    pub message: Kept,
    pub retain: bool,
    pub delay_secs: u32,
    /// It is published with this user's rights as they are then.
    pub user: Option<Arc<str>>,
    /// In its place, a user of the directory, whose rights do not outlast the process.
    #[serde(skip)]
    pub vouched: Option<Arc<crate::catalog::User>>,
}

pub enum Change {
    /// One without a body only removes what its routing key had.
    Retain(Kept),
    /// A record of the session, which the keeper does not read.
    Put {
        key: String,
        value: String,
    },
    Delete {
        key: String,
    },
    /// A queue that sessions share lasts for as long as any of them holds it.
    Hold(Arc<str>),
    Release(Arc<str>),
    /// For the stint up to this message. It must be synced.
    Vouch(Serial),
}

pub enum Told {
    /// With the values of the session's records, in the order of their keys, if it is resumed.
    Attached(Option<Vec<String>>),
    /// Another connection wants the client id.
    Superseded,
    /// Answers an attach that may not take over.
    Denied,
    Changed,
    /// That of the latest retained message. Zero if there is none.
    Version(u64),
    Found {
        messages: Vec<Kept>,
        /// Where to go on, unless these are the last.
        next: Option<Vec<u8>>,
    },
    Stint(u64),
    /// By stint.
    Standings(AHashMap<u64, Standing>),
    /// Stands for any answer.
    Failed(String),
}

impl Shard {
    pub fn ask_keeper(&mut self, from: ChannelRef, ask: Ask) {
        self.works.mail.for_keeper.push((from, ask));
    }

    pub fn take_keeper_requests(&mut self) -> Option<Vec<(ChannelRef, Ask)>> {
        let requests = &mut self.works.mail.for_keeper;
        (!requests.is_empty()).then(|| std::mem::take(requests))
    }

    pub fn keeper_told(&mut self, to: ChannelRef, told: Told) {
        self.works.mail.notify(to, Notice::Told(told.into()));
    }
}
