//! Running the broker, moving its clock, and starting it again.

use std::time::Duration;

use fastrand::Rng;

use super::books::Books;
use super::peers::Peer;
use super::topology::{self, Spec};
use crate::simulation::catalog::Database;
use crate::simulation::cluster::{Cluster, FAIR};
use crate::store::fake::{FakeDisk, Faults};

/// Longer than any back-off or retry.
const RECOVERY_MS: u64 = 25_000;

pub struct Stage {
    pub rng: Rng,
    pub cluster: Cluster,
    pub specs: Vec<Spec>,
    pub peers: Vec<Peer>,
    pub books: Books,
    /// Whether, since the broker was last at rest, there has been an alarm or a failing disk.
    pub alarmed: bool,
    pub faulty: bool,
}

impl Stage {
    pub fn new(mut rng: Rng, specs: Vec<Spec>, shards: usize, memory_bytes: u64) -> Self {
        let disk = FakeDisk::new(rng.u64(..));
        let mut cluster = Cluster::start(rng.fork(), shards, memory_bytes, Database::new(), disk);
        cluster.started_ms = 1 << 40;
        let (peers, books) = (Vec::new(), Books::new(specs.len()));
        let mut stage = Self { rng, cluster, specs, peers, books, alarmed: false, faulty: false };
        let publisher = stage.publisher();
        stage.write(publisher, &topology::definitions(&stage.specs));
        stage.run();
        stage
    }

    /// Does one thing, of those that the broker may have to do.
    pub fn step(&mut self) {
        let shard = self.rng.usize(..self.cluster.shard_count());
        match self.rng.u8(..10) {
            0..6 => self.cluster.turn(shard),
            6..9 => self.cluster.step_disk(shard) && self.cluster.step_disk(shard),
            _ => self.cluster.step_catalog() | self.cluster.catalog.finish_commit(true),
        };
        self.hear();
    }

    /// Runs with the clock stopped until nothing is left to do.
    pub fn run(&mut self) {
        for _ in 0..100_000 {
            let mut busy = self.cluster.step_catalog() | self.cluster.catalog.finish_commit(true);
            for shard in 0..self.cluster.shard_count() {
                busy |= self.cluster.turn(shard);
                self.hear();
                while self.cluster.step_disk(shard) {
                    busy = true;
                }
            }
            if !busy {
                return;
            }
        }
        panic!("the broker is busy for ever");
    }

    /// Lets time pass for a broker that is infinitely fast, and wakes it only when it asks.
    pub fn wait(&mut self, ms: u64) {
        let end = self.cluster.now + Duration::from_millis(ms);
        for _ in 0..50_000 {
            self.run();
            // Sessions are swept every second, which is too often to follow for years.
            let due = match ms > 100_000 {
                true => self.cluster.hubs().filter_map(|hub| hub.shard().next_deadline()).min(),
                false => self.cluster.next_deadline(),
            };
            match due.filter(|due| *due <= end) {
                Some(due) => self.cluster.now = due.max(self.cluster.now),
                None => return self.cluster.now = end,
            }
        }
        panic!("the broker keeps waking up");
    }

    pub fn break_disk(&mut self, faults: Faults) {
        (self.faulty, self.books.exact, self.books.excused_until_ms) = (true, false, u64::MAX);
        self.cluster.disk.set_faults(faults);
    }

    /// Ends every hindrance, and lets the broker finish.
    pub fn rest(&mut self) {
        self.cluster.disk.set_faults(Faults::default());
        if std::mem::take(&mut self.alarmed) {
            self.cluster.conditions = FAIR;
            self.wait(300);
        }
        if self.faulty {
            self.wait(RECOVERY_MS);
            self.faulty = false;
            self.watch();
        }
        self.run();
        assert!(self.peers.iter().all(Peer::is_answered), "a client waits for ever");
    }

    pub fn stop_gracefully(&mut self) {
        // Every request is answered first, so that the books stay exact. Letters may be under way.
        self.rest();
        self.books.excused_until_ms = u64::MAX;
        self.cluster.now += Duration::from_millis(self.rng.u64(..500));
        (0..self.rng.usize(..20)).for_each(|_| self.step());
        self.peers.iter_mut().for_each(|peer| peer.closing = true);
        (0..self.peers.len()).for_each(|peer| self.release(peer));
        self.cluster.dismiss_clients();
        self.run();
        assert!(!self.cluster.hubs().any(|hub| hub.shard().is_relaying()), "a stop is held up");
        self.cluster.close_stores();
        self.start_again(true);
    }

    pub fn crash(&mut self, power_cut: bool) {
        self.books.exact = false;
        self.start_again(power_cut);
    }

    fn start_again(&mut self, power_cut: bool) {
        (0..self.peers.len()).for_each(|peer| self.release(peer));
        self.peers.clear();
        self.books.close_life(&self.cluster.common.metrics);
        let disk = self.cluster.disk.copy(self.rng.u64(..));
        if power_cut {
            disk.power_cut();
        }
        let database = self.cluster.catalog.database.clone();
        let (shards, memory) = (self.rng.usize(1..=4), self.cluster.common.limits.memory_bytes);
        let started_ms = self.cluster.unix_ms() + [0, 50, 2000][self.rng.usize(..3)];
        self.cluster = Cluster::start(self.rng.fork(), shards, memory, database, disk);
        (self.cluster.started_ms, self.faulty) = (started_ms, false);
        self.books.lease_renewed_ms = self.books.lease_renewed_ms.map(|_| started_ms);
        self.watch();
    }
}
