//! A session per connection: bytes in, calls on the shard; outboxes, bytes out.
//!
//! The [`Hub`] holds one shard and its sessions. It owns no socket and reads no clock.

pub mod amqp;
pub mod common;
mod hub;
pub mod mqtt;
mod output;
pub mod proxy;
mod session;
mod stomp;
pub mod survey;
mod websocket;

pub use hub::{AskDirectory, Hub, Inquirer, Signal};
pub use output::Output;
pub use session::{OpenChannel, Pause, Protocol, Session};

use crate::amqp::{Fault, ReplyCode};
use crate::catalog::{Snapshot, Vhost};
use crate::config::Config;
use crate::shard::Shard;

/// What a session works with while it parses.
pub struct Context<'a> {
    pub shard: &'a mut Shard,
    pub catalog: &'a Snapshot,
    pub config: &'a Config,
    /// The session's own, once it has opened one.
    pub vhost: Option<&'a Vhost>,
    /// Whether it has published yet. It may always do so once, so that it cannot be starved.
    has_published: bool,
}

impl<'a> Context<'a> {
    fn new(shard: &'a mut Shard, catalog: &'a Snapshot, config: &'a Config) -> Self {
        Self { shard, catalog, config, vhost: None, has_published: false }
    }

    /// Precedes a publish, which has to wait if the session has had its share of the turn.
    #[inline]
    fn check_share(&mut self) -> Result<(), Pause> {
        let has_had_it =
            std::mem::replace(&mut self.has_published, true) && !self.shard.has_budget();
        if has_had_it { Err(Pause::Yield) } else { Ok(()) }
    }

    #[inline]
    pub fn vhost(&self) -> Result<&'a Vhost, Fault> {
        self.vhost.ok_or_else(|| Fault::new(ReplyCode::ConnectionForced, "the vhost was deleted"))
    }
}

/// What is left after a session has filled an [`Output`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filled {
    More,
    Done,
    /// These were its last bytes. Close the sending half after them.
    Over,
}
