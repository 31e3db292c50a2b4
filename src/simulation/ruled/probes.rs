//! What must be true of a broker at rest.

use std::collections::BTreeMap;

use super::books::Sent;
use super::peers::Consumer;
use super::stage::Stage;
use super::topology::{LEASE_MS, LEASED, WATCHED, declaration};
use crate::amqp::{Method, TableBuf, Value};
use crate::catalog::Overflow;
use crate::metrics::{Kind, SHARD_SERIES};
use crate::simulation::actions::Verdict;

/// Beyond every delay and time to live, several times over.
const AGES_MS: u64 = 1 << 40;

impl Stage {
    fn depth(&mut self, queue: usize) -> u32 {
        let (publisher, spec) = (self.publisher(), self.specs[queue].clone());
        self.peers[publisher].depth = None;
        self.send(publisher, declaration(&spec.name, spec.arguments().as_table()));
        self.run();
        self.peers[publisher].depth.expect("a declare is answered")
    }

    /// No message waits for a consumer that could take it.
    pub fn probe_progress(&mut self) {
        for queue in 0..self.specs.len() {
            let room: Vec<_> = self.consumers_of(queue).map(|peer| peer.has_room()).collect();
            // One that is to hand over to a higher priority gets nothing more.
            let settled = self.consumers_of(queue).all(|peer| peer.held.is_empty());
            if room.contains(&true) && (settled || !self.specs[queue].single_active) {
                let heard = self.books.log.len();
                assert_eq!(self.depth(queue), 0, "{:?} is stalled", self.specs[queue]);
                assert_eq!(self.books.log.len(), heard, "only a declare woke the queue");
            }
        }
    }

    /// A new message goes to the highest priority that has room.
    pub fn probe_ranks(&mut self, queue: usize) {
        let with_room = self.consumers_of(queue).filter(|peer| peer.has_room());
        let best = with_room.filter_map(|peer| peer.consumer).map(|it| it.priority).max();
        let id = self.books.messages.len();
        self.publish(Sent { queue, len: 10, persistent: true, ..Sent::default() });
        self.run();
        let first = self.books.log.iter().find(|(_, seen)| seen.id == id && seen.deaths.is_empty());
        if let Some((peer, _)) = first.filter(|_| !self.specs[queue].single_active) {
            assert_eq!(self.peers[*peer].consumer.map(|it| it.priority), best);
        }
    }

    /// Reads all of a queue that has no consumer, for its size and its order.
    pub fn browse(&mut self, queue: usize) {
        if self.consumers_of(queue).next().is_some() {
            return;
        }
        let untouched = !self.books.consumed.contains(&queue) && !self.books.restarted;
        self.books.log.clear();
        let reader = self.consume(Consumer { queue, prefetch: 0, priority: 0 });
        self.run();
        let (spec, books) = (&self.specs[queue], &self.books);
        let all = books.log.iter().filter(|(peer, _)| *peer == reader).map(|(_, seen)| seen);
        // Only dropping heads makes room for messages that are given back.
        if spec.overflow == Overflow::DropHead || untouched {
            let (count, bytes) = (all.clone().count(), all.clone().map(|it| it.len).sum::<usize>());
            assert!(spec.max_length.is_none_or(|most| count as u64 <= most), "{count}: {spec:?}");
            assert!(spec.max_bytes.is_none_or(|most| bytes as u64 <= most), "{bytes}: {spec:?}");
        }
        let (mut latest, mut highest) = (BTreeMap::new(), u8::MAX);
        for seen in all {
            let Sent { priority, delay_ms, .. } = books.messages[seen.id].sent;
            let lane = spec.lane_for(priority);
            assert!(lane <= highest || spec.quorum, "{seen:?} was overtaken in {spec:?}");
            highest = lane;
            if seen.deaths.is_empty() && delay_ms.is_none() {
                let before = latest.insert(lane, seen.id);
                assert!(before < Some(seen.id), "{seen:?} is behind {before:?} in {spec:?}");
            }
        }
        self.close(reader);
    }

    /// Checks that the leased queue has lived exactly as long as it should, and declares it again.
    pub fn probe_lease(&mut self) {
        let catalog = self.cluster.catalog.reader.clone();
        let exists = catalog.enter().vhost("/").unwrap().queue(LEASED.as_bytes()).is_some();
        let now_ms = self.cluster.unix_ms();
        if let Some(renewed_ms) = self.books.lease_renewed_ms {
            let over = now_ms >= renewed_ms + LEASE_MS;
            // A restart renews the lease only if the queue was still there.
            assert!(if exists { !over } else { over || self.books.restarted }, "{exists}");
        }
        let table = TableBuf::new().with("x-expires", Value::I64(LEASE_MS as i64));
        let publisher = self.publisher();
        self.send(publisher, declaration(LEASED, table.as_table()));
        self.run();
        self.books.lease_renewed_ms = Some(now_ms);
    }

    pub fn purge(&mut self, queue: usize) {
        let (publisher, name) = (self.publisher(), self.specs[queue].name.clone());
        self.send(publisher, Method::QueuePurge { queue: name.as_bytes(), nowait: false });
    }

    fn acknowledge_all(&mut self) -> bool {
        let last = |peer: usize| Some((peer, *self.peers[peer].held.last_key_value()?.0));
        let lasts: Vec<_> = (0..self.peers.len()).filter_map(last).collect();
        lasts.iter().for_each(|&(peer, tag)| self.settle(peer, tag, true, Verdict::Ack));
        self.run();
        !lasts.is_empty()
    }

    fn close_all(&mut self) {
        (0..self.peers.len()).for_each(|peer| self.close(peer));
        self.rest();
    }

    /// Consumes all that there is and all that is to come, and checks that nothing is left.
    pub fn finish(&mut self) {
        self.rest();
        self.close_all();
        for queue in (0..self.specs.len()).filter(|queue| *queue != WATCHED) {
            self.consume(Consumer { queue, prefetch: 0, priority: 0 });
        }
        self.watch();
        // A broker that is short of memory polls while its consumers hold messages.
        let is_cramped = self.cluster.common.limits.memory_bytes < 1 << 30;
        self.wait(if is_cramped { 30_000 } else { AGES_MS });
        while self.acknowledge_all() {}
        self.close_all();
        self.wait(AGES_MS);
        self.balance();
        let metrics = &self.cluster.common.metrics;
        let gauges = SHARD_SERIES.iter().filter(|it| it.kind == Kind::Gauge && it.name != "queues");
        gauges.for_each(|series| assert_eq!(metrics.total(series.of), 0, "{}", series.name));
        for hub in self.cluster.hubs() {
            assert_eq!(hub.shard().store().resident_weight(), 0, "a page is left in memory");
        }
        assert_eq!(self.cluster.next_deadline(), None, "an empty broker does not sleep");
    }
}
