//! An AMQP 0-9-1 connection, as RabbitMQ speaks it.
//!
//! A channel that awaits a reply from a queue or the catalog does not stop the others. Only when a
//! frame arrives for that same channel does parsing pause, with the frame left in the input.

mod access;
mod admission;
mod assembly;
mod channels;
mod closing;
mod consuming;
mod direct_reply;
mod encoder;
mod extensions;
mod framing;
mod handshake;
mod methods;
mod moving;
mod publishing;
mod replies;
mod report;
mod timeouts;
mod topology;
mod writer;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::amqp::{FRAME_MIN, Fault, HEARTBEAT, Method};
use crate::auth::Identity;
use crate::config::Config;
use crate::ids::{ChannelRef, ConnectionId, ShardId};
use crate::shard::{Shard, VhostMeters};
use crate::transport::tls::TlsPeer;
use access::Grant;
use admission::Admission;
use channels::Channels;
use closing::Closing;
use framing::Input;
pub use moving::Traveller;
pub use publishing::publish_for;
pub use report::Direction;
use report::Record;
use timeouts::Holders;

/// Why a session has stopped parsing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// A channel awaits an event, or the writing of its outbox.
    Channel,
    /// It needs memory or disk space.
    Room,
    /// It has had its share of the turn.
    Yield,
    /// It would like to go on at another shard.
    Move(ShardId),
}

enum Phase {
    Greeting,
    AwaitStartOk,
    /// The login has failed, and at that time the peer will be told so.
    Refusing(Box<(Duration, Fault)>),
    AwaitTuneOk,
    AwaitOpen,
    Open,
    Closing(Box<Closing>),
    /// The broker's `connection.close` or `close-ok` is out.
    AwaitCloseOk,
    /// Nothing more will be said. Input is discarded until the peer hangs up, because closing a
    /// socket with unread input would reset it and could destroy the last words.
    Over,
}

/// What the client announced that it understands.
#[derive(Clone, Copy, Default)]
struct Capabilities {
    cancel_notify: bool,
    blocked_notify: bool,
    authentication_failure_close: bool,
}

/// What is known of the client, and what was agreed with it.
struct Peer {
    address: SocketAddr,
    tls: Option<Box<TlsPeer>>,
    connection: ConnectionId,
    identity: Option<Identity>,
    /// From `connection.open` on.
    grant: Option<Grant>,
    vhost: Arc<str>,
    capabilities: Capabilities,
    frame_max: u32,
    channel_max: u16,
    /// Whether it has ever declared an exclusive queue.
    owns_queues: bool,
    record: Box<Record>,
}

pub struct Session {
    /// Where replies to the connection itself go.
    address: ChannelRef,
    peer: Peer,
    phase: Phase,
    input: Input,
    pause: Option<Pause>,
    channels: Channels,
    /// Channels that have publishes or commands to send when the input runs out.
    staged: SmallVec<[u16; 8]>,
    /// Channels that have something to write, in rotation.
    writable: VecDeque<u16>,
    holders: Holders,
    vhost_meters: Option<Rc<RefCell<VhostMeters>>>,
    /// Frames for channel zero.
    control: Vec<u8>,
    admission: Admission,
    heartbeat: Duration,
    last_heard: Duration,
    last_spoke: Duration,
    /// When the handshake, or the peer's part in closing, must be over.
    deadline: Option<Duration>,
    hung_up: bool,
    /// Once the client has asked to close, how many more such requests will be answered.
    closes_left: Option<u8>,
    /// Whether it is on this shard for good.
    settled: bool,
}

impl Session {
    pub fn new(slot: u32, peer: SocketAddr, shard: &mut Shard, config: &Config) -> Self {
        let address = shard.new_address(slot, 0);
        let now = shard.clock().now;
        Self {
            address,
            peer: Peer {
                address: peer,
                tls: None,
                connection: ConnectionId(address.serial << 16 | u64::from(address.shard.0)),
                identity: None,
                grant: None,
                vhost: Arc::default(),
                capabilities: Capabilities::default(),
                // A client may send as much as this before tuning, and logins can be long.
                frame_max: config.frame_max.clamp(FRAME_MIN, 2 * FRAME_MIN),
                channel_max: 0,
                owns_queues: false,
                record: Record::new(shard.clock().unix_ms),
            },
            phase: Phase::Greeting,
            input: Input::default(),
            pause: None,
            channels: Channels::default(),
            staged: SmallVec::new(),
            writable: VecDeque::new(),
            holders: Holders::default(),
            vhost_meters: None,
            control: Vec::new(),
            admission: Admission::default(),
            heartbeat: Duration::ZERO,
            last_heard: now,
            last_spoke: now,
            deadline: Some(now + config.handshake_timeout),
            hung_up: false,
            closes_left: None,
            settled: false,
        }
    }

    #[inline]
    pub fn pause(&self) -> Option<Pause> {
        self.pause
    }

    pub fn secure(&mut self, tls: TlsPeer) {
        self.peer.tls = Some(Box::new(tls));
    }

    /// `None` on a plain connection.
    pub fn tls(&self) -> Option<&TlsPeer> {
        self.peer.tls.as_deref()
    }

    fn say(&mut self, method: Method<'_>) {
        method.encode(0, &mut self.control);
    }

    /// Sends heartbeats and enforces time limits. Returns false if the socket is to be dropped.
    pub fn sweep(&mut self, shard: &mut Shard, config: &Config) -> bool {
        let now = shard.clock().now;
        if self.deadline.is_some_and(|deadline| now >= deadline) {
            if !matches!(self.phase, Phase::Closing(_) | Phase::AwaitCloseOk | Phase::Over) {
                tracing::info!(peer = %self.peer.address, "dropped a connection: handshake timed out");
            }
            return false;
        }
        self.review_refusal(shard);
        self.review_admission(shard);
        self.review_deliveries(shard, config);
        if self.heartbeat.is_zero() || matches!(self.phase, Phase::Over) {
            return true;
        }
        // A peer that is not being read from cannot be heard.
        if self.pause.is_some() && !self.is_stalled_on_output(now) {
            self.last_heard = now;
        }
        if now > self.last_heard + 2 * self.heartbeat {
            tracing::warn!(peer = %self.peer.address, "dropped a connection: missed heartbeats");
            return false;
        }
        if now >= self.last_spoke + self.heartbeat / 2 && !self.has_output() {
            self.control.extend_from_slice(&HEARTBEAT);
        }
        true
    }

    /// Whether the socket has taken nothing for a while, though there is something to write.
    fn is_stalled_on_output(&self, now: Duration) -> bool {
        self.has_output() && now > self.last_spoke + self.heartbeat.max(Duration::from_millis(250))
    }

    pub fn review_memory(&mut self, shard: &mut Shard) {
        let stalled =
            self.has_output() && shard.clock().now > self.last_spoke + Duration::from_millis(250);
        self.channels.iter_mut().for_each(|channel| channel.core.review_memory(stalled, shard));
    }
}
