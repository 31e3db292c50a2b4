//! The keeper: MQTT's client ids, sessions, wills and retained messages, on a thread of their own.
//!
//! It serves whatever requests have gathered, commits once if any of them has to be on disk, and
//! then answers them all. [`crate::shard::keeping`] has the requests.

mod database;
mod retained;
mod sessions;
mod stints;
#[cfg(test)]
mod tests;
mod wills;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ahash::{AHashMap, AHashSet};

use super::database::{Cause, DatabaseError};
use crate::catalog::{Command, Reader, Request, Tally};
use crate::host::{memory, unix_ms};
use crate::ids::{ChannelRef, ConnectionId, QueueId, ShardId};
use crate::message::Kept;
use crate::protocol::Hub;
use crate::protocol::proxy::ProxyId;
use crate::routing::trim;
use crate::shard::keeping::{Ask, Told};
use database::Database;
use sessions::{Key, Session};
use stints::Stints;

/// How long a write that nobody waits for may stay uncommitted.
const LINGER_MS: u64 = 200;

/// These keep a flood of requests, or of expiries, from putting off the answers.
const EVENTS_PER_STEP: usize = 256;
const TIMERS_PER_STEP: usize = 256;

pub type Errand = Box<dyn FnOnce(&mut Hub) + Send>;
type DropQueues = Box<dyn Fn(Vec<QueueId>) -> Result<(), String> + Send>;

enum Event {
    Requests(Vec<(ChannelRef, Ask)>),
    /// Every shard has begun a turn since these asked for the version.
    Passed(Vec<ChannelRef>),
    /// With the channel that is now to be closed.
    WillPublished(Key, Option<(ShardId, ProxyId)>),
    Reconfigured,
    Trim,
    Stop,
}

/// Never blocks. If no keeper runs, nothing comes of it.
#[derive(Clone)]
pub struct KeeperHandle(Sender<Event>);

pub struct KeeperInbox(Receiver<Event>);

impl KeeperHandle {
    pub fn new() -> (Self, KeeperInbox) {
        let (sender, receiver) = mpsc::channel();
        (Self(sender), KeeperInbox(receiver))
    }

    pub fn submit(&self, requests: Vec<(ChannelRef, Ask)>) {
        _ = self.0.send(Event::Requests(requests));
    }

    /// Has its thread give back the memory that is free.
    pub fn trim(&self) {
        _ = self.0.send(Event::Trim);
    }

    /// A vhost may have been deleted.
    pub fn reconfigured(&self) {
        _ = self.0.send(Event::Reconfigured);
    }
}

pub struct Surroundings {
    /// Returns once the catalog has dropped them.
    pub drop_queues: DropQueues,
    pub shard_count: usize,
    /// Has a shard run an errand at the start of a turn, after those that it was sent before.
    pub post: Box<dyn Fn(ShardId, Errand) + Send>,
    pub stopping: Arc<AtomicBool>,
}

pub struct Keeper {
    database: Database,
    catalog: Reader,
    surroundings: Surroundings,
    handle: KeeperHandle,
    now_ms: u64,
    sessions: AHashMap<Key, Session>,
    connections: AHashMap<(ShardId, u64), Key>,
    /// How many sessions hold each shared queue, by its vhost and its name.
    holds: AHashMap<(Arc<str>, Arc<str>), usize>,
    timers: BTreeSet<(u64, Key)>,
    stints: Stints,
    /// Those that it has anything of, each with what tells it from a later one of its name.
    vhosts: AHashMap<Arc<str>, Tally>,
    access_generation: u64,
    retained_expiry_ms: Option<u64>,
    will_count: usize,
    /// What this step has come to: queues to drop, and answers, some of which rest on the disk.
    doomed: Vec<QueueId>,
    answers: Vec<(ChannelRef, Told, bool)>,
    version_askers: Vec<ChannelRef>,
    /// The sessions with changes that this step has to sync.
    changed: AHashSet<Key>,
    must_sync: bool,
    commit_due_ms: Option<u64>,
}

/// Sends its askers back when the last shard drops it.
///
/// A shard sends all that it has for the keeper before its turn ends. So by then the keeper has been
/// sent every retained message that was routed without the bindings that the askers have made.
struct Barrier(Vec<ChannelRef>, KeeperHandle);

impl Drop for Barrier {
    fn drop(&mut self) {
        _ = self.1.0.send(Event::Passed(std::mem::take(&mut self.0)));
    }
}

