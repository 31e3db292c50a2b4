//! Choosing what happens: rounds of random operations, each under its own schedule and weather.

use std::time::Duration;

use fastrand::Rng;

use super::actions::{Verdict, consumption, declaration};
use super::clients::{Channel, Connection, Mode, Request, World};
use super::cluster::FAIR;
use super::model::{Flags, LARGEST_BODY, LINKS, Route};
use crate::amqp::Method;
use crate::store::fake::Faults;

/// Each includes the trouble of those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Climate {
    Calm,
    Pressure,
    Restarts,
    Faults,
}

/// Keeps a seed quick in a debug build.
const PUBLISHED_BYTES_PER_ROUND: usize = 600_000;

type Operation = fn(&mut World, usize, &mut Round);

/// What a client may do on a channel, and how often.
const OPERATIONS: [(u32, Operation); 14] = [
    (30, World::publish_some),
    (30, World::settle_some),
    (8, World::end_transaction),
    (8, World::change_consumers),
    (5, World::get_one),
    (4, World::declare_one),
    (4, World::bind_one),
    (3, World::change_prefetch),
    (3, World::churn),
    (2, World::clear_one),
    (2, World::count_one),
    (1, |world, channel, _| world.recover_unless_marked(channel)),
    (2, World::end_one_channel),
    (1, World::end_one_connection),
];

/// A round leaves some operations out and favours others, which reaches states that an even mix
/// would not, such as a deep backlog.
struct Round {
    weights: [u32; OPERATIONS.len()],
    bytes_left: usize,
    largest_body: usize,
    persistent_percent: u8,
}

fn pick<T>(rng: &mut Rng, items: impl IntoIterator<Item = T>) -> Option<T> {
    rng.choice(items.into_iter().collect::<Vec<_>>())
}

/// Returns a fingerprint of the run.
pub fn play(seed: u64, climate: Climate) -> (u64, u64) {
    let seed = seed * 4 + climate as u64;
    let mut rng = Rng::with_seed(!seed);
    let cramped = climate >= Climate::Pressure && rng.u8(..4) == 0;
    let mut world = World::new(seed, rng.usize(1..=4), if cramped { 1 << 19 } else { 64 << 20 });
    for _ in 0..4 {
        world.play_round(climate);
        match rng.u8(..if climate >= Climate::Restarts { 12 } else { 5 }) {
            0 => world.drain(),
            1..5 => world.rest(),
            5..7 => world.stop_gracefully(),
            7 => world.restart(false, false),
            8 => {
                world.rest();
                world.wait(Duration::from_secs(rng.u64(..5)));
                world.restart(false, true);
            }
            _ => world.restart(false, true),
        }
    }
    if rng.u8(..4) > 0 {
        world.drain();
    }
    world.finish(climate < Climate::Faults);
    (world.model.now, world.rng.get_seed())
}

impl World {
    fn play_round(&mut self, climate: Climate) {
        let rng = &mut self.rng;
        let mut round = Round {
            weights: OPERATIONS.map(|(weight, _)| weight * [0, 1, 1, 3][rng.usize(..4)]),
            bytes_left: PUBLISHED_BYTES_PER_ROUND,
            largest_body: [100, 3000, 20_000, LARGEST_BODY][rng.usize(..4)],
            persistent_percent: [0, 50, 90, 100][rng.usize(..4)],
        };
        round.weights[0] = round.weights[0].max(10);
        let (pace, haste) = (rng.usize(2..16), rng.u32(20..400));
        for _ in 0..rng.usize(50..400) {
            self.step_client(&mut round);
            for _ in 0..self.rng.usize(..pace) {
                self.step_broker();
                if self.rng.u32(..haste) == 0 {
                    self.cluster.now += Duration::from_millis(self.rng.u64(..700));
                }
            }
            if self.rng.u8(..30) == 0 {
                self.change_weather(climate);
            }
        }
    }

    /// Low-numbered shards and their disks are the faster ones.
    pub fn step_broker(&mut self) {
        let fastest = self.rng.usize(..self.cluster.shard_count());
        let shard = self.rng.usize(fastest / 2..=fastest);
        match self.rng.u8(..10) {
            0..5 => self.turn(shard),
            5..8 => self.cluster.step_disk(shard) && self.cluster.step_disk(shard),
            8 => self.cluster.step_catalog(),
            _ => self.cluster.catalog.finish_commit(!self.faulty || self.rng.u8(..8) > 0),
        };
    }

