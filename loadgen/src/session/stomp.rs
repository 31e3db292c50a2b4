//! STOMP 1.2, with RabbitMQ's destinations.

use anyhow::{Context, Result, bail, ensure};
use memchr::memchr;
use shardmq::amqp::client::Endpoint;
use shardmq::stomp::{Cut, Frame, FrameWriter, Framer, Version};

use super::{Number, Role, Sink, State, Step, Wrapper};
use crate::body::{spell, unspell};
use crate::link::Refusal;
use crate::{AckMode, ExchangeKind, Workload};

const VERSION: Version = Version::V1_2;
const SUBSCRIPTION: &str = "s";
/// The receipts of all but publishes.
const SUBSCRIBED: &[u8] = b"subscribed";
const CLOSED: &[u8] = b"closed";

/// The headers whose values differ from one delivery to the next. RabbitMQ passes `receipt` on.
const VARYING: [&[u8]; 3] = [ACK, b"message-id:", b"receipt:"];
const ACK: &[u8] = b"ack:";

pub struct Stomp {
    pub server: String,
    size: usize,
    ack: AckMode,
    persistent: bool,
    destination: Option<String>,
    /// The frame to send once connected.
    subscribe: Vec<u8>,
    likeness: Option<Likeness>,
    /// The id that a batch ack is owed for, still escaped.
    owed: Vec<u8>,
}

/// The head of a sound delivery, without the values that vary.
struct Likeness {
    /// What comes before each such value, and whether the value is the id to acknowledge.
    leads: Vec<(Vec<u8>, bool)>,
    /// From the end of the last one to the body.
    end: Vec<u8>,
}

impl Likeness {
    fn of(head: &[u8]) -> Self {
        let (mut leads, mut constant) = (Vec::new(), Vec::new());
        for line in head.split_inclusive(|&byte| byte == b'\n') {
            match VARYING.into_iter().find(|name| line.starts_with(name)) {
                Some(name) => {
                    constant.extend_from_slice(name);
                    leads.push((std::mem::replace(&mut constant, vec![b'\n']), name == ACK));
                }
                None => constant.extend_from_slice(line),
            }
        }
        Self { leads, end: constant }
    }

    /// The ack id of a head like this one, and what follows the head.
    #[inline(always)]
    fn strip<'a>(&self, mut bytes: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        let mut id = &[][..];
        for (lead, is_id) in &self.leads {
            let rest = bytes.strip_prefix(&lead[..])?;
            let value;
            (value, bytes) = rest.split_at(memchr(b'\n', rest)?);
            id = if *is_id { value } else { id };
        }
        Some((id, bytes.strip_prefix(&self.end[..])?))
    }
}

fn is_topic(workload: &Workload) -> bool {
    workload.exchange == ExchangeKind::Fanout
}

pub fn wrapper(workload: &Workload, name: &str) -> Wrapper {
    // Only the subscriber declares a queue, so that a publish needs no headers to describe it.
    let kind = if is_topic(workload) { "topic" } else { "amq/queue" };
    let (mut head, receipt) = (Vec::new(), (workload.confirms > 0).then(|| spell(0)));
    FrameWriter::new("SEND", VERSION, &mut head)
        .header("destination", format!("/{kind}/{name}"))
        .header_if("persistent", workload.persistent.then_some("true"))
        .header("content-length", workload.size.to_string())
        .header_if("receipt", receipt)
        .finish(b"");
    head.truncate(memchr(0, &head).expect("a frame ends with a NUL"));
    let number = receipt.map_or(Number::None, |it| Number::Receipt(head.len() - 2 - it.len()));
    Wrapper { head, number, tail: b"\0" }
}

pub fn close(output: &mut Vec<u8>) {
    FrameWriter::new("DISCONNECT", VERSION, output).header("receipt", CLOSED).finish(b"");
}

