//! A thread-per-core AMQP 0-9-1 broker. `docs/architecture.md` is the map.
//!
//! A module imports only from those listed before it.

pub mod ids;

pub mod config;

pub mod metrics;

pub mod host;

pub mod transport;

pub mod amqp;

pub mod stomp;

pub mod message;

pub mod routing;

pub mod catalog;

pub mod auth;

pub mod store;

pub mod queue;

pub mod shard;

pub mod protocol;

pub mod services;

pub mod runtime;

pub mod server;

pub mod links;

pub mod management;

pub mod cli;

#[cfg(any(test, fuzzing))]
mod simulation;

#[cfg(fuzzing)]
pub use simulation::fuzz;
