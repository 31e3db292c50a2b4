//! One shard and its sessions: passes events between them, and says which sockets need attention.

mod directory;
mod entry;
mod roster;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use slab::Slab;

use super::common::Direction;
use super::proxy::Proxies;
use super::{Context, Filled, Output, Pause};
use crate::catalog::Reader;
use crate::config::Config;
use crate::ids::ShardId;
use crate::queue::threshold;
use crate::shard::{Clock, Conditions, Shard};
pub use directory::{AskDirectory, Inquirer};
use entry::Entry;

/// Units of work for parsing in one turn, and again for serving. Some hundreds of microseconds.
const TURN_BUDGET: usize = threshold(8192);
/// What paused sessions get when serving took it all, so that a flood cannot starve them.
const RETRY_BUDGET: usize = TURN_BUDGET / 8;
const RETRY_COST: usize = 8;

/// One sweep serves every heartbeat and time limit.
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

/// How long a session without a socket may keep the broker from stopping.
const LAST_LINGER: Duration = Duration::from_secs(2);

/// Other shards free memory without telling this one.
const BLOCKED_POLL: Duration = Duration::from_millis(5);

/// What the runtime should do about a session's socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Call [`Hub::fill`] until it has no more. Not repeated before then.
    Write,
    /// It wants input again.
    Read,
    /// Close it, and call [`Hub::disconnect`].
    Drop,
    /// It would be better off at that shard. Call [`Hub::depart`].
    Move(ShardId),
}

pub struct Hub {
    shard: Shard,
    catalog: Reader,
    config: Arc<Config>,
    sessions: Slab<Entry>,
    proxies: Proxies,
    directory: Option<AskDirectory>,
    signals: VecDeque<(u32, Signal)>,
    /// Paused sessions that may be able to go on.
    retries: VecDeque<u32>,
    /// Paused sessions that wait for memory or disk space.
    blocked: Vec<u32>,
    next_sweep: Duration,
    memory_was_short: bool,
}

impl Hub {
    pub fn new(shard: Shard, catalog: Reader, config: Arc<Config>) -> Self {
        Self {
            shard,
            catalog,
            config,
            sessions: Slab::new(),
            proxies: Proxies::default(),
            directory: None,
            signals: VecDeque::new(),
            retries: VecDeque::new(),
            blocked: Vec::new(),
            next_sweep: Duration::ZERO,
            memory_was_short: false,
        }
    }

    pub fn shard(&mut self) -> &mut Shard {
        &mut self.shard
    }

    pub fn catalog(&self) -> &Reader {
        &self.catalog
    }

    pub fn proxies(&mut self) -> (&mut Proxies, &mut Shard) {
        (&mut self.proxies, &mut self.shard)
    }

    pub fn has_sessions(&self) -> bool {
        !self.sessions.is_empty()
    }

    pub fn wants_input(&self, slot: u32) -> bool {
        self.sessions[slot as usize].session.pause().is_none()
    }

    /// Parses input. Returns the most queues that any one message in it was for.
    pub fn receive(&mut self, slot: u32, bytes: Bytes) -> usize {
        self.shard.take_widest_route();
        let entry = &mut self.sessions[slot as usize];
        entry.count_octets(Direction::Received, bytes.len(), &mut self.shard);
        entry.session.receive(bytes, self.shard.clock().now);
        self.parse(slot);
        self.shard.take_widest_route()
    }

    fn parse(&mut self, slot: u32) {
        let entry = &mut self.sessions[slot as usize];
        entry.session.parse(&mut Context::new(
            &mut self.shard,
            &self.catalog.enter(),
            &self.config,
        ));
        entry.signal_write(slot, &mut self.signals);
        match entry.session.pause() {
            Some(Pause::Yield) => entry.list_retry(slot, &mut self.retries),
            Some(Pause::Move(to)) => self.signals.push_back((slot, Signal::Move(to))),
            Some(Pause::Room) if !std::mem::replace(&mut entry.blocked_listed, true) => {
                self.blocked.push(slot);
            }
            Some(Pause::Channel) => self.inquire(slot),
            _ => {}
        }
    }

    pub fn fill(&mut self, slot: u32, output: &mut Output) -> Filled {
        let entry = &mut self.sessions[slot as usize];
        let before = output.len();
        let filled = entry.session.fill(output, &mut self.shard);
        entry.count_octets(Direction::Sent, output.len() - before, &mut self.shard);
        entry.write_signalled = filled == Filled::More;
        if entry.session.pause() == Some(Pause::Channel) {
            entry.list_retry(slot, &mut self.retries);
        }
        filled
    }

