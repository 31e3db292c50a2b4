//! Bringing the broker to rest, and what must be true once it is.

use std::sync::Arc;
use std::time::Duration;

use super::actions::Verdict;
use super::clients::{Request, World};
use super::cluster::{Cluster, FAIR};
use super::model::Place;
use crate::amqp::Method;
use crate::metrics::{Kind, SHARD_SERIES};
use crate::store::FileName;
use crate::store::FileSystem;
use crate::store::fake::Faults;

/// Longer than any back-off, retry or time limit for closing.
pub const RECOVERY_TIME: Duration = Duration::from_secs(25);

impl World {
    pub fn exists(&self, queue: usize) -> bool {
        let catalog = self.cluster.catalog.reader.enter();
        catalog.vhost("/").unwrap().queue(self.model.queues[queue].name.as_bytes()).is_some()
    }

    pub fn turn(&mut self, shard: usize) -> bool {
        let turned = self.cluster.turn(shard);
        self.hear();
        turned
    }

    /// Runs with the clock stopped until nothing is left to do. Without `disks`, none completes.
    pub fn run(&mut self, disks: bool) {
        for _ in 0..100_000 {
            let mut busy = self.cluster.step_catalog() | self.cluster.catalog.finish_commit(true);
            for shard in 0..self.cluster.shard_count() {
                busy |= self.turn(shard);
                while disks && self.cluster.step_disk(shard) {
                    busy = true;
                }
            }
            if !busy {
                return;
            }
        }
        panic!("the broker is busy for ever");
    }

    pub fn wait(&mut self, duration: Duration) {
        let end = self.cluster.now + duration;
        self.run(true);
        while let Some(due) = self.cluster.next_deadline().filter(|due| *due <= end) {
            self.cluster.now = due.max(self.cluster.now + Duration::from_millis(200));
            self.run(true);
        }
        self.cluster.now = self.cluster.now.max(end);
    }

    /// Ends every hindrance, lets the broker finish, and checks that it has. No time passes unless
    /// there was trouble, so that a timer cannot stand in for a missing wake-up.
    pub fn rest(&mut self) {
        self.cluster.conditions = FAIR;
        self.cluster.disk.set_faults(Faults::default());
        for socket in self.connections.iter().filter_map(|connection| connection.socket) {
            self.cluster.set_stalled(socket, false);
        }
        self.run(true);
        if self.faulty {
            self.wait(RECOVERY_TIME);
        } else if self.alarmed || self.cramped {
            self.wait(Duration::from_secs(3));
        }
        self.model.tick();
        for connection in self.connections.iter().filter(|it| it.socket.is_some()) {
            let open = connection.client.as_ref().is_some_and(|client| client.is_open());
            assert!(open && connection.crossed.is_empty(), "a handshake or a close is stuck");
        }
        (0..self.channels.len()).for_each(|channel| self.audit_channel(channel));
        self.audit_queues();
        self.audit_progress();
        (self.alarmed, self.faulty) = (false, false);
    }

    fn audit_channel(&mut self, id: usize) {
        let (channel, model) = (&mut self.channels[id], &mut self.model);
        if !channel.open {
            return;
        }
        assert!(channel.pending.is_empty(), "no answer to {:?}", channel.pending);
        assert!(channel.unconfirmed.is_empty(), "no confirm for {:?}", channel.unconfirmed);
        assert!(!channel.forfeited, "a message that channel {id} holds was delivered again");
        channel.removed.extend(channel.removals.drain(..).filter(|it| model.remove(*it)));
        channel.unanswered.drain(..).filter(|_| !self.faulty).for_each(|it| model.accept(it));
        channel.consumers.iter_mut().for_each(|consumer| consumer.taking = consumer.live);
        channel.shared_ceiling = channel.shared_prefetch;
    }

    fn audit_queues(&mut self) {
        let now = self.model.now;
        for index in 0..self.model.queues.len() {
            let sources = self.channels.iter().filter(|it| it.open).flat_map(|it| it.sources());
            let consumers = sources.filter(|source| *source == index).count();
            let (exists, queue) = (self.exists(index), &mut self.model.queues[index]);
            queue.takers.keep_only(consumers, now);
            queue.purges.keep_only(0, now);
            queue.upsets.keep_only(0, now);
            queue.links.iter_mut().for_each(|link| link.changing = false);
            queue.had_consumer &= !self.faulty;
            let orphaned = self.connections[queue.declarer].socket.is_none();
            let must_go = queue.gone
                || (queue.flags.exclusive && orphaned)
                || (queue.flags.auto_delete && queue.had_consumer && consumers == 0);
            if exists {
                assert!(!must_go, "queue {index} is still there");
                queue.exists_from(now);
            } else {
                assert!(must_go || queue.may_go || !queue.declared, "queue {index} is lost");
                assert_eq!(consumers, 0, "a consumer was not told that its queue is gone");
                queue.gone = true;
            }
        }
    }

