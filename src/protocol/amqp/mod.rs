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
mod framing;
mod handshake;
mod methods;
mod moving;
mod publishing;
mod replies;
mod timeouts;
mod topology;
mod writer;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;

use super::common::{Admission, Peer, Pulse};
use super::{Context, Filled, OpenChannel, Output, Pause};
use crate::amqp::{FRAME_MIN, Fault, HEARTBEAT, Method, MethodId, ReplyCode};
use crate::config::Config;
use crate::ids::ChannelRef;
use crate::shard::{Event, Shard};
use channels::Channels;
use closing::{Closing, Sequel};
use framing::Input;
pub use moving::Traveller;
use timeouts::Holders;

enum Phase {
    Greeting,
    AwaitStartOk,
    /// The login has failed, and at that time the peer will be told so.
    Refusing(Box<(Duration, Fault)>),
    AwaitTuneOk,
    AwaitOpen,
    Open,
    Closing(Box<Closing>),
    /// The broker's last frame is out.
    Parting(Sequel),
    /// Nothing more will be said. Input is discarded until the peer hangs up, because closing a
    /// socket with unread input would reset it and could destroy the last words.
    Over,
}

impl Phase {
    fn is_ending(&self) -> bool {
        matches!(self, Self::Closing(_) | Self::Parting(_) | Self::Over)
    }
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
    /// Frames for channel zero.
    control: Vec<u8>,
    admission: Admission,
    told_blocked: bool,
    pulse: Pulse,
    hung_up: bool,
    /// Whether it is on this shard for good.
    settled: bool,
}

impl Session {
    pub fn new(slot: u32, peer: Peer, shard: &mut Shard, config: &Config) -> Self {
        // A client may send as much as this before tuning, and logins can be long.
        let frame_max = config.frame_max.clamp(FRAME_MIN, 2 * FRAME_MIN);
        Self {
            address: shard.new_address(slot, 0),
            peer: Peer { protocol: "AMQP 0-9-1", frame_max, ..peer },
            phase: Phase::Greeting,
            input: Input::default(),
            pause: None,
            channels: Channels::default(),
            staged: SmallVec::new(),
            writable: VecDeque::new(),
            holders: Holders::default(),
            control: Vec::new(),
            admission: Admission::default(),
            told_blocked: false,
            pulse: Pulse::new(shard.clock().now, config),
            hung_up: false,
            settled: false,
        }
    }

    fn say(&mut self, method: Method<'_>) {
        method.encode(0, &mut self.control);
    }
}

impl super::Session for Session {
    fn peer(&self) -> &Peer {
        &self.peer
    }

    fn peer_mut(&mut self) -> &mut Peer {
        &mut self.peer
    }

    fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    fn channels_from(&self, number: u16) -> Box<dyn Iterator<Item = OpenChannel<'_>> + '_> {
        Box::new(self.open_channels(number))
    }

    fn pause(&self) -> Option<Pause> {
        self.pause
    }

    fn receive(&mut self, bytes: Bytes, now: Duration) {
        self.input.receive(bytes);
        self.pulse.last_heard = now;
    }

    fn parse(&mut self, cx: &mut Context<'_>) {
        self.parse_input(cx);
    }

    fn handle(&mut self, event: Event, shard: &mut Shard) {
        self.take_event(event, shard);
    }

    fn has_output(&self) -> bool {
        self.has_frames()
    }

    fn fill(&mut self, out: &mut Output, shard: &mut Shard) -> Filled {
        self.write_frames(out, shard)
    }

    fn sweep(&mut self, shard: &mut Shard, config: &Config) -> bool {
        let (now, heartbeat) = (shard.clock().now, self.peer.heartbeat);
        if self.pulse.is_past_deadline(self.phase.is_ending(), &self.peer, now) {
            return false;
        }
        self.review_refusal(shard);
        self.review_admission(shard);
        self.review_deliveries(shard, config);
        if heartbeat.is_zero() || matches!(self.phase, Phase::Over) {
            return true;
        }
        let has_output = self.has_frames();
        if self.pulse.is_silent(2 * heartbeat, self.pause.is_some(), has_output, now) {
            tracing::warn!(peer = %self.peer.address, "dropped a connection: missed heartbeats");
            return false;
        }
        if now >= self.pulse.last_spoke + heartbeat / 2 && !has_output {
            self.control.extend_from_slice(&HEARTBEAT);
        }
        true
    }

    fn review_memory(&mut self, shard: &mut Shard) {
        let stalled = self.has_frames() && self.pulse.is_stalled(shard.clock().now);
        self.channels.iter_mut().for_each(|channel| channel.core.review_memory(stalled, shard));
    }

    fn dismiss(&mut self, reason: &str, shard: &mut Shard) {
        self.fail(&Fault::new(ReplyCode::ConnectionForced, reason), MethodId::NONE, true, shard);
    }

    fn shut_down(&mut self, shard: &mut Shard) {
        self.close_for_shutdown(shard);
    }

    fn vanish(&mut self, cx: &mut Context<'_>) {
        self.abandon(cx.shard);
    }

    fn depart(&mut self, welcome: bool, shard: &mut Shard) -> Option<Traveller> {
        self.pack(welcome, shard)
    }
}