    fn change_weather(&mut self, climate: Climate) {
        if let Some(socket) = pick(&mut self.rng, self.connections.iter().flat_map(|c| c.socket)) {
            self.cluster.set_stalled(socket, self.rng.bool());
        }
        if climate >= Climate::Pressure {
            let percent = [0, 0, 60, 60, 90][self.rng.usize(..5)];
            let Self { cluster, rng, .. } = self;
            cluster.conditions = FAIR;
            cluster.conditions.memory_used_bytes =
                cluster.common.limits.memory_bytes * percent / 100;
            if rng.u8(..10) == 0 {
                cluster.conditions.disk_free_bytes = 0;
            }
            self.alarmed = true;
        }
        if climate >= Climate::Faults {
            let mut faults = Faults { short_write: 0.2, ..Faults::default() };
            match self.rng.u8(..10) {
                0 => faults.io_error = 0.1,
                1 => faults.no_space = 0.3,
                2 => faults.capacity_bytes = Some(self.cluster.disk.used_bytes()),
                _ => return self.cluster.disk.set_faults(faults),
            }
            self.faulty = true;
            self.cluster.disk.set_faults(faults);
        }
    }

    fn step_client(&mut self, round: &mut Round) {
        let alive = |it: &Connection| it.socket.is_some() && !it.closing;
        if self.connections.iter().filter(|it| alive(it)).count() < self.rng.usize(2..6) {
            let shard = self.rng.usize(..self.cluster.shard_count());
            self.connect(shard);
        }
        let open = |it: &Connection| alive(it) && it.client.as_ref().is_some_and(|c| c.is_open());
        let open = self.connections.iter().enumerate().filter(|(_, it)| open(it));
        let Some((connection, state)) = pick(&mut self.rng, open) else { return };
        if state.channels.len() < self.rng.usize(1..4) {
            let channel = self.open_channel(connection);
            let modes = [Mode::Plain, Mode::Confirms, Mode::Confirms, Mode::Transactions];
            let mode = modes[self.rng.usize(..4)];
            self.select(channel, mode);
            return self.change_prefetch(channel, round);
        }
        let usable = state.channels.values().copied().filter(|&id| {
            let channel = &self.channels[id];
            channel.pending.len() < 4 && !channel.is_closing() && !channel.is_recovering()
        });
        let Some(channel) = pick(&mut self.rng, usable) else { return };
        if self.model.queues.iter().filter(|queue| !queue.may_go && !queue.gone).count() < 2 {
            return self.declare_one(channel, round);
        }
        let mut roll = self.rng.u32(..round.weights.iter().sum::<u32>());
        let passed = |weight: &&u32| roll.checked_sub(**weight).map(|rest| roll = rest).is_some();
        OPERATIONS[round.weights.iter().take_while(passed).count()].1(self, channel, round);
    }

    /// A queue that the channel may use, unless it has just gone.
    fn some_queue(&mut self, channel: usize) -> Option<usize> {
        let connection = self.channels[channel].connection;
        let usable = self.model.queues.iter().enumerate().filter(|(_, queue)| {
            let locked = queue.flags.exclusive && queue.declarer != connection;
            queue.declared && !queue.gone && !locked
        });
        pick(&mut self.rng, usable.map(|(index, _)| index))
    }

    fn publish_some(&mut self, channel: usize, round: &mut Round) {
        let mut route = Route::Link(1);
        let mut persistent = false;
        let scattered = self.rng.u8(..4) == 0;
        for index in 0..[1, 1, 4, 32][self.rng.usize(..4)] {
            if index == 0 || scattered || self.rng.u8(..4) == 0 {
                let named = self.some_queue(channel).filter(|_| scattered || self.rng.bool());
                route = named.map_or(Route::Link(self.rng.usize(1..LINKS.len())), Route::Named);
                persistent = self.rng.u8(..100) < round.persistent_percent;
            }
            let most = if self.rng.u8(..4) == 0 { round.largest_body } else { 100 };
            let len = self.rng.usize(..most.min(round.bytes_left + 20));
            round.bytes_left = round.bytes_left.saturating_sub(len);
            self.publish(channel, route, len, persistent);
        }
    }

    fn settle_some(&mut self, channel: usize, _: &mut Round) {
        for _ in 0..self.rng.usize(1..6) {
            let Channel { unacked, mid_body, last_tag, .. } = &self.channels[channel];
            let whole = |tag: &&u64| !(*mid_body && *tag == last_tag);
            let Some(&tag) = self.rng.choice(unacked.keys()).filter(whole) else { return };
            let verdicts = [Verdict::Ack, Verdict::Ack, Verdict::Discard, Verdict::Requeue];
            let (verdict, multiple) = (verdicts[self.rng.usize(..4)], self.rng.u8(..4) == 0);
            // Consecutive tags are parsed as one run.
            let end = (last_tag + u64::from(!mid_body)).min(tag + self.rng.u64(1..4).pow(4));
            let run = (tag..end).take_while(|tag| unacked.contains_key(tag)).count() as u64;
            (tag..tag + run).for_each(|tag| self.settle(channel, tag, multiple, verdict));
        }
    }

