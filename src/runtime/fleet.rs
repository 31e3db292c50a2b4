//! What the shards have in common, what is sent to them, and which of them gets a connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;

use super::{Inbox, Socket};
use crate::catalog::Output;
use crate::host::Descriptors;
use crate::ids::ShardId;
use crate::metrics::Metrics;
use crate::protocol::amqp::Traveller;
use crate::protocol::{Hub, Protocol};
use crate::services::{CatalogHandle, KeeperHandle};
use crate::shard::{Asker, Parcel};
use crate::store::Folder;

/// Connections stop moving to a shard that has this many more than the one they would leave.
const MOST_IMBALANCE: usize = 32;

/// An entry in a shard's inbox.
pub enum Mail {
    Parcel(Parcel),
    Catalog(Box<Output<Asker>>),
    Connection(Protocol, Socket, SocketAddr),
    /// A connection from another shard.
    Moving(Socket, Box<Traveller>),
    /// Work from a thread that is not a shard.
    Errand(Box<dyn FnOnce(&mut Hub) + Send>),
    Stop,
}

/// What a shard tells the thread that started it.
pub enum Report {
    Started(Result<(), String>),
    Stopped { synced: bool },
}

/// What every shard's thread can reach.
#[derive(Clone)]
pub struct Fleet {
    pub inboxes: Arc<[Inbox<Mail>]>,
    pub catalog: CatalogHandle<Asker>,
    pub keeper: KeeperHandle,
    pub folder: Arc<Folder>,
    pub descriptors: Descriptors,
    pub metrics: Arc<Metrics>,
    /// How many shards may still have sessions. It falls only at shutdown.
    pub serving: Arc<AtomicUsize>,
    pub reports: Sender<Report>,
}

impl Fleet {
    /// Counts a new connection in at the shard that has the fewest. Of equals, it is the first from
    /// the index `from` on.
    pub fn place_connection(&self, from: usize) -> ShardId {
        let in_turn = (from..from + self.inboxes.len()).map(|index| index % self.inboxes.len());
        let load = |index: &usize| self.inboxes[*index].connections.load(Relaxed);
        let index = in_turn.min_by_key(load).expect("there is a shard");
        self.inboxes[index].connections.fetch_add(1, Relaxed);
        ShardId(index as u16)
    }

    /// Whether a connection may move. The crowd at one busy queue must not all end up on one core.
    pub(super) fn has_room_at(&self, to: ShardId, from: ShardId) -> bool {
        let load = |shard: ShardId| self.inboxes[shard.index()].connections.load(Relaxed);
        load(to) < load(from) + MOST_IMBALANCE
    }
}
