//! One shard and its sessions: passes events between them, and says which sockets need attention.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use slab::Slab;

use super::amqp::{self, Traveller};
use super::common::Inquiry;
use super::common::{Direction, Peer};
use super::proxy::Proxies;
use super::{Context, Filled, Output, Pause, Protocol, Session};
use crate::auth::{Credentials, DirectoryAnswer, Identity};
use crate::catalog::Reader;
use crate::config::Config;
use crate::ids::{ConnectionId, ShardId};
use crate::queue::threshold;
use crate::shard::{Clock, Conditions, Shard, VhostMeters};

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

/// The session that waits for the directory.
pub struct Inquirer {
    slot: u32,
    connection: ConnectionId,
}

/// Must not block. The answer comes through [`Hub::directory_answered`].
pub type AskDirectory = Box<dyn Fn(Inquirer, Credentials)>;

struct Entry {
    session: Box<dyn Session>,
    vhost_meters: Option<Rc<RefCell<VhostMeters>>>,
    write_signalled: bool,
    retry_listed: bool,
    blocked_listed: bool,
    drop_signalled: bool,
    /// When its socket went, if it lingers.
    vanished: Option<Duration>,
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

    /// Starts a session, and returns its slot.
    pub fn connect(&mut self, protocol: Protocol, address: SocketAddr) -> u32 {
        let slot = self.sessions.vacant_key() as u32;
        let peer = Peer::new(address, &mut self.shard);
        let session = protocol.start(slot, peer, &mut self.shard, &self.config);
        self.shard.metrics().connections_opened.add(1);
        self.insert(session)
    }

    /// For telling a session about its socket, before it has any input.
    pub fn peer(&mut self, slot: u32) -> &mut Peer {
        self.sessions[slot as usize].session.peer_mut()
    }

    /// Its sessions are in slots below this, with gaps.
    pub(super) fn session_slots(&self) -> u32 {
        self.sessions.capacity() as u32
    }

    pub(super) fn session(&self, slot: u32) -> Option<(&dyn Session, &Shard)> {
        Some((&*self.sessions.get(slot as usize)?.session, &self.shard))
    }

    pub(super) fn dismiss(&mut self, slot: u32, reason: &str) {
        let entry = &mut self.sessions[slot as usize];
        let peer = entry.session.peer().address;
        tracing::info!(%peer, ?reason, "closed a connection on request");
        entry.session.dismiss(reason, &mut self.shard);
        entry.list_retry(slot, &mut self.retries);
        entry.signal_write(slot, &mut self.signals);
    }

    /// Takes in a session from another shard, and returns its slot.
    pub fn arrive(&mut self, traveller: Traveller) -> u32 {
        let slot = self.sessions.vacant_key() as u32;
        let session = amqp::Session::arrive(slot, traveller, &mut self.shard, &self.config);
        self.insert(Box::new(session));
        self.sessions[slot as usize].list_retry(slot, &mut self.retries);
        // On its way, it was at no shard.
        self.dismiss_if_withdrawn(slot);
        slot
    }

    fn insert(&mut self, session: Box<dyn Session>) -> u32 {
        self.shard.metrics().connections.add(1);
        self.sessions.insert(Entry {
            session,
            vhost_meters: None,
            write_signalled: false,
            retry_listed: false,
            blocked_listed: false,
            drop_signalled: false,
            vanished: None,
        }) as u32
    }

    /// Answers [`Signal::Move`]. The session stays for good unless it is `welcome` and can still go.
    pub fn depart(&mut self, slot: u32, welcome: bool) -> Option<Traveller> {
        let entry = &mut self.sessions[slot as usize];
        let traveller = entry.session.depart(welcome, &mut self.shard);
        match traveller {
            Some(_) => drop(self.remove(slot)),
            None => entry.list_retry(slot, &mut self.retries),
        }
        traveller
    }

    /// Ends a session whose socket is gone.
    pub fn disconnect(&mut self, slot: u32) {
        self.shard.metrics().connections_closed.add(1);
        let Entry { session, vanished, .. } = &mut self.sessions[slot as usize];
        tracing::debug!(peer = %session.peer().address, "a connection ended");
        session.vanish(&mut Context::new(&mut self.shard, &self.catalog.enter(), &self.config));
        *vanished = Some(self.shard.clock().now);
        if !session.lingers() {
            self.remove(slot);
        }
    }

