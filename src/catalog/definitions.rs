//! The things that the catalog holds. Each is immutable, and shared by every copy of the catalog.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::arguments::{self, ALTERNATE_EXCHANGE, Comparison};
use super::names::{
    DELAY_PREFIX, Named, REPLY_PREFIX, RESERVED_PREFIX, check_not_default_exchange, describe,
};
use super::settings::PLAIN;
use super::{ExchangeSpec, QueueKind, QueueSettings, QueueSpec, QueueType};
use crate::amqp::{Fault, ReplyCode, Table, TableBuf};
use crate::ids::{ConnectionId, QueueId, QueueRef, ShardId};
use crate::routing::{ExchangeKind, MatcherKind, Selection, Subject};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueDef {
    pub id: QueueId,
    pub shard: ShardId,
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    pub durable: bool,
    pub auto_delete: bool,
    /// The connection that an exclusive queue belongs to.
    pub owner: Option<ConnectionId>,
    pub arguments: TableBuf,
    /// What the arguments come to. A plain queue has none.
    pub settings: Option<Arc<QueueSettings>>,
}

impl QueueDef {
    #[inline]
    pub fn settings(&self) -> &QueueSettings {
        self.settings.as_deref().unwrap_or(&PLAIN)
    }

    /// What the `settings` of such a queue must be.
    pub fn settings_for(name: &str, arguments: Table<'_>) -> Option<Arc<QueueSettings>> {
        let mut settings = QueueSettings::from_arguments(arguments);
        if let Some(exchange) = name.strip_prefix(DELAY_PREFIX) {
            settings.kind = QueueKind::Delay { exchange: exchange.into() };
        }
        settings.unless_plain()
    }

    #[inline]
    pub fn reference(&self) -> QueueRef {
        QueueRef::new(self.id, self.shard)
    }

    pub fn queue_type(&self) -> QueueType {
        match self.settings().kind {
            QueueKind::Quorum => QueueType::Quorum,
            QueueKind::Stream(_) => QueueType::Stream,
            QueueKind::Classic | QueueKind::Delay { .. } => QueueType::Classic,
        }
    }

    /// Such a queue comes and goes with its exchange, and no command of its own can reach it.
    pub(super) fn is_delay(&self) -> bool {
        matches!(self.settings().kind, QueueKind::Delay { .. })
    }

    /// Whether it is part of the broker's workings, and so in no list or count and under no policy.
    pub fn is_hidden(&self) -> bool {
        self.is_delay() || self.name.starts_with(REPLY_PREFIX)
    }

    /// Whether it outlives a restart.
    pub fn is_stored(&self) -> bool {
        self.durable && self.owner.is_none()
    }

    pub fn describe(&self) -> String {
        describe("queue", &self.name, &self.vhost)
    }

    pub fn check_access(&self, connection: ConnectionId) -> Result<(), Fault> {
        if self.owner.is_some_and(|owner| owner != connection) {
            Err(self.locked())
        } else {
            Ok(())
        }
    }

    pub fn check_equivalent(
        &self,
        spec: &QueueSpec,
        connection: ConnectionId,
    ) -> Result<(), Fault> {
        if self.owner != spec.exclusive.then_some(connection) {
            return Err(self.locked());
        }
        let compare = Comparison { describe: || self.describe() };
        compare.field("durable", spec.durable && !spec.exclusive, self.is_stored())?;
        compare.field("auto_delete", spec.auto_delete, self.auto_delete)?;
        let (received, current) = (spec.arguments.as_table(), self.arguments.as_table());
        arguments::queue::check_equivalent(&compare, received, current)
    }

