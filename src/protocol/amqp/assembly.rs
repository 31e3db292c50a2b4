//! Putting together a message whose frames are several, or are spread over several reads.

use bytes::Bytes;

use super::channels::{AmqpChannel, State};
use super::framing::Stop;
use super::methods::unexpected;
use super::publishing::{PUBLISH, Received};
use super::{Pause, Phase, Session};
use crate::amqp::{
    BASIC_CLASS, ContentHeader, FRAME_MIN, FRAME_OVERHEAD, Fault, FrameHeader, MethodId, ReplyCode,
};
use crate::message::Body;
use crate::protocol::Context;
use crate::protocol::common::check;
use crate::shard::{Charge, Shard};

/// A smaller piece of a body is copied rather than keep its read buffer alive. A full frame is
/// never smaller.
const SHARED_PIECE_BYTES: usize = FRAME_MIN as usize - FRAME_OVERHEAD;

/// A message whose frames did not arrive together.
#[derive(Default)]
pub(super) struct Incoming {
    /// The address and, once the content header is here, the properties.
    head: Vec<u8>,
    address_len: usize,
    mandatory: bool,
    /// It is to be answered with a nack, so its body is not kept.
    refused: bool,
    /// The size of the body, and how much of it no frame has announced yet.
    sizes: Option<(usize, usize)>,
    pieces: Vec<Bytes>,
    copied: Vec<u8>,
    pub charge: Charge,
}

impl Incoming {
    pub fn new(address: &[u8], mandatory: bool, refused: bool) -> Box<Self> {
        let (head, address_len) = (address.to_vec(), address.len());
        Box::new(Self { head, address_len, mandatory, refused, ..Self::default() })
    }

    fn expects(&self) -> &'static str {
        if self.sizes.is_none() { "content header" } else { "content body" }
    }

    /// The fault for a frame that is not the one it expects.
    #[cold]
    pub fn interrupted(&self) -> Stop {
        let (what, class) = (self.expects(), self.sizes.map_or(" for class 60", |_| ""));
        unexpected(format!("expected {what}{class}, got non {what} frame instead"), PUBLISH)
    }

    fn seal_copied(&mut self) {
        if !self.copied.is_empty() {
            self.pieces.push(std::mem::take(&mut self.copied).into());
        }
    }
}

impl AmqpChannel {
    pub fn incoming(&mut self) -> Option<&mut Incoming> {
        match &mut self.state {
            State::Receiving(incoming) => Some(incoming),
            _ => None,
        }
    }
}

impl Session {
    /// The message that a content frame belongs to, or `None` if such frames are being discarded.
    fn content_target(&mut self, number: u16, what: &str) -> Result<Option<&mut Incoming>, Stop> {
        match self.phase {
            Phase::Refusing(_) => return Ok(None),
            _ if self.phase.is_ending() => return Ok(None),
            _ if number == 0 => {
                return Err(unexpected(format!("{what} on channel 0"), MethodId::NONE));
            }
            _ => {}
        }
        match self.channels.get_mut(number).map(|channel| &mut channel.state) {
            Some(State::Waiting(_) | State::Batching(_)) => Err(Stop::Pause(Pause::Channel)),
            Some(State::AwaitCloseOk) => Ok(None),
            Some(State::Receiving(incoming)) => {
                if incoming.expects() == what {
                    return Ok(Some(incoming));
                }
                Err(incoming.interrupted())
            }
            None | Some(State::Closed | State::Ready) => {
                let text = "expected method frame, got non method frame instead";
                Err(unexpected(text.into(), MethodId::NONE))
            }
        }
    }

    pub(super) fn content_header(
        &mut self,
        number: u16,
        payload: &[u8],
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        if self.content_target(number, "content header")?.is_none() {
            return Ok(());
        }
        let header = ContentHeader::decode(payload);
        let header = match header
            .and_then(|header| check(&header, self.peer.access(), cx.config).map(|_| header))
        {
            Ok(header) => header,
            Err(fault) => return self.refuse(number, fault, PUBLISH, cx.shard),
        };
        if let Some(incoming) = self.channels.get_mut(number).and_then(AmqpChannel::incoming) {
            incoming.head.extend_from_slice(header.properties);
            incoming.charge.grow(incoming.head.len(), cx.shard.unfinished());
            incoming.sizes = Some((header.body_size as usize, header.body_size as usize));
            if incoming.charge.is_charged() {
                self.refuse_if_overdrawn(number, cx)?;
            }
        }
        self.end_body_frame(number, cx)
    }

    pub(super) fn begin_body(&mut self, header: FrameHeader) -> Result<(), Stop> {
        let target = self.content_target(header.channel, "content body")?;
        let Some((size, unannounced)) = target.and_then(|incoming| incoming.sizes.as_mut()) else {
            return Ok(());
        };
        *unannounced = unannounced.checked_sub(header.size as usize).ok_or_else(|| {
            let text = format!("the body is longer than the {size} bytes that its header declared");
            Stop::fault(Fault::new(ReplyCode::FrameError, text), PUBLISH)
        })?;
        Ok(())
    }

    pub(super) fn body_piece(&mut self, number: u16, piece: Bytes, shard: &Shard) {
        let incoming = self.channels.get_mut(number).and_then(AmqpChannel::incoming);
        let Some(incoming) = incoming.filter(|incoming| !incoming.refused) else { return };
        incoming.charge.grow(piece.len(), shard.unfinished());
        if piece.len() < SHARED_PIECE_BYTES {
            incoming.copied.extend_from_slice(&piece);
        } else {
            incoming.seal_copied();
            incoming.pieces.push(piece);
        }
    }

    /// Publishes the channel's message if all of it is here.
    pub(super) fn end_body_frame(&mut self, number: u16, cx: &mut Context<'_>) -> Result<(), Stop> {
        let Some(channel) = self.channels.get_mut(number) else { return Ok(()) };
        let Some((len, 0)) = channel.incoming().and_then(|incoming| incoming.sizes) else {
            return Ok(());
        };
        let State::Receiving(mut incoming) = std::mem::replace(&mut channel.state, State::Ready)
        else {
            return Ok(());
        };
        self.admission.end_message();
        if incoming.refused {
            channel.core.refuse_publish(cx.shard);
            self.note_activity(number);
            return Ok(());
        }
        let body = if incoming.pieces.is_empty() && len < SHARED_PIECE_BYTES {
            Body::Whole(&incoming.copied)
        } else {
            incoming.seal_copied();
            Body::Pieces { pieces: &incoming.pieces, len }
        };
        let (address, properties) = incoming.head.split_at(incoming.address_len);
        let header = ContentHeader { class: BASIC_CLASS, body_size: len as u64, properties };
        let received =
            Received { address, mandatory: incoming.mandatory, header, body, buffer: None };
        let result = channel.take_message(received, &self.peer, cx);
        self.note_published(number, result, cx.shard)
    }
}
