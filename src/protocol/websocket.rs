//! Any protocol's session, carried in WebSocket messages.

use std::time::Duration;

use bytes::Bytes;

use super::amqp::Traveller;
use super::common::Peer;
use super::{Context, Filled, OpenChannel, Output, Pause, Protocol};
use crate::config::Config;
use crate::shard::{Event, Shard};
use crate::transport::websocket::{Packet, Upgrade, WebSocket};

const SUBPROTOCOLS: [(&str, Protocol); 6] = [
    ("amqp", Protocol::Amqp),
    ("mqtt", Protocol::Mqtt),
    ("mqttv3.1", Protocol::Mqtt),
    ("v12.stomp", Protocol::Stomp),
    ("v11.stomp", Protocol::Stomp),
    ("v10.stomp", Protocol::Stomp),
];

/// For a client that names none, as many of STOMP's do not.
const UNNAMED: Protocol = Protocol::Stomp;

/// Some clients refuse a message of more than 1 MiB.
const WRITE_BYTES: usize = 256 << 10;

pub(super) struct Session {
    slot: u32,
    socket: WebSocket,
    /// Until the handshake has named a protocol, one that only keeps the time limit.
    inner: Box<dyn super::Session>,
    protocol: Protocol,
    unread: Bytes,
    /// Whether the inner session has been told that the WebSocket is closing.
    dismissed: bool,
    hung_up: bool,
}

impl Session {
    pub fn new(slot: u32, peer: Peer, shard: &mut Shard, config: &Config) -> Self {
        let (socket, protocol) = (WebSocket::default(), Protocol::Amqp);
        let inner = protocol.start(slot, peer, shard, config);
        Self {
            slot,
            socket,
            inner,
            protocol,
            unread: Bytes::new(),
            dismissed: false,
            hung_up: false,
        }
    }

    fn upgrade(&mut self, input: &mut &[u8], cx: &mut Context<'_>) {
        let address = self.inner.peer().address;
        let upgrade = Upgrade { peer: address, config: cx.config, offered: &SUBPROTOCOLS };
        if let Some(named) = self.socket.upgrade(input, upgrade) {
            let mut peer = std::mem::replace(self.inner.peer_mut(), Peer::new(address, cx.shard));
            peer.websocket = true;
            self.protocol = named.unwrap_or(UNNAMED);
            self.inner = self.protocol.start(self.slot, peer, cx.shard, cx.config);
            if self.protocol != Protocol::Stomp {
                self.socket.refuse_text();
            }
        }
    }

    /// Has the inner session write, and wraps that.
    fn fill_messages(&mut self, out: &mut Output, shard: &mut Shard) -> Filled {
        // STOMP's clients expect a message for each frame, and text where it can be.
        let by_packet = self.protocol == Protocol::Stomp;
        out.wrap(WRITE_BYTES, by_packet, |inner, out| {
            let filled = self.inner.fill(inner, shard);
            inner.for_each_packet(|bytes, is_whole| {
                let packet = Packet { bytes, is_whole, may_be_text: by_packet };
                self.socket.write(packet, |bytes| out.extend(bytes));
            });
            filled
        })
    }
}

impl super::Session for Session {
    fn peer(&self) -> &Peer {
        self.inner.peer()
    }

    fn peer_mut(&mut self) -> &mut Peer {
        self.inner.peer_mut()
    }

    fn is_open(&self) -> bool {
        self.inner.is_open()
    }

    fn channels_from(&self, number: u16) -> Box<dyn Iterator<Item = OpenChannel<'_>> + '_> {
        self.inner.channels_from(number)
    }

    fn pause(&self) -> Option<Pause> {
        self.inner.pause()
    }

    fn receive(&mut self, bytes: Bytes, _now: Duration) {
        self.unread = bytes;
    }

    fn parse(&mut self, cx: &mut Context<'_>) {
        let unread = std::mem::take(&mut self.unread);
        let mut input = &unread[..];
        if self.socket.is_upgrading() {
            self.upgrade(&mut input, cx);
        }
        let payload = self.socket.read(input, self.inner.peer().address);
        if !payload.is_empty() {
            self.inner.receive(payload.into(), cx.shard.clock().now);
        }
        self.inner.parse(cx);
        // All that came before the close counts, and only then is the session ended.
        if self.socket.is_closing() && self.inner.pause().is_none() && !self.dismissed {
            self.dismissed = true;
            self.inner.dismiss("the WebSocket was closed", cx.shard);
        }
    }

    fn handle(&mut self, event: Event, shard: &mut Shard) {
        self.inner.handle(event, shard);
    }

    fn has_output(&self) -> bool {
        !self.hung_up && (self.dismissed || self.socket.has_replies() || self.inner.has_output())
    }

    fn fill(&mut self, out: &mut Output, shard: &mut Shard) -> Filled {
        if self.hung_up {
            return Filled::Done;
        }
        out.extend(&self.socket.take_replies());
        let filled = if self.dismissed { Filled::Over } else { self.fill_messages(out, shard) };
        if filled == Filled::Over {
            self.hung_up = true;
            out.extend(&self.socket.last_words());
        }
        filled
    }

    fn sweep(&mut self, shard: &mut Shard, config: &Config) -> bool {
        self.inner.sweep(shard, config)
    }

    fn review_memory(&mut self, shard: &mut Shard) {
        self.inner.review_memory(shard);
    }

    fn dismiss(&mut self, reason: &str, shard: &mut Shard) {
        self.inner.dismiss(reason, shard);
    }

    fn shut_down(&mut self, shard: &mut Shard) {
        self.inner.shut_down(shard);
    }

    fn vanish(&mut self, cx: &mut Context<'_>) {
        self.inner.vanish(cx);
    }

    fn depart(&mut self, _welcome: bool, shard: &mut Shard) -> Option<Traveller> {
        self.inner.depart(false, shard)
    }
}
