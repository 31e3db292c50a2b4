//! A few clients at a time on a simulated broker. What it says must parse, it must let each client
//! leave, and once they and their queues are gone it must hold nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::amqp::Amqp;
use super::choices::Choices;
use super::furniture::{KINDS, furnish};
use super::mqtt::Mqtt;
use super::stomp::Stomp;
use super::websocket::{self, WebSocket};
use crate::amqp::Method;
use crate::protocol::Protocol;
use crate::simulation::audit::RECOVERY_TIME;
use crate::simulation::catalog::Database;
use crate::simulation::cluster::{Cluster, FAIR, Traffic};
use crate::store::fake::FakeDisk;

pub const SHARDS: usize = 2;
pub const AMPLE_MEMORY_BYTES: u64 = 64 << 20;
/// Keeps an input quick.
const MOST_SENT_BYTES: usize = 600_000;

/// A client's side of one protocol. Its constructor writes the opening.
pub trait Speaker {
    /// Replaces the opening with one that may not be in order.
    fn open_oddly(&mut self, _choices: &mut Choices, _out: &mut Vec<u8>) {}

    fn speak(&mut self, choices: &mut Choices, out: &mut Vec<u8>);

    /// Panics if the broker breaks the protocol.
    fn hear(&mut self, bytes: &[u8], out: &mut Vec<u8>);

    fn leave(&mut self, out: &mut Vec<u8>);

    /// Whether it is now the client's turn to close the socket.
    fn is_over(&self) -> bool {
        false
    }
}

struct Client {
    speaker: Box<dyn Speaker>,
    websocket: Option<WebSocket>,
    /// After an odd opening, there is no telling what has been agreed.
    is_deaf: bool,
    /// After garbled bytes, the broker may be waiting for the end of a frame.
    is_garbled: bool,
}

pub struct Stage {
    pub cluster: Cluster,
    rng: Rng,
    /// By connection.
    clients: Vec<Client>,
    sent_bytes: usize,
}

pub fn play(choices: &mut Choices, protocols: &[Protocol], websockets: bool) {
    let seed = choices.byte().into();
    let memory_bytes = if choices.one_in(4) { 1 << 19 } else { AMPLE_MEMORY_BYTES };
    let mut stage = Stage::new(seed, memory_bytes, Database::new(), FakeDisk::new(seed));
    stage.cluster.allows_moves = choices.flag();
    if choices.flag() {
        furnish(&mut stage, &["a", "b", "c"].map(|queue| (queue, choices.pick(KINDS))));
    }
    let mut seats = [None; 4];
    while !choices.is_empty() && stage.sent_bytes < MOST_SENT_BYTES {
        let (seat, action) = (choices.below(seats.len()), choices.below(64));
        let seated = seats[seat].and_then(|id| Some((id, stage.cluster.socket_of(id)?)));
        let Some((id, socket)) = seated else {
            let (protocol, wrapped) = (choices.pick(protocols), websockets && choices.one_in(4));
            seats[seat] = Some(stage.connect(choices, protocol, wrapped, seat % SHARDS));
            continue;
        };
        match action {
            0..52 => stage.speak(id, choices, 1, false),
            52..55 => {
                let times = choices.pick(&[2, 10, 70, 300]);
                stage.speak(id, choices, times, false);
            }
            55 => stage.speak(id, choices, 1, true),
            56 => stage.cluster.hang_up(socket),
            57 | 58 => stage.cluster.set_stalled(socket, action == 57),
            59 => stage.change_weather(choices),
            60 if choices.one_in(4) => stage.restart(choices.flag()),
            _ => stage.wait(Duration::from_millis(choices.pick(&[5, 1100, 6000, 4_000_000]))),
        }
        match action % 4 {
            0 | 1 => stage.run(),
            2 => _ = stage.step(),
            _ => {}
        }
    }
    stage.finish();
}

