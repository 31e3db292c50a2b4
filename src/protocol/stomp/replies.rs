//! Receipts and errors, which go out in the order of their frames, once those have taken effect.

use std::borrow::Cow;
use std::collections::VecDeque;

use crate::amqp::Fault;
use crate::protocol::common::{Conversation, Peer};
use crate::protocol::{Output, Pause};
use crate::shard::channel::Item;
use crate::shard::{Channel, Shard};
use crate::stomp::{Frame, FrameWriter, Version};

/// Beyond this much in receipts, the client is not read until it has taken some.
const MOST_AWAITED_BYTES: usize = 1 << 20;
const RECEIPT_OVERHEAD_BYTES: usize = 64;
const MOST_OWED: usize = 1024;

/// An error that is told in STOMP's own words.
pub(super) struct Complaint {
    message: Cow<'static, str>,
    detail: String,
    ends_connection: bool,
}

/// Why a frame has not taken effect.
pub(super) enum Halt {
    Pause(Pause),
    Complaint(Box<Complaint>),
    Fault(Box<Fault>),
}

impl Complaint {
    /// As in RabbitMQ, the connection goes on without the frame.
    #[cold]
    pub fn new(message: &'static str, detail: impl Into<String>) -> Self {
        Self { message: message.into(), detail: detail.into(), ends_connection: false }
    }

    pub fn fatal(self) -> Self {
        Self { ends_connection: true, ..self }
    }

    pub fn log(&self, peer: &Peer) {
        let (peer, reason) = (peer.address, &self.detail);
        tracing::warn!(%peer, error = %self.message, reason, "closed a connection");
    }
}

pub(super) fn complaint(message: &'static str, detail: impl Into<String>) -> Halt {
    Complaint::new(message, detail).into()
}

/// RabbitMQ has one message for all values that it cannot use.
pub(super) fn bad_value(header: &[u8], expected: &str) -> Halt {
    complaint("Processing error", format!("The '{}' header must be {expected}", shown(header)))
}

/// A client's text, as part of an error.
pub(super) fn shown(text: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&text[..text.len().min(1024)])
}

impl From<Pause> for Halt {
    fn from(pause: Pause) -> Self {
        Self::Pause(pause)
    }
}

impl From<Complaint> for Halt {
    fn from(complaint: Complaint) -> Self {
        Self::Complaint(complaint.into())
    }
}

impl From<Fault> for Halt {
    #[cold]
    fn from(fault: Fault) -> Self {
        Self::Fault(fault.into())
    }
}

pub(super) struct Replies {
    pub version: Version,
    /// The receipts of `SEND` frames, each with the number of its publish.
    awaited: VecDeque<(u64, Box<[u8]>)>,
    awaited_bytes: usize,
    /// Counts from the first that asked for a receipt, as the channel's confirms do.
    published: u64,
    /// Frames that go out once all that came before has taken effect.
    owed: Vec<Vec<u8>>,
    /// Whether anything has been settled since the last fence.
    pub unfenced: bool,
    /// The receipt of the frame that a fault would be due to.
    pub blamed: Option<Box<[u8]>>,
}

impl Default for Replies {
    fn default() -> Self {
        Self {
            version: Version::V1_0,
            awaited: VecDeque::new(),
            awaited_bytes: 0,
            published: 0,
            owed: Vec::new(),
            unfenced: false,
            blamed: None,
        }
    }
}

fn write_receipt(id: &[u8], version: Version, out: &mut Vec<u8>) {
    FrameWriter::new("RECEIPT", version, out).header("receipt-id", id).finish(b"");
}

impl Replies {
    pub fn receipt(&self, id: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        write_receipt(id, self.version, &mut bytes);
        bytes
    }

    pub fn receipt_for(&self, frame: Frame<'_>) -> Option<Vec<u8>> {
        frame.header("receipt").map(|id| self.receipt(&id))
    }

    /// `about` is a header that says what it concerns.
    pub fn error(&self, complaint: &Complaint, about: Option<(&str, &[u8])>) -> Vec<u8> {
        let mut bytes = Vec::new();
        let writer = FrameWriter::new("ERROR", self.version, &mut bytes)
            .header("message", &*complaint.message)
            .header("content-type", "text/plain")
            .header("version", Version::ALL);
        let writer = about.into_iter().fold(writer, |writer, it| writer.header(it.0, it.1));
        writer.finish(complaint.detail.as_bytes());
        bytes
    }

