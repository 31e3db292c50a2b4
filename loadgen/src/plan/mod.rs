//! The names, bindings and routes that a workload comes to.
//!
//! A publisher's message number `n` takes route `n % routes`. Unless it is copied to every queue or
//! hashed, it reaches only queue `n % queues`. So a consumer knows exactly what it should receive.

mod route;

use shardmq::amqp::TableBuf;

use crate::body::{STAMP_BYTES, Stamp};
use crate::{ExchangeKind, Span, Workload};
pub use route::{DELAY_HEADER, Encoded, OFFSET_HEADER, Route};

pub const REPLY_TO: &[u8] = b"amq.rabbitmq.reply-to";

/// A message that is rejected, requeued or replied to is delivered twice. The last time counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leg {
    Last,
    First,
}

pub struct Plan {
    pub workload: Workload,
    /// Starts every name that the run declares.
    pub prefix: String,
    /// The one that the queues are bound to.
    pub exchange: String,
    /// That exchange, or one in front of it.
    pub published_to: String,
    /// The exchange that a delivery names.
    pub delivered_from: String,
    pub routes: Vec<Route>,
    /// The step between the sequence numbers that one queue receives from one publisher.
    pub stride: u64,
    pub hold: Option<Span>,
    pub leg: Leg,
    /// The same run, with what is expected of the first leg.
    pub first_leg: Option<Box<Plan>>,
    one_envelope: bool,
    /// Whether this is the publishers' end of a link.
    upstream: bool,
}

pub struct Binding {
    pub key: String,
    pub arguments: TableBuf,
}

impl Plan {
    pub fn new(workload: &Workload) -> Self {
        let random = || format!("lg{:06x}", fastrand::u32(..1 << 24));
        let prefix = workload.queue.clone().unwrap_or_else(random);
        let first = || Box::new(Self::of_leg(workload, prefix.clone(), Leg::First));
        let first_leg = workload.features.has_two_legs().then(first);
        Self { first_leg, ..Self::of_leg(workload, prefix, Leg::Last) }
    }

    /// What to declare where a link takes its messages from: the exchange, or else the queue.
    pub fn upstream(&self) -> Self {
        let workload = Workload { consume_queue: None, ..self.workload.clone() };
        Self { upstream: true, ..Self::new(&workload) }
    }

    fn of_leg(workload: &Workload, prefix: String, leg: Leg) -> Self {
        let features = &workload.features;
        let (routes, stride) = match workload.exchange {
            _ if features.priorities > 0 => (features.priorities.into(), 1),
            _ if features.cc || workload.stream => (1, 1),
            ExchangeKind::Fanout => (1, 1),
            ExchangeKind::ConsistentHash => (features.keys, 1),
            ExchangeKind::Default => (workload.queues, workload.queues),
            _ => (workload.bindings.next_multiple_of(workload.queues), workload.queues),
        };
        let exchange = match workload.exchange {
            ExchangeKind::Default => String::new(),
            _ => format!("{prefix}.x"),
        };
        let fronted = features.alternate || features.dead_letter.is_some();
        let published_to = if fronted { format!("{prefix}.front") } else { exchange.clone() };
        let delivered_from = match leg {
            Leg::Last if features.reply => String::new(),
            Leg::Last if features.dead_letter.is_some() => exchange.clone(),
            _ => published_to.clone(),
        };
        let mut plan = Self {
            workload: workload.clone(),
            prefix,
            exchange,
            published_to,
            delivered_from,
            routes: Vec::new(),
            stride: stride.into(),
            hold: features.hold(),
            leg,
            first_leg: None,
            upstream: false,
            one_envelope: routes == 1
                && !workload.stream
                && !workload.unique_keys
                && workload.size >= STAMP_BYTES
                && !features.delay.is_some_and(Span::varies),
        };
        plan.routes = (0..routes).map(|index| Route::new(&plan, index)).collect();
        plan
    }

    /// Whether each queue is exclusive to its one consumer, and named by the broker.
    pub fn has_exclusive_queues(&self) -> bool {
        let workload = &self.workload;
        workload.exchange != ExchangeKind::Default
            && workload.consumes()
            && workload.consumers == 1
            && workload.queue.is_none()
            && !workload.is_durable()
            && workload.features.dead_letter.is_none()
    }

