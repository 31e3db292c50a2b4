//! The identities that cross module and thread boundaries.

use serde::{Deserialize, Serialize};

/// One of the broker's pinned threads, numbered from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ShardId(pub u16);

impl ShardId {
    pub fn index(self) -> usize {
        usize::from(self.0)
    }
}

/// A queue from its declaration to its deletion. Never reused within a data folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueId(pub u64);

/// A queue and the shard that owns it, in one word because routes hold thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueRef(u64);

impl QueueRef {
    pub fn new(id: QueueId, shard: ShardId) -> Self {
        assert!(id.0 < 1 << 48, "queue ids are exhausted");
        Self(id.0 << 16 | u64::from(shard.0))
    }

    pub fn id(self) -> QueueId {
        QueueId(self.0 >> 16)
    }

    pub fn shard(self) -> ShardId {
        ShardId(self.0 as u16)
    }
}

/// A queue may keep several FIFO *lanes*, up to 1024. The sequence numbers of each start at
/// `lane << LANE_SHIFT`.
pub const LANE_SHIFT: u32 = 54;

#[inline]
pub fn lane_of(seq: u64) -> u16 {
    (seq >> LANE_SHIFT) as u16
}

/// A client connection. Never reused while the process runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConnectionId(pub u64);

/// These stand in a [`ChannelRef`] for the slot of a session. The first is a shard's relay, and the
/// serial is then the source queue.
pub const RELAY_SESSION: u32 = u32::MAX;
/// Another thread's question to a queue.
pub const OUTSIDE_SESSION: u32 = u32::MAX - 1;
/// A channel that another thread drives.
pub const PROXY_SESSION: u32 = u32::MAX - 2;

/// Where a queue's owner sends what it has for a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChannelRef {
    pub shard: ShardId,
    /// The session's slot on that shard, and the channel's number in the session. Both are reused.
    pub session: u32,
    pub number: u16,
    /// Unique on the shard, so that a late envelope cannot reach a successor.
    pub serial: u64,
}
