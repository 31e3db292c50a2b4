//! The key and the properties of a route, as they are published and as they must arrive.

use std::ops::Range;

use shardmq::amqp::{ArrayBuf, Properties, TableBuf, Value};

use super::{Leg, Plan, REPLY_TO, matched_headers};
use crate::ExchangeKind;
use crate::body::{KEY_WORD_BYTES, STAMP_TEXT_BYTES};
use crate::features::table;
use crate::workload::value_name;

pub const DELAY_HEADER: &[u8] = b"x-delay";
pub const OFFSET_HEADER: &[u8] = b"x-stream-offset";

pub struct Route {
    /// With unique keys, its last word is a placeholder.
    pub key: Vec<u8>,
    /// The least that a delivery must have.
    pub expected: Encoded,
    pub sent: Encoded,
    /// Where the eight bytes of the delay go in what is sent.
    pub delay_at: Option<usize>,
    /// From a stream, the likeliest properties: those before the eight bytes of the offset, and after.
    pub around_offset: Option<[Vec<u8>; 2]>,
}

pub struct Encoded {
    pub properties: Vec<u8>,
    /// Where the stamp goes in the properties. Empty if it is in the body.
    pub stamp: Range<usize>,
}

const STAMP_PLACEHOLDER: &[u8] = &[b'@'; STAMP_TEXT_BYTES];
const NUMBER_PLACEHOLDER: [u8; 8] = *b"\x7Fanumber";

impl Encoded {
    fn new(properties: Properties<'_>, headers: &TableBuf) -> Self {
        let headers = Some(headers.as_table()).filter(|headers| !headers.is_empty());
        let properties = Properties { headers, ..properties }.to_vec();
        let at = find(&properties, STAMP_PLACEHOLDER);
        Self { properties, stamp: at.map_or(0..0, |at| at..at + STAMP_TEXT_BYTES) }
    }
}

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).rposition(|window| window == part)
}

impl Route {
    pub(super) fn new(plan: &Plan, index: u32) -> Self {
        let (workload, features) = (&plan.workload, &plan.workload.features);
        // Routes that differ only in their priority all take the first binding.
        let target = if features.priorities > 0 { 0 } else { index };
        let key = routing_key(plan, target);
        let mut headers = match workload.exchange {
            ExchangeKind::Headers => matched_headers(target),
            _ => TableBuf::new(),
        };
        let mut properties = Properties::default();
        if workload.rich_properties {
            properties = RICH_PROPERTIES;
            RICH_HEADERS.iter().for_each(|&(name, value)| headers.push(name, value));
        }
        let given = table(&features.headers);
        given.as_table().iter().for_each(|(name, value)| headers.push(name, value));
        if features.cc {
            headers.push("CC", Value::Array(every_other_key(plan, 1).as_array()));
        }
        let expiration = features.expiration_ms.map(|ms| ms.to_string());
        properties.expiration = expiration.as_ref().map(String::as_bytes);
        properties.priority = (features.priorities > 0).then_some(index as u8);
        properties.delivery_mode = workload.persistent.then_some(2);
        if features.reply {
            properties.reply_to = Some(REPLY_TO);
        }
        if plan.stamp_bytes() == 0 {
            properties.message_id = Some(STAMP_PLACEHOLDER);
        }
        let expected = on_arrival(plan, &key, properties, headers.clone());
        let number = Value::I64(i64::from_be_bytes(NUMBER_PLACEHOLDER));
        let around_offset = workload.stream.then(|| {
            let mut headers = headers.clone();
            headers.push(OFFSET_HEADER, number);
            let encoded = Encoded::new(properties, &headers).properties;
            let at = find(&encoded, &NUMBER_PLACEHOLDER).expect("it was just encoded");
            [encoded[..at].to_vec(), encoded[at + NUMBER_PLACEHOLDER.len()..].to_vec()]
        });

        if features.cc {
            headers.push("BCC", Value::Array(every_other_key(plan, 2).as_array()));
        }
        if features.delay.is_some() {
            headers.push(DELAY_HEADER, number);
        }
        let sent = Encoded::new(properties, &headers);
        let delay_at = features.delay.and_then(|_| find(&sent.properties, &NUMBER_PLACEHOLDER));
        Self { key: key.into_bytes(), expected, sent, delay_at, around_offset }
    }
}

fn routing_key(plan: &Plan, index: u32) -> String {
    let unique = plan.workload.unique_keys.then(|| "@".repeat(KEY_WORD_BYTES));
    match plan.workload.exchange {
        ExchangeKind::Default => plan.published_queue_name(index),
        ExchangeKind::Direct | ExchangeKind::ConsistentHash => format!("k{index}"),
        ExchangeKind::Topic => {
            format!("app.eu.k{index}.order.created.{}", unique.as_deref().unwrap_or("v1"))
        }
        ExchangeKind::Fanout | ExchangeKind::Headers => unique.unwrap_or_default(),
    }
}

fn every_other_key(plan: &Plan, first_queue: u32) -> ArrayBuf {
    let mut keys = ArrayBuf::default();
    for queue in (first_queue..plan.workload.queues).step_by(2) {
        keys.push(routing_key(plan, queue).as_str().into());
    }
    keys
}

/// What the first leg, or a death, makes of a message's properties.
fn on_arrival(
    plan: &Plan,
    key: &str,
    mut properties: Properties,
    mut headers: TableBuf,
) -> Encoded {
    let features = &plan.workload.features;
    if plan.leg == Leg::First {
        return Encoded::new(properties, &headers);
    }
    if let Some(reason) = features.dead_letter.map(value_name) {
        let mut death = TableBuf::new()
            .with("count", Value::I64(1))
            .with("reason", reason.as_str().into())
            .with("queue", plan.first_queue_name().as_str().into())
            .with("exchange", plan.published_to.as_str().into());
        if !plan.workload.unique_keys {
            death.push("routing-keys", Value::Array(ArrayBuf::from_iter([key.into()]).as_array()));
        }
        if let Some(expiration) = properties.expiration.take() {
            death.push("original-expiration", Value::LongStr(expiration));
        }
        let deaths = ArrayBuf::from_iter([Value::Table(death.as_table())]);
        headers.push("x-death", Value::Array(deaths.as_array()));
    }
    if features.requeue && features.is_quorum() {
        headers.push("x-delivery-count", Value::I64(1));
    }
    if features.reply {
        properties.reply_to = None;
    }
    Encoded::new(properties, &headers)
}

const RICH_PROPERTIES: Properties<'static> = Properties {
    content_type: Some(b"application/json"),
    content_encoding: Some(b"utf-8"),
    headers: None,
    delivery_mode: None,
    priority: None,
    correlation_id: Some(b"6f1c2a9e-53b7-4d08-9a41-c7e2b05d8f13"),
    reply_to: Some(b"orders.replies"),
    expiration: None,
    message_id: Some(b"b84d07c1-2e6a-4f95-8c30-19d5a7e4f6b2"),
    timestamp: Some(1_700_000_000),
    kind: Some(b"order.created"),
    user_id: None,
    app_id: Some(b"shardmq-loadgen"),
    cluster_id: None,
};

const RICH_HEADERS: [(&str, Value<'static>); 5] = [
    ("attempt", Value::I32(1)),
    ("deadline", Value::I64(1_700_000_060_000)),
    ("sampled", Value::Bool(true)),
    ("tenant", Value::LongStr(b"example")),
    ("traceparent", Value::LongStr(b"00-7d3f9b1e5a2c48d6b0e4f8a1c5d9372e-3c8e1a5f7b2d9046-01")),
];