    /// How many queues the run declares by name.
    pub fn named_queues(&self) -> u32 {
        if self.has_exclusive_queues() || (self.upstream && !self.exchange.is_empty()) {
            0
        } else if self.workload.stream {
            1
        } else {
            self.workload.queues
        }
    }

    /// The name that a queue is consumed by.
    pub fn queue_name(&self, queue: u32) -> String {
        self.workload.consume_queue.clone().unwrap_or_else(|| self.published_queue_name(queue))
    }

    /// The MQTT topic, or the name in the STOMP destination, of a queue or of its route.
    pub fn subject(&self, queue: u32) -> String {
        if self.stride == 1 { self.prefix.clone() } else { format!("{}q{queue}", self.prefix) }
    }

    /// The subscribers of a stream are checked as so many queues, all with one name.
    fn published_queue_name(&self, queue: u32) -> String {
        if self.workload.queues == 1 || self.workload.stream {
            self.prefix.clone()
        } else {
            format!("{}.{queue}", self.prefix)
        }
    }

    /// The queue that messages die in, on their way to the exchange.
    pub fn first_queue_name(&self) -> String {
        format!("{}.first", self.prefix)
    }

    /// Whether the deliveries of this leg come by direct reply-to.
    pub fn carries_replies(&self) -> bool {
        self.workload.features.reply && self.leg == Leg::Last
    }

    /// How long the broker must hold this message.
    #[inline]
    pub fn hold_ms(&self, stamp: Stamp) -> u64 {
        self.hold.map_or(0, |hold| hold.pick_ms(stamp.random()))
    }

    /// The queues whose messages are known beforehand. Those of a hash are known only together, so
    /// they count as one.
    pub fn known_queues(&self) -> u32 {
        match self.workload.exchange {
            ExchangeKind::ConsistentHash => 1,
            _ => self.workload.queues,
        }
    }

    /// How many queues each message reaches.
    pub fn copies(&self) -> u64 {
        u64::from(self.known_queues()) / self.stride
    }

    /// The first sequence number that a queue receives from each publisher.
    pub fn first_sequence(&self, queue: u32) -> u64 {
        u64::from(queue) % self.stride
    }

    #[inline]
    pub fn route_index(&self, sequence: u64) -> usize {
        if self.routes.len() == 1 { 0 } else { sequence as usize % self.routes.len() }
    }

    /// How many bytes at the start of a body are its stamp.
    #[inline]
    pub fn stamp_bytes(&self) -> usize {
        if self.workload.size >= STAMP_BYTES { STAMP_BYTES } else { 0 }
    }

    /// Whether messages differ only in their bodies.
    #[inline]
    pub fn has_one_envelope(&self) -> bool {
        self.one_envelope
    }

    pub fn bindings(&self, queue: u32) -> impl Iterator<Item = Binding> {
        let indices = match self.workload.exchange {
            ExchangeKind::Default => 0..0,
            _ if self.workload.features.cc => queue..queue + 1,
            _ if self.workload.features.priorities > 0 => 0..1,
            ExchangeKind::ConsistentHash => 0..1,
            _ => self.first_sequence(queue) as u32..self.routes.len() as u32,
        };
        indices.step_by(self.stride as usize).map(|index| self.binding(index))
    }

    /// The binding that only the route of the same index matches.
    pub fn binding(&self, index: u32) -> Binding {
        let (key, arguments) = match self.workload.exchange {
            ExchangeKind::Topic if index.is_multiple_of(2) => {
                (format!("app.*.k{index}.#"), TableBuf::new())
            }
            ExchangeKind::Topic => (format!("*.eu.k{index}.*.created.*"), TableBuf::new()),
            ExchangeKind::Direct => (format!("k{index}"), TableBuf::new()),
            ExchangeKind::Headers => {
                (String::new(), matched_headers(index).with("x-match", "all".into()))
            }
            // The key is a weight.
            ExchangeKind::ConsistentHash => ("1".into(), TableBuf::new()),
            ExchangeKind::Fanout | ExchangeKind::Default => (String::new(), TableBuf::new()),
        };
        Binding { key, arguments }
    }
}

/// Neither header alone tells the routes apart.
fn matched_headers(index: u32) -> TableBuf {
    TableBuf::new()
        .with("region", format!("r{}", index % 10).as_str().into())
        .with("kind", format!("k{}", index / 10).as_str().into())
}
