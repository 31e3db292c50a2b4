//! One stream against a list of the messages that were sent to it, whose places are the offsets.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::catalog::Database;
use super::cluster::{Cluster, FAIR, SocketId, Traffic};
use super::model::body;
use super::scenario::Climate;
use crate::amqp::client::{Client, ClientError, Content, Endpoint, Handler};
use crate::amqp::{Method, Properties, TableBuf, Value, write_content};
use crate::queue::StreamExtent;
use crate::store::fake::{FakeDisk, Faults};

const MEMORY_BYTES: u64 = 1 << 20;

#[derive(Default)]
struct Model {
    /// The id and the size of each message. A refused one keeps its place.
    log: Vec<(usize, usize)>,
    /// A client has had a confirm or a delivery for the offset before this, so it must last.
    promised: u64,
    /// Seconds at which the stream was at rest, with its length then.
    marks: Vec<(u64, u64)>,
    drops: bool,
    /// Whether the disk has failed at random since the stream was last at rest.
    may_be_unreadable: bool,
}

#[derive(Default)]
struct Place {
    /// A reader's next offset, or that of a publisher's first message.
    offset: u64,
    /// The tag that a reader has reached, and the one that it has settled.
    tag: u64,
    settled: u64,
    prefetch: u64,
}

struct Peer {
    socket: SocketId,
    client: Client,
    output: Vec<u8>,
    place: Place,
}

struct Listener<'a>(&'a mut Vec<u8>, &'a mut Place, &'a mut Model);

impl Handler for Listener<'_> {
    fn output(&mut self) -> &mut Vec<u8> {
        self.0
    }

    fn method(&mut self, _: u16, method: Method<'_>) {
        let Self(_, place, model) = self;
        assert!(!matches!(method, Method::ChannelClose { .. }), "{method:?}");
        if let Method::BasicAck { delivery_tag, .. } = method {
            model.promised = model.promised.max(place.offset + delivery_tag);
        }
    }

    fn content(&mut self, content: &Content<'_>, at: u64, piece: &[u8]) {
        let Self(_, place, model) = self;
        let headers = Properties::parse(content.properties).unwrap().headers.unwrap();
        let offset = headers.get(b"x-stream-offset").unwrap().as_i64().unwrap() as u64;
        let (id, len) = model.log[offset as usize];
        assert!(body(id, len)[at as usize..].starts_with(piece), "offset {offset} has changed");
        if at as usize + piece.len() == len {
            assert!(offset == place.offset || (offset > place.offset && model.drops));
            (place.offset, place.tag) = (offset + 1, content.delivery_tag);
            assert!(place.tag - place.settled <= place.prefetch);
            model.promised = model.promised.max(offset + 1);
        }
    }
}

struct World {
    rng: Rng,
    cluster: Cluster,
    /// The publisher, then the readers.
    peers: Vec<Peer>,
    model: Model,
    next_id: usize,
}

impl World {
    fn send(&mut self, peer: usize, method: Method<'_>) {
        let mut frame = Vec::new();
        method.encode(1, &mut frame);
        if !self.peers[peer].client.is_closed() {
            self.cluster.send(self.peers[peer].socket, &frame);
        }
    }

    fn connect(&mut self, place: Place) -> usize {
        let (id, mut greeting) = (self.peers.len(), Vec::new());
        let socket = self.cluster.connect(self.rng.usize(..self.cluster.shard_count()), id);
        let endpoint = Endpoint { heartbeat: Some(0), ..Endpoint::default() };
        let client = Client::new(Arc::new(endpoint), &mut greeting);
        self.peers.push(Peer { socket, client, output: Vec::new(), place });
        self.cluster.send(socket, &greeting);
        self.run();
        self.send(id, Method::ChannelOpen {});
        id
    }

    fn connect_publisher(&mut self) {
        self.connect(Place { offset: self.model.log.len() as u64, ..Place::default() });
        self.send(0, Method::ConfirmSelect { nowait: false });
    }

