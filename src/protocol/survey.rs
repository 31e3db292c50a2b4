//! Going through a shard's connections for an operator, a slice at a time.

use std::net::SocketAddr;
use std::sync::Arc;

use super::Hub;
use crate::amqp::TableBuf;
use crate::ids::{ConnectionId, ShardId};
use crate::metrics::Readings;
use crate::queue::Subscriber;
use crate::shard::READING_SLICE;
use crate::shard::channel::{ChannelFigures, ConsumerFigures};
use crate::transport::tls::TlsPeer;

/// Which connection something belongs to.
#[derive(Clone)]
pub struct Link {
    pub id: ConnectionId,
    pub shard: ShardId,
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub user: Arc<str>,
    pub vhost: Arc<str>,
}

impl Link {
    /// As RabbitMQ forms it.
    pub fn name(&self) -> String {
        format!("{} -> {}", self.peer, self.local)
    }
}

pub struct ConnectionReport {
    pub link: Link,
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
    pub(super) channel: u16,
    pub(super) consumer: u32,
}

#[derive(Default)]
pub struct Findings {
    pub connections: Vec<ConnectionReport>,
    pub channels: Vec<ChannelReport>,
    pub consumers: Vec<ConsumerReport>,
    /// How much of the slice has been used.
    pub(super) work: usize,
}

impl Findings {
    pub(super) fn is_full(&self) -> bool {
        self.work >= READING_SLICE
    }

    pub fn append(&mut self, mut more: Self) {
        self.connections.append(&mut more.connections);
        self.channels.append(&mut more.channels);
        self.consumers.append(&mut more.consumers);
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
                && let Some(link) = session.link().filter(wanted)
            {
                match errand {
                    Errand::Connections => session.report(link, shard, &mut found),
                    Errand::Channels | Errand::Consumers => {
                        if !session.report_channels(&link, errand, &mut at, shard, &mut found) {
                            return (found, Some(at));
                        }
                    }
                    Errand::Close(reason) => {
                        session.report(link, shard, &mut found);
                        found.work += CLOSE_COST * (1 + session.channel_count());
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
        self.session(subscriber.channel.session)?.0.report_consumer(subscriber)
    }
}
