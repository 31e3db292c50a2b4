//! The measured message traffic: a thread, a [`Worker`], drives many non-blocking connections.

mod connection;
mod consumer;
mod first_leg;
mod gate;
mod outbox;
mod publisher;
mod shared;
mod template;
mod worker;

pub use connection::Connection;
pub use outbox::Outbox;
pub use shared::{Phase, Shared};
#[cfg(test)]
pub use template::Templates;
pub use worker::Worker;
