//! Definitions (vhosts, users, exchanges, queues and bindings), the commands that change them, and
//! the walk from an exchange to its queues.
//!
//! One [`Writer`] applies commands in order. Shards read a [`Snapshot`] through a [`Reader`],
//! without locks. Nothing here does I/O: the writer asks for commits and is told how they went.

mod arguments;
mod change;
mod command;
mod definitions;
mod exchange;
mod names;
mod reader;
mod route;
mod route_cache;
mod settings;
mod snapshot;
#[cfg(test)]
pub(crate) mod tests;
mod writer;

pub use crate::routing::{Content, delay_ms};
pub use change::{Change, Definition, Stored};
pub use command::{
    BindingSpec, Command, Declared, Destination, ExchangeSpec, Output, QueueSpec, Refusal, Reply,
    Request,
};
pub use definitions::{BindingDef, Endpoint, ExchangeDef, QueueDef, User};
pub use exchange::Exchange;
pub use names::{check_not_default_exchange, check_utf8, generate_name, parse_name};
pub use reader::{Guard, Reader};
pub use route::{Route, Router};
pub use settings::{ConsumerSettings, DeadLetter, Overflow, QueueKind, QueueSettings};
pub use snapshot::{Snapshot, Vhost};
pub use writer::Writer;