impl Keeper {
    /// Opens or creates its file. Without one, it keeps everything in memory.
    pub fn open(
        path: Option<&Path>,
        catalog: Reader,
        surroundings: Surroundings,
        handle: KeeperHandle,
    ) -> Result<Self, DatabaseError> {
        let open = || -> Result<Self, Cause> {
            let database = path.map_or_else(Database::in_memory, Database::open)?;
            let mut keeper = Self {
                retained_expiry_ms: database.next_expiry(),
                stints: Stints::load(&database)?,
                database,
                catalog,
                surroundings,
                handle,
                now_ms: unix_ms(),
                sessions: AHashMap::new(),
                connections: AHashMap::new(),
                holds: AHashMap::new(),
                timers: BTreeSet::new(),
                vhosts: AHashMap::new(),
                access_generation: 0,
                will_count: 0,
                doomed: Vec::new(),
                answers: Vec::new(),
                version_askers: Vec::new(),
                changed: AHashSet::new(),
                must_sync: false,
                commit_due_ms: Some(0),
            };
            keeper.load()?;
            let sql = "SELECT vhost FROM sessions UNION SELECT DISTINCT vhost FROM retained";
            for vhost in keeper.database.read(sql, [], |row| row.get::<_, Arc<str>>(0))? {
                if !keeper.know_vhost(&vhost) {
                    keeper.forget_vhost(&vhost);
                }
            }
            Ok(keeper)
        };
        open().map_err(|cause| DatabaseError::new(path.unwrap_or(Path::new("memory")), cause))
    }

    pub fn run(mut self, KeeperInbox(events): KeeperInbox) -> io::Result<RunningKeeper> {
        let handle = self.handle.clone();
        let thread = thread::Builder::new().name("keeper".into());
        let thread = thread.spawn(move || while self.wait_and_step(&events) {})?;
        Ok(RunningKeeper { handle, thread })
    }

    /// What [`Surroundings::drop_queues`] asks of the catalog.
    pub fn request_to_drop<T>(queues: Vec<QueueId>, token: T) -> Request<T> {
        Request {
            vhost: Arc::default(),
            shard: ShardId(0),
            connection: ConnectionId(0),
            commands: vec![Command::DropQueues(queues)],
            token,
        }
    }

    /// When it has something to do even if nothing is asked.
    pub fn due_ms(&self) -> Option<u64> {
        let timer_ms = self.timers.first().map(|timer| timer.0);
        [timer_ms, self.retained_expiry_ms, self.commit_due_ms].into_iter().flatten().min()
    }

    /// In place of [`run`](Self::run), for a caller with its own clock. Returns whether it had work.
    pub fn poll(&mut self, KeeperInbox(events): &KeeperInbox, now_ms: u64) -> bool {
        let first = events.try_recv().ok();
        let has_work = first.is_some() || self.due_ms().is_some_and(|due_ms| due_ms <= now_ms);
        has_work && self.step(first, events, now_ms)
    }

    fn wait_and_step(&mut self, events: &Receiver<Event>) -> bool {
        let awaited = match self.due_ms() {
            Some(due_ms) => {
                events.recv_timeout(Duration::from_millis(due_ms.saturating_sub(unix_ms()))).ok()
            }
            None => events.recv().ok(),
        };
        self.step(awaited, events, unix_ms())
    }

    /// Returns whether to go on.
    fn step(&mut self, first: Option<Event>, events: &Receiver<Event>, now_ms: u64) -> bool {
        let mut goes_on = true;
        self.now_ms = now_ms;
        for event in first.into_iter().chain(events.try_iter()).take(EVENTS_PER_STEP) {
            self.review_vhosts();
            match event {
                Event::Requests(all) => {
                    all.into_iter().for_each(|(from, ask)| self.serve(from, ask))
                }
                Event::Passed(all) => {
                    let version = self.database.version;
                    all.into_iter().for_each(|to| self.tell(to, Told::Version(version), false));
                }
                Event::WillPublished(key, channel) => {
                    if let Some((at, proxy)) = channel {
                        self.post(at, move |hub| {
                            let (proxies, shard) = hub.proxies();
                            proxies.close(proxy, shard);
                        });
                    }
                    self.will_published(key);
                }
                Event::Reconfigured => {}
                Event::Trim => memory::trim(),
                Event::Stop => (goes_on, self.must_sync) = (false, true),
            }
        }
        self.keep_time();
        self.conclude();
        goes_on
    }

    fn serve(&mut self, from: ChannelRef, ask: Ask) {
        match ask {
            Ask::Attach(attach) => self.attach(from, attach),
            Ask::Detach { expiry_secs, publishes_will, last_serial } => {
                self.stints.end(from, last_serial, &mut self.database);
                self.detach(from, expiry_secs, publishes_will)
            }
            Ask::BeginStint => {
                let stint = self.stints.begin(from, self.now_ms, &mut self.database);
                self.tell(from, Told::Stint(stint), true);
            }
            Ask::Standings(serials) => self.stints.ask(from, serials),
            Ask::Version => self.version_askers.push(from),
            Ask::Lookup { key, version, from: path } => self.look_up(from, &key, version, path),
            Ask::Change { changes, sync } => self.store_changes(from, changes, sync),
        }
    }

    fn look_up(&mut self, to: ChannelRef, key: &str, version: u64, from: Vec<u8>) {
        let Some((vhost, _)) = self.key_of(to) else { return };
        let told = match self.database.look_up(&vhost, key, version, from, self.now_ms) {
            Ok((messages, next)) => Told::Found { messages, next },
            Err(error) => Told::Failed(format!("cannot read retained messages: {error}")),
        };
        self.tell(to, told, false);
    }