    fn end_transaction(&mut self, channel: usize, _: &mut Round) {
        match self.channels[channel].mode {
            Mode::Transactions if self.rng.u8(..4) == 0 => self.roll_back(channel),
            Mode::Transactions => self.commit(channel),
            Mode::Plain if self.rng.u8(..8) == 0 => self.select(channel, Mode::Confirms),
            _ => self.ping(channel),
        }
    }

    fn change_consumers(&mut self, channel: usize, _: &mut Round) {
        let consumers = self.channels[channel].consumers.iter().enumerate();
        let live: Vec<_> = consumers.filter(|(_, it)| it.live && !it.cancelling).collect();
        if let Some(&(label, _)) = live.get(self.rng.usize(..4)) {
            self.cancel(channel, label);
        } else if let Some(queue) = self.some_queue(channel) {
            let (no_ack, alone) = (self.rng.u8(..4) == 0, self.rng.u8(..30) == 0);
            self.consume(channel, queue, no_ack, alone);
        }
    }

    fn get_one(&mut self, channel: usize, _: &mut Round) {
        let no_ack = self.rng.u8(..3) == 0;
        self.some_queue(channel).into_iter().for_each(|queue| self.get(channel, queue, no_ack));
    }

    fn count_one(&mut self, channel: usize, _: &mut Round) {
        self.some_queue(channel).into_iter().for_each(|queue| self.count(channel, queue));
    }

    fn declare_one(&mut self, channel: usize, _: &mut Round) {
        if self.model.queues.iter().filter(|queue| !queue.may_go && !queue.gone).count() >= 6 {
            return;
        }
        let [durable, auto_delete, exclusive, nowait] = [7, 2, 2, 4].map(|n| self.rng.u8(..10) < n);
        let queue = self.declare(channel, Flags { durable, auto_delete, exclusive }, nowait);
        let link = self.rng.usize(1..LINKS.len());
        self.bind(channel, queue, link, true, nowait);
        self.ping(channel);
    }

    fn bind_one(&mut self, channel: usize, _: &mut Round) {
        let (link, bound) = (self.rng.usize(1..LINKS.len()), self.rng.u8(..4) > 0);
        if let Some(queue) = self.some_queue(channel) {
            self.bind(channel, queue, link, bound, false);
        }
    }

    fn change_prefetch(&mut self, channel: usize, _: &mut Round) {
        let (count, global) = ([0, 1, 2, 5, 100][self.rng.usize(..5)], self.rng.bool());
        self.set_prefetch(channel, count, global);
    }

    /// Races to declare, use and delete one name, which the model does not follow.
    fn churn(&mut self, channel: usize, _: &mut Round) {
        let flags = Flags { durable: true, auto_delete: true, exclusive: false };
        self.ask(channel, Request::Plain, declaration("churn", flags, false, false));
        if self.rng.bool() {
            self.ask(channel, Request::Risky(404), consumption("churn", "x", false, false));
            self.ask(
                channel,
                Request::Plain,
                Method::BasicCancel { consumer_tag: b"x", nowait: false },
            );
        } else {
            let (queue, if_unused, if_empty) = (b"churn", false, false);
            let delete = Method::QueueDelete { queue, if_unused, if_empty, nowait: false };
            self.ask(channel, Request::Plain, delete);
        }
    }

    fn clear_one(&mut self, channel: usize, _: &mut Round) {
        let Some(queue) = self.some_queue(channel) else { return };
        match self.rng.u8(..10) {
            roll @ 0..4 => self.delete(channel, queue, roll & 1 == 1, roll & 2 == 2),
            _ => self.purge(channel, queue),
        }
    }

    fn recover_unless_marked(&mut self, channel: usize) {
        if self.channels[channel].marked.is_empty() {
            self.recover(channel);
        }
    }

    fn end_one_channel(&mut self, channel: usize, _: &mut Round) {
        if self.rng.u8(..4) == 0 {
            let unknown = Method::BasicAck { delivery_tag: u64::MAX, multiple: self.rng.bool() };
            self.ask(channel, Request::Risky(406), unknown);
        } else {
            self.close_channel(channel);
        }
    }

    fn end_one_connection(&mut self, channel: usize, _: &mut Round) {
        let connection = self.channels[channel].connection;
        if self.rng.bool() { self.hang_up(connection) } else { self.close_connection(connection) }
    }
}