    fn remove(&mut self, slot: u32) -> Box<dyn Session> {
        self.shard.metrics().connections.sub(1);
        self.sessions.remove(slot as usize).session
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
        let catalog = self.catalog.enter();
        entry.session.parse(&mut Context::new(&mut self.shard, &catalog, &self.config));
        match entry.session.pause() {
            Some(Pause::Yield) => entry.list_retry(slot, &mut self.retries),
            Some(Pause::Move(to)) => self.signals.push_back((slot, Signal::Move(to))),
            Some(Pause::Room) if !std::mem::replace(&mut entry.blocked_listed, true) => {
                self.blocked.push(slot);
            }
            Some(Pause::Channel) => {
                if let Some(ask) = &self.directory
                    && let Some(credentials) = entry.session.peer_mut().take_inquiry()
                {
                    ask(
                        Inquirer { slot, connection: entry.session.peer().connection },
                        credentials,
                    );
                }
            }
            _ => {}
        }
        entry.signal_write(slot, &mut self.signals);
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

    /// Only names sessions that exist. One may inherit a needless `Read` or `Write` with its slot.
    #[inline]
    pub fn poll_signal(&mut self) -> Option<(u32, Signal)> {
        std::iter::from_fn(|| self.signals.pop_front()).find(|&(slot, signal)| {
            let entry = self.sessions.get(slot as usize);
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

    pub fn set_directory(&mut self, ask: AskDirectory) {
        self.directory = Some(ask);
    }

    pub fn directory_answered(&mut self, to: Inquirer, answer: DirectoryAnswer) {
        let entry = self.sessions.get_mut(to.slot as usize);
        if let Some(entry) = entry.filter(|it| it.session.peer().connection == to.connection) {
            entry.session.peer_mut().inquiry = Some(Inquiry::Answered(answer).into());
            entry.list_retry(to.slot, &mut self.retries);
        }
    }

    /// Closes the connections of users who have lost rights in the directory.
    pub fn dismiss_withdrawn(&mut self) {
        (0..self.session_slots()).for_each(|slot| self.dismiss_if_withdrawn(slot));
    }

    fn dismiss_if_withdrawn(&mut self, slot: u32) {
        let session = self.session(slot).map(|found| found.0).filter(|session| session.is_open());
        if session.is_some_and(|it| it.peer().identity.iter().any(Identity::is_withdrawn)) {
            self.dismiss(slot, "the directory has withdrawn rights from this user");
        }
    }

    /// Begins to close every connection, telling each client why.
    pub fn close_all(&mut self) {
        self.proxies.close_all(&mut self.shard);
        for (slot, entry) in &mut self.sessions {
            entry.session.shut_down(&mut self.shard);
            entry.list_retry(slot as u32, &mut self.retries);
            entry.signal_write(slot as u32, &mut self.signals);
        }
    }
}

impl Entry {
    /// Counts one read or write.
    #[inline]
    fn count_octets(&mut self, direction: Direction, octets: usize, shard: &mut Shard) {
        let (now, index, peer) = (shard.clock().now, direction as usize, self.session.peer_mut());
        let transfer = peer.transfer.at(now);
        transfer[index] += octets as u64;
        transfer[2 + index] += u64::from(octets > 0);
        if peer.grant.as_ref().is_some_and(|grant| grant.claims.is_some()) {
            let vhost = self.vhost_meters.get_or_insert_with(|| shard.vhost_meters(&peer.vhost));
            vhost.borrow_mut().octets.at(now)[index] += octets as u64;
        }
    }

    #[inline]
    fn signal_write(&mut self, slot: u32, signals: &mut VecDeque<(u32, Signal)>) {
        if !self.write_signalled && self.session.has_output() {
            self.write_signalled = true;
            signals.push_back((slot, Signal::Write));
        }
    }

    fn list_retry(&mut self, slot: u32, retries: &mut VecDeque<u32>) {
        if !std::mem::replace(&mut self.retry_listed, true) {
            retries.push_back(slot);
        }
    }
}
