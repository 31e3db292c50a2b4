//! What the runtime does for the hubs, in whatever order a seed chooses.
//!
//! A shard gets a turn only when the real driver would be woken for one, so a forgotten wake-up is
//! a stall here too.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use fastrand::Rng;

use super::catalog::{Catalog, Database};
use super::keeper::Keeping;
use crate::catalog::Output as CatalogOutput;
use crate::config::Config;
use crate::ids::ShardId;
use crate::metrics::Metrics;
use crate::protocol::{Filled, Hub, Output, Protocol, Signal};
use crate::shard::{Asker, Clock, Common, Conditions, Limits, Parcel, Shard, UnfinishedPool};
use crate::store::fake::{FakeDisk, FakePort};
use crate::store::{DiskDone, Options, Store, recover};

pub const FAIR: Conditions = Conditions { memory_used_bytes: 0, disk_free_bytes: u64::MAX };

/// What a client sees of its socket.
pub enum Traffic {
    Bytes(Vec<u8>),
    Closed,
}

#[derive(Default)]
struct Socket {
    connection: usize,
    unread: BytesMut,
    /// Set by new input and by [`Signal::Read`], and cleared by an attempt to read.
    readable: bool,
    has_output: bool,
    stalled: bool,
}

#[derive(Clone, Copy)]
pub struct SocketId {
    shard: usize,
    slot: u32,
}

struct Node {
    hub: Hub,
    sockets: BTreeMap<u32, Socket>,
    output: Output,
    port: FakePort,
    done: VecDeque<DiskDone>,
    from_catalog: VecDeque<CatalogOutput<Asker>>,
    due: Option<Duration>,
}

pub struct Cluster {
    pub now: Duration,
    /// The time of day when it started.
    pub started_ms: u64,
    pub conditions: Conditions,
    pub common: Common,
    pub catalog: Catalog,
    pub disk: FakeDisk,
    /// In the order that it was written, by connection.
    pub traffic: VecDeque<(usize, Traffic)>,
    /// Whether a session may move to its queue's shard, which changes its [`SocketId`]. Staying
    /// keeps consumers and queues apart, which is where the races are.
    pub allows_moves: bool,
    keeping: Keeping,
    rng: Rng,
    nodes: Vec<Node>,
    /// By destination, then by source.
    rings: Vec<Vec<VecDeque<Parcel>>>,
    ring_capacity: usize,
}

impl Cluster {
    pub fn start(
        mut rng: Rng,
        shard_count: usize,
        memory_bytes: u64,
        database: Database,
        disk: FakeDisk,
    ) -> Self {
        let catalog = Catalog::start(database, shard_count);
        let common = Common {
            shard_count,
            limits: Limits { memory_bytes, disk_free_bytes: 1 },
            unfinished: Arc::new(UnfinishedPool::new(memory_bytes)),
            metrics: Arc::new(Metrics::new(shard_count)),
            failing_stores: Arc::default(),
            stopping: Arc::default(),
        };
        let (handshake_timeout, consumer_timeout) = (Duration::from_secs(3600), Duration::ZERO);
        let config = Config { handshake_timeout, consumer_timeout, ..Config::default() };
        let (config, reader) = (Arc::new(config), &catalog.reader);
        let owner = |id| reader.enter().queue(id).map(|queue| queue.shard);
        let recovered = recover(&disk, shard_count, owner, false, |_, _| {}).unwrap();
        let nodes = (0..).map(ShardId).zip(recovered).map(|(id, recovered)| {
            let (store, queues) = Store::open(recovered, Options::small());
            let shard = Shard::new(id, common.clone(), reader.clone(), store, queues);
            Node {
                hub: Hub::new(shard, reader.clone(), config.clone()),
                sockets: BTreeMap::new(),
                output: Output::default(),
                port: disk.port(),
                done: VecDeque::new(),
                from_catalog: VecDeque::new(),
                due: Some(Duration::ZERO),
            }
        });
        let rings = |_| (0..shard_count).map(|_| VecDeque::new()).collect();
        Self {
            nodes: nodes.collect(),
            rings: (0..shard_count).map(rings).collect(),
            ring_capacity: [1, 2, 64][rng.usize(..3)],
            now: Duration::ZERO,
            started_ms: 0,
            conditions: FAIR,
            traffic: VecDeque::new(),
            allows_moves: false,
            keeping: Keeping::new(shard_count),
            common,
            catalog,
            disk,
            rng,
        }
    }

    pub fn shard_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn unix_ms(&self) -> u64 {
        self.started_ms + self.now.as_millis() as u64
    }

    pub fn hubs(&mut self) -> impl Iterator<Item = &mut Hub> {
        self.nodes.iter_mut().map(|node| &mut node.hub)
    }

    pub fn connect(&mut self, shard: usize, connection: usize) -> SocketId {
        self.connect_by(Protocol::Amqp, shard, connection)
    }