    fn retain(&mut self, vhost: &str, message: &Kept) {
        let expires_ms = self.database.retain(vhost, message);
        self.retained_expiry_ms = self.retained_expiry_ms.into_iter().chain(expires_ms).min();
    }

    /// An answer that `needs_disk` becomes a failure if this step's changes cannot be synced.
    fn tell(&mut self, to: ChannelRef, told: Told, needs_disk: bool) {
        self.must_sync |= needs_disk;
        self.answers.push((to, told, needs_disk));
    }

    fn post(&self, to: ShardId, errand: impl FnOnce(&mut Hub) + Send + 'static) {
        (self.surroundings.post)(to, Box::new(errand));
    }

    /// Returns whether it exists.
    fn know_vhost(&mut self, name: &Arc<str>) -> bool {
        let tally = self.catalog.enter().vhost(name).map(|it| it.def().connections.clone());
        tally.map(|tally| self.vhosts.entry(name.clone()).or_insert(tally)).is_some()
    }

    fn review_vhosts(&mut self) {
        let catalog = self.catalog.enter();
        let generation = catalog.access_generation();
        if std::mem::replace(&mut self.access_generation, generation) == generation {
            return;
        }
        let is_gone = |name: &Arc<str>, known: &mut Tally| {
            !catalog.vhost(name).is_some_and(|vhost| vhost.def().connections.is(known))
        };
        let gone: Vec<_> = self.vhosts.extract_if(is_gone).collect();
        drop(catalog);
        gone.iter().for_each(|(name, _)| self.forget_vhost(name));
    }

    fn keep_time(&mut self) {
        for _ in 0..TIMERS_PER_STEP {
            let Some(timer) = self.timers.first().filter(|timer| timer.0 <= self.now_ms) else {
                break;
            };
            self.review(timer.1.clone());
        }
        if self.retained_expiry_ms.is_some_and(|expiry_ms| expiry_ms <= self.now_ms) {
            // They are no longer found, so there is no hurry, and a failing disk is not hammered.
            let next_ms = self.database.expire_retained(self.now_ms);
            self.retained_expiry_ms = next_ms.map(|next_ms| next_ms.max(self.now_ms + 10));
        }
        trim(self.sessions.len(), self.sessions.capacity(), |size| self.sessions.shrink_to(size));
        trim(self.connections.len(), self.connections.capacity(), |size| {
            self.connections.shrink_to(size)
        });
    }

    /// Queues go before the sessions that they were for, so that a crash leaves no queue behind.
    fn conclude(&mut self) {
        if !self.version_askers.is_empty() {
            let barrier =
                Arc::new(Barrier(std::mem::take(&mut self.version_askers), self.handle.clone()));
            for shard in (0..self.surroundings.shard_count as u16).map(ShardId) {
                let barrier = barrier.clone();
                self.post(shard, move |_| drop(barrier));
            }
        }
        let (dropped, mut committed) = (self.drop_queues(), Ok(()));
        let is_due = self.commit_due_ms.is_some_and(|due_ms| due_ms <= self.now_ms);
        if std::mem::take(&mut self.must_sync) || is_due {
            committed = self.database.commit();
            self.commit_due_ms = None;
        } else if self.database.has_writes() {
            self.commit_due_ms.get_or_insert(self.now_ms + LINGER_MS);
        }
        self.changed.clear();
        for (to, standings) in self.stints.conclude(committed.is_ok(), &mut self.database) {
            self.tell(to, Told::Standings(standings), false);
        }
        let result = dropped.and(committed);
        if let Err(cause) = &result {
            tracing::error!("could not store MQTT's sessions and retained messages: {cause}");
        }
        let mut by_shard: AHashMap<ShardId, Vec<_>> = AHashMap::new();
        for (to, told, needs_disk) in std::mem::take(&mut self.answers) {
            let told = match &result {
                Err(cause) if needs_disk => {
                    self.note_lost_changes(to);
                    Told::Failed(format!("cannot write to the disk: {cause}"))
                }
                _ => told,
            };
            by_shard.entry(to.shard).or_default().push((to, told));
        }
        for (shard, answers) in by_shard {
            self.post(shard, |hub| {
                answers.into_iter().for_each(|(to, told)| hub.shard().keeper_told(to, told));
            });
        }
    }

    fn drop_queues(&mut self) -> Result<(), String> {
        if self.doomed.is_empty() {
            return Ok(());
        }
        (self.surroundings.drop_queues)(std::mem::take(&mut self.doomed))
    }
}

pub struct RunningKeeper {
    handle: KeeperHandle,
    thread: JoinHandle<()>,
}

impl RunningKeeper {
    /// Commits all that it has been asked so far.
    pub fn stop(self) {
        _ = self.handle.0.send(Event::Stop);
        if let Err(panic) = self.thread.join() {
            std::panic::resume_unwind(panic);
        }
    }
}
