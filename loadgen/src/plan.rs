//! The names, bindings and routes that a workload comes to.
//!
//! A publisher's message number `n` takes route `n % routes`, and unless the exchange is a fanout,
//! reaches only queue `n % queues`. So a consumer knows exactly what it should receive.

use std::ops::Range;

use shardmq::amqp::{Properties, TableBuf, Value};

use crate::body::{KEY_WORD_BYTES, STAMP_BYTES, STAMP_TEXT_BYTES};
use crate::{ExchangeKind, Workload};

pub struct Plan {
    pub workload: Workload,
    /// Starts every name that the run declares.
    pub prefix: String,
    pub exchange: String,
    pub routes: Vec<Route>,
    /// The step between the sequence numbers that one queue receives from one publisher.
    pub stride: u64,
}

pub struct Route {
    /// With unique keys, its last word is a placeholder.
    pub key: Vec<u8>,
    pub properties: Vec<u8>,
    /// Where the stamp goes in the properties. Empty if it is in the body.
    pub stamp: Range<usize>,
}

pub struct Binding {
    pub key: String,
    pub arguments: TableBuf,
}

impl Plan {
    pub fn new(workload: &Workload) -> Self {
        let random = || format!("lg{:06x}", fastrand::u32(..1 << 24));
        let prefix = workload.queue.clone().unwrap_or_else(random);
        let (routes, stride) = match workload.exchange {
            ExchangeKind::Fanout => (1, 1),
            ExchangeKind::Default => (workload.queues, workload.queues),
            _ => (workload.bindings.next_multiple_of(workload.queues), workload.queues),
        };
        let exchange = match workload.exchange {
            ExchangeKind::Default => String::new(),
            _ => format!("{prefix}.x"),
        };
        let workload = workload.clone();
        let mut plan = Self { workload, prefix, exchange, routes: vec![], stride: stride.into() };
        plan.routes = (0..routes).map(|index| plan.new_route(index)).collect();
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
    }

    pub fn queue_name(&self, queue: u32) -> String {
        if self.workload.queues == 1 {
            self.prefix.clone()
        } else {
            format!("{}.{queue}", self.prefix)
        }
    }

    /// How many queues each message reaches.
    pub fn copies(&self) -> u64 {
        u64::from(self.workload.queues) / self.stride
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
        self.routes.len() == 1 && !self.workload.unique_keys && self.stamp_bytes() > 0
    }

    pub fn bindings(&self, queue: u32) -> impl Iterator<Item = Binding> {
        let routes = if self.exchange.is_empty() { 0 } else { self.routes.len() as u32 };
        let indices = (self.first_sequence(queue) as u32..routes).step_by(self.stride as usize);
        indices.map(|index| self.binding(index))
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
            ExchangeKind::Fanout | ExchangeKind::Default => (String::new(), TableBuf::new()),
        };
        Binding { key, arguments }
    }

    fn new_route(&self, index: u32) -> Route {
        let workload = &self.workload;
        let unique = workload.unique_keys.then(|| "@".repeat(KEY_WORD_BYTES));
        let key = match workload.exchange {
            ExchangeKind::Default => self.queue_name(index),
            ExchangeKind::Direct => self.binding(index).key,
            ExchangeKind::Topic => {
                format!("app.eu.k{index}.order.created.{}", unique.as_deref().unwrap_or("v1"))
            }
            ExchangeKind::Fanout | ExchangeKind::Headers => unique.unwrap_or_default(),
        };
        let mut headers = match workload.exchange {
            ExchangeKind::Headers => matched_headers(index),
            _ => TableBuf::new(),
        };
        let mut properties = Properties::default();
        if workload.rich_properties {
            properties = RICH_PROPERTIES;
            RICH_HEADERS.iter().for_each(|&(name, value)| headers.push(name, value));
        }
        properties.headers = Some(headers.as_table()).filter(|headers| !headers.is_empty());
        properties.delivery_mode = workload.persistent.then_some(2);

        const PLACEHOLDER: &[u8] = &[b'@'; STAMP_TEXT_BYTES];
        if self.stamp_bytes() == 0 {
            properties.message_id = Some(PLACEHOLDER);
        }
        let properties = properties.to_vec();
        let at = properties.windows(STAMP_TEXT_BYTES).position(|bytes| bytes == PLACEHOLDER);
        let stamp = at.map_or(0..0, |at| at..at + STAMP_TEXT_BYTES);
        Route { key: key.into_bytes(), properties, stamp }
    }
}

/// Neither header alone tells the routes apart.
fn matched_headers(index: u32) -> TableBuf {
    TableBuf::new()
        .with("region", format!("r{}", index % 10).as_str().into())
        .with("kind", format!("k{}", index / 10).as_str().into())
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
