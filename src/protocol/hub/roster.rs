//! Sessions coming and going.

use std::net::SocketAddr;

use super::{Entry, Hub};
use crate::protocol::amqp::{self, Traveller};
use crate::protocol::common::Peer;
use crate::protocol::{Context, Protocol, Session};
use crate::shard::Shard;

impl Hub {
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
    pub(in crate::protocol) fn session_slots(&self) -> u32 {
        self.sessions.capacity() as u32
    }

    pub(in crate::protocol) fn session(&self, slot: u32) -> Option<(&dyn Session, &Shard)> {
        Some((&*self.sessions.get(slot as usize)?.session, &self.shard))
    }

    pub(in crate::protocol) fn dismiss(&mut self, slot: u32, reason: &str) {
        let entry = &mut self.sessions[slot as usize];
        let peer = entry.session.peer().address;
        tracing::info!(%peer, reason, "closed a connection on request");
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
        self.sessions.insert(Entry::new(session)) as u32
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

    pub(super) fn remove(&mut self, slot: u32) -> Box<dyn Session> {
        self.shard.metrics().connections.sub(1);
        self.sessions.remove(slot as usize).session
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