    /// No message waits for a consumer that could take it, and the gauges agree with the clients.
    fn audit_progress(&self) {
        for channel in self.channels.iter().filter(|channel| channel.open) {
            let room = channel.held_by_consumers() < channel.shared_prefetch;
            for consumer in channel.consumers.iter().filter(|consumer| consumer.live) {
                if consumer.no_ack || (room && consumer.held < consumer.prefetch) {
                    let owed = self.model.queues[consumer.queue].owed().next();
                    let message = owed.map(|(id, _)| &self.model.messages[id]);
                    assert!(owed.is_none(), "{consumer:?} lacks {owed:?}, {message:?}");
                }
            }
        }
        let queues = || self.model.queues.iter().filter(|queue| !queue.gone);
        let entries = queues().flat_map(|queue| queue.entries.values());
        let held = entries.filter(|entry| matches!(entry.place, Place::Held { .. })).count();
        let owed = queues().flat_map(|queue| queue.owed()).count();
        let metrics = &self.cluster.common.metrics;
        assert_eq!(metrics.total(|shard| &shard.messages_unacked), held as u64, "unacknowledged");
        assert!(metrics.total(|shard| &shard.messages_ready) >= owed as u64, "messages are lost");
    }

    pub fn stop_gracefully(&mut self) {
        self.stopping = true;
        self.cluster.dismiss_clients();
        for _ in 0..self.rng.usize(..200) {
            self.step_broker();
        }
        (0..self.connections.len()).for_each(|connection| self.hang_up(connection));
        self.run(false);
        self.cluster.close_stores();
        self.restart(!self.faulty, true);
    }

    /// Starts again, on a random number of shards, from what is on the disk at this moment.
    pub fn restart(&mut self, synced: bool, power_cut: bool) {
        for connection in 0..self.connections.len() {
            self.connections[connection].socket = None;
            self.end_channels(connection, false);
        }
        self.model.restart(synced);
        self.cluster.catalog.finish_commit(self.rng.bool());
        let disk = self.cluster.disk.copy(self.rng.u64(..));
        if power_cut {
            disk.power_cut();
        }
        let database = self.cluster.catalog.database.clone();
        let (shards, memory) = (self.rng.usize(1..=4), self.cluster.common.limits.memory_bytes);
        self.cluster = Cluster::start(self.rng.fork(), shards, memory, database, disk);
        (self.alarmed, self.faulty, self.stopping) = (false, false, false);
        self.audit_queues();
        self.audit_progress();
    }

    /// A channel on a new connection.
    pub fn visit(&mut self, shard: usize) -> usize {
        let connection = self.connect(shard);
        self.run(false);
        self.open_channel(connection)
    }

    fn close_connections(&mut self) {
        self.rest();
        for connection in 0..self.connections.len() {
            if self.connections[connection].socket.is_some() {
                self.close_connection(connection);
            }
        }
        self.rest();
    }

    /// Sends the clients away and reads every queue to its end, which must come in exact order.
    pub fn drain(&mut self) {
        self.close_connections();
        self.draining = true;
        let channel = self.visit(0);
        for queue in 0..self.model.queues.len() {
            if !self.model.queues[queue].gone {
                self.consume(channel, queue, false, true);
            }
        }
        self.rest();
        if let Some(&last) = self.channels[channel].unacked.keys().next_back() {
            self.settle(channel, last, true, Verdict::Ack);
        }
        self.rest();
        assert_eq!(self.cluster.common.metrics.total(|shard| &shard.messages_ready), 0);
        self.draining = false;
    }

    /// Deletes every queue, and checks that nothing is left behind.
    pub fn finish(&mut self, sound_disk: bool) {
        self.close_connections();
        let channel = self.visit(0);
        let catalog = self.cluster.catalog.reader.clone();
        let names: Vec<_> = catalog.enter().queues().map(|queue| queue.name.clone()).collect();
        self.model.queues.iter_mut().for_each(|queue| queue.gone = true);
        for name in std::collections::BTreeSet::from_iter(names) {
            let (queue, if_unused, if_empty) = (name.as_bytes(), true, false);
            let delete = Method::QueueDelete { queue, if_unused, if_empty, nowait: false };
            self.ask(channel, Request::Plain, delete);
        }
        self.run(true);
        self.close_connections();
        self.wait(RECOVERY_TIME);
        self.cluster.assert_empty(sound_disk);
    }
}

impl Cluster {
    /// With no client and no queue, nothing at all is left behind. A disk that has failed may keep a
    /// file that it would not remove.
    pub fn assert_empty(&mut self, sound_disk: bool) {
        let common = &self.common;
        for series in SHARD_SERIES.iter().filter(|series| series.kind == Kind::Gauge) {
            let each = common.metrics.shards.iter().map(|shard| (series.of)(shard).get());
            assert_eq!(each.fold(0, u64::wrapping_add), 0, "{}", series.name);
        }
        let holders = Arc::strong_count(&common.unfinished);
        assert_eq!(holders, 1 + common.shard_count, "a charge on the pool is left");
        for hub in self.hubs() {
            assert!(!hub.has_sessions());
            assert_eq!(hub.shard().store().resident_weight(), 0, "a page is left in memory");
        }
        let files = self.disk.list().unwrap();
        let scratch = files.iter().find(|(file, _)| matches!(file, FileName::Scratch(_)));
        assert_eq!(scratch.filter(|_| sound_disk), None, "a page is left on disk");
        assert_eq!(self.next_deadline(), None, "an empty broker does not sleep");
    }
}
