//! What an operator defines: vhosts, users, permissions, policies and parameters.
//!
//! Each is a *record*: always durable, found by a key, and changed by being replaced whole.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::arguments::refusal;
use super::names::Named;
use super::{Limits, LinkDef, LinkKind, Pattern, Policy, PolicyKind, QueueType, Tally};
use crate::amqp::{Fault, MAX_TABLE_DEPTH};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VhostDef {
    pub name: Arc<str>,
    pub description: String,
    pub tags: Vec<String>,
    pub default_queue_type: QueueType,
    /// Whether the management API refuses to delete it.
    #[serde(default)]
    pub is_protected: bool,
    pub limits: Limits,
    #[serde(skip)]
    pub connections: Tally,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: Arc<str>,
    pub password: PasswordHash,
    pub tags: Vec<String>,
    pub limits: Limits,
    #[serde(skip)]
    pub connections: Tally,
    #[serde(skip)]
    pub channels: Tally,
    /// Only a user of a directory has them, and is in no catalog.
    #[serde(skip)]
    pub grants: Option<Arc<super::Grants>>,
}

impl User {
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }
}

impl Named for Arc<User> {
    fn name(&self) -> &str {
        &self.name
    }
}

/// The default matches no password.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PasswordHash {
    pub algorithm: HashAlgorithm,
    /// A salt, then the hash of that salt and the password.
    pub bytes: Box<[u8]>,
}

impl std::fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PasswordHash").field("algorithm", &self.algorithm).finish_non_exhaustive()
    }
}

/// Serialized by RabbitMQ's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum HashAlgorithm {
    #[default]
    #[serde(rename = "rabbit_password_hashing_sha256", alias = "SHA256")]
    Sha256,
    #[serde(rename = "rabbit_password_hashing_sha512", alias = "SHA512")]
    Sha512,
    #[serde(rename = "rabbit_password_hashing_md5", alias = "MD5")]
    Md5,
}

/// Serialized as RabbitMQ's JSON. Without one, a user cannot enter the vhost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permission {
    pub user: Arc<str>,
    pub vhost: Arc<str>,
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

impl Permission {
    pub fn new(user: &str, vhost: &str, patterns: [&str; 3]) -> Result<Self, Fault> {
        let [configure, write, read] = patterns.map(Pattern::new);
        let (user, vhost) = (user.into(), vhost.into());
        Ok(Self { user, vhost, configure: configure?, write: write?, read: read? })
    }

    pub fn full(user: &str, vhost: &str) -> Self {
        let [configure, write, read] = std::array::from_fn(|_| Pattern::anything());
        Self { user: user.into(), vhost: vhost.into(), configure, write, read }
    }
}

/// The routing keys that a user may use with one topic exchange. Serialized as RabbitMQ's JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "TopicPermissionText")]
pub struct TopicPermission {
    pub user: Arc<str>,
    pub vhost: Arc<str>,
    pub exchange: Arc<str>,
    pub write: Pattern,
    pub read: Pattern,
}

impl TopicPermission {
    /// The patterns, for writing and for reading, may use `{username}` and `{vhost}`.
    pub fn new(
        user: &str,
        vhost: &str,
        exchange: &str,
        patterns: [&str; 2],
    ) -> Result<Self, Fault> {
        let variables = [("username", user), ("vhost", vhost)];
        let [write, read] = patterns.map(|text| Pattern::expand(text, &variables));
        let (user, vhost, exchange) = (user.into(), vhost.into(), exchange.into());
        Ok(Self { user, vhost, exchange, write: write?, read: read? })
    }

    /// With `{client_id}` filled in too, if either pattern has it. One that then cannot be compiled
    /// grants nothing.
    pub fn for_client(&self, client_id: &str) -> Option<Self> {
        let is_personal = |pattern: &Pattern| pattern.as_str().contains("{client_id}");
        let variables =
            [("username", &*self.user), ("vhost", &*self.vhost), ("client_id", client_id)];
        let fill = |pattern: &Pattern| match is_personal(pattern) {
            true => {
                Pattern::expand(pattern.as_str(), &variables).unwrap_or_else(|_| Pattern::nothing())
            }
            false => pattern.clone(),
        };
        (is_personal(&self.write) || is_personal(&self.read)).then(|| Self {
            write: fill(&self.write),
            read: fill(&self.read),
            ..self.clone()
        })
    }
}

