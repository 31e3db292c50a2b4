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

/// For a client that names none of those. One byte must decide, since a read may bring no more.
fn protocol_of(first_bytes: &[u8]) -> Protocol {
    const MQTT_CONNECT: u8 = 0x10;
    match first_bytes {
        [b'A', ..] => Protocol::Amqp,
        [MQTT_CONNECT, ..] => Protocol::Mqtt,
        _ => Protocol::Stomp,
    }
}

/// Some clients refuse a message of more than 1 MiB.
const WRITE_BYTES: usize = 256 << 10;

pub(super) struct Session {
    slot: u32,
    socket: WebSocket,
    /// Until the protocol is known, one that only keeps the time limit.
    inner: Box<dyn super::Session>,
    protocol: Option<Protocol>,
    unread: Bytes,
    /// Whether the inner session has been told that the WebSocket is closing.
    dismissed: bool,
    hung_up: bool,
}

impl Session {
    pub fn new(slot: u32, peer: Peer, shard: &mut Shard, config: &Config) -> Self {
        let (socket, protocol) = (WebSocket::default(), None);
        let inner = Protocol::Amqp.start(slot, peer, shard, config);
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

    fn begin(&mut self, protocol: Protocol, cx: &mut Context<'_>) {
        let nobody = Peer::new(self.inner.peer().address, cx.shard);
        let peer = Peer { websocket: true, ..std::mem::replace(self.inner.peer_mut(), nobody) };
        self.inner = protocol.start(self.slot, peer, cx.shard, cx.config);
        self.protocol = Some(protocol);
        if protocol != Protocol::Stomp {
            self.socket.refuse_text();
        }
    }

    /// Has the inner session write, and wraps that.
    fn fill_messages(&mut self, out: &mut Output, shard: &mut Shard) -> Filled {
        // STOMP's clients expect a message for each frame, and text where it can be.
        let by_packet = self.protocol == Some(Protocol::Stomp);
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
        let (mut input, peer) = (&unread[..], self.inner.peer().address);
        let upgrade = Upgrade { peer, config: cx.config, offered: &SUBPROTOCOLS };
        if self.socket.is_upgrading()
            && let Some(named) = self.socket.upgrade(&mut input, upgrade)
        {
            self.begin(named, cx);
        }
        let payload = self.socket.read(input, peer);
        if !payload.is_empty() {
            if self.protocol.is_none() {
                self.begin(protocol_of(&payload), cx);
            }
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

    fn lingers(&self) -> bool {
        self.inner.lingers()
    }

    fn depart(&mut self, _welcome: bool, shard: &mut Shard) -> Option<Traveller> {
        self.inner.depart(false, shard)
    }
}