    pub fn connect_by(&mut self, protocol: Protocol, shard: usize, connection: usize) -> SocketId {
        let node = self.wake(shard);
        let slot = node.hub.connect(protocol, ([127, 0, 0, 1], 1).into());
        node.sockets.insert(slot, Socket { connection, ..Socket::default() });
        SocketId { shard, slot }
    }

    /// A socket arrives during a turn, so a shard that has slept must first learn the time.
    fn wake(&mut self, shard: usize) -> &mut Node {
        let clock = Clock { now: self.now, unix_ms: self.unix_ms() };
        let node = &mut self.nodes[shard];
        node.hub.begin_turn(clock, self.conditions);
        node.due = Some(self.now);
        node
    }

    /// Where a connection is now, unless it has ended.
    pub fn socket_of(&self, connection: usize) -> Option<SocketId> {
        self.nodes.iter().enumerate().find_map(|(shard, node)| {
            let (&slot, _) = node.sockets.iter().find(|(_, it)| it.connection == connection)?;
            Some(SocketId { shard, slot })
        })
    }

    fn socket(&mut self, id: SocketId) -> &mut Socket {
        self.nodes[id.shard].sockets.get_mut(&id.slot).expect("the socket is open")
    }

    pub fn send(&mut self, id: SocketId, bytes: &[u8]) {
        if let Some(socket) = self.nodes[id.shard].sockets.get_mut(&id.slot) {
            socket.unread.extend_from_slice(bytes);
            socket.readable |= !bytes.is_empty();
        }
    }

    pub fn set_stalled(&mut self, id: SocketId, stalled: bool) {
        self.socket(id).stalled = stalled;
    }

    /// Breaks the connection. What the broker has not read is lost.
    pub fn hang_up(&mut self, id: SocketId) {
        let node = &mut self.nodes[id.shard];
        let socket = node.sockets.remove(&id.slot).expect("the socket is open");
        node.hub.disconnect(id.slot);
        node.due = Some(self.now);
        self.traffic.push_back((socket.connection, Traffic::Closed));
    }

    /// What a client does on `close-ok`, unless the broker has got there first.
    pub fn leave(&mut self, connection: usize, socket: Option<SocketId>) {
        let ends = |(to, it): &(usize, Traffic)| *to == connection && matches!(it, Traffic::Closed);
        if let Some(socket) = socket.filter(|_| !self.traffic.iter().any(ends)) {
            self.hang_up(socket);
        }
    }

    /// Gives a shard a turn, if anything calls for one.
    pub fn turn(&mut self, shard: usize) -> bool {
        let clock = Clock { now: self.now, unix_ms: self.unix_ms() };
        let node = &mut self.nodes[shard];
        let ready = |socket: &Socket| socket.readable || (socket.has_output && !socket.stalled);
        let is_woken = node.due.is_some_and(|due| due <= self.now)
            || !node.done.is_empty()
            || !node.from_catalog.is_empty()
            || !self.keeping.errands[shard].is_empty()
            || self.rings[shard].iter().any(|ring| !ring.is_empty())
            || node.sockets.values().any(ready);
        if !is_woken {
            return false;
        }
        node.hub.begin_turn(clock, self.conditions);
        node.done.drain(..).for_each(|done| node.hub.shard().store().complete(done));
        self.read_inbox(shard);
        self.hear_hub(shard);
        self.read_sockets(shard);
        self.advance(shard);
        self.write_sockets(shard);
        self.nodes[shard].hub.shard().keep_up();
        let all_sent = self.advance(shard);
        let Node { hub, due, .. } = &mut self.nodes[shard];
        *due = if hub.has_work() || !all_sent { Some(self.now) } else { hub.next_deadline() };
        true
    }

    fn read_inbox(&mut self, shard: usize) {
        let Node { hub, from_catalog, .. } = &mut self.nodes[shard];
        for ring in &mut self.rings[shard] {
            ring.drain(..self.rng.usize(..=ring.len())).for_each(|it| hub.shard().receive(it));
        }
        for output in from_catalog.drain(..self.rng.usize(..=from_catalog.len())) {
            match output {
                CatalogOutput::Reply { token, reply, .. } => {
                    hub.shard().catalog_replied(token, reply)
                }
                CatalogOutput::QueuesDropped { queues, .. } => hub.shard().queues_dropped(queues),
                CatalogOutput::Reconfigured { .. } => hub.review_access(),
                CatalogOutput::Commit(_) => unreachable!("commits go to the database"),
            }
        }
        self.keeping.errands[shard].drain(..).for_each(|errand| errand(hub));
    }

