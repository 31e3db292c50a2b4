//! Turns the broker's bytes, cut anywhere, into methods and messages. A body is never copied.

use super::{Alike, Client, ClientError, Handler, State};
use crate::amqp::{
    ContentHeader, Deliver, FRAME_HEADER_BYTES, Fault, Frame, FrameHeader, FrameKind, Method,
    ReplyCode,
};

/// How a message came to the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin<'a> {
    Consumer { tag: &'a [u8] },
    Get { message_count: u32 },
    Return { reply_code: u16, reply_text: &'a [u8] },
}

/// All of a message but its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Content<'a> {
    pub channel: u16,
    pub origin: Origin<'a>,
    /// Zero for a returned message.
    pub delivery_tag: u64,
    pub redelivered: bool,
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// Encoded, and not validated.
    pub properties: &'a [u8],
    pub body_size: u64,
}

impl<'a> Content<'a> {
    #[inline(always)]
    fn new(channel: u16, origin: Origin<'a>, how: Deliver<'a>, header: ContentHeader<'a>) -> Self {
        let Deliver { delivery_tag, redelivered, exchange, routing_key, .. } = how;
        let ContentHeader { properties, body_size, .. } = header;
        Self {
            channel,
            origin,
            delivery_tag,
            redelivered,
            exchange,
            routing_key,
            properties,
            body_size,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Inbound {
    /// The start of a frame that is not whole yet. Of a body frame, only the header waits here.
    partial: Vec<u8>,
    /// The body frame being passed on, with the size that is left of it.
    streaming: Option<FrameHeader>,
    /// Indexed by channel, as far as the highest that has had a message in parts.
    assemblies: Vec<Assembly>,
}

/// The frames so far of a message that did not arrive in one piece.
#[derive(Debug, Default)]
struct Assembly {
    awaits: Option<FrameKind>,
    method: Vec<u8>,
    header: Vec<u8>,
    offset: u64,
}

impl Assembly {
    fn content(&self, channel: u16) -> Result<Content<'_>, Fault> {
        let (origin, delivery_tag, redelivered, exchange, routing_key) =
            match Method::decode(&self.method)? {
                Method::BasicDeliver {
                    consumer_tag: tag,
                    delivery_tag,
                    redelivered,
                    exchange,
                    routing_key,
                } => (Origin::Consumer { tag }, delivery_tag, redelivered, exchange, routing_key),
                Method::BasicGetOk {
                    delivery_tag: tag,
                    redelivered,
                    exchange,
                    routing_key,
                    message_count,
                } => (Origin::Get { message_count }, tag, redelivered, exchange, routing_key),
                Method::BasicReturn { reply_code, reply_text, exchange, routing_key } => {
                    (Origin::Return { reply_code, reply_text }, 0, false, exchange, routing_key)
                }
                _ => return Err(unexpected(FrameKind::Method, channel)),
            };
        let how = Deliver { consumer_tag: &[], delivery_tag, redelivered, exchange, routing_key };
        Ok(Content::new(channel, origin, how, ContentHeader::decode(&self.header)?))
    }

    fn pass_on(&mut self, channel: u16, piece: &[u8], to: &mut impl Handler) -> Result<(), Fault> {
        let content = self.content(channel)?;
        let end = self.offset + piece.len() as u64;
        if end > content.body_size {
            return Err(Fault::new(ReplyCode::FrameError, "a body is longer than its header said"));
        }
        let complete = end == content.body_size;
        if complete || !piece.is_empty() {
            to.content(&content, self.offset, piece);
        }
        self.offset = end;
        self.awaits = (!complete).then_some(FrameKind::Body);
        Ok(())
    }
}

#[cold]
fn unexpected(kind: FrameKind, channel: u16) -> Fault {
    Fault::new(ReplyCode::UnexpectedFrame, format!("{kind:?} frame on channel {channel}"))
}

/// Splits off a delivery and its body, if it is whole, sound, and has at most one body frame.
#[inline(always)]
fn split_delivery(bytes: &[u8], frame_max: u32) -> Option<(Content<'_>, &[u8], &[u8])> {
    let (method, rest) = Frame::split(bytes, FrameKind::Method, frame_max)?;
    let deliver = Deliver::decode(method.payload)?;
    let channel = method.channel;
    let (header, rest) = Frame::split(rest, FrameKind::Header, frame_max)?;
    if header.channel != channel {
        return None;
    }
    let header = ContentHeader::try_decode(header.payload)?;
    let content =
        Content::new(channel, Origin::Consumer { tag: deliver.consumer_tag }, deliver, header);
    if header.body_size == 0 {
        return Some((content, &[], rest));
    }
    let (body, rest) = Frame::split(rest, FrameKind::Body, frame_max)?;
    let whole = body.channel == channel && body.payload.len() as u64 == header.body_size;
    whole.then_some((content, body.payload, rest))
}

impl Client {
    /// Takes all of `bytes`, and reports what they complete. After an error, the output may hold a
    /// last reply, and the connection is of no more use.
    pub fn receive(&mut self, mut bytes: &[u8], to: &mut impl Handler) -> Result<(), ClientError> {
        self.heard |= !bytes.is_empty();
        while !bytes.is_empty() {
            bytes = if let Some(frame) = self.inbound.streaming {
                self.stream_body(frame, bytes, to)?
            } else if self.inbound.partial.is_empty() {
                let rest = self.take_deliveries(bytes, to);
                self.take_frame(rest, to)?
            } else {
                self.resume_frame(bytes, to)?
            };
        }
        Ok(())
    }

    /// The fast path. It leaves anything unusual, errors included, to `take_frame`.
    #[inline(never)]
    fn take_deliveries<'b>(&self, mut bytes: &'b [u8], to: &mut impl Handler) -> &'b [u8] {
        if !self.is_open() {
            return bytes;
        }
        let (frame_max, assemblies) = (self.frame_max, &self.inbound.assemblies[..]);
        while let Some((content, body, rest)) = split_delivery(bytes, frame_max) {
            let assembly = assemblies.get(usize::from(content.channel));
            if assembly.is_some_and(|assembly| assembly.awaits.is_some()) {
                break;
            }
            to.content(&content, 0, body);
            let first = &bytes[..bytes.len() - rest.len()];
            bytes = rest;
            if let (Origin::Consumer { tag }, false) = (content.origin, body.is_empty()) {
                // The method's id and the consumer tag, with its length, precede the delivery tag.
                let tag_at = FRAME_HEADER_BYTES + 4 + 1 + tag.len();
                let mut alike = Alike::new(first, tag_at, body.len(), rest);
                to.alike(&content, &mut alike);
                bytes = alike.rest;
            }
        }
        bytes
    }