    pub fn error_for_receipt(&self, complaint: &Complaint, id: Option<&[u8]>) -> Vec<u8> {
        self.error(complaint, id.map(|id| ("receipt-id", id)))
    }

    pub fn owe(&mut self, reply: Option<Vec<u8>>) {
        self.owed.extend(reply);
    }

    pub fn owe_receipt(&mut self, frame: Frame<'_>) {
        self.owe(self.receipt_for(frame));
    }

    pub fn complain(
        &mut self,
        complaint: &Complaint,
        frame: Frame<'_>,
        talk: &mut Conversation,
        shard: &mut Shard,
    ) -> Result<(), Pause> {
        let error = self.error_for_receipt(complaint, frame.header("receipt").as_deref());
        if complaint.ends_connection {
            self.release(talk, shard)?;
            complaint.log(&talk.peer);
            talk.close(error, shard);
        } else {
            self.owed.push(error);
        }
        Ok(())
    }

    pub fn blame(&mut self, frame: Frame<'_>) {
        self.blamed = frame.header("receipt").map(Box::from);
    }

    pub fn last_words(&self, fault: &Fault) -> Vec<u8> {
        let message = fault.code.name().to_lowercase().into();
        let complaint = Complaint { message, detail: fault.to_string(), ends_connection: true };
        self.error_for_receipt(&complaint, self.blamed.as_deref())
    }

    pub fn are_many(&self) -> bool {
        self.owed.len() >= MOST_OWED
    }

    /// Pauses until every publish is stored, every acknowledgement applied, and no question open.
    pub fn await_effects(
        &mut self,
        talk: &mut Conversation,
        shard: &mut Shard,
    ) -> Result<(), Pause> {
        let channel = &mut talk.channel;
        channel.flush(shard);
        if std::mem::take(&mut self.unfenced) {
            channel.fence(shard);
        }
        if channel.is_quiet() && !channel.is_congested() { Ok(()) } else { Err(Pause::Channel) }
    }

    /// Pauses until what is owed is in the outbox.
    #[inline]
    pub fn release(&mut self, talk: &mut Conversation, shard: &mut Shard) -> Result<(), Pause> {
        if !self.owed.is_empty() {
            self.await_effects(talk, shard)?;
            let owed = std::mem::take(&mut self.owed);
            owed.into_iter().for_each(|reply| talk.channel.push(Item::Bytes(reply)));
        }
        Ok(())
    }

    #[inline]
    pub fn await_room(&self) -> Result<(), Pause> {
        if self.awaited_bytes < MOST_AWAITED_BYTES { Ok(()) } else { Err(Pause::Channel) }
    }

    /// Precedes each publish. Confirms cost nothing until the first that asks for a receipt.
    #[inline]
    pub fn begin_publish(
        &mut self,
        wants_receipt: bool,
        channel: &mut Channel,
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        if wants_receipt && !channel.is_confirming() {
            channel.flush(shard);
            channel.select_confirms()?;
        }
        self.published += u64::from(channel.is_confirming());
        Ok(())
    }

    /// Follows a publish that the channel has taken.
    pub fn await_confirm(&mut self, id: &[u8]) {
        self.awaited_bytes += RECEIPT_OVERHEAD_BYTES + id.len();
        self.awaited.push_back((self.published, id.into()));
    }

    /// Answers the publishes up to `through`. Returns false if `out` had no room for all.
    pub fn write_confirmed(&mut self, through: u64, ok: bool, out: &mut Output) -> bool {
        while out.has_room() {
            let Some((_, id)) = self.awaited.pop_front_if(|it| it.0 <= through) else {
                if self.awaited.is_empty() {
                    self.awaited.shrink_to(256);
                }
                return true;
            };
            self.awaited_bytes -= RECEIPT_OVERHEAD_BYTES + id.len();
            if ok {
                out.encode(|bytes| write_receipt(&id, self.version, bytes));
            } else {
                out.extend(&self.error_for_receipt(&not_stored(), Some(&id)));
            }
            out.end_packet();
        }
        false
    }
}

pub(super) fn not_stored() -> Complaint {
    Complaint::new("Message refused", "A queue is full, or the message could not be stored")
}
