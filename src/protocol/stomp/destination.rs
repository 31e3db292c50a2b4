//! RabbitMQ's destinations, and the exchanges and routing keys that they stand for.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use smallvec::SmallVec;

use super::replies::{Halt, complaint, shown};
use crate::amqp::split_address;
use crate::config::Config;
use crate::stomp::Frame;

pub(super) const TEMP_QUEUE: &[u8] = b"/temp-queue/";
const REPLY_QUEUE: &[u8] = b"/reply-queue/";
const PREFIXES: [&str; 5] = ["/exchange", "/topic", "/queue", "/amq/queue", "/reply-queue/"];

const ENCODED: &AsciiSet = &CONTROLS.add(b'/').add(b'%').remove(0x7f);
const MOST_NAME_BYTES: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A queue that is declared when it is first used.
    Queue,
    /// One that is not.
    Existing,
    Topic,
    Exchange,
}

pub(super) struct Destination<'a> {
    pub kind: Kind,
    pub exchange: Cow<'a, [u8]>,
    /// The routing key, which for a queue is its name.
    pub key: Cow<'a, [u8]>,
}

/// As in RabbitMQ, only a slash is decoded.
fn decode(name: &[u8]) -> Cow<'_, [u8]> {
    if !name.contains(&b'%') {
        return name.into();
    }
    let (mut decoded, mut from) = (Vec::new(), 0);
    for at in memchr::memmem::find_iter(name, b"%2F") {
        decoded.extend_from_slice(&name[from..at]);
        decoded.push(b'/');
        from = at + 3;
    }
    decoded.extend_from_slice(&name[from..]);
    decoded.into()
}

pub(super) fn invalid(detail: impl Into<String>) -> Halt {
    complaint("Invalid destination", detail)
}

#[cold]
pub(super) fn missing(frame: Frame<'_>) -> Halt {
    let detail = format!("\"{}\" must include a 'destination' header", shown(frame.command));
    complaint("Missing destination", detail)
}

#[cold]
fn refusal(text: &[u8]) -> Halt {
    let known = ["/exchange", "/topic", "/queue", "/amq/queue", "/temp-queue", "/reply-queue"];
    let split = |prefix: &'static str| {
        let rest = text.strip_prefix(prefix.as_bytes())?;
        matches!(rest, [] | [b'/', ..]).then(|| (prefix[1..].replace('/', ""), shown(rest)))
    };
    match known.into_iter().find_map(split) {
        _ if text.is_empty() => invalid("Destination cannot be blank"),
        _ if text.starts_with(TEMP_QUEUE) => {
            invalid(format!("'{}' is a valid destination only in 'reply-to'", shown(text)))
        }
        Some((kind, rest)) => invalid(format!("'{rest}' is not a valid {kind} destination")),
        None => {
            let (text, types) = (shown(text), PREFIXES.join(", "));
            let detail = format!(
                "'{text}' is not a valid destination.\n\
                 Valid destination types are: /temp-queue, {types}."
            );
            complaint("Unknown destination", detail)
        }
    }
}

impl<'a> Destination<'a> {
    pub fn parse(text: &'a [u8], config: &'a Config) -> Result<Self, Halt> {
        let mut parts = text.split(|&byte| byte == b'/');
        let parts: [_; 5] = std::array::from_fn(|_| parts.next());
        let named = |kind, name: &'a [u8]| (!name.is_empty()).then_some((kind, &b""[..], name));
        let found = match parts {
            [Some(name), None, ..] => named(Kind::Queue, name),
            [Some(b""), Some(b"queue"), Some(name), None, _] => named(Kind::Queue, name),
            [Some(b""), Some(b"topic"), Some(name), None, _] => named(Kind::Topic, name),
            [Some(b""), Some(b"amq"), Some(b"queue"), Some(name), None] => {
                named(Kind::Existing, name)
            }
            [Some(b""), Some(b"exchange"), Some(name @ [_, ..]), key, None] => {
                Some((Kind::Exchange, name, key.unwrap_or_default()))
            }
            _ => text.strip_prefix(REPLY_QUEUE).and_then(|name| named(Kind::Existing, name)),
        };
        let (kind, exchange, key) = found.ok_or_else(|| refusal(text))?;
        let (exchange, key) = match kind {
            Kind::Topic => (config.stomp_default_topic_exchange.as_bytes().into(), decode(key)),
            _ => (decode(exchange), decode(key)),
        };
        if exchange.len().max(key.len()) > MOST_NAME_BYTES {
            return Err(invalid(format!("A name or a key may have {MOST_NAME_BYTES} bytes")));
        }
        Ok(Self { kind, exchange, key })
    }
}

/// The destination that a message was sent to.
pub(super) fn of_address(address: &[u8]) -> SmallVec<[u8; 128]> {
    let (prefix, names): (&[u8], &[&[u8]]) = match split_address(address) {
        (b"", key) => (b"/queue", &[key]),
        (b"amq.topic", key) => (b"/topic", &[key]),
        (exchange, b"") => (b"/exchange", &[exchange]),
        (exchange, key) => (b"/exchange", &[exchange, key]),
    };
    let mut text = SmallVec::from_slice(prefix);
    for name in names {
        text.push(b'/');
        percent_encode(name, ENCODED).for_each(|piece| text.extend_from_slice(piece.as_bytes()));
    }
    text
}

/// The destination for replies to a message with this `reply_to`, which may be a queue's name.
pub(super) fn for_replies(reply_to: &[u8]) -> Cow<'_, [u8]> {
    if PREFIXES.iter().any(|prefix| reply_to.starts_with(prefix.as_bytes())) {
        return reply_to.into();
    }
    [REPLY_QUEUE, reply_to].concat().into()
}