    /// Handles the frame at the start of `bytes`, or keeps what there is of it.
    fn take_frame<'b>(
        &mut self,
        bytes: &'b [u8],
        to: &mut impl Handler,
    ) -> Result<&'b [u8], ClientError> {
        if self.state == State::AwaitingStart && bytes.starts_with(b"AMQP") {
            let text = "it speaks another version of AMQP than 0-9-1";
            return Err(Fault::new(ReplyCode::NotImplemented, text).into());
        }
        let header = FrameHeader::parse(bytes, self.frame_max)?;
        if let Some(header) = header.filter(|header| header.kind == FrameKind::Body) {
            self.inbound.streaming = Some(header);
            return Ok(&bytes[FRAME_HEADER_BYTES..]);
        }
        let Some(frame) = Frame::parse(bytes, self.frame_max)? else {
            self.inbound.partial.extend_from_slice(bytes);
            return Ok(&[]);
        };
        self.handle_frame(frame, to)?;
        Ok(&bytes[frame.wire_len()..])
    }

    /// Adds to a partial frame as far as the end of its header, or failing that its own end.
    fn resume_frame<'b>(
        &mut self,
        bytes: &'b [u8],
        to: &mut impl Handler,
    ) -> Result<&'b [u8], ClientError> {
        let partial = &mut self.inbound.partial;
        let header = FrameHeader::parse(partial, self.frame_max)?;
        let missing = header.map_or(FRAME_HEADER_BYTES, |header| header.wire_len()) - partial.len();
        let (head, rest) = bytes.split_at(missing.min(bytes.len()));
        partial.extend_from_slice(head);
        if head.len() == missing {
            let mut gathered = std::mem::take(partial);
            let header = FrameHeader::parse(&gathered, self.frame_max).ok().flatten();
            let header_only = gathered.len() == FRAME_HEADER_BYTES
                && header.is_some_and(|header| header.kind != FrameKind::Body);
            if !header_only {
                self.take_frame(&gathered, to)?;
                gathered.clear();
            }
            self.inbound.partial = gathered;
        }
        Ok(rest)
    }

    fn stream_body<'b>(
        &mut self,
        frame: FrameHeader,
        bytes: &'b [u8],
        to: &mut impl Handler,
    ) -> Result<&'b [u8], Fault> {
        let (piece, rest) = bytes.split_at(bytes.len().min(frame.size as usize));
        if piece.is_empty() {
            frame.check_end(rest[0])?;
            self.inbound.streaming = None;
            return Ok(&rest[1..]);
        }
        let size = frame.size - piece.len() as u32;
        self.inbound.streaming = Some(FrameHeader { size, ..frame });
        self.awaiting(FrameKind::Body, frame.channel)?.pass_on(frame.channel, piece, to)?;
        Ok(rest)
    }

    fn awaiting(&mut self, kind: FrameKind, channel: u16) -> Result<&mut Assembly, Fault> {
        let assembly = self.inbound.assemblies.get_mut(usize::from(channel));
        assembly.filter(|it| it.awaits == Some(kind)).ok_or_else(|| unexpected(kind, channel))
    }

    fn handle_frame(&mut self, frame: Frame<'_>, to: &mut impl Handler) -> Result<(), ClientError> {
        let Frame { kind, channel, payload } = frame;
        match kind {
            FrameKind::Heartbeat => Ok(()),
            FrameKind::Method => self.handle_method(channel, payload, to),
            FrameKind::Header | FrameKind::Body => {
                let assembly = self.awaiting(FrameKind::Header, channel)?;
                payload.clone_into(&mut assembly.header);
                Ok(assembly.pass_on(channel, &[], to)?)
            }
        }
    }

    fn handle_method(
        &mut self,
        channel: u16,
        payload: &[u8],
        to: &mut impl Handler,
    ) -> Result<(), ClientError> {
        let method = Method::decode(payload)?;
        self.answer(method, to.output())?;
        let (assemblies, index) = (&mut self.inbound.assemblies, usize::from(channel));
        if channel > self.channel_max || assemblies.get(index).is_some_and(|a| a.awaits.is_some()) {
            return Err(unexpected(FrameKind::Method, channel).into());
        }
        if method.has_content() {
            assemblies.resize_with(assemblies.len().max(index + 1), Assembly::default);
            let assembly = &mut assemblies[index];
            payload.clone_into(&mut assembly.method);
            assembly.offset = 0;
            assembly.awaits = Some(FrameKind::Header);
            return Ok(());
        }
        if self.is_open() && matches!(method, Method::ChannelClose { .. }) {
            Method::ChannelCloseOk {}.encode(channel, to.output());
        }
        to.method(channel, method);
        Ok(())
    }
}
