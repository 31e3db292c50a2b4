//! A shard's sockets, read and written in rotation so that none can starve the rest.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ahash::AHashSet;

use super::readiness::{Readiness, Ready, Token};
use super::socket::{Buffers, Read, Socket};
use super::{Fleet, Mail};
use crate::ids::ShardId;
use crate::protocol::amqp::Traveller;
use crate::protocol::{Filled, Hub, Output, Signal};

/// A turn's reading, and its writing, each stop after this many bytes: about a millisecond.
const TURN_BYTES: usize = 2 << 20;
/// A system call costs about as much as moving this many bytes.
const CALL_BYTES: usize = 16 << 10;

/// A turn begins no step of a TLS handshake after this long. One step may be an RSA signature.
const TURN_HANDSHAKE_TIME: Duration = Duration::from_micros(500);

/// A paused reader or a stalled writer holds up to one read or write, so these shrink with memory.
const FRUGAL_BYTES: usize = 16 << 10;

/// Each batch costs a visit to every queue that it reaches. So the publisher of a wide fan-out is
/// read only about this often while its subscribers are written once, and its batches grow.
const READS_PER_ROTATION: usize = 6;
const WIDE_FROM_QUEUES: usize = 512;

struct Connection {
    socket: Socket,
    token: Token,
    /// Whether it is in `readable`, `resting` or `handshaking`, and in `writable`.
    in_readable: bool,
    in_writable: bool,
    /// Whether there may be input that the ring will not announce again.
    has_input: bool,
    /// The end of the input has been announced, so a short read does not mean that all is read.
    ending: bool,
    /// Whether the session has more for [`Hub::fill`].
    has_output: bool,
    awaits_room: bool,
    closes_when_sent: bool,
}

pub struct Connections {
    pub readiness: Readiness,
    /// By the session's slot.
    slots: Vec<Option<Box<Connection>>>,
    readable: VecDeque<u32>,
    writable: VecDeque<u32>,
    /// Wide publishers, each with the count of `writes` at which it is read again.
    resting: Vec<(u32, usize)>,
    /// Those with input for a TLS handshake, which wait apart so that no other waits behind them.
    handshaking: VecDeque<u32>,
    /// Those that may have unsent slices of messages.
    sharing: AHashSet<u32>,
    writes: usize,
    buffers: Buffers,
    output: Output,
    generation: u16,
    /// How many have ended or left since this was last taken.
    pub ended: usize,
    /// How much has been read and written in all.
    pub moved_bytes: u64,
}

impl Connections {
    pub fn new(readiness: Readiness) -> Self {
        Self {
            readiness,
            slots: Vec::new(),
            readable: VecDeque::new(),
            writable: VecDeque::new(),
            resting: Vec::new(),
            handshaking: VecDeque::new(),
            sharing: AHashSet::new(),
            writes: 0,
            buffers: Buffers::default(),
            output: Output::default(),
            generation: 0,
            ended: 0,
            moved_bytes: 0,
        }
    }

    /// Starts serving the socket of the session in `slot`.
    pub fn add(&mut self, socket: Socket, slot: u32) {
        if self.slots.len() <= slot as usize {
            self.slots.resize_with(slot as usize + 1, || None);
        }
        self.generation = self.generation.wrapping_add(1);
        let token = Token { slot, generation: self.generation };
        self.readiness.watch_input(&socket, token);
        self.slots[slot as usize] = Some(Box::new(Connection {
            socket,
            token,
            in_readable: false,
            in_writable: false,
            has_input: false,
            ending: false,
            has_output: false,
            awaits_room: false,
            closes_when_sent: false,
        }));
    }

    fn remove(&mut self, slot: u32, hub: &mut Hub) {
        if let Some(mut socket) = self.take(slot) {
            // It is closed whether or not this gets through.
            _ = socket.announce_end(&mut self.buffers);
            hub.disconnect(slot);
        }
    }

    fn take(&mut self, slot: u32) -> Option<Socket> {
        let connection = self.slots[slot as usize].take()?;
        self.readiness.forget(connection.token, connection.awaits_room);
        self.ended += 1;
        Some(connection.socket)
    }

    pub fn remove_all(&mut self, hub: &mut Hub) {
        (0..self.slots.len() as u32).for_each(|slot| self.remove(slot, hub));
    }