impl Stomp {
    pub fn new(workload: &Workload, endpoint: &Endpoint, role: Role, output: &mut Vec<u8>) -> Self {
        FrameWriter::new("CONNECT", VERSION, output)
            .header("accept-version", VERSION.name())
            .header("host", &endpoint.vhost)
            .header("login", &endpoint.user)
            .header("passcode", &endpoint.password)
            .finish(b"");
        let kind = if is_topic(workload) { "topic" } else { "queue" };
        let destination = role.source.map(|name| format!("/{kind}/{name}"));
        let mut subscribe = Vec::new();
        if let Some(destination) = &destination {
            let ack = match workload.ack {
                AckMode::Auto => "auto",
                AckMode::Each => "client-individual",
                AckMode::Batch => "client",
            };
            let prefetch = (workload.prefetch > 0).then(|| workload.prefetch.to_string());
            FrameWriter::new("SUBSCRIBE", VERSION, &mut subscribe)
                .header("id", SUBSCRIPTION)
                .header("destination", destination)
                .header("ack", ack)
                .header_if("prefetch-count", prefetch)
                .header("durable", role.durable.to_string())
                .header("auto-delete", "true")
                .header("receipt", SUBSCRIBED)
                .finish(b"");
        }
        Self {
            server: String::new(),
            size: workload.size,
            ack: workload.ack,
            persistent: workload.persistent,
            destination,
            subscribe,
            likeness: None,
            owed: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn take(
        &mut self,
        bytes: &[u8],
        state: &mut State,
        sink: &mut impl Sink,
    ) -> Result<Step> {
        if let len @ 1.. = self.take_alike(bytes, *state, sink) {
            return Ok(Step::Took(len));
        }
        let cut = Framer::new(VERSION, usize::MAX).cut(bytes);
        let (frame, len) = match cut.context("the broker broke the protocol")? {
            Cut::Frame(frame, len) => (frame, len),
            Cut::Beats(len) => return Ok(Step::Took(len)),
            Cut::Partial(len) => return Ok(Step::Lacks(len.map_or(1, |len| len - bytes.len()))),
        };
        let text = |name| frame.header(name).map(|it| it.escape_ascii().to_string());
        match (frame.command, *state) {
            (b"MESSAGE", _) => self.take_message(&frame, &bytes[..len], *state, sink)?,
            (b"RECEIPT", _) => match (&*frame.header("receipt-id").unwrap_or_default(), *state) {
                (SUBSCRIBED, State::Subscribing) => *state = State::Open,
                (CLOSED, State::Closing) => *state = State::Closed,
                (id, _) => {
                    let sequence = id.try_into().ok().and_then(unspell);
                    sink.answer(sequence.context("a receipt was not asked for")?, true);
                }
            },
            (b"CONNECTED", State::Connecting) => {
                // shardmq gives RabbitMQ's name here, for the sake of clients that depend on it.
                let name = text("server").map(|name| format!(" that calls itself {name}"));
                self.server = format!("a STOMP broker{}", name.unwrap_or_default());
                *state = if self.subscribe.is_empty() { State::Open } else { State::Subscribing };
                sink.output().append(&mut self.subscribe);
            }
            (b"ERROR", _) => {
                let (what, why) = (text("message").unwrap_or_default(), frame.body.trim_ascii());
                bail!(Refusal(format!("the broker sent an error: {what}: {}", why.escape_ascii())));
            }
            (other, _) => bail!("the broker sent {} out of turn", other.escape_ascii()),
        }
        Ok(Step::Took(len))
    }

    /// Takes the deliveries that differ from the last sound one only in their ids and body.
    #[inline]
    fn take_alike(&mut self, bytes: &[u8], state: State, sink: &mut impl Sink) -> usize {
        let Some(likeness) = &self.likeness else { return 0 };
        let (mut rest, mut last_id) = (bytes, None);
        while let Some((id, after)) = likeness.strip(rest)
            && let Some((body, [0, after @ ..])) = after.split_at_checked(self.size)
        {
            sink.delivery(body, None);
            if self.ack == AckMode::Each {
                acknowledge(id, state, sink.output());
            }
            (rest, last_id) = (after.strip_prefix(b"\n").unwrap_or(after), Some(id));
        }
        last_id.into_iter().for_each(|id| self.owe(id));
        bytes.len() - rest.len()
    }

    fn take_message(
        &mut self,
        frame: &Frame<'_>,
        bytes: &[u8],
        state: State,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let has = |name, value: &str| frame.header(name).as_deref() == Some(value.as_bytes());
        let head = &bytes[..bytes.len() - frame.body.len() - 1];
        let likeness = Likeness::of(head);
        let id = likeness.strip(head).map_or(&[][..], |(id, _)| id);
        ensure!(self.ack == AckMode::Auto || !id.is_empty(), "a message has no ack header");
        let destination = self.destination.as_deref().unwrap_or_default();
        let damage = if !has("destination", destination) || !has("subscription", SUBSCRIPTION) {
            Some("has the wrong destination or subscription")
        } else if frame.body.len() != self.size {
            Some("has another size than --size")
        } else if self.persistent != (frame.flag("persistent") == Some(true)) {
            Some("has a changed or missing persistent header")
        } else if frame.flag("redelivered") == Some(true) {
            Some("is marked as redelivered")
        } else {
            self.likeness = Some(likeness);
            None
        };
        sink.delivery(frame.body, damage);
        if self.ack == AckMode::Each {
            acknowledge(id, state, sink.output());
        }
        self.owe(id);
        Ok(())
    }

    fn owe(&mut self, id: &[u8]) {
        if self.ack == AckMode::Batch {
            id.clone_into(&mut self.owed);
        }
    }

    pub fn send_batch_ack(&mut self, state: State, output: &mut Vec<u8>) {
        if !self.owed.is_empty() {
            acknowledge(&self.owed, state, output);
            self.owed.clear();
        }
    }
}

/// The id goes back as it came, so its escapes stay right. Nothing may follow a DISCONNECT.
#[inline(always)]
fn acknowledge(id: &[u8], state: State, output: &mut Vec<u8>) {
    if state == State::Open {
        output.extend_from_slice(b"ACK\nid:");
        output.extend_from_slice(id);
        output.extend_from_slice(b"\n\n\0");
    }
}