#[derive(Deserialize)]
struct TopicPermissionText {
    user: String,
    vhost: String,
    exchange: String,
    write: String,
    read: String,
}

impl TryFrom<TopicPermissionText> for TopicPermission {
    type Error = Fault;

    fn try_from(text: TopicPermissionText) -> Result<Self, Fault> {
        Self::new(&text.user, &text.vhost, &text.exchange, [&text.write, &text.read])
    }
}

/// Kept for whoever reads it. Serialized as RabbitMQ's JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GlobalParameter {
    pub name: Arc<str>,
    pub value: serde_json::Value,
}

impl GlobalParameter {
    /// The JSON reader has a limit on nesting, which the value must be well within, to be read back
    /// as part of a record or an export.
    pub(super) fn check(&self) -> Result<(), Fault> {
        if depth(&self.value) > MAX_TABLE_DEPTH {
            return Err(refusal(format!("value: nested more than {MAX_TABLE_DEPTH} deep")));
        }
        Ok(())
    }
}

fn depth(value: &serde_json::Value) -> usize {
    match value {
        serde_json::Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        serde_json::Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Its serialized form is part of the data folder's format, as is that of [`RecordKey`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    Vhost(Arc<VhostDef>),
    User(Arc<User>),
    Permission(Arc<Permission>),
    TopicPermission(Arc<TopicPermission>),
    Policy(Arc<Policy>),
    GlobalParameter(Arc<GlobalParameter>),
    Link(Arc<LinkDef>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum RecordKey {
    Vhost(Arc<str>),
    User(Arc<str>),
    Permission { vhost: Arc<str>, user: Arc<str> },
    TopicPermission { vhost: Arc<str>, user: Arc<str>, exchange: Arc<str> },
    Policy { vhost: Arc<str>, kind: PolicyKind, name: Arc<str> },
    GlobalParameter(Arc<str>),
    Link { vhost: Arc<str>, kind: LinkKind, name: Arc<str> },
}

impl Record {
    pub fn key(&self) -> RecordKey {
        match self {
            Self::Vhost(vhost) => RecordKey::Vhost(vhost.name.clone()),
            Self::User(user) => RecordKey::User(user.name.clone()),
            Self::Permission(it) => {
                RecordKey::Permission { vhost: it.vhost.clone(), user: it.user.clone() }
            }
            Self::TopicPermission(it) => RecordKey::TopicPermission {
                vhost: it.vhost.clone(),
                user: it.user.clone(),
                exchange: it.exchange.clone(),
            },
            Self::Policy(it) => {
                RecordKey::Policy { vhost: it.vhost.clone(), kind: it.kind, name: it.name.clone() }
            }
            Self::GlobalParameter(it) => RecordKey::GlobalParameter(it.name.clone()),
            Self::Link(it) => {
                RecordKey::Link { vhost: it.vhost.clone(), kind: it.kind, name: it.name.clone() }
            }
        }
    }
}

impl RecordKey {
    /// The vhost that it needs, and is deleted with.
    pub fn vhost(&self) -> Option<&Arc<str>> {
        match self {
            Self::Permission { vhost, .. }
            | Self::TopicPermission { vhost, .. }
            | Self::Link { vhost, .. }
            | Self::Policy { vhost, .. } => Some(vhost),
            _ => None,
        }
    }

    /// The user that it needs, and is deleted with.
    pub fn user(&self) -> Option<&Arc<str>> {
        match self {
            Self::Permission { user, .. } | Self::TopicPermission { user, .. } => Some(user),
            _ => None,
        }
    }

    pub(super) fn name(&self) -> &str {
        match self {
            Self::Vhost(name)
            | Self::User(name)
            | Self::GlobalParameter(name)
            | Self::Permission { user: name, .. }
            | Self::TopicPermission { exchange: name, .. }
            | Self::Link { name, .. }
            | Self::Policy { name, .. } => name,
        }
    }

    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Vhost(_) => "vhost",
            Self::User(_) => "user",
            Self::Permission { .. } => "permissions of user",
            Self::TopicPermission { .. } => "topic permissions for exchange",
            Self::Policy { .. } => "policy",
            Self::GlobalParameter(_) => "global parameter",
            Self::Link { kind, .. } => kind.name(),
        }
    }
}