    pub fn has_work(&self) -> bool {
        [&self.readable, &self.writable, &self.handshaking].iter().any(|list| !list.is_empty())
            || !self.resting.is_empty()
    }

    /// Takes note of the sockets that the ring has reported.
    pub fn hear_ring(&mut self) {
        while let Some((token, ready)) = self.readiness.next_event() {
            let connection = self.slots[token.slot as usize].as_mut();
            let Some(connection) = connection.filter(|connection| connection.token == token) else {
                continue;
            };
            match ready {
                Ready::ToRead { ending, lapsed } => {
                    connection.has_input = true;
                    connection.ending |= ending;
                    if lapsed && !connection.ending {
                        self.readiness.watch_input(&connection.socket, token);
                    }
                    connection.list_readable(&mut self.readable);
                }
                Ready::ToWrite => {
                    connection.awaits_room = false;
                    connection.list_writable(&mut self.writable);
                }
            }
        }
    }

    pub fn hear_hub(&mut self, hub: &mut Hub, fleet: &Fleet) {
        while let Some((slot, signal)) = hub.poll_signal() {
            let Some(connection) = &mut self.slots[slot as usize] else { continue };
            match signal {
                Signal::Write => {
                    connection.has_output = true;
                    connection.list_writable(&mut self.writable);
                }
                Signal::Read => connection.list_readable(&mut self.readable),
                Signal::Drop => self.remove(slot, hub),
                Signal::Move(to) => {
                    let welcome = !connection.socket.is_backed_up()
                        && fleet.has_room_at(to, hub.shard().id());
                    if let Some(traveller) = hub.depart(slot, welcome) {
                        let socket = self.take(slot).expect("it was just here");
                        self.send_away(socket, traveller, to, fleet, hub);
                    }
                }
            }
        }
    }

    fn send_away(
        &mut self,
        socket: Socket,
        traveller: Traveller,
        to: ShardId,
        fleet: &Fleet,
        hub: &mut Hub,
    ) {
        let inbox = &fleet.inboxes[to.index()];
        inbox.connections.fetch_add(1, Relaxed);
        if let Err(Mail::Moving(socket, traveller)) =
            inbox.push(Mail::Moving(socket, traveller.into()))
        {
            // The ring is full, so it stays after all.
            inbox.connections.fetch_sub(1, Relaxed);
            self.ended -= 1;
            self.add(socket, hub.arrive(*traveller));
        }
    }

    /// Reads once from each socket that is ready.
    pub fn read(&mut self, hub: &mut Hub) {
        let rested =
            |(_, until): &mut (u32, usize)| self.writes >= *until || self.writable.is_empty();
        self.readable.extend(self.resting.extract_if(.., rested).map(|(slot, _)| slot));
        let most_bytes =
            if hub.shard().is_short_of_memory() { 4 * FRUGAL_BYTES } else { usize::MAX };
        let mut spent = 0;
        for _ in 0..self.readable.len() {
            let Some(slot) = self.readable.pop_front_if(|_| spent < TURN_BYTES) else { break };
            match &self.slots[slot as usize] {
                Some(connection) if connection.socket.is_handshaking() => {
                    self.handshaking.push_back(slot);
                }
                _ => spent += self.read_from(slot, most_bytes, hub),
            }
        }
        if !self.handshaking.is_empty() {
            self.shake_hands(most_bytes, hub);
        }
    }

    #[cold]
    fn shake_hands(&mut self, most_bytes: usize, hub: &mut Hub) {
        let until = Instant::now() + TURN_HANDSHAKE_TIME;
        while let Some(slot) = self.handshaking.pop_front() {
            self.read_from(slot, most_bytes, hub);
            if Instant::now() >= until {
                break;
            }
        }
    }