    fn locked(&self) -> Fault {
        let text = format!(
            "cannot obtain exclusive access to locked {}. It could be originally declared on \
             another connection or the exclusive property value does not match that of the \
             original declaration.",
            self.describe()
        );
        Fault::new(ReplyCode::ResourceLocked, text)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExchangeDef {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    pub kind: ExchangeKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: TableBuf,
}

impl ExchangeDef {
    /// The exchanges that every vhost has. They are durable, but implied and never written down.
    pub fn built_in(vhost: &Arc<str>) -> impl Iterator<Item = Arc<Self>> {
        [
            ("", MatcherKind::Direct, false),
            ("amq.direct", MatcherKind::Direct, false),
            ("amq.fanout", MatcherKind::Fanout, false),
            ("amq.topic", MatcherKind::Topic, false),
            ("amq.headers", MatcherKind::Headers, false),
            ("amq.match", MatcherKind::Headers, false),
            ("amq.rabbitmq.trace", MatcherKind::Topic, true),
        ]
        .into_iter()
        .map(|(name, kind, internal)| {
            let (vhost, name, arguments) = (vhost.clone(), name.into(), TableBuf::new());
            Arc::new(Self {
                vhost,
                name,
                kind: ExchangeKind::Matching(kind),
                durable: true,
                auto_delete: false,
                internal,
                arguments,
            })
        })
    }

    pub fn is_built_in(&self) -> bool {
        self.name.is_empty() || self.name.starts_with(RESERVED_PREFIX)
    }

    pub fn describe(&self) -> String {
        describe("exchange", &self.name, &self.vhost)
    }

    pub(super) fn selection(&self) -> Selection {
        self.kind.selection(self.arguments.as_table()).expect("it was checked when it was declared")
    }

    /// The name of the queue where its messages wait, if it is of the type that has one.
    pub fn delay_queue_name(&self) -> Option<String> {
        (self.kind == ExchangeKind::Delayed).then(|| format!("{DELAY_PREFIX}{}", self.name))
    }

    #[inline]
    pub fn check_publishable(&self) -> Result<(), Fault> {
        if self.internal {
            let text = format!("cannot publish to internal {}", self.describe());
            return Err(Fault::new(ReplyCode::AccessRefused, text));
        }
        Ok(())
    }

    pub fn check_equivalent(&self, spec: &ExchangeSpec) -> Result<(), Fault> {
        check_not_default_exchange(&self.name)?;
        let compare = Comparison { describe: || self.describe() };
        compare.field("type", spec.kind.name(), self.kind.name())?;
        compare.field("durable", spec.durable, self.durable)?;
        compare.field("auto_delete", spec.auto_delete, self.auto_delete)?;
        compare.field("internal", spec.internal, self.internal)?;
        let tables = [spec.arguments.as_table(), self.arguments.as_table()];
        compare.argument(ALTERNATE_EXCHANGE, tables.map(|it| it.get(ALTERNATE_EXCHANGE.as_bytes())))
    }
}

/// One end of a binding. Ends are equal when they are the same declaration, not merely alike.
#[derive(Clone, Debug)]
pub enum Endpoint {
    Queue(Arc<QueueDef>),
    Exchange(Arc<ExchangeDef>),
}

impl Endpoint {
    pub fn name(&self) -> &Arc<str> {
        match self {
            Self::Queue(queue) => &queue.name,
            Self::Exchange(exchange) => &exchange.name,
        }
    }

    pub fn vhost(&self) -> &Arc<str> {
        match self {
            Self::Queue(queue) => &queue.vhost,
            Self::Exchange(exchange) => &exchange.vhost,
        }
    }

    pub fn is_stored(&self) -> bool {
        match self {
            Self::Queue(queue) => queue.is_stored(),
            Self::Exchange(exchange) => exchange.durable,
        }
    }

    pub(super) fn address(&self) -> usize {
        match self {
            Self::Queue(queue) => Arc::as_ptr(queue).addr(),
            Self::Exchange(exchange) => Arc::as_ptr(exchange).addr(),
        }
    }
}

impl PartialEq for Endpoint {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
    }
}

impl Eq for Endpoint {}

#[derive(Clone, Debug)]
pub struct BindingDef {
    pub source: Arc<ExchangeDef>,
    pub destination: Endpoint,
    pub key: Box<[u8]>,
    /// Sorted by name, because their order does not make a binding a different one.
    pub arguments: TableBuf,
}

impl BindingDef {
    pub fn is_stored(&self) -> bool {
        self.source.durable && self.destination.is_stored()
    }

    pub(super) fn subject(&self) -> Subject<'_> {
        Subject { key: &self.key, table: self.arguments.as_table() }
    }

    fn identity(&self) -> impl Eq + Hash {
        (Arc::as_ptr(&self.source), self.destination.address(), &self.key, &self.arguments)
    }
}

impl PartialEq for BindingDef {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for BindingDef {}

impl Hash for BindingDef {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl Named for Arc<QueueDef> {
    #[inline]
    fn name(&self) -> &str {
        &self.name
    }
}

impl Named for Arc<ExchangeDef> {
    fn name(&self) -> &str {
        &self.name
    }
}
