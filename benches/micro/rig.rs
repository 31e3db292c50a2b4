//! One shard in memory, with a publisher and the subscribers of a fanout. It stands in for the
//! runtime: every socket takes all that it is given, and the disk finishes at once.
//!
//! `tests/allocation.rs` uses it too.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use shardmq::amqp::client::{Client, Content, Endpoint, Handler};
use shardmq::amqp::{Ack, Method, Table, write_content};
use shardmq::auth::Seed;
use shardmq::catalog::{self, Writer};
use shardmq::config::Config;
use shardmq::ids::ShardId;
use shardmq::metrics::Metrics;
use shardmq::protocol::{Filled, Hub, Output, Protocol, Signal};
use shardmq::shard::{Asker, Clock, Common, Conditions, Limits, Shard, UnfinishedPool};
use shardmq::store::{self, Action, DiskDone, Folder, Store};

pub const FRAME_MAX: u32 = 131_072;

const CLIENT: ([u8; 4], u16) = ([127, 0, 0, 1], 1);
const CHANNEL: u16 = 1;
const EXCHANGE: &[u8] = b"amq.fanout";
const WRITE_BYTES: usize = 1 << 20;
const TURN_TIME: Duration = Duration::from_micros(10);

const LIMITS: Limits = Limits { memory_bytes: 1 << 32, disk_free_bytes: 0 };
const AT_EASE: Conditions = Conditions { memory_used_bytes: 0, disk_free_bytes: u64::MAX };

/// The frames of `count` like publishes to the fanout.
pub fn publishes(count: usize, properties: &[u8], body: &[u8]) -> Bytes {
    let mut frames = Vec::new();
    Method::BasicPublish {
        exchange: EXCHANGE,
        routing_key: b"",
        mandatory: false,
        immediate: false,
    }
    .encode(CHANNEL, &mut frames);
    write_content(&mut frames, CHANNEL, properties, body, FRAME_MAX);
    frames.repeat(count).into()
}

/// The frames of an ack for each tag.
pub fn acks(tags: impl Iterator<Item = u64>) -> Bytes {
    tags.flat_map(|delivery_tag| Ack { delivery_tag, multiple: false }.encode(CHANNEL)).collect()
}

pub fn new_store() -> Store {
    let path = tempfile::tempdir().unwrap();
    let folder = Folder::open(path.path()).unwrap();
    let mut recovered = store::recover(&folder, 1, |_| None, false, |_, _| {}).unwrap();
    Store::open(recovered.remove(0), store::Options::default()).0
}

/// Completes a store's operations, laying out each write in `disk_buffer` as the runtime would.
pub fn complete_disk_operations(store: &mut Store, disk_buffer: &mut Vec<u8>) {
    while let Some(operation) = store.poll_op() {
        match operation.action {
            Action::Write { data, .. } => {
                disk_buffer.resize(disk_buffer.len().max(data.size()), 0);
                data.fill(&mut disk_buffer[..data.size()]);
            }
            Action::Read { .. } => panic!("this disk keeps nothing"),
            _ => {}
        }
        store.complete(DiskDone { ticket: operation.ticket, result: Ok(Bytes::new()) });
    }
}

pub struct Rig {
    hub: Hub,
    catalog: Writer<Asker>,
    clock: Clock,
    output: Output,
    disk_buffer: Vec<u8>,
    publisher: u32,
    subscribers: Vec<u32>,
}

impl Rig {
    /// Each subscriber has its own connection and exclusive queue.
    pub fn new(subscribers: usize, no_ack: bool) -> Self {
        let (catalog, reader) = Writer::new(1, Seed::default().stored());
        let common = Common {
            shard_count: 1,
            limits: LIMITS,
            unfinished: Arc::new(UnfinishedPool::new(LIMITS.memory_bytes)),
            metrics: Arc::new(Metrics::new(1)),
            failing_stores: Arc::default(),
            stopping: Arc::default(),
        };
        let shard = Shard::new(ShardId(0), common, reader.clone(), new_store(), Vec::new());
        let mut rig = Self {
            hub: Hub::new(shard, reader, Arc::new(Config::default())),
            catalog,
            clock: Clock::default(),
            output: Output::default(),
            disk_buffer: Vec::new(),
            publisher: 0,
            subscribers: Vec::new(),
        };
        rig.publisher = rig.connect(&[]);
        rig.subscribers = (0..subscribers).map(|_| rig.connect(&subscription(no_ack))).collect();
        rig
    }