    /// Returns what it cost, in bytes of the turn.
    #[inline]
    fn read_from(&mut self, slot: u32, most_bytes: usize, hub: &mut Hub) -> usize {
        let Some(connection) = &mut self.slots[slot as usize] else { return 0 };
        connection.in_readable = false;
        if !connection.has_input || !hub.wants_input(slot) {
            if connection.is_hopeless(hub) {
                self.remove(slot, hub);
            }
            return 0;
        }
        let was_handshaking = connection.socket.is_handshaking();
        match connection.socket.read(&mut self.buffers, most_bytes) {
            Read::Bytes(bytes, more) => {
                let len = bytes.len();
                self.moved_bytes += len as u64;
                connection.has_input = more || connection.ending;
                hub.shard().metrics().socket_reads.add(1);
                if was_handshaking && let Some(peer) = connection.socket.tls_peer() {
                    hub.peer(slot).tls = Some(Box::new(peer));
                }
                if connection.socket.is_backed_up() {
                    connection.list_writable(&mut self.writable);
                }
                let reach = if len == 0 { 0 } else { hub.receive(slot, bytes) };
                if reach >= WIDE_FROM_QUEUES && !more {
                    connection.in_readable = true;
                    self.resting.push((slot, self.writes + reach / READS_PER_ROTATION));
                }
                connection.list_readable(&mut self.readable);
                return CALL_BYTES + 4 * len;
            }
            Read::WouldBlock if !connection.ending => connection.has_input = false,
            Read::WouldBlock | Read::Closed => self.remove(slot, hub),
        }
        CALL_BYTES
    }

    /// Writes to the sockets that have something, in turn. Those that this turn does not reach go first
    /// in the next, by when they have more to send in the same one call.
    pub fn write(&mut self, hub: &mut Hub) {
        let mut spent = 0;
        while let Some(slot) = self.writable.pop_front_if(|_| spent < TURN_BYTES) {
            let Some(connection) = &mut self.slots[slot as usize] else { continue };
            connection.in_writable = false;
            if connection.awaits_room {
                continue;
            }
            let result = connection.write(&mut self.output, &mut self.buffers, hub);
            spent += CALL_BYTES + self.output.len();
            self.writes += 1;
            self.moved_bytes += self.output.len() as u64;
            self.output.clear();
            if result.is_err() || connection.is_hopeless(hub) {
                self.remove(slot, hub);
            } else if connection.socket.is_backed_up() {
                connection.awaits_room = true;
                self.sharing.insert(slot);
                self.readiness.watch_output(&connection.socket, connection.token);
            } else if connection.has_output {
                connection.list_writable(&mut self.writable);
            }
        }
        if hub.shard().is_short_of_memory() && !self.sharing.is_empty() {
            for slot in std::mem::take(&mut self.sharing) {
                self.slots[slot as usize].iter_mut().for_each(|it| it.socket.unshare());
            }
        }
    }

    /// Gives up the shard's buffers, and what they remember of messages.
    pub fn shed_buffers(&mut self) {
        (self.buffers, self.output) = Default::default();
    }
}

impl Connection {
    /// The peer has hung up and takes no output, so the session will never read on to the end. On
    /// some kernels a hang-up also answers every request for room at once, and the shard would spin.
    fn is_hopeless(&self, hub: &Hub) -> bool {
        self.ending && self.socket.is_backed_up() && !hub.wants_input(self.token.slot)
    }

    fn list_readable(&mut self, readable: &mut VecDeque<u32>) {
        if self.has_input && !std::mem::replace(&mut self.in_readable, true) {
            readable.push_back(self.token.slot);
        }
    }

    fn list_writable(&mut self, writable: &mut VecDeque<u32>) {
        if !self.awaits_room && !std::mem::replace(&mut self.in_writable, true) {
            writable.push_back(self.token.slot);
        }
    }

    fn write(
        &mut self,
        output: &mut Output,
        buffers: &mut Buffers,
        hub: &mut Hub,
    ) -> io::Result<()> {
        if self.socket.is_backed_up() {
            self.socket.flush()?;
        }
        if self.has_output && !self.socket.is_backed_up() {
            let frugal = hub.shard().is_short_of_memory();
            output.begin(if frugal { FRUGAL_BYTES } else { self.socket.write_bytes() });
            let filled = hub.fill(self.token.slot, output);
            self.has_output = filled == Filled::More;
            self.closes_when_sent |= filled == Filled::Over;
            if !output.is_empty() {
                hub.shard().metrics().socket_writes.add(1);
                self.socket.write(output, buffers)?;
            }
        }
        if self.closes_when_sent {
            self.socket.announce_end(buffers)?;
            if !self.socket.is_backed_up() {
                self.closes_when_sent = false;
                self.socket.close_sending()?;
            }
        }
        Ok(())
    }
}
