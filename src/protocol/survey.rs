//! Going through a shard's connections for an operator, a slice at a time.

use std::net::SocketAddr;
use std::sync::Arc;

use super::{Hub, Pause, Session};
use crate::amqp::TableBuf;
use crate::config::AuthBackend;
use crate::ids::{ConnectionId, ShardId};
use crate::metrics::Readings;
use crate::queue::Subscriber;
use crate::shard::channel::{ChannelFigures, ConsumerFigures};
use crate::shard::{READING_SLICE, Shard};
use crate::transport::tls::TlsPeer;

/// Which connection something belongs to.
#[derive(Clone)]
pub struct Link {
    pub id: ConnectionId,
    pub shard: ShardId,
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub user: Arc<str>,
    pub backend: AuthBackend,
    pub vhost: Arc<str>,
}

impl Link {
    fn of(session: &dyn Session, shard: &Shard) -> Option<Self> {
        // An IPv4 client of an IPv6 socket is shown as what it is.
        let canonical = |address: SocketAddr| (address.ip().to_canonical(), address.port()).into();
        let peer = session.peer();
        let identity = peer.identity.as_ref().filter(|_| session.is_open())?;
        Some(Self {
            id: peer.connection,
            shard: shard.id(),
            peer: canonical(peer.address),
            local: canonical(peer.local),
            user: identity.user.clone(),
            backend: identity.backend,
            vhost: peer.vhost.clone(),
        })
    }

    /// As RabbitMQ forms it.
    pub fn name(&self) -> String {
        format!("{} -> {}", self.peer, self.local)
    }
}

pub struct ConnectionReport {
    pub link: Link,
    pub protocol: &'static str,
    pub websocket: bool,
    pub state: &'static str,
    pub connected_ms: u64,
    pub mechanism: &'static str,
    pub tls: Option<Box<TlsPeer>>,
    pub client_properties: Arc<TableBuf>,
    pub frame_max: u32,
    pub channel_max: u16,
    pub heartbeat_secs: u64,
    pub channels: usize,
    /// Octets received and sent, and in how many reads and writes.
    pub transfer: Readings<4>,
}

pub struct ChannelReport {
    pub link: Link,
    pub number: u16,
    /// For each consumer that is started from now on.
    pub prefetch: u16,
    pub figures: ChannelFigures,
}

pub struct ConsumerReport {
    pub link: Link,
    pub channel: u16,
    pub figures: ConsumerFigures,
}

/// What a survey does with each connection that it is for.
#[derive(Clone)]
pub enum Errand {
    Connections,
    Channels,
    Consumers,
    /// Reports them, and closes them for this reason.
    Close(Arc<str>),
}

/// The session, the channel in it and the consumer in that, at which a survey goes on.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    session: u32,
    channel: u16,
    consumer: u32,
}

#[derive(Default)]
pub struct Findings {
    pub connections: Vec<ConnectionReport>,
    pub channels: Vec<ChannelReport>,
    pub consumers: Vec<ConsumerReport>,
    /// How much of the slice has been used.
    work: usize,
}

impl Findings {
    fn is_full(&self) -> bool {
        self.work >= READING_SLICE
    }

    pub fn append(&mut self, mut more: Self) {
        self.connections.append(&mut more.connections);
        self.channels.append(&mut more.channels);
        self.consumers.append(&mut more.consumers);
    }

    /// Returns how many channels it has.
    fn add_connection(&mut self, session: &dyn Session, link: Link, shard: &Shard) -> usize {
        let (peer, channels) = (session.peer(), session.channels_from(0).count());
        let state = match (shard.alarm(), session.pause()) {
            (Some(_), Some(Pause::Room)) => "blocked",
            (Some(_), _) => "blocking",
            (None, Some(Pause::Room)) => "flow",
            _ if session.channels_from(0).any(|(channel, _)| !channel.has_credit()) => "flow",
            _ => "running",
        };
        self.work += channels;
        self.connections.push(ConnectionReport {
            link,
            protocol: peer.protocol,
            websocket: peer.websocket,
            state,
            connected_ms: peer.connected_ms,
            mechanism: peer.mechanism,
            tls: peer.tls.clone(),
            client_properties: peer.client_properties.clone(),
            frame_max: peer.frame_max,
            channel_max: peer.channel_max,
            heartbeat_secs: peer.heartbeat.as_secs(),
            channels,
            transfer: peer.transfer.read(shard.clock().now),
        });
        channels
    }

    /// Adds its channels or their consumers. Returns false if the slice ended first, at `at`.
    fn add_channels(
        &mut self,
        (session, link): (&dyn Session, &Link),
        errand: &Errand,
        at: &mut Cursor,
        shard: &Shard,
    ) -> bool {
        for (channel, prefetch) in session.channels_from(at.channel) {
            let number = channel.address().number;
            if std::mem::replace(&mut at.channel, number) != number {
                at.consumer = 0;
            }
            if self.is_full() {
                return false;
            }
            self.work += 2;
            if matches!(errand, Errand::Channels) {
                let (link, figures) = (link.clone(), channel.figures(shard));
                self.channels.push(ChannelReport { link, number, prefetch, figures });
                continue;
            }
            while at.consumer < channel.consumer_slots() {
                if self.is_full() {
                    return false;
                }
                let report =
                    |figures| ConsumerReport { link: link.clone(), channel: number, figures };
                self.consumers.extend(channel.consumer_figures(at.consumer).map(report));
                at.consumer += 1;
                self.work += 1;
            }
        }
        true
    }
}

/// What it costs to look at a connection, and to close a channel or a consumer, in visits.
const LOOK_COST: usize = 4;
const CLOSE_COST: usize = 16;

impl Hub {
    /// Does one slice of an errand, and says where the next begins.
    pub fn survey(
        &mut self,
        errand: &Errand,
        wanted: &dyn Fn(&Link) -> bool,
        mut at: Cursor,
    ) -> (Findings, Option<Cursor>) {
        let mut found = Findings::default();
        while at.session < self.session_slots() {
            if found.is_full() {
                return (found, Some(at));
            }
            found.work += LOOK_COST;
            if let Some((session, shard)) = self.session(at.session)
                && let Some(link) = Link::of(session, shard).filter(wanted)
            {
                match errand {
                    Errand::Connections => _ = found.add_connection(session, link, shard),
                    Errand::Channels | Errand::Consumers => {
                        if !found.add_channels((session, &link), errand, &mut at, shard) {
                            return (found, Some(at));
                        }
                    }
                    Errand::Close(reason) => {
                        let channels = found.add_connection(session, link, shard);
                        found.work += CLOSE_COST * (1 + channels);
                        self.dismiss(at.session, reason);
                    }
                }
            }
            at = Cursor { session: at.session + 1, ..Cursor::default() };
        }
        (found, None)
    }

    /// A consumer that its queue has named, unless it has gone since.
    pub fn report_consumer(&self, subscriber: Subscriber) -> Option<ConsumerReport> {
        let (address, (session, shard)) =
            (subscriber.channel, self.session(subscriber.channel.session)?);
        let (channel, _) = session.channels_from(address.number).next()?;
        let figures = Some(channel)
            .filter(|it| it.address() == address)?
            .consumer_figures(subscriber.subscription)?;
        Some(ConsumerReport { link: Link::of(session, shard)?, channel: address.number, figures })
    }
}
