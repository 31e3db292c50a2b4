//! The client's side of a connection, with no socket and no clock.
//!
//! [`Client`] does what is the same for every use: the handshake, framing, heartbeats and the
//! replies to a close. Its owner moves the bytes, and sends methods by encoding them into the same
//! output.

mod alike;
mod endpoint;
mod inbound;
pub mod requests;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub use alike::Alike;
pub use endpoint::{Endpoint, InvalidUrl};
pub use inbound::{Content, Origin};

use super::{FRAME_MIN, Fault, HEARTBEAT, Method, PROTOCOL_HEADER, ReplyCode, TableBuf, Value};
use inbound::Inbound;

/// What a [`Client`] reports to.
pub trait Handler {
    /// The bytes on their way to the broker, which must end on a frame boundary.
    fn output(&mut self) -> &mut Vec<u8>;

    /// A method without content. Those of the handshake and of a close are already answered.
    fn method(&mut self, channel: u16, method: Method<'_>);

    /// The piece of a message's body that starts at `offset`. Pieces come in order, and only that
    /// of an empty body is empty. Those of different channels may alternate.
    fn content(&mut self, content: &Content<'_>, offset: u64, piece: &[u8]);

    /// Offers a faster way to take the deliveries that follow `first`, which was just reported.
    /// Those that are not taken from the iterator are reported as usual.
    #[inline]
    fn alike(&mut self, _first: &Content<'_>, _more: &mut Alike<'_>) {}
}

/// Why a connection is over.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClientError {
    #[error("the broker closed the connection: {code} {}", text.escape_debug())]
    Closed { code: u16, text: String },
    #[error("the broker broke the protocol: {0}")]
    Protocol(Fault),
    #[error("the broker does not offer the {0} login mechanism")]
    NoMechanism(&'static str),
    #[error("the broker sent nothing for two heartbeat intervals")]
    Silent,
}

/// Not `#[from]`, which would make it a source too, and have it printed twice.
impl From<Fault> for ClientError {
    fn from(fault: Fault) -> Self {
        Self::Protocol(fault)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    AwaitingStart,
    AwaitingTune,
    AwaitingOpenOk,
    Open,
    Closing,
    Closed,
}

#[derive(Debug)]
pub struct Client {
    endpoint: Arc<Endpoint>,
    /// What the broker's operators see it as.
    pub name: Option<String>,
    /// `PLAIN`, or `EXTERNAL` to log in by a certificate.
    pub mechanism: &'static str,
    state: State,
    frame_max: u32,
    channel_max: u16,
    heartbeat: Duration,
    inbound: Inbound,
    /// Whether anything arrived since the last tick.
    heard: bool,
    last_heard: Duration,
    next_heartbeat: Duration,
}

impl Client {
    /// Starts the handshake on a new stream.
    pub fn new(endpoint: Arc<Endpoint>, output: &mut Vec<u8>) -> Self {
        output.extend_from_slice(&PROTOCOL_HEADER);
        Self {
            name: None,
            mechanism: "PLAIN",
            state: State::AwaitingStart,
            frame_max: endpoint.frame_max,
            channel_max: 0,
            heartbeat: Duration::ZERO,
            inbound: Inbound::default(),
            heard: true,
            last_heard: Duration::ZERO,
            next_heartbeat: Duration::ZERO,
            endpoint,
        }
    }

    /// Whether channels may be used.
    pub fn is_open(&self) -> bool {
        self.state == State::Open
    }

    /// Whether a close, by either side, is complete.
    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    /// As negotiated, once the connection is open.
    pub fn frame_max(&self) -> u32 {
        self.frame_max
    }

    /// The highest channel number, once the connection is open.
    pub fn channel_max(&self) -> u16 {
        self.channel_max
    }

    /// Asks to close. What the broker sent before it saw this is still reported.
    pub fn close(&mut self, output: &mut Vec<u8>) {
        if self.is_open() {
            self.state = State::Closing;
            let reply_code = ReplyCode::Success.code();
            Method::ConnectionClose { reply_code, reply_text: b"", class_id: 0, method_id: 0 }
                .encode(0, output);
        }
    }

    /// For an owner that is not reading, and so cannot tell whether the broker is silent.
    pub fn excuse_silence(&mut self) {
        self.heard = true;
    }

    /// Sends and checks heartbeats. Call it at least twice per interval, with a monotonic time.
    pub fn tick(&mut self, now: Duration, output: &mut Vec<u8>) -> Result<(), ClientError> {
        if self.heartbeat.is_zero() || self.is_closed() {
            return Ok(());
        }
        if std::mem::take(&mut self.heard) {
            self.last_heard = now;
        } else if now.saturating_sub(self.last_heard) > 2 * self.heartbeat {
            return Err(ClientError::Silent);
        }
        if now >= self.next_heartbeat {
            self.next_heartbeat = now + self.heartbeat / 2;
            output.extend_from_slice(&HEARTBEAT);
        }
        Ok(())
    }

    /// Does the client's own part for a method.
    fn answer(&mut self, method: Method<'_>, output: &mut Vec<u8>) -> Result<(), ClientError> {
        match (self.state, method) {
            (_, Method::ConnectionClose { reply_code, reply_text, .. }) => {
                self.state = State::Closed;
                Method::ConnectionCloseOk {}.encode(0, output);
                let text = String::from_utf8_lossy(reply_text).into();
                return Err(ClientError::Closed { code: reply_code, text });
            }
            (State::AwaitingStart, Method::ConnectionStart { mechanisms, .. }) => {
                if !mechanisms
                    .split(|&byte| byte == b' ')
                    .any(|name| name == self.mechanism.as_bytes())
                {
                    return Err(ClientError::NoMechanism(self.mechanism));
                }
                self.log_in(output);
            }
            (State::AwaitingTune, Method::ConnectionTune { channel_max, frame_max, heartbeat }) => {
                self.tune(channel_max, frame_max, heartbeat, output)?;
            }
            (State::AwaitingOpenOk, Method::ConnectionOpenOk {}) => self.state = State::Open,
            (State::Closing, Method::ConnectionCloseOk {}) => self.state = State::Closed,
            (State::Open | State::Closing, _) => {}
            _ => {
                let text = format!("{} on a connection that is not open", method.name());
                return Err(Fault::new(ReplyCode::CommandInvalid, text).into());
            }
        }
        Ok(())
    }

    fn log_in(&mut self, output: &mut Vec<u8>) {
        let capabilities = [
            "authentication_failure_close",
            "basic.nack",
            "connection.blocked",
            "consumer_cancel_notify",
            "publisher_confirms",
        ];
        let capabilities = TableBuf::from_iter(capabilities.map(|name| (name, Value::Bool(true))));
        let mut properties = TableBuf::new()
            .with("product", "shardmq".into())
            .with("version", env!("CARGO_PKG_VERSION").into())
            .with("capabilities", Value::Table(capabilities.as_table()));
        if let Some(name) = &self.name {
            properties.push("connection_name", name.as_str().into());
        }
        let client_properties = properties.as_table();
        let response = match self.mechanism {
            "PLAIN" => format!("\0{}\0{}", self.endpoint.user, self.endpoint.password),
            _ => String::new(),
        };
        let (mechanism, response, locale) =
            (self.mechanism.as_bytes(), response.as_bytes(), b"en_US");
        Method::ConnectionStartOk { client_properties, mechanism, response, locale }
            .encode(0, output);
        self.state = State::AwaitingTune;
    }

    /// In the broker's proposal, a limit of zero is no limit.
    fn tune(
        &mut self,
        channel_max: u16,
        frame_max: u32,
        heartbeat: u16,
        output: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        if (1..FRAME_MIN).contains(&frame_max) {
            let text = format!("frame_max {frame_max} is below the minimum of {FRAME_MIN}");
            return Err(Fault::new(ReplyCode::SyntaxError, text));
        }
        if frame_max != 0 {
            self.frame_max = self.frame_max.min(frame_max);
        }
        self.channel_max = if channel_max == 0 { u16::MAX } else { channel_max };
        let heartbeat = self.endpoint.heartbeat.unwrap_or(heartbeat);
        self.heartbeat = Duration::from_secs(heartbeat.into());
        let Self { channel_max, frame_max, .. } = *self;
        Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }.encode(0, output);
        Method::ConnectionOpen { virtual_host: self.endpoint.vhost.as_bytes() }.encode(0, output);
        self.state = State::AwaitingOpenOk;
        Ok(())
    }
}
