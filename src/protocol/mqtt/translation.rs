//! Between MQTT's messages and the broker's own, whose properties are AMQP's.
//!
//! The mapping is RabbitMQ's. What it loses travels in a note that only MQTT reads, so that between
//! MQTT clients nothing changes.

use std::borrow::Cow;

use super::problem::Problem;
use super::topics;
use super::wire::{self, Property, Publish, is_text, put_property};
use crate::amqp::{MAX_TABLE_DEPTH, Properties, Table, TableBuf, Value, split_address};
use crate::message::{Body, Message};
use crate::shard::keeping::Serial;

const REPLY_TO_TOPIC: &[u8] = b"x-reply-to-topic";
const CORRELATION_ID: &[u8] = b"x-correlation-id";
const SHORT_STRING_BYTES: usize = 255;

/// The note is these flags, the publisher's id behind a length byte, and its properties.
const NOTE: &[u8] = b"mqtt";
const EXACTLY_ONCE: u8 = 1;
const RETAINED: u8 = 2;

/// A note of its own, for the two numbers of a [`Serial`].
const SERIAL: &[u8] = b"mqtt-serial";

/// Just a delivery mode: transient, and persistent.
const BARE_PROPERTIES: [[u8; 3]; 2] = [[0x10, 0, 1], [0x10, 0, 2]];

/// The head of a message that is being published. It serves again for the next.
#[derive(Default)]
pub struct Draft {
    pub address: Vec<u8>,
    properties: Vec<u8>,
    pub headers: TableBuf,
    note: Vec<u8>,
    notes: TableBuf,
    persistent: bool,
}

impl Draft {
    /// Takes all but the topic, and returns its alias if it has one. The `publisher` is noted if
    /// it is not empty.
    #[inline]
    pub fn translate(
        &mut self,
        publish: &Publish<'_>,
        publisher: &str,
    ) -> Result<Option<u16>, Problem> {
        self.persistent = publish.qos > 0;
        self.address.clear();
        self.properties.clear();
        self.headers.clear();
        self.notes.clear();
        let flags = u8::from(publish.qos == 2) * EXACTLY_ONCE + u8::from(publish.retain) * RETAINED;
        if flags == 0 && publisher.is_empty() && publish.properties.is_empty() {
            self.properties.extend_from_slice(&BARE_PROPERTIES[usize::from(self.persistent)]);
            return Ok(None);
        }
        self.note.clear();
        self.note.extend([flags, publisher.len() as u8]);
        self.note.extend_from_slice(publisher.as_bytes());
        let alias = self.translate_properties(publish.properties)?;
        if self.note != [0, 0] {
            self.notes.push(NOTE, Value::Binary(&self.note));
        }
        Ok(alias)
    }

    fn translate_properties(&mut self, encoded: &[u8]) -> Result<Option<u16>, Problem> {
        let delivery_mode = Some(1 + u8::from(self.persistent));
        let mut properties = Properties { delivery_mode, ..Properties::default() };
        let (mut alias, mut expiration) = (None, None);
        let mut headers: Vec<(&[u8], Cow<'_, [u8]>)> = Vec::new();
        let is_short = |text: &[u8]| text.len() <= SHORT_STRING_BYTES;
        Property::all(encoded, |property, encoding| {
            match property {
                Property::TopicAlias(number) => alias = Some(number),
                Property::ExpirySecs(secs) => {
                    expiration = Some((u64::from(secs) * 1000).to_string());
                }
                _ => self.note.extend_from_slice(encoding),
            }
            match property {
                Property::ContentType(text) if is_short(text) && text.is_ascii() => {
                    properties.content_type = Some(text);
                }
                Property::CorrelationData(data) if is_short(data) && is_text(data) => {
                    properties.correlation_id = Some(data);
                }
                Property::CorrelationData(data) => headers.insert(0, (CORRELATION_ID, data.into())),
                Property::ResponseTopic(topic) => {
                    topics::check_name(topic).map_err(|_| {
                        Problem::protocol("a response topic is empty or has a wildcard")
                    })?;
                    let mut key = Vec::new();
                    topics::write_key(topic, &mut key);
                    headers.insert(0, (REPLY_TO_TOPIC, key.into()));
                }
                Property::User(name, value) if is_short(name) => headers.push((name, value.into())),
                _ => {}
            }
            Ok(())
        })?;
        // A table has each name once. RabbitMQ sorts them, and keeps the first.
        headers.sort_by_key(|header| header.0);
        headers.dedup_by_key(|header| header.0);
        headers.iter().for_each(|(name, value)| self.headers.push(name, Value::LongStr(value)));
        properties.headers = (!headers.is_empty()).then(|| self.headers.as_table());
        properties.expiration = expiration.as_ref().map(String::as_bytes);
        properties.encode(&mut self.properties);
        Ok(alias)
    }

    pub fn add_serial(&mut self, Serial { stint, number }: Serial) {
        self.notes
            .push(SERIAL, Value::Binary([stint, number].map(u64::to_be_bytes).as_flattened()));
    }

    #[inline]
    pub fn message<'a>(&'a self, body: Body<'a>, published_ms: u64) -> Message<'a> {
        let Self { address, properties, notes, persistent, .. } = self;
        let (notes, persistent) = (notes.as_table().as_bytes(), *persistent);
        Message { address, properties, notes, body, persistent, published_ms }
    }
}

fn find_note<'a>(message: &Message<'a>, name: &[u8]) -> Option<&'a [u8]> {
    match Table::parse(message.notes, MAX_TABLE_DEPTH).ok()?.get(name)? {
        Value::Binary(bytes) => Some(bytes),
        _ => None,
    }
}

