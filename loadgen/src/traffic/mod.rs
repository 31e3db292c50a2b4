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
pub use shared::{Phase, Shared};
pub use worker::Worker;
#[cfg(test)]
pub use {outbox::Outbox, template::Templates};
