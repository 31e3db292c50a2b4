//! Making field tables and properties, mostly of entries that mean something to the broker.

use super::choices::Choices;
use crate::amqp::{ArrayBuf, MAX_TABLE_DEPTH, Properties, TableBuf, Value};

pub const QUEUES: &[&str] = &["a", "b", "c", "mqtt-subscription-aqos1", ""];
pub const EXCHANGES: &[&str] =
    &["", "x", "amq.topic", "amq.fanout", "y", "amq.direct", "amq.headers"];
pub const KEYS: &[&str] = &["a", "b", "c", "a.b", "#", "*.b", "a.#.*", "1", "", "$a"];
pub const EXCHANGE_TYPES: &[&str] = &[
    "direct",
    "fanout",
    "topic",
    "headers",
    "x-delayed-message",
    "x-consistent-hash",
    "x-federation-upstream",
];
pub const REPLY_TO: &str = "amq.rabbitmq.reply-to";
const REASONS: &[&str] = &["expired", "rejected", "maxlen", "delivery_limit"];

#[derive(Clone, Copy)]
pub enum Usual {
    Number,
    Flag,
    Word(&'static [&'static str]),
    List(&'static Usual),
    Table(Entries),
}
use Usual::{Flag, List, Number, Table, Word};

pub type Entries = &'static [(&'static str, Usual)];

pub const QUEUE_ARGUMENTS: Entries = &[
    ("x-queue-type", Word(&["quorum", "stream", "classic"])),
    ("x-dead-letter-exchange", Word(EXCHANGES)),
    ("x-dead-letter-routing-key", Word(KEYS)),
    ("x-dead-letter-strategy", Word(&["at-least-once", "at-most-once"])),
    ("x-message-ttl", Number),
    ("x-expires", Number),
    ("x-max-length", Number),
    ("x-max-length-bytes", Number),
    ("x-overflow", Word(&["drop-head", "reject-publish", "reject-publish-dlx"])),
    ("x-max-priority", Number),
    ("x-delivery-limit", Number),
    ("x-single-active-consumer", Flag),
    ("x-consumer-timeout", Number),
    ("x-max-age", Word(&["1s", "1h", "99999999999Y"])),
    ("x-stream-max-segment-size-bytes", Number),
    ("x-queue-mode", Word(&["lazy"])),
];

pub const EXCHANGE_ARGUMENTS: Entries = &[
    ("x-delayed-type", Word(EXCHANGE_TYPES)),
    ("alternate-exchange", Word(EXCHANGES)),
    ("hash-header", Word(&["h"])),
    ("hash-property", Word(&["message_id", "correlation_id", "timestamp"])),
    ("x-max-hops", Number),
    ("x-downstream-name", Word(KEYS)),
    ("x-downstream-vhost", Word(KEYS)),
];

pub const BINDING_ARGUMENTS: Entries = &[
    ("x-match", Word(&["all", "any", "all-with-x", "any-with-x"])),
    ("h", Word(KEYS)),
    ("n", Number),
];

pub const CONSUMER_ARGUMENTS: Entries = &[
    ("x-stream-offset", Word(&["first", "last", "next", "1s", "offset=1", "timestamp=1"])),
    ("x-stream-offset", Number),
    ("x-stream-filter", Word(KEYS)),
    ("x-stream-filter", List(&Word(KEYS))),
    ("x-stream-match-unfiltered", Flag),
    ("x-priority", Number),
    ("x-consumer-timeout", Number),
];

const DEATH: Entries = &[
    ("queue", Word(QUEUES)),
    ("reason", Word(REASONS)),
    ("count", Number),
    ("exchange", Word(EXCHANGES)),
    ("routing-keys", List(&Word(KEYS))),
];

const HOP: Entries = &[("cluster-name", Word(KEYS)), ("vhost", Word(KEYS))];