pub fn serial_of(message: &Message<'_>) -> Option<Serial> {
    let (&[stint, number], []) = find_note(message, SERIAL)?.as_chunks() else { return None };
    Some(Serial { stint: u64::from_be_bytes(stint), number: u64::from_be_bytes(number) })
}

struct Note<'a> {
    flags: u8,
    publisher: &'a [u8],
    properties: &'a [u8],
}

impl<'a> Note<'a> {
    #[inline]
    fn of(message: &Message<'a>) -> Option<Self> {
        if message.notes.is_empty() {
            return None;
        }
        let [flags, len, rest @ ..] = find_note(message, NOTE)? else { return None };
        let (publisher, properties) = rest.split_at_checked((*len).into())?;
        Some(Self { flags: *flags, publisher, properties })
    }
}

/// Whether the message is known to be from the client with this id.
pub fn is_from(message: &Message<'_>, client_id: &str) -> bool {
    Note::of(message).is_some_and(|note| note.publisher == client_id.as_bytes())
}

/// What a PUBLISH of a message has in it for any subscriber of one version.
#[derive(Clone, Copy)]
pub struct Rendition<'a> {
    pub qos: u8,
    pub retain: bool,
    /// How long it has to live from its publication.
    pub ttl_ms: Option<u64>,
    /// With its length before it.
    pub topic: &'a [u8],
    pub properties: &'a [u8],
}

impl<'a> Rendition<'a> {
    /// Appends what [`read`](Self::read) takes.
    pub fn render(message: &Message<'_>, v5: bool, out: &mut Vec<u8>) {
        let note = Note::of(message);
        let flags = note.as_ref().map_or(0, |note| note.flags);
        let properties = || Properties::try_parse(message.properties).unwrap_or_default();
        let ttl_ms = message.may_expire().then(|| properties().ttl_ms()).flatten();
        let qos = if flags & EXACTLY_ONCE != 0 { 2 } else { message.persistent.into() };
        out.extend([qos, u8::from(flags & RETAINED != 0), ttl_ms.is_some().into()]);
        out.extend(ttl_ms.into_iter().flat_map(u64::to_be_bytes));

        let start = out.len();
        out.extend([0, 0]);
        topics::write_topic(split_address(message.address).1, out);
        let len = (out.len() - start - 2) as u16;
        out[start..start + 2].copy_from_slice(&len.to_be_bytes());
        match note {
            Some(note) if v5 => out.extend_from_slice(note.properties),
            None if v5 => render_properties(&properties(), out),
            _ => {}
        }
    }

    #[inline]
    pub fn read(rendered: &'a [u8]) -> Self {
        let (head, mut rest) = rendered.split_at(3);
        let ttl_ms = (head[2] != 0).then(|| bytes::Buf::get_u64(&mut rest));
        let topic_len = usize::from(u16::from_be_bytes([rest[0], rest[1]]));
        let (topic, properties) = rest.split_at(2 + topic_len);
        Self { qos: head[0], retain: head[1] != 0, ttl_ms, topic, properties }
    }
}

fn render_properties(properties: &Properties<'_>, out: &mut Vec<u8>) {
    let headers = properties.headers.unwrap_or_default();
    let header = |name| headers.get(name)?.as_bytes();
    if let Some(text) = properties.content_type.filter(|text| is_text(text)) {
        put_property(wire::CONTENT_TYPE, &[text], out);
    }
    let reply_key = header(REPLY_TO_TOPIC);
    if let Some(key) = reply_key {
        let mut topic = Vec::new();
        topics::write_topic(key, &mut topic);
        put_property(wire::RESPONSE_TOPIC, &[&topic], out);
    }
    let long_id = header(CORRELATION_ID).filter(|_| properties.correlation_id.is_none());
    if let Some(data) = properties.correlation_id.or(long_id) {
        put_property(wire::CORRELATION_DATA, &[data], out);
    }
    for (name, value) in headers.iter() {
        let is_taken = (name == REPLY_TO_TOPIC && reply_key.is_some())
            || (name == CORRELATION_ID && long_id.is_some());
        if let Some(text) = as_text(value).filter(|_| !is_taken && is_text(name)) {
            put_property(wire::USER_PROPERTY, &[name, &text], out);
        }
    }
}

/// Tables, arrays, decimals and bytes have no text.
fn as_text(value: Value<'_>) -> Option<Cow<'_, [u8]>> {
    let text = match value {
        Value::LongStr(text) => return is_text(text).then_some(text.into()),
        Value::Void => String::new(),
        Value::Bool(value) => value.to_string(),
        Value::Timestamp(value) => value.to_string(),
        Value::F32(value) => value.to_string(),
        Value::F64(value) => value.to_string(),
        _ => value.as_i64()?.to_string(),
    };
    Some(text.into_bytes().into())
}
