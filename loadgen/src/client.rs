//! The protocol of one connection, as far as every protocol has the same life.

use std::time::Duration;

use anyhow::Result;
use shardmq::amqp::client::Client as AmqpClient;

use crate::session::{Session, State};

pub enum Client {
    Amqp(AmqpClient),
    /// MQTT or STOMP.
    Session(Box<Session>),
}

impl Client {
    pub fn is_open(&self) -> bool {
        match self {
            Self::Amqp(client) => client.is_open(),
            Self::Session(session) => session.state == State::Open,
        }
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Self::Amqp(client) => client.is_closed(),
            Self::Session(session) => session.state == State::Closed,
        }
    }

    /// Asks to close. What the broker sent before it saw this is still reported.
    pub fn close(&mut self, output: &mut Vec<u8>) {
        match self {
            Self::Amqp(client) => client.close(output),
            Self::Session(session) => session.close(output),
        }
    }

    pub fn tick(&mut self, now: Duration, output: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Amqp(client) => Ok(client.tick(now, output)?),
            Self::Session(_) => Ok(()),
        }
    }

    pub fn channel_max(&self) -> u16 {
        match self {
            Self::Amqp(client) => client.channel_max(),
            Self::Session(_) => 1,
        }
    }

    pub fn frame_max(&self) -> u32 {
        match self {
            Self::Amqp(client) => client.frame_max(),
            Self::Session(_) => u32::MAX,
        }
    }
}