impl Stage {
    pub fn new(seed: u64, memory_bytes: u64, database: Database, disk: FakeDisk) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut cluster = Cluster::start(rng.fork(), SHARDS, memory_bytes, database, disk);
        cluster.started_ms = 1_700_000_000_000;
        Self { cluster, rng, clients: Vec::new(), sent_bytes: 0 }
    }

    pub fn connect(
        &mut self,
        choices: &mut Choices,
        protocol: Protocol,
        wrapped: bool,
        shard: usize,
    ) -> usize {
        let (id, mut bytes) = (self.clients.len(), Vec::new());
        let mut speaker: Box<dyn Speaker> = match protocol {
            Protocol::Mqtt => Box::new(Mqtt::new(choices, &mut bytes)),
            Protocol::Stomp => Box::new(Stomp::new(choices, &mut bytes)),
            _ => Box::new(Amqp::new(choices, &mut bytes)),
        };
        let is_odd = choices.one_in(12);
        if is_odd {
            speaker.open_oddly(choices, &mut bytes);
        }
        if wrapped {
            bytes =
                [websocket::request(protocol, choices), websocket::wrap(&bytes, choices)].concat();
        }
        if is_odd {
            choices.edit(&mut bytes);
        }
        let websocket = wrapped.then(WebSocket::default);
        self.clients.push(Client { speaker, websocket, is_deaf: is_odd, is_garbled: is_odd });
        let protocol = if wrapped { Protocol::WebSocket } else { protocol };
        let socket = self.cluster.connect_by(protocol, shard, id);
        self.cluster.send(socket, &bytes);
        if protocol != Protocol::Mqtt || !choices.one_in(4) {
            self.run();
        }
        id
    }

    /// A plain AMQP client with its channels open.
    pub fn visit(&mut self) -> usize {
        self.connect(&mut Choices::new(&[]), Protocol::Amqp, false, 0)
    }

    /// One that does not listen, for when the broker cannot know that what it sends is wrong.
    pub fn visit_deaf(&mut self) -> usize {
        let id = self.visit();
        (self.clients[id].is_deaf, self.clients[id].is_garbled) = (true, true);
        id
    }

    fn speak(&mut self, id: usize, choices: &mut Choices, times: usize, garbles: bool) {
        let (client, mut bytes) = (&mut self.clients[id], Vec::new());
        client.speaker.speak(choices, &mut bytes);
        bytes = bytes.repeat(times.min(1 + MOST_SENT_BYTES / 4 / bytes.len().max(1)));
        if client.websocket.is_some() {
            bytes = websocket::wrap(&bytes, choices);
        }
        if garbles {
            client.is_garbled = true;
            choices.edit(&mut bytes);
        }
        self.write(id, &bytes);
    }

    pub fn send(&mut self, id: usize, bytes: &[u8]) {
        match self.clients[id].websocket {
            _ if bytes.is_empty() => {}
            Some(_) => self.write(id, &websocket::wrap(bytes, &mut Choices::new(&[]))),
            None => self.write(id, bytes),
        }
    }

    fn write(&mut self, id: usize, bytes: &[u8]) {
        self.sent_bytes += bytes.len();
        self.cluster.socket_of(id).into_iter().for_each(|socket| self.cluster.send(socket, bytes));
    }

    /// Sends a method on the first channel, and lets the broker finish.
    pub fn ask(&mut self, id: usize, method: Method<'_>) {
        let mut bytes = Vec::new();
        method.encode(1, &mut bytes);
        self.send(id, &bytes);
        self.run();
    }

    fn change_weather(&mut self, choices: &mut Choices) {
        let Cluster { conditions, common, .. } = &mut self.cluster;
        conditions.memory_used_bytes = common.limits.memory_bytes / 10 * choices.pick(&[0, 6, 9]);
        conditions.disk_free_bytes = choices.pick(&[u64::MAX, u64::MAX, 0]);
    }

    /// Gives everything one turn. Returns whether anything was to be done.
    fn step(&mut self) -> bool {
        let cluster = &mut self.cluster;
        let mut busy = cluster.step_catalog() | cluster.catalog.finish_commit(true);
        for shard in 0..SHARDS {
            busy |= cluster.turn(shard) | cluster.step_keeper();
            while cluster.step_disk(shard) {
                busy = true;
            }
        }
        while let Some((id, traffic)) = self.cluster.traffic.pop_front() {
            if let (Traffic::Bytes(bytes), false) = (traffic, self.clients[id].is_deaf) {
                self.hear(id, bytes);
            }
        }
        busy
    }

    fn hear(&mut self, id: usize, mut bytes: Vec<u8>) {
        let (Client { speaker, websocket, .. }, mut reply) = (&mut self.clients[id], Vec::new());
        websocket.iter_mut().for_each(|websocket| bytes = websocket.unwrap(&bytes));
        speaker.hear(&bytes, &mut reply);
        if speaker.is_over() { self.hang_up(id) } else { self.send(id, &reply) }
    }

    fn hang_up(&mut self, id: usize) {
        self.cluster.socket_of(id).into_iter().for_each(|socket| self.cluster.hang_up(socket));
    }

    /// With the clock stopped, until nothing is left to do.
    pub fn run(&mut self) {
        assert!((0..100_000).any(|_| !self.step()), "the broker is busy for ever");
    }

    /// In a few strides, however long it is.
    pub fn wait(&mut self, duration: Duration) {
        for _ in 0..duration.as_secs().clamp(1, 8) {
            self.cluster.now += duration / duration.as_secs().clamp(1, 8) as u32;
            self.run();
        }
    }

    pub fn stop(&mut self) {
        self.cluster.dismiss_clients();
        self.run();
        (0..self.clients.len()).for_each(|id| self.hang_up(id));
        self.wait(Duration::from_secs(3));
        self.cluster.close_stores();
    }

    pub fn restart(&mut self, gracefully: bool) {
        if gracefully {
            self.stop();
        }
        let (old, seed) = (&self.cluster, self.rng.u64(..));
        let (database, disk) = (old.catalog.database.clone(), old.disk.copy(seed));
        let mut new = Self::new(seed, old.common.limits.memory_bytes, database, disk).cluster;
        (new.started_ms, new.allows_moves) = (old.unix_ms(), old.allows_moves);
        self.cluster = new;
    }

    fn send_clients_away(&mut self) {
        self.cluster.conditions = FAIR;
        for id in 0..self.clients.len() {
            let Some(socket) = self.cluster.socket_of(id) else { continue };
            self.cluster.set_stalled(socket, false);
            let mut farewell = Vec::new();
            self.clients[id].speaker.leave(&mut farewell);
            if self.clients[id].is_garbled { self.hang_up(id) } else { self.send(id, &farewell) }
        }
        self.run();
        let stayer =
            |stage: &Self| (0..stage.clients.len()).find_map(|id| stage.cluster.socket_of(id));
        if stayer(self).is_some() {
            self.wait(RECOVERY_TIME);
            assert!(stayer(self).is_none(), "a client cannot leave");
        }
    }

    pub fn finish(mut self) {
        self.send_clients_away();
        let (janitor, reader) = (self.visit(), self.cluster.catalog.reader.clone());
        let (exchanges, queues) = {
            let catalog = reader.enter();
            let exchanges = catalog.vhost("/").unwrap().exchanges().map(|it| it.def().name.clone());
            let exchanges = exchanges.filter(|name| !name.is_empty() && !name.starts_with("amq."));
            let queues = catalog.queues().filter(|it| !it.is_hidden()).map(|it| it.name.clone());
            (BTreeSet::from_iter(exchanges), BTreeSet::from_iter(queues))
        };
        let (if_unused, if_empty, nowait) = (false, false, false);
        for exchange in exchanges.iter().map(|name| name.as_bytes()) {
            self.ask(janitor, Method::ExchangeDelete { exchange, if_unused, nowait });
        }
        for queue in queues.iter().map(|name| name.as_bytes()) {
            self.ask(janitor, Method::QueueDelete { queue, if_unused, if_empty, nowait });
        }
        self.send_clients_away();
        self.wait(RECOVERY_TIME);
        assert_eq!(reader.enter().queues().next(), None, "a queue cannot be deleted");
        self.cluster.assert_empty(true);
    }
}
