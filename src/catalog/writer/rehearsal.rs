//! Trying commands on a copy of the catalog, to learn whether all of them would succeed.

use super::condemned::Condemned;
use super::edit::{Cursor, Edit, Origin};
use super::held::Held;
use super::topology::Topology;
use crate::catalog::{Change, Command, Definition, Refusal, Snapshot};
use crate::ids::{ConnectionId, QueueId, ShardId};

/// The copy has no bindings, on which no declaration depends.
pub struct Rehearsal {
    definitions: Vec<Definition>,
    shard_count: usize,
    next_queue_id: QueueId,
}

impl Rehearsal {
    /// Quick, so that the guard can be dropped before the long part.
    pub fn of(snapshot: &Snapshot) -> Self {
        let shard_count = snapshot.queues().map(|queue| queue.shard.index()).max().unwrap_or(0) + 1;
        let last_id = snapshot.queues().map(|queue| queue.id.0).max().unwrap_or(0);
        Self {
            definitions: snapshot.definitions(),
            shard_count,
            next_queue_id: QueueId(last_id + 1),
        }
    }

    /// Refuses what the writer would refuse in a request for `vhost` from a connection that owns
    /// no queue, if nothing else changed first.
    pub fn run(self, vhost: &str, commands: &[Command]) -> Result<(), Refusal> {
        let mut topology = Topology::new(self.shard_count, self.next_queue_id);
        self.definitions.into_iter().for_each(|it| topology.apply(&Change::Add(it)));
        let (held, condemned) = (Held::default(), Condemned::default());
        let origin =
            Origin { vhost: vhost.into(), shard: ShardId(0), connection: ConnectionId(u64::MAX) };
        for (index, command) in commands.iter().enumerate() {
            let mut edit = Edit::new(&mut topology, &held, &condemned, &origin, usize::MAX);
            edit.run(command, &mut Cursor::default()).map_err(|fault| Refusal { index, fault })?;
        }
        Ok(())
    }
}
