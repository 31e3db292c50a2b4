//! When a connection last heard and spoke, and the time limits on its beginning and its end.

use std::time::Duration;

use super::Peer;
use crate::config::Config;

/// How long a peer gets to read the last words and answer them, and then to hang up.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
const HANG_UP_TIMEOUT: Duration = Duration::from_secs(3);

/// A socket that has taken nothing for this long, though there is something to write, is stalled.
const STALL_TIME: Duration = Duration::from_millis(250);

pub struct Pulse {
    pub last_heard: Duration,
    pub last_spoke: Duration,
    /// When the handshake, or the peer's part in closing, must be over.
    pub deadline: Option<Duration>,
}

impl Pulse {
    pub fn new(now: Duration, config: &Config) -> Self {
        Self { last_heard: now, last_spoke: now, deadline: Some(now + config.handshake_timeout) }
    }

    pub fn await_close(&mut self, now: Duration) {
        self.deadline.get_or_insert(now + CLOSE_TIMEOUT);
    }

    pub fn await_hang_up(&mut self, now: Duration) {
        self.deadline = Some(now + HANG_UP_TIMEOUT);
    }

    pub fn is_past_deadline(&self, closing: bool, peer: &Peer, now: Duration) -> bool {
        let past = self.deadline.is_some_and(|deadline| now >= deadline);
        if past && !closing {
            tracing::info!(peer = %peer.address, "dropped a connection: handshake timed out");
        }
        past
    }

    /// Given that there is something to write.
    pub fn is_stalled(&self, now: Duration) -> bool {
        now > self.last_spoke + STALL_TIME
    }

    /// Whether the peer has said nothing for longer than `limit`. One that is not being read from
    /// cannot be heard, and is excused for as long as it takes what is written to it.
    pub fn is_silent(
        &mut self,
        limit: Duration,
        paused: bool,
        has_output: bool,
        now: Duration,
    ) -> bool {
        if paused && !(has_output && now > self.last_spoke + STALL_TIME.max(limit / 2)) {
            self.last_heard = now;
        }
        now > self.last_heard + limit
    }
}
