//! What the hub keeps about one session.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::Signal;
use crate::protocol::Session;
use crate::protocol::common::Direction;
use crate::shard::{Shard, VhostMeters};

pub(super) struct Entry {
    pub session: Box<dyn Session>,
    vhost_meters: Option<Rc<RefCell<VhostMeters>>>,
    pub write_signalled: bool,
    pub retry_listed: bool,
    pub blocked_listed: bool,
    pub drop_signalled: bool,
    /// When its socket went, if it lingers.
    pub vanished: Option<Duration>,
}

impl Entry {
    pub fn new(session: Box<dyn Session>) -> Self {
        Self {
            session,
            vhost_meters: None,
            write_signalled: false,
            retry_listed: false,
            blocked_listed: false,
            drop_signalled: false,
            vanished: None,
        }
    }

    /// Counts one read or write.
    #[inline]
    pub fn count_octets(&mut self, direction: Direction, octets: usize, shard: &mut Shard) {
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
    pub fn signal_write(&mut self, slot: u32, signals: &mut VecDeque<(u32, Signal)>) {
        if !self.write_signalled && self.session.has_output() {
            self.write_signalled = true;
            signals.push_back((slot, Signal::Write));
        }
    }

    pub fn list_retry(&mut self, slot: u32, retries: &mut VecDeque<u32>) {
        if !std::mem::replace(&mut self.retry_listed, true) {
            retries.push_back(slot);
        }
    }
}
