//! A shard's sockets, read and written in rotation so that none can starve the rest.

use std::collections::VecDeque;
use std::io;
use std::net::{SocketAddr, TcpStream};

use super::socket::{Read, ReadBuffer, Socket};
use super::wake;
use crate::protocol::{Filled, Hub, Output, Signal};

/// A turn's reading, and its writing, each stop after this many bytes: about a millisecond.
const TURN_BYTES: usize = 2 << 20;
/// A system call costs about as much as moving this many bytes.
const CALL_BYTES: usize = 16 << 10;

const WRITE_BYTES: usize = 1 << 20;
/// A paused reader or a stalled writer holds up to one read or write, so these shrink with memory.
const FRUGAL_BYTES: usize = 16 << 10;

struct Connection {
    socket: Socket,
    in_readable: bool,
    in_writable: bool,
    /// Whether the session has more for [`Hub::fill`].
    has_output: bool,
    closes_when_sent: bool,
}

#[derive(Default)]
pub struct Connections {
    /// By the session's slot.
    slots: Vec<Option<Box<Connection>>>,
    readable: VecDeque<u32>,
    writable: VecDeque<u32>,
    read_buffer: ReadBuffer,
    output: Output,
    /// How many have ended since this was last taken.
    pub ended: usize,
}

impl Connections {
    pub fn add(&mut self, stream: TcpStream, peer: SocketAddr, hub: &mut Hub) {
        let slot = hub.connect(peer);
        if self.slots.len() <= slot as usize {
            self.slots.resize_with(slot as usize + 1, || None);
        }
        self.slots[slot as usize] = Some(Box::new(Connection {
            socket: Socket::new(stream, wake::for_socket(slot)),
            in_readable: false,
            in_writable: false,
            has_output: false,
            closes_when_sent: false,
        }));
        self.list_readable(slot);
    }

    fn remove(&mut self, slot: u32, hub: &mut Hub) {
        if self.slots[slot as usize].take().is_some() {
            hub.disconnect(slot);
            self.ended += 1;
        }
    }

    pub fn remove_all(&mut self, hub: &mut Hub) {
        (0..self.slots.len() as u32).for_each(|slot| self.remove(slot, hub));
    }

    pub fn has_work(&self) -> bool {
        !self.readable.is_empty() || !self.writable.is_empty()
    }

    fn list_readable(&mut self, slot: u32) {
        if let Some(connection) = &mut self.slots[slot as usize]
            && !std::mem::replace(&mut connection.in_readable, true)
        {
            self.readable.push_back(slot);
        }
    }

    fn list_writable(&mut self, slot: u32) {
        if let Some(connection) = &mut self.slots[slot as usize]
            && !std::mem::replace(&mut connection.in_writable, true)
        {
            self.writable.push_back(slot);
        }
    }

    /// Takes note of the sockets that the ring has reported.
    pub fn hear_ring(&mut self) {
        wake::drain(|slot| {
            self.list_readable(slot);
            if self.slots[slot as usize].as_ref().is_some_and(|c| c.socket.is_backed_up()) {
                self.list_writable(slot);
            }
        });
    }

    pub fn hear_hub(&mut self, hub: &mut Hub) {
        while let Some((slot, signal)) = hub.poll_signal() {
            let Some(connection) = &mut self.slots[slot as usize] else { continue };
            match signal {
                Signal::Write => {
                    connection.has_output = true;
                    if !connection.socket.is_backed_up() {
                        self.list_writable(slot);
                    }
                }
                Signal::Read => self.list_readable(slot),
                Signal::Drop => self.remove(slot, hub),
            }
        }
    }

    /// Reads once from each socket that is ready.
    pub fn read(&mut self, hub: &mut Hub) {
        let most_bytes =
            if hub.shard().is_short_of_memory() { 4 * FRUGAL_BYTES } else { usize::MAX };
        let mut spent = 0;
        for _ in 0..self.readable.len() {
            let Some(slot) = self.readable.pop_front_if(|_| spent < TURN_BYTES) else { break };
            let Some(connection) = &mut self.slots[slot as usize] else { continue };
            connection.in_readable = false;
            if !hub.wants_input(slot) {
                continue;
            }
            match connection.socket.read(&mut self.read_buffer, most_bytes) {
                Read::Bytes(bytes, more) => {
                    spent += CALL_BYTES + 4 * bytes.len();
                    hub.shard().metrics().socket_reads.add(1);
                    hub.receive(slot, bytes);
                    if more {
                        self.list_readable(slot);
                    }
                }
                Read::WouldBlock => {}
                Read::Closed => {
                    spent += CALL_BYTES;
                    self.remove(slot, hub);
                }
            }
        }
    }

    /// Writes once to each socket that has something. Those that the turn does not reach go first in
    /// the next, by when they have more to send in the same one call.
    pub fn write(&mut self, hub: &mut Hub) {
        let mut spent = 0;
        while let Some(slot) = self.writable.pop_front_if(|_| spent < TURN_BYTES) {
            let Some(connection) = &mut self.slots[slot as usize] else { continue };
            connection.in_writable = false;
            let result = connection.write(slot, &mut self.output, hub);
            spent += CALL_BYTES + self.output.len();
            self.output.clear();
            match result {
                Ok(true) => self.list_writable(slot),
                Ok(false) => {}
                Err(_) => self.remove(slot, hub),
            }
        }
    }
}

impl Connection {
    /// Returns whether it can write more at once.
    fn write(&mut self, slot: u32, output: &mut Output, hub: &mut Hub) -> io::Result<bool> {
        self.socket.flush()?;
        if self.has_output && !self.socket.is_backed_up() {
            output.begin(if hub.shard().is_short_of_memory() { FRUGAL_BYTES } else { WRITE_BYTES });
            let filled = hub.fill(slot, output);
            self.has_output = filled == Filled::More;
            self.closes_when_sent |= filled == Filled::Over;
            if !output.is_empty() {
                hub.shard().metrics().socket_writes.add(1);
                self.socket.write(output)?;
            }
        }
        if self.socket.is_backed_up() {
            return Ok(false);
        }
        if std::mem::take(&mut self.closes_when_sent) {
            self.socket.close_sending()?;
        }
        Ok(self.has_output)
    }
}
