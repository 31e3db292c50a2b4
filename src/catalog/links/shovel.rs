//! A shovel's definition.

use std::time::Duration;

use serde_json::Value as Json;

use super::LinkUri;
use super::fields::{AckMode, Fields, Read};
use crate::amqp::{Properties, TableBuf};
use crate::catalog::{QueueSpec, arguments};

const LOCAL: &str = "local";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shovel {
    pub from: ShovelEnd,
    pub to: ShovelEnd,
    pub source: ShovelSource,
    pub consumer_arguments: TableBuf,
    pub prefetch: u16,
    pub delete_after: DeleteAfter,
    pub ack_mode: AckMode,
    /// Zero is never to reconnect.
    pub reconnect_delay: Duration,
    pub dest_queue: Option<String>,
    /// Without these and the queue, a message keeps its own.
    pub dest_exchange: Option<String>,
    pub dest_key: Option<String>,
    pub adds_forward_headers: bool,
    pub adds_timestamp_header: bool,
    /// Encoded. Those that are present replace a message's own.
    pub properties: Vec<u8>,
    /// Whether the shovel routes refuse to delete it.
    pub is_protected: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShovelEnd {
    pub protocol: &'static str,
    pub uris: Vec<LinkUri>,
    /// Whether its queue must be there already.
    pub is_predeclared: bool,
    pub queue_arguments: TableBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShovelSource {
    Queue(String),
    Exchange { name: String, key: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeleteAfter {
    Never,
    QueueLength,
    Count(u64),
}

impl ShovelEnd {
    fn parse(fields: &mut Fields, side: &str) -> Read<Self> {
        let key = |name| format!("{side}-{name}");
        if fields.0.get(&key("protocol")).is_some_and(|protocol| protocol == "amqp10") {
            return Err(format!("{side}-protocol: shardmq does not support amqp10"));
        }
        let protocol = fields.word(&key("protocol"), &["amqp091", LOCAL])?.unwrap_or("amqp091");
        let mut uris = fields.uris(&key("uri"), "/")?;
        uris.iter_mut()
            .filter(|uri| protocol == LOCAL && !uri.is_local)
            .for_each(LinkUri::make_local);
        let is_predeclared = fields.flag(&key("predeclared"))?.unwrap_or(false);
        let queue_arguments = fields.table(&key("queue-args"))?;
        QueueSpec::new(b"q", true, false, false, queue_arguments.as_table())
            .and_then(|spec| arguments::queue::check_new(&spec, "the queue"))
            .map_err(|fault| format!("{side}-queue-args: {}", fault.text))?;
        Ok(Self { protocol, uris, is_predeclared, queue_arguments })
    }

    pub fn has_local_protocol(&self) -> bool {
        self.protocol == LOCAL
    }
}

impl Shovel {
    pub(super) fn parse(value: &Json) -> Read<Self> {
        let mut fields = Fields::of(value).ok_or("value should be a dictionary")?;
        let from = ShovelEnd::parse(&mut fields, "src")?;
        let to = ShovelEnd::parse(&mut fields, "dest")?;
        let key = fields.name("src-exchange-key")?.unwrap_or_default();
        let source = match (fields.name("src-exchange")?, fields.name("src-queue")?) {
            (Some(name), None) => ShovelSource::Exchange { name, key },
            (None, Some(name)) if name.is_empty() => return Err("src-queue is empty".into()),
            (None, Some(name)) => ShovelSource::Queue(name),
            (None, None) => return Err("Must specify 'src-exchange' or 'src-queue'".into()),
            _ => return Err("Cannot specify 'src-exchange' and 'src-queue'".into()),
        };
        let mut adds = |what: &str| {
            let flag = fields.renamed([&format!("dest-{what}"), what], Fields::flag);
            flag.map(Option::unwrap_or_default)
        };
        let shovel = Self {
            from,
            to,
            source,
            adds_forward_headers: adds("add-forward-headers")?,
            adds_timestamp_header: adds("add-timestamp-header")?,
            consumer_arguments: fields.table("src-consumer-args")?,
            prefetch: fields.prefetch(["src-prefetch-count", "prefetch-count"])?,
            delete_after: (fields.renamed(["src-delete-after", "delete-after"], delete_after)?)
                .unwrap_or(DeleteAfter::Never),
            ack_mode: fields.ack_mode()?,
            reconnect_delay: fields.reconnect_delay()?,
            dest_queue: fields.name("dest-queue")?,
            dest_exchange: fields.name("dest-exchange")?,
            dest_key: fields.name("dest-exchange-key")?,
            properties: (fields
                .renamed(["dest-publish-properties", "publish-properties"], replaced)?)
            .unwrap_or(Properties::NONE.into()),
            is_protected: fields.flag("internal")?.unwrap_or(false),
        };
        if let Some(mut owner) = fields.nested("internal_owner")? {
            for key in ["name", "kind", "virtual_host"] {
                owner.name(key)?;
            }
            owner.finish()?;
        }
        fields.finish()?;
        shovel.check().map(|()| shovel).map_err(Into::into)
    }

    fn check(&self) -> Result<(), &'static str> {
        let priority = self.consumer_arguments.as_table().get(b"x-priority");
        Err(match self {
            Self { dest_queue: Some(_), dest_exchange: Some(_), .. } => {
                "Cannot specify 'dest-exchange' and 'dest-queue'"
            }
            Self { dest_queue: Some(name), .. } if name.is_empty() => "dest-queue is empty",
            Self { ack_mode: AckMode::NoAck, delete_after: DeleteAfter::Count(_), .. } => {
                "Cannot specify 'no-ack' and numerical 'delete-after'"
            }
            _ if priority.is_some_and(|priority| priority.as_i64().is_none()) => {
                "src-consumer-args: x-priority should be a whole number"
            }
            _ => return Ok(()),
        })
    }

    /// The exchange and the routing key that replace a message's own.
    pub fn address(&self) -> (Option<&str>, Option<&str>) {
        match &self.dest_queue {
            Some(queue) => (Some(""), Some(queue)),
            None => (self.dest_exchange.as_deref(), self.dest_key.as_deref()),
        }
    }
}

fn delete_after(fields: &mut Fields, key: &str) -> Read<Option<DeleteAfter>> {
    fields.take(key, "a count, \"never\" or \"queue-length\"", |value| match value.as_str() {
        Some("never") => Some(DeleteAfter::Never),
        Some("queue-length") => Some(DeleteAfter::QueueLength),
        _ => value.as_u64().map(DeleteAfter::Count),
    })
}

fn replaced(fields: &mut Fields, key: &str) -> Read<Option<Vec<u8>>> {
    let encoded = fields.nested(key)?.map(encode_properties).transpose();
    encoded.map_err(|problem| format!("{key}: {problem}"))
}

fn encode_properties(mut fields: Fields) -> Read<Vec<u8>> {
    let mut texts = Vec::new();
    for key in "content_type content_encoding correlation_id reply_to expiration message_id type \
                user_id app_id cluster_id"
        .split(' ')
    {
        texts.extend(fields.name(key)?.map(|text| (key, text)));
    }
    let text = |key| texts.iter().find(|entry| entry.0 == key).map(|entry| entry.1.as_bytes());
    let properties = Properties {
        content_type: text("content_type"),
        content_encoding: text("content_encoding"),
        headers: None,
        delivery_mode: fields.number("delivery_mode", 1, 2)?.map(|mode| mode as u8),
        priority: fields.number("priority", 0, 255)?.map(|priority| priority as u8),
        correlation_id: text("correlation_id"),
        reply_to: text("reply_to"),
        expiration: text("expiration"),
        message_id: text("message_id"),
        timestamp: fields.number("timestamp", 0, u64::MAX)?,
        kind: text("type"),
        user_id: text("user_id"),
        app_id: text("app_id"),
        cluster_id: text("cluster_id"),
    };
    if properties.expiration.is_some() && properties.ttl_ms().is_none() {
        return Err("expiration should be a count of milliseconds".into());
    }
    fields.finish().map(|()| properties.to_vec())
}
