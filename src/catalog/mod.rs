//! Definitions (vhosts, users, permissions, policies, exchanges, queues and bindings), the commands
//! that change them, and the walk from an exchange to its queues.
//!
//! One [`Writer`] applies commands in order. Shards read a [`Snapshot`] through a [`Reader`],
//! without locks. Nothing here does I/O: the writer asks for commits and is told how they went.

mod arguments;
mod change;
mod command;
mod definitions;
mod exchange;
mod grants;
mod limits;
mod links;
mod names;
mod parameters;
mod pattern;
mod policy;
mod reader;
mod records;
mod route;
mod route_cache;
mod settings;
mod snapshot;
#[cfg(test)]
pub(crate) mod tests;
mod trace;
mod vhost;
mod writer;

pub use crate::routing::{Content, delay_ms};
pub use arguments::consumer::{STREAM_OFFSET, StreamFilter, StreamReading, StreamStart};
pub use arguments::queue::QueueType;
pub use change::{Change, Definition, Stored};
pub use command::{
    BindingSpec, Command, Declared, Destination, ExchangeSpec, Output, QueueSpec, Refusal, Reply,
    Request, UserSpec, VhostSpec,
};
pub use definitions::{BindingDef, Endpoint, ExchangeDef, QueueDef};
pub use exchange::Exchange;
pub use grants::{Grants, VhostGrant};
pub use limits::{Claim, Limit, LimitChanges, Limits, Tally, no_memory_for};
pub use links::{
    AckMode, DeleteAfter, LinkDef, LinkKind, LinkUri, Login, Shovel, ShovelEnd, ShovelSource,
    Upstream,
};
pub use names::{
    MQTT_SESSION_PREFIX, REPLY_PREFIX, check_exchange_may_be_deleted, check_not_default_exchange,
    check_utf8, generate_name, parse_name,
};
pub use parameters::Parameter;
pub use pattern::Pattern;
pub use policy::{ApplyTo, Effective, Policy, PolicyDefinition, PolicyKind};
pub use reader::{Guard, Reader};
pub use records::{
    GlobalParameter, HashAlgorithm, PasswordHash, Permission, Record, RecordKey, TopicPermission,
    User, VhostDef,
};
pub use route::{Route, Router};
pub use settings::{ConsumerSettings, DeadLetter, Overflow, QueueKind, QueueSettings, Retention};
pub use snapshot::{CLUSTER_NAME, GIVEN_NAME, Snapshot};
pub use trace::Hop;
pub use vhost::Vhost;
pub use writer::{BindingFilter, Rehearsal, Watcher, Writer};