    fn turn(&mut self, shard: usize) -> bool {
        let busy = self.cluster.turn(shard);
        while let Some((id, traffic)) = self.cluster.traffic.pop_front() {
            let Peer { socket, client, output, place } = &mut self.peers[id];
            if client.is_closed() {
                continue;
            }
            let Traffic::Bytes(bytes) = traffic else { panic!("a connection was dropped") };
            match client.receive(&bytes, &mut Listener(output, place, &mut self.model)) {
                // A delivery that was paged out of its outbox could not be read back.
                Err(ClientError::Closed { code: 541, .. }) if self.model.may_be_unreadable => {}
                result => result.unwrap(),
            }
            self.cluster.send(*socket, &take(output));
        }
        busy
    }

    fn run(&mut self) {
        for _ in 0..100_000 {
            let mut busy = self.cluster.step_catalog() | self.cluster.catalog.finish_commit(true);
            for shard in 0..self.cluster.shard_count() {
                busy |= self.turn(shard) | self.cluster.step_disk(shard);
            }
            if !busy {
                return;
            }
        }
        panic!("the broker is busy for ever");
    }

    fn wait(&mut self, ms: u64) {
        let end = self.cluster.now + Duration::from_millis(ms);
        self.run();
        while let Some(due) = self.cluster.next_deadline().filter(|due| *due <= end) {
            self.cluster.now = due.max(self.cluster.now);
            self.run();
        }
        self.cluster.now = end;
    }

    fn extent(&mut self) -> StreamExtent {
        let ids: Vec<_> = self.cluster.catalog.reader.enter().queues().map(|it| it.id).collect();
        let mut hubs = self.cluster.hubs();
        hubs.find_map(|hub| hub.shard().read_queues(&ids, |it| it.extent())[0]).unwrap()
    }

    fn publish(&mut self) {
        let most = [30, 30, 900, 20_000][self.rng.usize(..4)];
        let count = self.rng.usize(1..3 + 2000 / most);
        self.publish_together(count, most);
    }

    fn publish_together(&mut self, count: usize, most: usize) {
        let mut frames = Vec::new();
        for _ in 0..count {
            let (id, len) = (self.next_id, self.rng.usize(8..most));
            let mode = Some(self.rng.u8(1..=2));
            let properties = Properties { delivery_mode: mode, ..Properties::default() }.to_vec();
            let (mandatory, immediate) = (false, false);
            Method::BasicPublish { exchange: b"", routing_key: b"s", mandatory, immediate }
                .encode(1, &mut frames);
            write_content(&mut frames, 1, &properties, body(id, len), 4096);
            self.model.log.push((id, len));
            self.next_id += 1;
        }
        self.cluster.send(self.peers[0].socket, &frames);
    }

    fn add_reader(&mut self) {
        let number = self.rng.u64(..=self.model.promised);
        let (start, offset) = match self.rng.choice(&self.model.marks) {
            Some(&(second, offset)) if self.rng.bool() => (Value::Timestamp(second), offset),
            _ => (Value::I64(number as i64), number),
        };
        let prefetch_count = [1, 7, 500][self.rng.usize(..3)];
        let id =
            self.connect(Place { offset, prefetch: prefetch_count.into(), ..Place::default() });
        self.send(id, Method::BasicQos { prefetch_size: 0, prefetch_count, global: false });
        let arguments = TableBuf::new().with("x-stream-offset", start);
        let consume = Method::BasicConsume {
            queue: b"s",
            consumer_tag: b"c",
            no_local: false,
            no_ack: false,
            exclusive: false,
            nowait: false,
            arguments: arguments.as_table(),
        };
        self.send(id, consume);
    }

    /// Returns whether the reader had anything to settle.
    fn settle(&mut self, id: usize) -> bool {
        let place = &mut self.peers[id].place;
        let (delivery_tag, multiple) = (place.tag, true);
        let holds = std::mem::replace(&mut place.settled, delivery_tag) < delivery_tag;
        match self.rng.u8(..3) {
            _ if !holds => {}
            0 => self.send(id, Method::BasicAck { delivery_tag, multiple }),
            way => self.send(id, Method::BasicNack { delivery_tag, multiple, requeue: way == 1 }),
        }
        holds
    }

    /// Ends every hindrance, after which all that was sent must be there and reach every reader.
    fn rest(&mut self) {
        self.cluster.disk.set_faults(Faults::default());
        self.cluster.conditions = FAIR;
        self.wait(8000);
        while (1..self.peers.len()).filter(|id| self.settle(*id)).count() > 0 {
            self.wait(1);
        }
        let (extent, len) = (self.extent(), self.model.log.len() as u64);
        assert_eq!(extent.next_offset, len);
        assert!(extent.first_offset == 0 || self.model.drops);
        let mut readers = self.peers[1..].iter().filter(|it| !it.client.is_closed());
        assert!(readers.all(|it| it.place.offset.max(extent.first_offset) == len));
        self.model.may_be_unreadable = false;
        self.model.marks.push((self.cluster.unix_ms() / 1000 + 1, len));
        self.wait(1000);
    }

