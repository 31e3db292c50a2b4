//! MQTT and STOMP clients, with no socket. A connection has one publisher or one subscription, and
//! the broker makes the topology.
//!
//! A codec reads each kind of packet. The deliveries that follow a sound one are only compared with
//! it, which takes a fraction of the time.

mod mqtt;
pub mod setup;
mod stomp;
#[cfg(test)]
mod tests;

use anyhow::Result;
use shardmq::amqp::client::Endpoint;

use crate::Protocol;
use crate::body::{Stamp, spell};
use crate::plan::Plan;
use crate::traffic::Outbox;
use mqtt::Mqtt;
use stomp::Stomp;

/// The least that is added to a packet that a read cut short, while its length is unknown.
const TOP_UP_BYTES: usize = 256;

/// What a [`Session`] reports to.
pub trait Sink {
    fn output(&mut self) -> &mut Vec<u8>;

    /// A whole message, and what is wrong with all but its body.
    fn delivery(&mut self, body: &[u8], damage: Option<&'static str>);

    /// How many messages the connection has published.
    fn sent(&self) -> u64 {
        0
    }

    /// The broker's answer to the publish of this sequence number.
    fn answer(&mut self, sequence: u64, accepted: bool);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Connecting,
    Subscribing,
    Open,
    Closing,
    Closed,
}

/// What a connection is for.
#[derive(Clone, Debug, Default)]
pub struct Role {
    /// Unique among the broker's clients.
    pub name: String,
    /// The topic or the queue that it subscribes to.
    pub source: Option<String>,
    /// Whether the broker keeps the subscription on disk.
    pub durable: bool,
}

/// How far some bytes went.
enum Step {
    Took(usize),
    /// They start a packet that lacks at least this many more.
    Lacks(usize),
}

enum Dialect {
    Mqtt(Mqtt),
    Stomp(Stomp),
}

pub struct Session {
    pub state: State,
    dialect: Dialect,
    /// The start of a packet that a read cut short, and the least that it lacks.
    partial: Vec<u8>,
    lacking: usize,
}

impl Session {
    /// Starts to log in. It is open once it has also subscribed, if its role has a source.
    pub fn new(plan: &Plan, endpoint: &Endpoint, role: Role, output: &mut Vec<u8>) -> Result<Self> {
        let dialect = match plan.workload.protocol() {
            Protocol::Mqtt => Dialect::Mqtt(Mqtt::new(&plan.workload, endpoint, role, output)?),
            _ => Dialect::Stomp(Stomp::new(&plan.workload, endpoint, role, output)),
        };
        Ok(Self { state: State::Connecting, dialect, partial: Vec::new(), lacking: 0 })
    }

    /// The broker's name and version, as far as it gives them.
    pub fn product(&self) -> &str {
        match &self.dialect {
            Dialect::Mqtt(_) => "an MQTT broker",
            Dialect::Stomp(stomp) => &stomp.server,
        }
    }

    /// It is closed once the broker has answered, so all that it sent before has been checked.
    pub fn close(&mut self, output: &mut Vec<u8>) {
        if self.state == State::Open {
            self.state = State::Closing;
            match self.dialect {
                Dialect::Mqtt(_) => mqtt::close(output),
                Dialect::Stomp(_) => stomp::close(output),
            }
        }
    }

    /// Takes the broker's bytes, cut anywhere. Only a packet that spans reads is copied.
    pub fn receive(&mut self, mut bytes: &[u8], sink: &mut impl Sink) -> Result<()> {
        while !self.partial.is_empty() && !bytes.is_empty() {
            let mut partial = std::mem::take(&mut self.partial);
            let added = bytes.len().min(self.lacking.max(TOP_UP_BYTES));
            partial.extend_from_slice(&bytes[..added]);
            let left = self.take_whole(&partial, sink)?.len();
            if left <= added {
                bytes = &bytes[added - left..];
                partial.clear();
            } else {
                bytes = &bytes[added..];
                partial.drain(..partial.len() - left);
            }
            self.partial = partial;
        }
        if !bytes.is_empty() {
            let rest = self.take_whole(bytes, sink)?;
            self.partial.extend_from_slice(rest);
        }
        if let Dialect::Stomp(stomp) = &mut self.dialect {
            stomp.send_batch_ack(self.state, sink.output());
        }
        Ok(())
    }

    /// Returns what follows the last whole packet.
    #[inline(never)]
    fn take_whole<'a>(&mut self, mut bytes: &'a [u8], sink: &mut impl Sink) -> Result<&'a [u8]> {
        while !bytes.is_empty() && self.state != State::Closed {
            let step = match &mut self.dialect {
                Dialect::Mqtt(mqtt) => mqtt.take(bytes, &mut self.state, sink)?,
                Dialect::Stomp(stomp) => stomp.take(bytes, &mut self.state, sink)?,
            };
            match step {
                Step::Took(len) => bytes = &bytes[len..],
                Step::Lacks(len) => {
                    self.lacking = len;
                    return Ok(bytes);
                }
            }
        }
        Ok(&[])
    }
}

/// What surrounds the body of each publish on one route.
pub struct Wrapper {
    head: Vec<u8>,
    number: Number,
    tail: &'static [u8],
}

/// Where in its head a publish is numbered, for the broker's answer.
#[derive(Clone, Copy)]
enum Number {
    None,
    PacketId(usize),
    Receipt(usize),
}

impl Wrapper {
    pub fn new(plan: &Plan, route: u32) -> Self {
        let (workload, target) = (&plan.workload, plan.subject(route));
        match workload.protocol() {
            Protocol::Mqtt => mqtt::wrapper(workload, &target),
            _ => stomp::wrapper(workload, &target),
        }
    }

    #[inline(always)]
    pub fn write(&self, stamp: Stamp, size: usize, outbox: &mut Outbox) {
        let start = outbox.bytes.len();
        outbox.bytes.extend_from_slice(&self.head);
        let mut patch = |at, with: &[u8]| {
            outbox.bytes[start + at..][..with.len()].copy_from_slice(with);
        };
        match self.number {
            Number::None => {}
            Number::PacketId(at) => patch(at, &mqtt::packet_id(stamp.sequence).to_be_bytes()),
            Number::Receipt(at) => patch(at, &spell(stamp.sequence)),
        }
        let head = stamp.to_bytes();
        outbox.bytes.extend_from_slice(&head);
        stamp.filler(head.len(), size - head.len()).for_each(|slice| outbox.push_static(slice));
        outbox.bytes.extend(self.tail.first());
    }
}