    /// Only names sessions that have a socket. One may inherit a needless `Read` or `Write` with its
    /// slot.
    #[inline]
    pub fn poll_signal(&mut self) -> Option<(u32, Signal)> {
        std::iter::from_fn(|| self.signals.pop_front()).find(|&(slot, signal)| {
            let entry = self.sessions.get(slot as usize).filter(|it| it.vanished.is_none());
            entry.is_some_and(|entry| match signal {
                Signal::Read | Signal::Write => true,
                Signal::Drop => entry.drop_signalled,
                Signal::Move(to) => entry.session.pause() == Some(Pause::Move(to)),
            })
        })
    }

    pub fn begin_turn(&mut self, clock: Clock, conditions: Conditions) {
        self.shard.begin_turn(clock, conditions);
        self.shard.set_budget(TURN_BUDGET);
        self.shard.metrics().turns.add(1);
        if clock.now >= self.next_sweep {
            self.next_sweep = clock.now + SWEEP_INTERVAL;
            self.sweep();
        }
        if !self.blocked.is_empty() && self.shard.has_room() {
            for slot in std::mem::take(&mut self.blocked) {
                if let Some(entry) = self.sessions.get_mut(slot as usize) {
                    entry.blocked_listed = false;
                    entry.list_retry(slot, &mut self.retries);
                }
            }
        }
    }

    fn sweep(&mut self) {
        let short = self.shard.is_short_of_memory();
        let review_memory = std::mem::replace(&mut self.memory_was_short, short) || short;
        if self.shard.is_stopping() {
            let now = self.shard.clock().now;
            self.sessions.retain(|_, it| it.vanished.is_none_or(|then| now < then + LAST_LINGER));
        }
        for (slot, entry) in self.sessions.iter_mut().filter(|(_, it)| it.vanished.is_none()) {
            if review_memory {
                entry.session.review_memory(&mut self.shard);
            }
            if entry.session.sweep(&mut self.shard, &self.config) {
                entry.signal_write(slot as u32, &mut self.signals);
                if entry.session.pause().is_some() {
                    entry.list_retry(slot as u32, &mut self.retries);
                }
            } else {
                entry.drop_signalled = true;
                self.signals.push_back((slot as u32, Signal::Drop));
            }
        }
    }

    /// Serves the shard and its sessions until they are idle or have had their share of the turn.
    pub fn advance(&mut self) {
        self.shard.set_budget(TURN_BUDGET);
        loop {
            self.shard.serve();
            self.deliver_events();
            let spent = !self.shard.has_budget();
            if spent {
                self.shard.set_budget(RETRY_BUDGET);
            }
            for _ in 0..self.retries.len() {
                if !self.shard.has_budget() {
                    break;
                }
                self.retry_next();
            }
            if spent || !(self.has_work() && self.shard.has_budget()) {
                break;
            }
        }
    }

    fn deliver_events(&mut self) {
        while let Some(event) = self.shard.poll_event() {
            let slot = event.to.session;
            let Some(entry) = self.sessions.get_mut(slot as usize) else {
                self.proxies.handle(event, &mut self.shard);
                continue;
            };
            entry.session.handle(event, &mut self.shard);
            if entry.vanished.is_some() {
                if !entry.session.lingers() {
                    self.remove(slot);
                }
                continue;
            }
            if entry.session.pause().is_some_and(|pause| pause != Pause::Room) {
                entry.list_retry(slot, &mut self.retries);
            }
            entry.signal_write(slot, &mut self.signals);
        }
    }

    fn retry_next(&mut self) {
        let Some(slot) = self.retries.pop_front() else { return };
        let Some(entry) = self.sessions.get_mut(slot as usize) else { return };
        entry.retry_listed = false;
        self.parse(slot);
        self.shard.spend(RETRY_COST);
        if self.wants_input(slot) {
            self.signals.push_back((slot, Signal::Read));
        }
    }

    /// Whether [`advance`](Self::advance) has something to do.
    pub fn has_work(&self) -> bool {
        self.shard.has_work() || !self.retries.is_empty()
    }

    /// When another turn is due even if nothing arrives.
    pub fn next_deadline(&self) -> Option<Duration> {
        let sweep = self.has_sessions().then_some(self.next_sweep);
        let blocked = (!self.blocked.is_empty()).then(|| self.shard.clock().now + BLOCKED_POLL);
        [sweep, blocked, self.shard.next_deadline()].into_iter().flatten().min()
    }

    /// Has every session parse soon, which is when it looks at what it may still do.
    pub fn review_access(&mut self) {
        for (slot, entry) in &mut self.sessions {
            entry.list_retry(slot as u32, &mut self.retries);
        }
    }
}
