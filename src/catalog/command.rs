//! What the writer is asked, and what it answers.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::arguments::queue::check_may_be_unnamed;
use super::names::{check_not_reserved, check_utf8, generate_name, parse_name};
use super::{
    Change, GlobalParameter, LimitChanges, LinkDef, PasswordHash, Permission, Policy, QueueDef,
    QueueType, RecordKey, TopicPermission,
};
use crate::amqp::{Fault, Table, TableBuf};
use crate::ids::{ConnectionId, QueueId, ShardId};
use crate::routing::ExchangeKind;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueSpec {
    pub name: Arc<str>,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: TableBuf,
}

impl QueueSpec {
    /// An empty name asks for a generated one. The reserved prefix is refused here, which is the
    /// last place that can tell a generated name from a chosen one.
    pub fn new(
        name: &[u8],
        durable: bool,
        exclusive: bool,
        auto_delete: bool,
        arguments: Table<'_>,
    ) -> Result<Self, Fault> {
        let name = parse_name(name)?;
        check_not_reserved("queue", &name)?;
        let name = if name.is_empty() {
            check_may_be_unnamed(arguments)?;
            generate_name("amq.gen-").into()
        } else {
            name
        };
        Ok(Self { name, durable, exclusive, auto_delete, arguments: arguments.to_buf() })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeSpec {
    pub name: Arc<str>,
    pub kind: ExchangeKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: TableBuf,
}

impl ExchangeSpec {
    pub fn new(
        name: &[u8],
        kind: &[u8],
        durable: bool,
        auto_delete: bool,
        internal: bool,
        arguments: Table<'_>,
    ) -> Result<Self, Fault> {
        let (name, kind) = (parse_name(name)?, ExchangeKind::parse(kind)?);
        Ok(Self { name, kind, durable, auto_delete, internal, arguments: arguments.to_buf() })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Destination {
    Queue(Arc<str>),
    Exchange(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BindingSpec {
    pub source: Arc<str>,
    pub destination: Destination,
    pub key: Box<[u8]>,
    pub arguments: TableBuf,
}

impl BindingSpec {
    pub fn to_queue(
        source: &[u8],
        queue: &[u8],
        key: &[u8],
        arguments: Table<'_>,
    ) -> Result<Self, Fault> {
        Self::new(source, Destination::Queue(parse_name(queue)?), key, arguments)
    }

    pub fn to_exchange(
        source: &[u8],
        exchange: &[u8],
        key: &[u8],
        arguments: Table<'_>,
    ) -> Result<Self, Fault> {
        Self::new(source, Destination::Exchange(parse_name(exchange)?), key, arguments)
    }

    fn new(
        source: &[u8],
        destination: Destination,
        key: &[u8],
        arguments: Table<'_>,
    ) -> Result<Self, Fault> {
        check_utf8(key)?;
        let source = parse_name(source)?;
        Ok(Self { source, destination, key: key.into(), arguments: arguments.to_buf() })
    }
}

/// What is `None` stays as it is, or for a new vhost takes its default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VhostSpec {
    pub name: Arc<str>,
    pub description: Option<String>,
    pub tags: Option<Vec<String>>,
    pub default_queue_type: Option<QueueType>,
    pub is_protected: Option<bool>,
}

/// What is `None` stays as it is, and a new user is without it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserSpec {
    pub name: Arc<str>,
    pub password: Option<PasswordHash>,
    pub tags: Option<Vec<String>>,
}

/// Those on records name their own vhost. They are refused with `NotFound` for a vhost, user or
/// record that is missing, and with `PreconditionFailed` for what is invalid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    DeclareExchange(ExchangeSpec),
    DeleteExchange {
        name: Arc<str>,
        if_unused: bool,
    },
    DeclareQueue(QueueSpec),
    Bind(BindingSpec),
    Unbind(BindingSpec),
    /// Whoever sends it has checked any conditions. An unknown id is no error. If the disk refuses,
    /// the transient queues among them still go.
    DropQueues(Vec<QueueId>),
    /// Drops the exclusive queues of the request's connection.
    ReleaseConnection,
    /// Runs a command in another vhost than the request's.
    In {
        vhost: Arc<str>,
        command: Box<Command>,
    },
    PutVhost(VhostSpec),
    PutUser(UserSpec),
    SetVhostLimits {
        vhost: Arc<str>,
        changes: LimitChanges,
    },
    SetUserLimits {
        user: Arc<str>,
        changes: LimitChanges,
    },
    PutPermission(Arc<Permission>),
    PutTopicPermission(Arc<TopicPermission>),
    PutPolicy(Arc<Policy>),
    PutGlobalParameter(Arc<GlobalParameter>),
    PutLink(Arc<LinkDef>),
    /// A user takes its permissions along, and a vhost all that is in it.
    Delete(RecordKey),
}

/// Commands that apply in order, up to the first that fails.
///
/// A connection's requests apply and are answered in order. One that only drops queues by id
/// belongs to no connection.
#[derive(Debug)]
pub struct Request<T> {
    pub vhost: Arc<str>,
    /// Where the reply goes, and where a new exclusive or auto-delete queue will live.
    pub shard: ShardId,
    pub connection: ConnectionId,
    pub commands: Vec<Command>,
    pub token: T,
}

/// A success holds the queue if the last command declared one.
pub type Reply = Result<Option<Declared>, Refusal>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declared {
    pub queue: Arc<QueueDef>,
    pub created: bool,
}

/// The commands before `index` took effect, and those after it were not tried.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub index: usize,
    pub fault: Fault,
}

#[derive(Debug)]
pub enum Output<T> {
    /// The request's effects are committed, if durable, and in every guard entered from now on.
    Reply { shard: ShardId, token: T, reply: Reply },
    /// These queues of that shard have left the snapshot. Precedes the reply that it is due to.
    QueuesDropped { shard: ShardId, queues: Vec<QueueId> },
    /// A record other than a link's has changed. Each shard is told, ahead of the reply to that.
    Reconfigured { shard: ShardId },
    /// Store these atomically and in order, then call [`Writer::committed`](super::Writer::committed).
    Commit(Vec<Change>),
}

impl<T> Output<T> {
    /// The shard that it is for.
    pub fn shard(&self) -> Option<ShardId> {
        match *self {
            Self::Reply { shard, .. }
            | Self::QueuesDropped { shard, .. }
            | Self::Reconfigured { shard } => Some(shard),
            Self::Commit(_) => None,
        }
    }
}
