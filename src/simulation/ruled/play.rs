//! Choosing what happens.

use std::time::Duration;

use fastrand::Rng;

use super::books::Sent;
use super::peers::Consumer;
use super::stage::Stage;
use super::topology::{self, WATCHED};
use crate::simulation::actions::Verdict;
use crate::simulation::scenario::Climate;
use crate::store::fake::Faults;

/// Keeps a seed quick in a debug build.
const MESSAGES_PER_ROUND: usize = 400;

/// What holds for a whole run.
struct Manner {
    climate: Climate,
    /// Nothing is purged, and nothing expires where it has no way out.
    lossless: bool,
    persistent_percent: u8,
    largest_body: usize,
    /// A broker that is short of memory polls, so it cannot be left to run for months.
    longest_wait_bits: u32,
}

pub fn play(seed: u64, climate: Climate) {
    let mut rng = Rng::with_seed(seed * 4 + climate as u64);
    let cramped = climate >= Climate::Pressure && rng.u8(..3) == 0;
    let manner = Manner {
        climate,
        lossless: rng.bool(),
        persistent_percent: [100, 100, 70][rng.usize(..3)],
        largest_body: [100, 2000, 20_000][rng.usize(..3)],
        longest_wait_bits: if cramped { 12 } else { [8, 13, 34][rng.usize(..3)] },
    };
    let specs = topology::random(&mut rng, manner.lossless);
    let memory_bytes = if cramped { 1 << 20 } else { 16 << 30 };
    let mut stage = Stage::new(rng.fork(), specs, rng.usize(1..=4), memory_bytes);
    stage.books.punctual = rng.bool();
    stage.watch();
    for _ in 0..4 {
        stage.play_round(&manner);
        match rng.u8(..if climate >= Climate::Restarts { 8 } else { 2 }) {
            0..2 => {}
            2..5 if climate == Climate::Restarts && seed.is_multiple_of(2) => {
                stage.stop_gracefully()
            }
            _ if climate == Climate::Restarts && seed.is_multiple_of(2) => {}
            2 => stage.stop_gracefully(),
            roll => stage.crash(roll > 3),
        }
        stage.probe();
    }
    stage.finish();
}

impl Stage {
    fn play_round(&mut self, manner: &Manner) {
        let (pace, most) = (self.rng.usize(2..30), self.books.messages.len() + MESSAGES_PER_ROUND);
        let consuming = self.rng.u8(..4) > 0;
        for _ in 0..self.rng.usize(20..120) {
            match self.rng.u8(..20) {
                0..6 if self.books.messages.len() < most => self.publish_some(manner),
                6..12 => self.settle_some(manner),
                12..15 if consuming => self.change_consumers(),
                15..18 => self.pass_time(),
                18 => self.change_weather(manner.climate),
                19 if !manner.lossless && self.rng.u8(..5) == 0 => {
                    let queue = self.some_queue();
                    self.purge(queue);
                }
                _ => {}
            }
            (0..self.rng.usize(..pace)).for_each(|_| self.step());
        }
    }

    fn probe(&mut self) {
        self.rest();
        // The next single active consumer may wait a moment for the last one's messages.
        self.wait(100);
        self.probe_progress();
        self.probe_lease();
        let queue = self.some_queue();
        self.probe_ranks(queue);
        let queue = self.some_queue();
        self.browse(queue);
    }

    fn some_queue(&mut self) -> usize {
        self.rng.usize(WATCHED + 1..self.specs.len())
    }

    fn publish_some(&mut self, manner: &Manner) {
        let delayed = self.rng.u8(..3) == 0;
        let queue = if delayed && self.rng.bool() { WATCHED } else { self.some_queue() };
        let expires = queue != WATCHED && self.rng.u8(..4) == 0;
        let (alike, mut wait_ms) = (self.rng.bool(), 0);
        for index in 0..[1, 1, 8, 80][self.rng.usize(..4)] {
            let rng = &mut self.rng;
            if index == 0 || !alike {
                let bits = rng.u32(1..=manner.longest_wait_bits);
                wait_ms = rng.u64(1..=1 << bits);
            }
            let most = if rng.u8(..4) == 0 { manner.largest_body } else { 100 };
            let sent = Sent {
                queue,
                len: rng.usize(..most),
                persistent: rng.u8(..100) < manner.persistent_percent,
                priority: if alike { 0 } else { [0, 1, 5, 200][rng.usize(..4)] },
                ttl_ms: (expires && (alike || rng.bool())).then_some(wait_ms - 1),
                delay_ms: delayed.then_some(wait_ms),
                at_ms: 0,
            };
            self.publish(sent);
        }
    }

    fn settle_some(&mut self, manner: &Manner) {
        let holds =
            |peer: &usize| self.peers[*peer].is_live() && !self.peers[*peer].held.is_empty();
        let holders: Vec<_> = (0..self.peers.len()).filter(holds).collect();
        let Some(peer) = self.rng.choice(holders) else { return };
        let keeps = self.peers[peer].consumer.is_some_and(|it| it.queue == WATCHED);
        let verdicts = [Verdict::Ack, Verdict::Requeue, Verdict::Requeue, Verdict::Discard];
        for _ in 0..self.rng.usize(1..6) {
            let Some(&tag) = self.rng.choice(self.peers[peer].held.keys()) else { return };
            let verdict = verdicts[self.rng.usize(..if keeps && manner.lossless { 3 } else { 4 })];
            let multiple = self.rng.u8(..3) == 0;
            self.settle(peer, tag, multiple, verdict);
        }
    }

    fn change_consumers(&mut self) {
        let leaves = |peer: &usize| {
            let peer = &self.peers[*peer];
            peer.is_live() && peer.consumer.is_some_and(|it| it.queue != WATCHED)
        };
        let consumers: Vec<_> = (0..self.peers.len()).filter(leaves).collect();
        if let Some(&peer) = consumers.get(self.rng.usize(..8)) {
            return self.close(peer);
        }
        let (queue, prefetch) = (self.some_queue(), [0, 1, 3, 50][self.rng.usize(..4)]);
        let priority = [0, 0, -1, 5][self.rng.usize(..4)];
        self.consume(Consumer { queue, prefetch, priority });
    }

    fn pass_time(&mut self) {
        let most_ms = [3, 40, 600, 2500][self.rng.usize(..4)];
        let ms = self.rng.u64(..most_ms);
        if self.books.punctual || self.rng.u8(..4) == 0 {
            self.wait(ms);
        } else {
            self.cluster.now += Duration::from_millis(ms);
        }
    }

    fn change_weather(&mut self, climate: Climate) {
        if climate >= Climate::Pressure {
            let percent = [0, 60, 60, 90][self.rng.usize(..4)];
            let limit_bytes = self.cluster.common.limits.memory_bytes;
            self.cluster.conditions.memory_used_bytes = limit_bytes * percent / 100;
            self.alarmed |= percent > 0;
        }
        if climate >= Climate::Faults {
            let mut faults = Faults { short_write: 0.2, ..Faults::default() };
            match self.rng.u8(..6) {
                0 => faults.io_error = 0.1,
                1 => faults.no_space = 0.3,
                2 | 3 => faults.capacity_bytes = Some(self.cluster.disk.used_bytes()),
                _ => return self.cluster.disk.set_faults(faults),
            }
            self.break_disk(faults);
        }
    }
}
