//! The server's end of a WebSocket (RFC 6455), as a stream of bytes, on tungstenite's codecs.
//!
//! A message is passed on as it arrives, so its size needs no limit here: the protocol inside has one.

mod frames;
mod handshake;
#[cfg(test)]
mod tests;

use tungstenite::protocol::frame::coding::CloseCode;

pub use frames::Packet;
use frames::Payload;
pub use handshake::Upgrade;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Upgrading,
    /// The handshake has failed, so there are no frames.
    Refused,
    Open,
    /// Nothing more is read, and this is the code to close with.
    Closing(CloseCode),
}

#[derive(Default)]
pub struct WebSocket {
    state: State,
    /// The start of the request, of a frame's header or of a control frame's payload.
    partial: Vec<u8>,
    payload: Option<Payload>,
    /// Whether a message is unfinished, in each direction.
    reads_fragments: bool,
    writes_fragments: bool,
    refuses_text: bool,
    response: Vec<u8>,
    /// Only the latest ping needs an answer.
    ping: Option<Vec<u8>>,
}

impl WebSocket {
    pub fn is_upgrading(&self) -> bool {
        self.state == State::Upgrading
    }

    /// Whether the peer has closed, or has been refused.
    pub fn is_closing(&self) -> bool {
        matches!(self.state, State::Refused | State::Closing(_))
    }

    /// For a protocol that is carried in binary messages only.
    pub fn refuse_text(&mut self) {
        self.refuses_text = true;
    }

    pub fn has_replies(&self) -> bool {
        !self.response.is_empty() || self.ping.is_some()
    }
}
