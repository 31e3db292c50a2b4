//! The queues that destinations stand for, as a frame's headers describe them.

use ahash::AHashSet;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use md5::{Digest, Md5};

use super::destination::Kind;
use super::replies::{Halt, bad_value};
use crate::amqp::{Fault, TableBuf, Value};
use crate::catalog::{Declared, QueueSpec, generate_name};
use crate::ids::QueueId;
use crate::protocol::Context;
use crate::protocol::common::Peer;
use crate::shard::Shard;
use crate::stomp::{Frame, parse_number};

const SUBSCRIPTION_PREFIX: &str = "stomp-subscription-";

const TEXT_ARGUMENTS: [&str; 5] = [
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-max-age",
    "x-queue-type",
    "x-overflow",
];
const NUMBER_ARGUMENTS: [&str; 7] = [
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-message-ttl",
    "x-stream-max-segment-size-bytes",
    "x-stream-filter-size-bytes",
];

pub(super) fn number<T: std::str::FromStr>(
    frame: Frame<'_>,
    name: &str,
) -> Result<Option<T>, Halt> {
    let bad = || bad_value(name.as_bytes(), "a whole number within its range");
    frame.header(name).map(|text| parse_number(&text).ok_or_else(bad)).transpose()
}

/// A subscription says this in either of two ways. A `SEND` means its message by `persistent`.
pub(super) fn durability(frame: Frame<'_>) -> Option<bool> {
    let persistent = frame.flag("persistent").filter(|_| frame.command != b"SEND");
    frame.flag("durable").max(persistent)
}

/// The queue of a subscription to a topic or an exchange.
pub(super) fn subscription_queue(frame: Frame<'_>, key: &[u8]) -> Result<Vec<u8>, Halt> {
    let id = frame.header("id").filter(|_| durability(frame) == Some(true));
    match (frame.header("x-queue-name"), id) {
        (Some(name), _) if matches!(name.len(), 1..=255) => Ok(name.into()),
        (Some(_), _) => Err(bad_value(b"x-queue-name", "from 1 to 255 bytes long")),
        (None, Some(id)) => Ok(durable_name(key, &id).into()),
        (None, None) => Ok(generate_name(SUBSCRIPTION_PREFIX).into()),
    }
}

/// RabbitMQ's name, so that a subscription survives a migration: the MD5 of a pair of strings in
/// Erlang's external term format.
fn durable_name(key: &[u8], id: &[u8]) -> String {
    const PAIR: [u8; 3] = [131, 104, 2];
    const EMPTY_LIST: u8 = 106;
    const STRING: u8 = 107;
    let string = |text: &[u8]| match text.len() as u16 {
        0 => vec![EMPTY_LIST],
        len => [&[STRING][..], &len.to_be_bytes(), text].concat(),
    };
    let digest = Md5::digest([&PAIR[..], &string(key), &string(id)].concat());
    format!("{SUBSCRIPTION_PREFIX}{}", URL_SAFE_NO_PAD.encode(digest))
}

pub(super) fn queue_spec(
    name: &[u8],
    kind: Kind,
    frame: Frame<'_>,
    cx: &Context<'_>,
) -> Result<QueueSpec, Halt> {
    let mut arguments = TableBuf::new();
    for name in TEXT_ARGUMENTS {
        if let Some(text) = frame.header(name) {
            arguments.push(name, Value::LongStr(text.trim_ascii()));
        }
    }
    for name in NUMBER_ARGUMENTS {
        if let Some(number) = number(frame, name)? {
            arguments.push(name, Value::I64(number));
        }
    }
    let durable = durability(frame).unwrap_or(kind == Kind::Queue);
    let (exclusive, auto_delete) = match kind {
        Kind::Queue | Kind::Existing => (!durable, !durable),
        Kind::Topic => (false, true),
        Kind::Exchange => (true, true),
    };
    let exclusive = frame.flag("exclusive").unwrap_or(exclusive);
    let auto_delete = frame.flag("auto-delete").unwrap_or(auto_delete);
    let spec = QueueSpec::new(name, durable, exclusive, auto_delete, arguments.as_table())?;
    Ok(cx.vhost()?.def().default_queue_type.complete(&spec).into_owned())
}

/// The queues that the connection has declared. As in RabbitMQ, only the first frame that names one
/// has to describe it rightly.
#[derive(Default)]
pub(super) struct KnownQueues {
    ids: AHashSet<QueueId>,
    /// How many there may be before the deleted ones are looked for.
    review_at: usize,
}

impl KnownQueues {
    #[inline]
    pub fn has(&self, name: &[u8], cx: &Context<'_>) -> bool {
        let queue = cx.vhost.and_then(|vhost| vhost.queue(name));
        queue.is_some_and(|queue| self.ids.contains(&queue.id))
    }

    /// Makes the checks of a declare, and returns whether the queue exists.
    pub fn check(
        &mut self,
        spec: &QueueSpec,
        peer: &Peer,
        cx: &mut Context<'_>,
    ) -> Result<bool, Fault> {
        if self.ids.len() > self.review_at {
            self.ids.retain(|&id| cx.catalog.queue(id).is_some());
            self.review_at = 2 * self.ids.len() + 16;
        }
        peer.access().check_declare_queue(cx.vhost()?, spec)?;
        cx.shard.metrics().queues_declared.add(1);
        let Some(queue) = cx.vhost()?.queue(spec.name.as_bytes()) else { return Ok(false) };
        queue.check_equivalent(spec, peer.connection)?;
        self.ids.insert(queue.id);
        Ok(true)
    }

    pub fn declared(&mut self, Declared { queue, created }: Declared, shard: &mut Shard) {
        self.ids.insert(queue.id);
        if created {
            shard.open_queue(queue.reference());
        }
    }
}
