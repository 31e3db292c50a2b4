//! Federation's upstreams, their sets, and which of them a policy chooses.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::fields::{AckMode, Fields, Read};
use super::{LinkDef, LinkKind, LinkUri, Login};
use crate::amqp::TableBuf;
use crate::amqp::Value::I64;
use crate::catalog::{Pattern, PolicyDefinition, Vhost};
use crate::routing::TEN_YEARS_MS;

const MEMBER: &str = "upstream";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    pub name: Arc<str>,
    pub author: Option<Arc<str>>,
    pub uris: Vec<LinkUri>,
    /// The names upstream, where they are not those here.
    pub exchange: Option<String>,
    pub queue: Option<String>,
    consumer_tag: Option<String>,
    pub prefetch: u16,
    pub reconnect_delay: Duration,
    pub max_hops: i16,
    pub trusts_user_id: bool,
    pub ack_mode: AckMode,
    /// Of the queue in which a federated exchange's messages wait upstream.
    pub queue_arguments: TableBuf,
    /// Whether that queue is deleted with the link.
    pub cleans_up: bool,
}

impl Upstream {
    /// `member` is a set's entry for it, whose keys come first.
    pub(super) fn parse(def: &LinkDef, member: &Json) -> Read<Self> {
        let mut fields = Fields::of(&def.value).ok_or("value should be a dictionary")?;
        let uris = fields.uris("uri", &def.vhost)?;
        // Without a user it would have every right there, and a policymaker can apply it to any name.
        let is_elsewhere = |uri: &LinkUri| uri.is_local && *uri.endpoint.vhost != *def.vhost;
        if uris
            .iter()
            .any(|uri| is_elsewhere(uri) && !matches!(uri.login, Login::Name | Login::Password))
        {
            return Err("uri: name a user of that vhost, as in amqp://USER@/VHOST".into());
        }
        let overrides = member.as_object().into_iter().flatten().filter(|it| it.0 != MEMBER);
        fields.0.extend(overrides.map(|(key, value)| (key.clone(), value.clone())));
        let (name, author) = (def.name.clone(), def.author.clone());
        Ok(Self { name, author, uris, ..Self::settings(fields)? })
    }

    pub fn consumer_tag(&self) -> String {
        self.consumer_tag.clone().unwrap_or_else(|| format!("federation-link-{}", self.name))
    }

    /// Reads the keys that a set's entries share with upstreams.
    fn settings(mut fields: Fields) -> Read<Self> {
        let mut queue_arguments = TableBuf::new();
        for (key, least) in [("expires", 1), ("message-ttl", 0)] {
            if let Some(ms) = fields.number(key, least, TEN_YEARS_MS)? {
                queue_arguments.push(format!("x-{key}"), I64(ms as i64));
            }
        }
        let queue_type = fields.word("queue-type", &["classic", "quorum"])?.unwrap_or("classic");
        queue_arguments.push("x-internal-purpose", "federation".into());
        queue_arguments.push("x-queue-type", queue_type.into());
        // Bindings always go in batches, on a channel of their own.
        fields.flag("bind-nowait")?;
        fields.word("channel-use-mode", &["multiple", "single"])?;
        let mut name = |key| Read::Ok(fields.name(key)?.filter(|name| !name.is_empty()));
        let upstream = Self {
            name: Arc::default(),
            author: None,
            uris: Vec::new(),
            exchange: name("exchange")?,
            queue: name("queue")?,
            consumer_tag: name("consumer-tag")?,
            prefetch: fields.prefetch(["prefetch-count"; 2])?,
            reconnect_delay: fields.reconnect_delay()?,
            max_hops: fields.number("max-hops", 1, i16::MAX as u64)?.unwrap_or(1) as i16,
            trusts_user_id: fields.flag("trust-user-id")?.unwrap_or(false),
            ack_mode: fields.ack_mode()?,
            queue_arguments,
            cleans_up: fields.word("resource-cleanup-mode", &["default", "never"])?
                != Some("never"),
        };
        fields.finish().map(|()| upstream)
    }
}

pub(super) fn check_set(value: &Json) -> Read<()> {
    const SHAPE: &str = "value should be a list of dictionaries";
    for member in value.as_array().ok_or(SHAPE)? {
        let mut fields = Fields::of(member).ok_or(SHAPE)?;
        fields.name(MEMBER)?.ok_or("Key \"upstream\" not found")?;
        Upstream::settings(fields)?;
    }
    Ok(())
}

impl Vhost {
    /// Those that a policy with this definition federates with. What does not exist is left out.
    pub fn upstreams(&self, policy: &PolicyDefinition) -> Vec<Upstream> {
        let text = |key: &str| policy.get(key)?.as_str();
        let matching = |pattern: &str| {
            let Ok(pattern) = Pattern::new(pattern) else { return Vec::new() };
            let names = self.links(LinkKind::Upstream).map(|def| &def.name);
            let names = names.filter(|name| pattern.is_match(name.as_bytes()));
            names.map(|name| json!({MEMBER: name})).collect()
        };
        let members = match (text("federation-upstream"), text("federation-upstream-set")) {
            (Some(name), _) => vec![json!({MEMBER: name})],
            (_, Some("all")) => matching(""),
            (_, Some(set)) => (self.link(LinkKind::UpstreamSet, set))
                .and_then(|set| set.value.as_array().cloned())
                .unwrap_or_default(),
            _ => text("federation-upstream-pattern").map(matching).unwrap_or_default(),
        };
        let resolve = |member: &Json| {
            Upstream::parse(self.link(LinkKind::Upstream, member[MEMBER].as_str()?)?, member).ok()
        };
        members.iter().filter_map(resolve).collect()
    }
}
