//! Random queues, and where each sends its dead letters.

use fastrand::Rng;

use crate::amqp::client::requests::{bind_queue, declare_exchange, declare_queue};
use crate::amqp::{Method, Table, TableBuf, Value, write_content};
use crate::catalog::Overflow;

pub const DELAYED_EXCHANGE: &str = "later";

/// A plain queue that always has a consumer, so that what reaches it is seen at once.
pub const WATCHED: usize = 0;

/// Has a lease and never a consumer.
pub const LEASED: &str = "leased";
pub const LEASE_MS: u64 = 1500;

#[derive(Clone, Debug, Default)]
pub struct Spec {
    pub name: String,
    pub quorum: bool,
    pub ttl_ms: Option<u64>,
    pub expires_ms: Option<u64>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    pub max_priority: u8,
    pub single_active: bool,
    pub delivery_limit: Option<u64>,
    /// The exchange and the key.
    pub dead_letter: Option<(&'static str, String)>,
    pub insistent: bool,
}

fn maybe(rng: &mut Rng, one_in: u8, values: &[u64]) -> Option<u64> {
    (rng.u8(..one_in) == 0).then(|| values[rng.usize(..values.len())])
}

/// In a `lossless` topology, no rule ever drops a message that was confirmed.
pub fn random(rng: &mut Rng, lossless: bool) -> Vec<Spec> {
    let mut specs = vec![Spec::plain(WATCHED)];
    let count = rng.usize(3..7);
    for index in 1..count {
        let quorum = rng.u8(..3) == 0;
        let modes = [Overflow::DropHead, Overflow::RejectPublish, Overflow::RejectPublishDlx];
        let mut spec = Spec {
            quorum,
            ttl_ms: maybe(rng, 2, &[0, 1, 30, 400, 3000, 5 << 30]),
            max_length: maybe(rng, 3, &[0, 1, 7, 100]),
            max_bytes: maybe(rng, 4, &[500, 5000, 100_000]),
            overflow: modes[rng.usize(..if quorum { 2 } else { 3 })],
            max_priority: maybe(rng, 3, &[1, 5, 255]).filter(|_| !quorum).unwrap_or(0) as u8,
            single_active: rng.u8(..4) == 0,
            delivery_limit: maybe(rng, 1, &[0, 1, 3, 20]).filter(|_| quorum),
            ..Spec::plain(index)
        };
        spec.insistent = quorum && spec.overflow == Overflow::RejectPublish && rng.u8(..4) > 0;
        // What is offered again and again must not be copied each time, and must fit in the end.
        let fit = |to: &&Spec| match spec.insistent {
            true if to.can_refuse() => {
                let has_room = to.max_length != Some(0) && to.max_bytes.is_none();
                to.overflow == Overflow::RejectPublish && has_room
            }
            true => true,
            false => !to.can_refuse(),
        };
        let key = if lossless || spec.insistent {
            rng.choice(specs.iter().filter(fit).collect::<Vec<_>>()).map(|to| to.name.clone())
        } else {
            match rng.u8(..10) {
                0 | 1 => None,
                2 => Some(["nowhere", LEASED][rng.usize(..2)].into()),
                _ => Some(Spec::plain(rng.usize(..count)).name),
            }
        };
        spec.dead_letter = key.map(|key| (["", "", DELAYED_EXCHANGE][rng.usize(..3)], key));
        specs.push(spec);
    }
    // A letter that insists on closing a loop is kept for ever, so none may have come from below.
    let insistent: Vec<_> = specs.iter().map(|spec| spec.insistent).collect();
    for (index, spec) in specs.iter_mut().enumerate().filter(|_| insistent.contains(&true)) {
        let upward = |(_, key): &mut (_, String)| {
            key.strip_prefix('q').is_some_and(|to| to.parse::<usize>().unwrap() > index)
        };
        spec.dead_letter.take_if(upward);
    }
    specs
}

impl Spec {
    pub fn plain(index: usize) -> Self {
        Self { name: format!("q{index}"), ..Self::default() }
    }

    pub fn can_refuse(&self) -> bool {
        self.overflow != Overflow::DropHead && self.max_length.or(self.max_bytes).is_some()
    }

    /// Messages of one lane leave in the order in which they came.
    pub fn lane_for(&self, priority: u8) -> u8 {
        if self.quorum { (priority > 4).into() } else { priority.min(self.max_priority) }
    }

    pub fn arguments(&self) -> TableBuf {
        let mut table = TableBuf::new();
        let numbers = [
            ("x-message-ttl", self.ttl_ms),
            ("x-expires", self.expires_ms),
            ("x-max-length", self.max_length),
            ("x-max-length-bytes", self.max_bytes),
            ("x-max-priority", (self.max_priority > 0).then_some(self.max_priority.into())),
            ("x-delivery-limit", self.delivery_limit),
        ];
        for (name, number) in numbers {
            number.inspect(|number| table.push(name, Value::I64(*number as i64)));
        }
        let overflow = match self.overflow {
            Overflow::DropHead => None,
            Overflow::RejectPublish => Some("reject-publish"),
            Overflow::RejectPublishDlx => Some("reject-publish-dlx"),
        };
        let texts = [
            ("x-overflow", overflow),
            ("x-queue-type", self.quorum.then_some("quorum")),
            ("x-dead-letter-exchange", self.dead_letter.as_ref().map(|to| to.0)),
            ("x-dead-letter-routing-key", self.dead_letter.as_ref().map(|to| &*to.1)),
            ("x-dead-letter-strategy", self.insistent.then_some("at-least-once")),
        ];
        for (name, text) in texts {
            text.inspect(|text| table.push(name, (*text).into()));
        }
        if self.single_active {
            table.push("x-single-active-consumer", Value::Bool(true));
        }
        table
    }
}

pub fn declaration<'a>(name: &'a str, arguments: Table<'a>) -> Method<'a> {
    declare_queue(name.as_bytes(), [true, false], arguments)
}

/// The frames that declare the queues, and bind each by its name to the delayed exchange.
pub fn definitions(specs: &[Spec]) -> Vec<u8> {
    let mut frames = Vec::new();
    let arguments = TableBuf::new().with("x-delayed-type", "direct".into());
    declare_exchange(
        DELAYED_EXCHANGE,
        "x-delayed-message",
        [true, false, false],
        arguments.as_table(),
    )
    .encode(1, &mut frames);
    for spec in specs {
        declaration(&spec.name, spec.arguments().as_table()).encode(1, &mut frames);
        bind_queue(spec.name.as_bytes(), [DELAYED_EXCHANGE, &spec.name], Table::EMPTY)
            .encode(1, &mut frames);
    }
    frames
}

pub fn publication(exchange: &str, key: &str, properties: &[u8], body: &[u8]) -> Vec<u8> {
    let (exchange, routing_key, mut frames) = (exchange.as_bytes(), key.as_bytes(), Vec::new());
    Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false }
        .encode(1, &mut frames);
    write_content(&mut frames, 1, properties, body, 131_072);
    frames
}
