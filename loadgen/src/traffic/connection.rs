//! One non-blocking connection, whose channels all publish or all consume. A publisher that asks
//! for replies does both.

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result, bail};
use mio::net::TcpStream;
use shardmq::amqp::Method;
use shardmq::amqp::client::Handler;

use super::Shared;
use super::consumer::{Consumer, ConsumerInbox, send_batch_acks};
use super::first_leg::FirstLegInbox;
use super::outbox::Outbox;
use super::publisher::{Publisher, PublisherInbox};
use super::worker::Turn;
use crate::client::Client;
use crate::link::Link;
use crate::plan::{Leg, Plan, REPLY_TO};
use crate::session::Sink;
use crate::setup::{CONSUMER_TAG, ConsumerLink, PublisherLink, Seat};
use crate::stream::Stream;

pub struct Connection {
    pub(super) stream: Stream<TcpStream>,
    pub(super) client: Client,
    pub(super) outbox: Outbox,
    pub(super) publishers: Vec<Publisher>,
    pub(super) consumers: Vec<Consumer>,
    /// Whether it is left unread until the run drains.
    pub(super) stalled: bool,
    /// False from a write that filled the socket until the event that says it has room.
    pub(super) writable: bool,
    /// Whether it is in its worker's list of sockets to read.
    pub(super) readable: bool,
    /// Whether the peer has hung up, so that a short read leaves the end of the stream unread.
    pub(super) hung_up: bool,
}

impl Connection {
    fn new(link: Link) -> Result<Self> {
        link.stream.socket.set_nonblocking(true)?;
        Ok(Self {
            stream: link.stream.map(TcpStream::from_std),
            client: link.client,
            outbox: Outbox::default(),
            publishers: Vec::new(),
            consumers: Vec::new(),
            stalled: false,
            writable: true,
            readable: false,
            hung_up: false,
        })
    }

    pub fn publishing(plan: &Plan, from: PublisherLink) -> Result<Self> {
        let publishers = from.publishers.iter().map(|&id| Publisher::new(&plan.workload, id));
        let mut connection = Self { publishers: publishers.collect(), ..Self::new(from.link)? };
        let requesters = from.publishers.iter().filter(|_| plan.carries_replies());
        for (&rank, channel) in requesters.zip(1..=u16::MAX) {
            connection.seat(plan, Seat { queue: 0, rank, leg: Leg::Last }, REPLY_TO, channel);
        }
        Ok(connection)
    }

    pub fn consuming(plan: &Plan, from: ConsumerLink) -> Result<Self> {
        let mut connection = Self { stalled: from.stalled, ..Self::new(from.link)? };
        for ((seat, name), channel) in from.queues.iter().zip(1..=u16::MAX) {
            connection.seat(plan, *seat, name, channel);
        }
        Ok(connection)
    }

    fn seat(&mut self, plan: &Plan, seat: Seat, queue: &[u8], channel: u16) {
        self.consumers.push(Consumer::new(plan, seat, queue, channel, &mut self.outbox.bytes));
    }

    pub(super) fn send_batch_acks(&mut self) {
        if self.client.is_open() {
            send_batch_acks(&mut self.consumers, &mut self.outbox.bytes);
        }
    }

    pub(super) fn close(&mut self, plan: &Plan) -> Result<()> {
        self.send_batch_acks();
        // A RabbitMQ channel holds acks back from a busy quorum queue. A cancel passes them on,
        // where a close would drop them and leave their messages in the queue.
        if plan.workload.features.is_quorum() && !plan.workload.get {
            for channel in 1..=self.consumers.len() as u16 {
                Method::BasicCancel { consumer_tag: CONSUMER_TAG.as_bytes(), nowait: true }
                    .encode(channel, &mut self.outbox.bytes);
            }
        }
        self.client.close(&mut self.outbox.bytes);
        self.flush()
    }

    /// Reads once and sends what answers it. Returns whether the socket may hold more.
    pub(super) fn read(
        &mut self,
        buffer: &mut Vec<u8>,
        plan: &Plan,
        shared: &Shared,
        turn: &mut Turn,
    ) -> Result<bool> {
        let (len, more) = match self.stream.read(buffer) {
            Ok(None) => bail!("the broker dropped a connection"),
            Ok(Some(read)) => read,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) => return Err(error).context("cannot read from the broker"),
        };
        let (bytes, output) = (&buffer[..len], &mut self.outbox.bytes);
        let (was_open, unsent) = (self.client.is_open(), output.len());
        let received = if self.consumers.is_empty() {
            let (publishers, refusals) =
                (&mut self.publishers[..], plan.workload.features.refusals);
            let mut inbox = PublisherInbox { publishers, output, turn, refusals };
            receive(&mut self.client, bytes, &mut inbox)
        } else {
            let read_ns = (!self.stalled && plan.workload.publishes()).then(|| shared.now_ns());
            let mut inbox = ConsumerInbox::new(plan, &mut self.consumers, output, turn, read_ns);
            let received = match (&plan.first_leg, &mut self.client) {
                (Some(plan), Client::Amqp(client)) => {
                    let (inbox, frame_max) = (&mut inbox, client.frame_max());
                    let mut inbox = FirstLegInbox { inbox, plan, frame_max };
                    client.receive(bytes, &mut inbox).map_err(Into::into)
                }
                (_, client) => receive(client, bytes, &mut inbox),
            };
            let delivered = inbox.finish();
            *if self.stalled { &mut turn.delivered_to_stalled } else { &mut turn.delivered } +=
                delivered;
            received
        };
        if !was_open && plan.workload.is_amqp() {
            // Nothing may follow a close. A session sees to that itself.
            self.outbox.bytes.truncate(unsent);
        }
        let flushed = self.flush();
        received?;
        turn.failure.take().map_or(flushed, Err)?;
        Ok(!self.client.is_closed() && (more || self.hung_up))
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        if self.writable {
            let flushed =
                self.outbox.flush(&mut self.stream).and_then(|emptied| match self.stream.flush() {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
                    other => other.map(|()| emptied),
                });
            self.writable = flushed.context("cannot write to the broker")?;
        }
        Ok(())
    }
}

fn receive(client: &mut Client, bytes: &[u8], inbox: &mut (impl Handler + Sink)) -> Result<()> {
    match client {
        Client::Amqp(client) => Ok(client.receive(bytes, inbox)?),
        Client::Session(session) => session.receive(bytes, inbox),
    }
}