    /// Hands over one read from the publisher, and runs until all is quiet. `write` is given each
    /// write, with the slot of its connection.
    pub fn publish(&mut self, read: Bytes, write: impl FnMut(u32, &Output)) {
        self.hub.receive(self.publisher, read);
        self.run(write);
    }

    /// The same, for a read from each subscriber.
    pub fn acknowledge(&mut self, read: &Bytes) {
        self.subscribers.iter().for_each(|&slot| _ = self.hub.receive(slot, read.clone()));
        self.run(|_, output| assert!(output.is_empty(), "an ack has no reply"));
    }

    /// Adds a client that says nothing after its first read.
    #[allow(dead_code, reason = "only the tests use it")]
    pub fn join(&mut self, protocol: Protocol, read: Bytes) {
        let slot = self.hub.connect(protocol, CLIENT.into());
        self.hub.receive(slot, read);
        self.run(|_, _| {});
    }

    /// Opens a connection and a channel, and sends `methods` on it.
    fn connect(&mut self, methods: &[Method<'_>]) -> u32 {
        let slot = self.hub.connect(Protocol::Amqp, CLIENT.into());
        let endpoint = Endpoint { heartbeat: Some(0), frame_max: FRAME_MAX, ..Endpoint::default() };
        let mut peer = Peer::default();
        let mut client = Client::new(Arc::new(endpoint), &mut peer.output);
        let mut methods = [&Method::ChannelOpen {}].into_iter().chain(methods);
        while !peer.output.is_empty() {
            self.hub.receive(slot, std::mem::take(&mut peer.output).into());
            self.run(|_, output| {
                output.slices().for_each(|bytes| client.receive(bytes, &mut peer).unwrap());
            });
            if client.is_open() {
                methods.by_ref().for_each(|method| method.encode(CHANNEL, &mut peer.output));
            }
        }
        assert!(client.is_open());
        slot
    }

    fn run(&mut self, mut write: impl FnMut(u32, &Output)) {
        loop {
            self.hub.advance();
            self.serve_catalog();
            while let Some((slot, signal)) = self.hub.poll_signal() {
                assert_ne!(signal, Signal::Drop);
                let mut more = signal == Signal::Write;
                while more {
                    self.output.begin(WRITE_BYTES);
                    more = self.hub.fill(slot, &mut self.output) == Filled::More;
                    write(slot, &self.output);
                    self.output.clear();
                }
            }
            self.hub.shard().keep_up();
            complete_disk_operations(self.hub.shard().store(), &mut self.disk_buffer);
            self.clock.now += TURN_TIME;
            self.hub.begin_turn(self.clock, AT_EASE);
            if !self.hub.has_work() {
                return;
            }
        }
    }

    fn serve_catalog(&mut self) {
        let shard = self.hub.shard();
        while let Some(request) = shard.poll_catalog_request() {
            self.catalog.submit(request);
            while self.catalog.step() {}
            while let Some(output) = self.catalog.poll_output() {
                match output {
                    catalog::Output::Reply { token, reply, .. } => {
                        shard.catalog_replied(token, reply);
                    }
                    _ => panic!("nothing here is durable, or is deleted"),
                }
            }
        }
    }
}

/// An empty name stands for the queue that the channel last declared.
fn subscription(no_ack: bool) -> [Method<'static>; 3] {
    let (queue, nowait, arguments) = (b"", false, Table::EMPTY);
    [
        Method::QueueDeclare {
            queue,
            passive: false,
            durable: false,
            exclusive: true,
            auto_delete: false,
            nowait,
            arguments,
        },
        Method::QueueBind { queue, exchange: EXCHANGE, routing_key: b"", nowait, arguments },
        Method::BasicConsume {
            queue,
            consumer_tag: b"subscriber",
            no_local: false,
            no_ack,
            exclusive: false,
            nowait,
            arguments,
        },
    ]
}

/// A client while it sets up.
#[derive(Default)]
struct Peer {
    output: Vec<u8>,
}

impl Handler for Peer {
    fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    fn method(&mut self, _: u16, method: Method<'_>) {
        assert!(!matches!(method, Method::ChannelClose { .. }), "{method:?}");
    }

    fn content(&mut self, _: &Content<'_>, _: u64, _: &[u8]) {
        panic!("nothing has been published");
    }
}
