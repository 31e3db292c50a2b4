//! What a session tells an operator of itself, its channels and its consumers.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use super::channels::{AmqpChannel, State};
use super::{Pause, Phase, Session};
use crate::amqp::{Fault, MethodId, ReplyCode, Table, TableBuf};
use crate::metrics::Meter;
use crate::protocol::survey::{
    ChannelReport, ConnectionReport, ConsumerReport, Cursor, Errand, Findings, Link,
};
use crate::queue::Subscriber;
use crate::shard::Shard;

/// What is kept of a connection only to be reported.
pub(super) struct Record {
    local: SocketAddr,
    connected_ms: u64,
    mechanism: &'static str,
    client_properties: Arc<TableBuf>,
    /// Octets received and sent, and in how many reads and writes.
    transfer: Meter<4>,
}

impl Record {
    pub fn new(connected_ms: u64) -> Box<Self> {
        Box::new(Self {
            local: (Ipv4Addr::UNSPECIFIED, 0).into(),
            connected_ms,
            mechanism: "",
            client_properties: Arc::default(),
            transfer: Meter::default(),
        })
    }

    pub fn introduce(&mut self, client_properties: Table<'_>, mechanism: &[u8]) {
        self.client_properties = Arc::new(client_properties.to_buf());
        let mut known = ["PLAIN", "AMQPLAIN", "EXTERNAL", "ANONYMOUS"].into_iter();
        self.mechanism =
            known.find(|it| it.as_bytes().eq_ignore_ascii_case(mechanism)).unwrap_or("");
    }
}

/// Indexes [`Record::transfer`].
#[derive(Clone, Copy)]
pub enum Direction {
    Received,
    Sent,
}

/// An IPv4 client of an IPv6 socket is shown as what it is.
fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

impl AmqpChannel {
    fn is_open(&self) -> bool {
        !matches!(self.state, State::AwaitCloseOk | State::Closed)
    }
}

impl Session {
    pub fn set_local_address(&mut self, local: SocketAddr) {
        self.peer.record.local = local;
    }

    /// Counts one read or write.
    #[inline]
    pub fn count_octets(&mut self, direction: Direction, octets: usize, shard: &mut Shard) {
        let (now, index) = (shard.clock().now, direction as usize);
        let transfer = self.peer.record.transfer.at(now);
        transfer[index] += octets as u64;
        transfer[2 + index] += u64::from(octets > 0);
        if matches!(self.phase, Phase::Open) {
            let vhost =
                self.vhost_meters.get_or_insert_with(|| shard.vhost_meters(&self.peer.vhost));
            vhost.borrow_mut().octets.at(now)[index] += octets as u64;
        }
    }

    /// Operators see a connection from when it has opened a vhost until it begins to close.
    pub fn link(&self) -> Option<Link> {
        let identity = self.peer.identity.as_ref().filter(|_| matches!(self.phase, Phase::Open))?;
        Some(Link {
            id: self.peer.connection,
            shard: self.address.shard,
            peer: canonical(self.peer.address),
            local: canonical(self.peer.record.local),
            user: identity.user.clone(),
            vhost: self.peer.vhost.clone(),
        })
    }

    pub fn channel_count(&self) -> usize {
        self.channels.iter_from(0).filter(|channel| channel.is_open()).count()
    }

    pub fn report(&self, link: Link, shard: &Shard, found: &mut Findings) {
        let (record, channels) = (&self.peer.record, self.channel_count());
        let state = match (shard.alarm(), self.pause) {
            (Some(_), Some(Pause::Room)) => "blocked",
            (Some(_), _) => "blocking",
            (None, Some(Pause::Room)) => "flow",
            _ if self.channels.iter_from(0).any(|channel| !channel.core.has_credit()) => "flow",
            _ => "running",
        };
        found.work += channels;
        found.connections.push(ConnectionReport {
            link,
            state,
            connected_ms: record.connected_ms,
            mechanism: record.mechanism,
            tls: self.peer.tls.clone(),
            client_properties: record.client_properties.clone(),
            frame_max: self.peer.frame_max,
            channel_max: self.peer.channel_max,
            heartbeat_secs: self.heartbeat.as_secs(),
            channels,
            transfer: record.transfer.read(shard.clock().now),
        });
    }

    /// Reports its channels or their consumers. Returns false if the slice ended first, at `at`.
    pub fn report_channels(
        &self,
        link: &Link,
        errand: &Errand,
        at: &mut Cursor,
        shard: &Shard,
        found: &mut Findings,
    ) -> bool {
        for channel in self.channels.iter_from(at.channel).filter(|channel| channel.is_open()) {
            let number = channel.number();
            if std::mem::replace(&mut at.channel, number) != number {
                at.consumer = 0;
            }
            if found.is_full() {
                return false;
            }
            found.work += 2;
            if matches!(errand, Errand::Channels) {
                let (link, figures) = (link.clone(), channel.core.figures(shard));
                found.channels.push(ChannelReport {
                    link,
                    number,
                    prefetch: channel.prefetch,
                    figures,
                });
                continue;
            }
            while at.consumer < channel.core.consumer_slots() {
                if found.is_full() {
                    return false;
                }
                if let Some(figures) = channel.core.consumer_figures(at.consumer) {
                    found.consumers.push(ConsumerReport {
                        link: link.clone(),
                        channel: number,
                        figures,
                    });
                }
                at.consumer += 1;
                found.work += 1;
            }
        }
        true
    }

    pub fn report_consumer(&self, subscriber: Subscriber) -> Option<ConsumerReport> {
        let channel = self.channels.iter_from(subscriber.channel.number).next();
        let channel = channel.filter(|channel| channel.core.address() == subscriber.channel)?;
        let figures = channel.core.consumer_figures(subscriber.subscription)?;
        Some(ConsumerReport { link: self.link()?, channel: channel.number(), figures })
    }

    /// Closes the connection because an operator has asked.
    pub fn dismiss(&mut self, reason: &str, shard: &mut Shard) {
        tracing::info!(peer = %self.peer.address, ?reason, "closed a connection on request");
        self.fail(&Fault::new(ReplyCode::ConnectionForced, reason), MethodId::NONE, true, shard);
    }
}
