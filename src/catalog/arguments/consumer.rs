//! The arguments of a consume.

use ahash::AHashSet;

use super::checks::{self, Checked};
use super::invalid;
use super::queue::QueueType;
use crate::amqp::{Fault, Table, Value};
use crate::catalog::{ConsumerSettings, QueueDef};
use crate::routing::show;

/// Where a consumer starts, and the header that tells it where it is.
pub const STREAM_OFFSET: &str = "x-stream-offset";
const FILTER: &str = "x-stream-filter";
const MATCH_UNFILTERED: &str = "x-stream-match-unfiltered";
const FILTER_VALUE_HEADER: &str = "x-stream-filter-value";
const PRIORITY: &str = "x-priority";

impl ConsumerSettings {
    pub fn parse(arguments: Table<'_>, queue: &QueueDef) -> Result<Self, Fault> {
        let priority = arguments.get(PRIORITY.as_bytes()).map_or(Ok(0), checks::integer);
        let priority =
            priority.map_err(|problem| invalid(PRIORITY, &queue.describe(), &problem))?;
        let foreign: &[&str] = match queue.queue_type() {
            QueueType::Stream => &[PRIORITY],
            _ => &[STREAM_OFFSET, FILTER, MATCH_UNFILTERED],
        };
        for (name, _) in arguments.iter() {
            if let Some(name) = foreign.iter().find(|it| it.as_bytes() == name) {
                return Err(queue.queue_type().refuses(name, &queue.describe()));
            }
        }
        Ok(Self { priority })
    }
}

/// What a consumer wants of a stream.
pub struct StreamReading {
    pub start: StreamStart,
    pub filter: Option<StreamFilter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamStart {
    Offset(u64),
    Last,
    Next,
    /// In milliseconds since the Unix epoch.
    Since(u64),
}

pub struct StreamFilter {
    values: AHashSet<Box<[u8]>>,
    /// Whether a message without a value passes.
    unfiltered: bool,
}

impl StreamReading {
    pub fn parse(arguments: Table<'_>, queue: &QueueDef, now_ms: u64) -> Result<Self, Fault> {
        let start = arguments.get(STREAM_OFFSET.as_bytes());
        let start = start.map_or(Ok(StreamStart::Next), |value| StreamStart::read(value, now_ms));
        let start = start.map_err(|problem| invalid(STREAM_OFFSET, &queue.describe(), &problem))?;
        Ok(Self { start, filter: StreamFilter::read(arguments) })
    }
}

impl StreamStart {
    pub fn read(value: Value<'_>, now_ms: u64) -> Checked<Self> {
        let start = match value {
            Value::LongStr(b"first") => Some(Self::Offset(0)),
            Value::LongStr(b"last") => Some(Self::Last),
            Value::LongStr(b"next") => Some(Self::Next),
            Value::LongStr(age) => {
                checks::age_ms(age).map(|ms| Self::Since(now_ms.saturating_sub(ms)))
            }
            Value::Timestamp(seconds) => Some(Self::Since(seconds.saturating_mul(1000))),
            _ => value.as_i64().map(|offset| Self::Offset(offset.max(0) as u64)),
        };
        start.ok_or_else(|| {
            let shown = match value {
                Value::LongStr(_) => format!("<<\"{}\">>", show(value)),
                _ => show(value).to_string(),
            };
            format!("{{invalid_stream_offset_arg,{{{},{shown}}}}}", value.type_name())
        })
    }
}

impl StreamFilter {
    /// As in RabbitMQ, values that are not strings count for nothing.
    fn read(arguments: Table<'_>) -> Option<Self> {
        let values = match arguments.get(FILTER.as_bytes())? {
            Value::Array(values) => {
                values.iter().filter_map(|value| value.as_bytes()).map(Box::from).collect()
            }
            value => [value.as_bytes()?.into()].into(),
        };
        let unfiltered = arguments.get(MATCH_UNFILTERED.as_bytes()) == Some(Value::Bool(true));
        Some(Self { values, unfiltered })
    }

    pub fn accepts(&self, headers: Table<'_>) -> bool {
        let value = headers.get(FILTER_VALUE_HEADER.as_bytes()).and_then(|value| value.as_bytes());
        value.map_or(self.unfiltered, |value| self.values.contains(value))
    }
}
