//! Translating between a frame's headers and a message's properties, as RabbitMQ does.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::destination;
use super::replies::{Halt, bad_value, complaint};
use crate::amqp::{Properties, TableBuf, Value};
use crate::message::Message;
use crate::protocol::common::have_same_head;
use crate::stomp::{Frame, Spelling, parse_number, write_header};

const MOST_SHORT_BYTES: usize = 255;

/// A message's own headers cannot stand in for these, whose values the broker vouches for.
const RESERVED_HEADERS: [&[u8]; 7] = [
    b"subscription",
    b"destination",
    b"message-id",
    b"redelivered",
    b"ack",
    b"content-length",
    b"user-id",
];

type Header<'a> = (Cow<'a, [u8]>, Cow<'a, [u8]>);

/// A frame's headers, with only the first of each name.
pub(super) struct Headers<'a>(SmallVec<[Header<'a>; 8]>);

impl<'a> Headers<'a> {
    #[inline]
    pub fn of(frame: Frame<'a>) -> Self {
        let mut distinct: SmallVec<[Header<'a>; 8]> = SmallVec::new();
        let mut by_name: SmallVec<[u16; 16]> = SmallVec::new();
        for header in frame.headers() {
            let place = by_name.binary_search_by(|&index| {
                let name = &distinct[usize::from(index)].0;
                name.len().cmp(&header.0.len()).then_with(|| name.cmp(&header.0))
            });
            if let Err(place) = place {
                by_name.insert(place, distinct.len() as u16);
                distinct.push(header);
            }
        }
        Self(distinct)
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|header| *header.0 == *name.as_bytes()).map(|header| &*header.1)
    }

    /// The properties of a `SEND`. The headers that are no property go to `table`.
    #[inline]
    pub fn properties<'p>(&'p self, table: &'p mut TableBuf) -> Result<Properties<'p>, Halt> {
        let mut properties = Properties::default();
        table.clear();
        for (name, value) in &self.0 {
            let short = || match value.len() {
                ..=MOST_SHORT_BYTES => Ok(Some(&**value)),
                _ => Err(bad_value(name, "at most 255 bytes long")),
            };
            match &**name {
                b"destination" => {}
                b"content-type" => properties.content_type = short()?,
                b"content-encoding" => properties.content_encoding = short()?,
                b"correlation-id" => properties.correlation_id = short()?,
                b"reply-to" => properties.reply_to = short()?,
                b"expiration" => properties.expiration = short()?,
                b"amqp-message-id" => properties.message_id = short()?,
                b"type" => properties.kind = short()?,
                b"user-id" => properties.user_id = short()?,
                b"app-id" => properties.app_id = short()?,
                b"persistent" => {
                    properties.delivery_mode = matches!(&**value, b"true" | b"True").then_some(2);
                }
                b"priority" => {
                    let bad = || bad_value(name, "a number from 0 to 255");
                    properties.priority = Some(parse_number(value).ok_or_else(bad)?);
                }
                b"timestamp" => {
                    let bad = || bad_value(name, "a whole number");
                    properties.timestamp = Some(parse_number(value).ok_or_else(bad)?);
                }
                b"message-id" => {
                    return Err(complaint(
                        "Invalid header",
                        "'message-id' is not allowed on 'SEND'.",
                    ));
                }
                long if long.len() > MOST_SHORT_BYTES => {
                    return Err(bad_value(name, "named in at most 255 bytes"));
                }
                _ => table.push(name, Value::LongStr(value)),
            }
        }
        properties.headers = Some(table.as_table());
        Ok(properties)
    }
}

#[inline]
pub(super) fn render_alike(one: &Message<'_>, other: &Message<'_>) -> bool {
    one.body.len() == other.body.len() && have_same_head(one, other)
}

/// Appends the headers of a `MESSAGE` that are the same for every subscriber, and the blank line.
pub(super) fn render(message: &Message<'_>, spelling: Spelling, out: &mut Vec<u8>) {
    let mut header = |name: &[u8], value: &[u8]| write_header(name, value, spelling, out);
    header(b"destination", &destination::of_address(message.address));
    let properties = Properties::try_parse(message.properties).unwrap_or_default();
    let reply_to = properties.reply_to.map(destination::for_replies);
    let texts: [(&[u8], _); _] = [
        (b"content-type", properties.content_type),
        (b"content-encoding", properties.content_encoding),
        (b"persistent", properties.is_persistent().then_some(b"true")),
        (b"correlation-id", properties.correlation_id),
        (b"reply-to", reply_to.as_deref()),
        (b"expiration", properties.expiration),
        (b"amqp-message-id", properties.message_id),
        (b"type", properties.kind),
        (b"user-id", properties.user_id),
        (b"app-id", properties.app_id),
    ];
    let numbers: [(&[u8], _); _] = [
        (b"persistent", properties.delivery_mode.filter(|&mode| mode != 2).map(u64::from)),
        (b"priority", properties.priority.map(u64::from)),
        (b"timestamp", properties.timestamp),
        (b"content-length", Some(message.body.len() as u64).filter(|&len| len > 0)),
    ];
    let is_taken = |name: &[u8]| {
        RESERVED_HEADERS.contains(&name)
            || texts.iter().any(|it| it.1.is_some() && it.0 == name)
            || numbers.iter().any(|it| it.1.is_some() && it.0 == name)
    };
    let mut digits = itoa::Buffer::new();
    let own = properties.headers.unwrap_or_default().iter();
    for (name, value) in own.filter(|(name, _)| !name.is_empty() && !is_taken(name)) {
        match (value, value.as_i64()) {
            (Value::LongStr(text), _) => header(name, text),
            (_, Some(number)) => header(name, digits.format(number).as_bytes()),
            _ => {}
        }
    }
    for (name, text) in texts {
        text.into_iter().for_each(|text| header(name, text));
    }
    for (name, number) in numbers {
        number.into_iter().for_each(|it| header(name, digits.format(it).as_bytes()));
    }
    out.push(b'\n');
}
