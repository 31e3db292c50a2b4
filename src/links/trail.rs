//! The messages that a shovel has read from a stream on one connection.
//!
//! AMQP does not tell one stream from another of the same name. So a shovel that comes back reads
//! its last message again, and knows its stream by that.

use std::collections::VecDeque;

use crc32fast::Hasher;
use serde::{Deserialize, Serialize};

use super::bookmark::Place;
use crate::amqp::Properties;
use crate::amqp::client::Content;
use crate::catalog::STREAM_OFFSET;

pub const LOST_PLACE: &str =
    "the stream no longer has the last message that was moved, and will be read from its start";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub offset: u64,
    /// Of the parts that no broker rewrites: the routing key, id, timestamp and body.
    checksum: u32,
}

#[derive(Default)]
pub struct Trail {
    /// The messages in flight, which a filter or retention may have put gaps between.
    marks: VecDeque<Mark>,
    /// How many messages came before those, and the last of them.
    passed: u64,
    last: Option<Mark>,
    /// Whether that is from an earlier connection, and has yet to come again.
    is_seeking: bool,
    /// Whether the stream has too few messages to be sure that it reaches so far.
    may_be_short: bool,
    /// Whether the place means nothing in the stream that now has the name.
    pub is_void: bool,
}

impl Trail {
    pub fn after(last: Mark, stream_length: u64) -> Self {
        let may_be_short = stream_length <= last.offset;
        Self { last: Some(last), is_seeking: true, may_be_short, ..Self::default() }
    }

    /// Whether the message that comes now is to be compared, and not forwarded.
    pub fn is_seeking(&self) -> bool {
        self.is_seeking
    }

    /// Whether it seeks, and has no sign yet that anything will come.
    pub fn is_unanswered(&self) -> bool {
        self.is_seeking && self.may_be_short && self.marks.is_empty()
    }

    /// Returns whether the message has an offset, as all from a stream do.
    pub fn begin(&mut self, content: &Content<'_>) -> bool {
        let properties = Properties::try_parse(content.properties).unwrap_or_default();
        let offset = properties.headers.and_then(|it| it.get(STREAM_OFFSET.as_bytes())?.as_i64());
        let Some(Ok(offset)) = offset.map(u64::try_from) else { return false };
        self.marks.push_back(Mark { offset, checksum: 0 });
        self.extend(content.routing_key);
        self.extend(properties.message_id.unwrap_or_default());
        self.extend(&properties.timestamp.unwrap_or(0).to_be_bytes());
        true
    }

    /// Takes a piece of the message that has begun.
    pub fn extend(&mut self, piece: &[u8]) {
        let Some(mark) = self.marks.back_mut() else { return };
        let mut hasher = Hasher::new_with_initial(mark.checksum);
        hasher.update(piece);
        mark.checksum = hasher.finalize();
    }

    /// Ends the message that was to be compared. Returns whether it is the one that was sought.
    pub fn end_seeking(&mut self) -> bool {
        self.is_seeking = false;
        self.is_void = self.marks.pop_back() != self.last;
        !self.is_void
    }

    /// Where to go on, given that the first `settled` messages are at the destination.
    pub fn advance(&mut self, settled: u64) -> Option<Place> {
        let count = (settled - std::mem::replace(&mut self.passed, settled)) as usize;
        self.last = self.marks.drain(..count.min(self.marks.len())).next_back().or(self.last);
        match self.last {
            _ if self.is_void => Some(Place::Offset(0)),
            Some(last) => Some(Place::After(last)),
            None => self.marks.front().map(|first| Place::Offset(first.offset)),
        }
    }
}