pub const HEADERS: Entries = &[
    ("h", Word(KEYS)),
    ("n", Number),
    ("CC", List(&Word(KEYS))),
    ("BCC", List(&Word(KEYS))),
    ("x-delay", Number),
    ("x-death", List(&Table(DEATH))),
    ("x-first-death-reason", Word(REASONS)),
    ("x-delivery-count", Number),
    ("x-stream-offset", Number),
    ("x-stream-filter-value", Word(KEYS)),
    ("x-received-from", List(&Table(HOP))),
    ("x-reply-to-topic", Word(KEYS)),
    ("x-correlation-id", Word(KEYS)),
    ("content-length", Number),
];

pub fn table(choices: &mut Choices, entries: Entries) -> TableBuf {
    let mut table = TableBuf::new();
    for _ in 0..choices.below(5) {
        let (name, usual) = choices.pick(entries);
        let name = if choices.one_in(32) { choices.word(&[name]) } else { name.into() };
        with_value(choices, usual, &mut |value| table.push(&name, value));
    }
    table
}

fn with_value(choices: &mut Choices, usual: Usual, take: &mut dyn FnMut(Value<'_>)) {
    match usual {
        _ if choices.one_in(16) => with_any_value(choices, take),
        Number => take(Value::I64(choices.number() as i64)),
        Flag => take(Value::Bool(choices.flag())),
        Word(words) => take(Value::LongStr(&choices.word(words))),
        List(usual) => {
            let mut array = ArrayBuf::default();
            for _ in 0..choices.below(4) {
                with_value(choices, *usual, &mut |value| array.push(value));
            }
            take(Value::Array(array.as_array()));
        }
        Table(entries) => take(Value::Table(table(choices, entries).as_table())),
    }
}

fn with_any_value(choices: &mut Choices, take: &mut dyn FnMut(Value<'_>)) {
    let (number, text) = (choices.number(), choices.word(KEYS));
    let array = ArrayBuf::from_iter([Value::Void, Value::LongStr(&text)]);
    let depth = choices.pick(&[0, 0, 1, MAX_TABLE_DEPTH - 4, MAX_TABLE_DEPTH - 2, MAX_TABLE_DEPTH]);
    let nest = |inner: TableBuf, _| TableBuf::new().with("", Value::Table(inner.as_table()));
    let nested = (0..depth).fold(TableBuf::new(), nest);
    take(choices.pick(&[
        Value::Void,
        Value::Bool(number > 0),
        Value::I8(number as i8),
        Value::U8(number as u8),
        Value::I16(number as i16),
        Value::U16(number as u16),
        Value::I32(number as i32),
        Value::U32(number as u32),
        Value::I64(number as i64),
        Value::F32(f32::from_bits(number as u32)),
        Value::F64(f64::from_bits(number)),
        Value::Decimal { scale: (number >> 32) as u8, value: number as u32 },
        Value::LongStr(&text),
        Value::Binary(&text),
        Value::Array(array.as_array()),
        Value::Timestamp(number),
        Value::Table(nested.as_table()),
    ]));
}

/// Encoded.
pub fn properties(choices: &mut Choices) -> Vec<u8> {
    let headers = choices.flag().then(|| table(choices, HEADERS));
    let expiration = choices.one_in(4).then(|| choices.number().to_string());
    let reply_to = choices.one_in(6).then(|| choices.word(&[REPLY_TO, "a", "/topic/a"]));
    let text = choices.one_in(6).then(|| choices.word(&["guest", "text/plain", "1"]));
    let mut properties = Properties {
        headers: headers.as_ref().map(TableBuf::as_table),
        delivery_mode: choices.pick(&[None, Some(2), Some(2), Some(1), Some(9)]),
        priority: choices.one_in(3).then(|| choices.number() as u8),
        expiration: expiration.as_ref().map(String::as_bytes),
        reply_to: reply_to.as_deref(),
        ..Properties::default()
    };
    if let text @ Some(_) = text.as_deref() {
        let Properties { content_type, correlation_id, message_id, kind, user_id, .. } =
            &mut properties;
        for field in [content_type, correlation_id, message_id, kind, user_id] {
            *field = text.filter(|_| choices.flag());
        }
        properties.timestamp = Some(choices.number());
    }
    properties.to_vec()
}
