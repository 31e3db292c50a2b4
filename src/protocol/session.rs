//! What the hub needs of a protocol, and the list of protocols.

use std::time::Duration;

use bytes::Bytes;

use super::amqp::{self, Traveller};
use super::common::{Peer, Spoken};
use super::mqtt::Mqtt;
use super::{Context, Filled, Output, websocket};
use crate::config::Config;
use crate::ids::ShardId;
use crate::shard::{Channel, Event, Shard};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Amqp,
    Mqtt,
    Stomp,
    /// Any of the others, as the client's handshake asks.
    WebSocket,
}

impl Protocol {
    pub(super) fn start(
        self,
        slot: u32,
        peer: Peer,
        shard: &mut Shard,
        config: &Config,
    ) -> Box<dyn Session> {
        match self {
            Self::Amqp => Box::new(amqp::Session::new(slot, peer, shard, config)),
            Self::Mqtt => {
                Box::new(Spoken::new(Mqtt::new(shard, config), slot, peer, shard, config))
            }
            Self::Stomp => Box::new(super::stomp::session(slot, peer, shard, config)),
            Self::WebSocket => Box::new(websocket::Session::new(slot, peer, shard, config)),
        }
    }
}

/// Why a session has stopped parsing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// A channel awaits an event, or the writing of its outbox. It parses again after either.
    Channel,
    /// It needs memory or disk space.
    Room,
    /// It has had its share of the turn.
    Yield,
    /// It would like to go on at another shard.
    Move(ShardId),
}

/// An open channel, with the prefetch of the consumers that are started on it from now on.
pub type OpenChannel<'a> = (&'a Channel, u16);

/// One connection's side of a protocol: bytes in, calls on the shard; outboxes, bytes out.
pub trait Session {
    fn peer(&self) -> &Peer;

    fn peer_mut(&mut self) -> &mut Peer;

    /// From when it has entered a vhost until it begins to close. Operators see it only then.
    fn is_open(&self) -> bool;

    /// Those from this number up, in order.
    fn channels_from(&self, number: u16) -> Box<dyn Iterator<Item = OpenChannel<'_>> + '_>;

    /// A paused session is not read from.
    fn pause(&self) -> Option<Pause>;

    /// Takes bytes for [`parse`](Self::parse). It must not be paused.
    fn receive(&mut self, bytes: Bytes, now: Duration);

    /// Acts on as much of the input as it can. Also called without any when access has changed.
    fn parse(&mut self, cx: &mut Context<'_>);

    /// Takes an event that is addressed to its slot, and bounces one that is a predecessor's.
    fn handle(&mut self, event: Event, shard: &mut Shard);

    fn has_output(&self) -> bool;

    fn fill(&mut self, out: &mut Output, shard: &mut Shard) -> Filled;

    /// Sends heartbeats and enforces time limits. Returns false if the socket is to be dropped.
    fn sweep(&mut self, shard: &mut Shard, config: &Config) -> bool;

    /// Called now and then while memory is short, and once after.
    fn review_memory(&mut self, shard: &mut Shard);

    /// Begins to close because an operator has asked.
    fn dismiss(&mut self, reason: &str, shard: &mut Shard);

    /// Begins to close because the broker is stopping.
    fn shut_down(&mut self, shard: &mut Shard);

    /// The socket is gone, and the session is about to be dropped unless it lingers.
    fn vanish(&mut self, cx: &mut Context<'_>);

    /// After that: whether it still needs its events in order to finish closing.
    fn lingers(&self) -> bool {
        false
    }

    /// Answers [`Pause::Move`]. Unless it is `welcome` and can still go, it stays for good.
    fn depart(&mut self, _welcome: bool, _shard: &mut Shard) -> Option<Traveller> {
        None
    }
}