    fn hear_hub(&mut self, shard: usize) {
        while let Some((slot, signal)) = self.nodes[shard].hub.poll_signal() {
            let id = SocketId { shard, slot };
            match signal {
                Signal::Write => self.socket(id).has_output = true,
                Signal::Read => self.socket(id).readable = true,
                Signal::Drop => self.hang_up(id),
                Signal::Move(to) => self.move_socket(id, to.index()),
            }
        }
    }

    fn move_socket(&mut self, id: SocketId, to: usize) {
        let Node { hub, sockets, .. } = &mut self.nodes[id.shard];
        let Some(traveller) = hub.depart(id.slot, self.allows_moves) else { return };
        let socket = sockets.remove(&id.slot).expect("the socket is open");
        let Node { hub, sockets, .. } = self.wake(to);
        sockets.insert(hub.arrive(traveller), Socket { has_output: false, ..socket });
    }

    fn read_sockets(&mut self, shard: usize) {
        let Node { hub, sockets, .. } = &mut self.nodes[shard];
        for (&slot, socket) in sockets.iter_mut().filter(|(_, socket)| socket.readable) {
            socket.readable = hub.wants_input(slot) && !socket.unread.is_empty();
            if socket.readable && self.rng.u8(..4) > 0 {
                let most = [16, 400, 20_000, 200_000][self.rng.usize(..4)];
                let len = self.rng.usize(1..most).min(socket.unread.len());
                hub.receive(slot, socket.unread[..len].to_vec().into());
                socket.unread.advance(len);
            }
        }
    }

    fn write_sockets(&mut self, shard: usize) {
        let Node { hub, sockets, output, .. } = &mut self.nodes[shard];
        let mut over = Vec::new();
        for (&slot, socket) in sockets {
            if !socket.has_output || socket.stalled || self.rng.u8(..4) == 0 {
                continue;
            }
            output.begin([1, 2000, 30_000, 1 << 20][self.rng.usize(..4)]);
            let filled = hub.fill(slot, output);
            socket.has_output = filled == Filled::More;
            let bytes = output.slices().collect::<Vec<_>>().concat();
            self.traffic.push_back((socket.connection, Traffic::Bytes(bytes)));
            output.clear();
            over.extend((filled == Filled::Over).then_some(slot));
        }
        over.into_iter().for_each(|slot| self.hang_up(SocketId { shard, slot }));
    }

    /// Returns whether the rings took every parcel.
    fn advance(&mut self, from: usize) -> bool {
        self.nodes[from].hub.advance();
        self.hear_hub(from);
        let Node { hub, port, .. } = &mut self.nodes[from];
        let shard = hub.shard();
        self.catalog.requests.extend(std::iter::from_fn(|| shard.poll_catalog_request()));
        if let Some(requests) = shard.take_keeper_requests() {
            self.keeping.submit(requests, &self.catalog, &self.common);
        }
        std::iter::from_fn(|| shard.store().poll_op()).for_each(|op| port.submit(op));
        shard.send_parcels(|to, parcel| {
            let ring = &mut self.rings[to.index()][from];
            if ring.len() == self.ring_capacity {
                return Err(parcel);
            }
            ring.push_back(parcel);
            Ok(())
        })
    }

    /// Returns whether the shard had anything in flight.
    pub fn step_disk(&mut self, shard: usize) -> bool {
        let Node { port, done, .. } = &mut self.nodes[shard];
        let stepped = port.step();
        done.extend(port.poll_done());
        stepped
    }

    /// Returns whether the writer had anything to do.
    pub fn step_catalog(&mut self) -> bool {
        if !self.catalog.has_work() {
            return false;
        }
        for output in self.catalog.step(self.rng.usize(1..8)) {
            if let Some(shard) = output.shard() {
                self.nodes[shard.index()].from_catalog.push_back(output);
            }
        }
        true
    }

    /// Returns whether the keeper had anything to do.
    pub fn step_keeper(&mut self) -> bool {
        let now_ms = self.unix_ms();
        self.keeping.step(now_ms, &mut self.catalog)
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.nodes.iter().filter_map(|node| node.due).min()
    }

    /// The first half of a graceful stop.
    pub fn dismiss_clients(&mut self) {
        self.common.stopping.store(true, Relaxed);
        for node in &mut self.nodes {
            node.hub.close_all();
            node.due = Some(self.now);
        }
    }

    /// The second half, for when the sessions are gone and the rings are empty.
    pub fn close_stores(&mut self) {
        for Node { hub, port, done, .. } in &mut self.nodes {
            hub.shard().shut_down();
            let store = hub.shard().store();
            for waited in 0.. {
                assert!(waited < 10_000, "a store does not close");
                store.tick(self.now + Duration::from_millis(waited));
                done.drain(..).for_each(|done| store.complete(done));
                std::iter::from_fn(|| store.poll_op()).for_each(|op| port.submit(op));
                if store.is_closed() {
                    break;
                }
                port.finish();
                done.extend(std::iter::from_fn(|| port.poll_done()));
            }
        }
    }
}