    fn crash(&mut self) {
        let disk = self.cluster.disk.copy(self.rng.u64(..));
        if self.rng.bool() {
            disk.power_cut();
        }
        let (database, started_ms) =
            (self.cluster.catalog.database.clone(), self.cluster.unix_ms());
        let shards = self.rng.usize(1..=3);
        self.cluster = Cluster::start(self.rng.fork(), shards, MEMORY_BYTES, database, disk);
        self.cluster.started_ms = started_ms;
        let len = self.extent().next_offset;
        assert!((self.model.promised..=self.model.log.len() as u64).contains(&len));
        self.model.log.truncate(len as usize);
        self.peers.clear();
        self.connect_publisher();
    }

    fn hinder(&mut self, climate: Climate) {
        let capacity_bytes = Some(self.cluster.disk.used_bytes());
        match (climate, self.rng.u8(..4)) {
            (_, 0) => self.cluster.conditions.memory_used_bytes = MEMORY_BYTES * 6 / 10,
            (Climate::Faults, kind) => self.cluster.disk.set_faults(match kind {
                1 => {
                    self.model.may_be_unreadable = true;
                    Faults { io_error: 0.2, ..Faults::default() }
                }
                2 => Faults { no_space: 0.3, ..Faults::default() },
                _ => Faults { capacity_bytes, ..Faults::default() },
            }),
            _ => {}
        }
    }
}

/// A stream and its publisher. Unless the seed is a multiple of three, the stream drops messages.
fn start(seed: u64) -> World {
    let mut rng = Rng::with_seed(seed);
    let mut cluster =
        Cluster::start(rng.fork(), 3, MEMORY_BYTES, Database::new(), FakeDisk::new(seed));
    cluster.started_ms = 1 << 40;
    let model = Model { drops: !seed.is_multiple_of(3), ..Model::default() };
    let mut world = World { rng, cluster, peers: Vec::new(), model, next_id: 0 };
    let arguments = TableBuf::new().with("x-queue-type", "stream".into());
    let arguments = match seed % 3 {
        0 => arguments,
        1 => arguments.with("x-max-length-bytes", Value::I32(200_000)),
        _ => arguments.with("x-max-age", "2s".into()),
    };
    world.connect_publisher();
    let declare = Method::QueueDeclare {
        queue: b"s",
        passive: false,
        durable: true,
        exclusive: false,
        auto_delete: false,
        nowait: false,
        arguments: arguments.as_table(),
    };
    world.send(0, declare);
    world.run();
    world
}

pub fn play(seed: u64, climate: Climate) {
    let mut world = start(seed);
    for _ in 0..1500 {
        let (shard, peer) =
            (world.rng.usize(..world.cluster.shard_count()), world.rng.usize(..world.peers.len()));
        match world.rng.u16(..500) {
            0..2 => world.crash(),
            2 => world.rest(),
            3..8 => world.hinder(climate),
            8..13 => world.add_reader(),
            13..20 => world.wait(1200),
            20..30 => world.cluster.now += Duration::from_millis(400),
            30..80 => world.publish(),
            80..120 => _ = world.settle(peer),
            120..330 => _ = world.turn(shard),
            _ => _ = world.cluster.step_disk(shard),
        }
    }
    world.add_reader();
    world.rest();
}

#[test]
fn pages_of_one_message_are_merged_after_a_start_and_leave_memory_once_read() {
    let mut world = start(0);
    for _ in 0..300 {
        world.publish_together(1, 10);
        world.run();
    }
    world.crash();
    world.wait(10_000);
    let before = world.cluster.disk.steps();
    world.model.promised = 0;
    world.add_reader();
    world.rest();
    let reads = world.cluster.disk.steps() - before;
    assert!((1..40).contains(&reads), "{reads} reads");
    world.wait(5000);
    assert!(world.cluster.hubs().all(|hub| hub.shard().store().resident_weight() == 0));
}
