//! Frames, and the content header and body frames that carry a message.

use super::wire::{Decoded, Reader, Writer};
use super::{Fault, ReplyCode};

pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x00\x09\x01";
pub const FRAME_END: u8 = 0xCE;
pub const FRAME_HEADER_BYTES: usize = 7;
/// The header and the end marker.
pub const FRAME_OVERHEAD: usize = 8;
/// The least `frame_max` that peers may agree on.
pub const FRAME_MIN: u32 = 4096;
pub const HEARTBEAT: [u8; 8] = [FrameKind::Heartbeat as u8, 0, 0, 0, 0, 0, 0, FRAME_END];
/// The only class that has content.
pub const BASIC_CLASS: u16 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameHeader {
    pub kind: FrameKind,
    pub channel: u16,
    /// The length of the payload.
    pub size: u32,
}

impl FrameHeader {
    /// Reads the header at the start of `bytes`, or `None` until all of it is there.
    ///
    /// Like RabbitMQ, this lets the payload alone reach `frame_max`, because some clients leave the
    /// overhead out of their sums. A `frame_max` of zero is no limit.
    #[inline]
    pub fn parse(bytes: &[u8], frame_max: u32) -> Result<Option<Self>, Fault> {
        let Some(&[kind, c0, c1, s0, s1, s2, s3]) = bytes.first_chunk() else {
            return Ok(None);
        };
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(unknown_kind(other)),
        };
        let size = u32::from_be_bytes([s0, s1, s2, s3]);
        if size > size_limit(frame_max) {
            return Err(too_large(size, frame_max));
        }
        Ok(Some(Self { kind, channel: u16::from_be_bytes([c0, c1]), size }))
    }

    #[inline]
    pub fn encode(&self) -> [u8; FRAME_HEADER_BYTES] {
        let [c0, c1] = self.channel.to_be_bytes();
        let [s0, s1, s2, s3] = self.size.to_be_bytes();
        [self.kind as u8, c0, c1, s0, s1, s2, s3]
    }

    /// The length of the whole frame.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.size as usize + FRAME_OVERHEAD
    }

    /// Checks the byte that follows the payload.
    #[inline]
    pub fn check_end(&self, end: u8) -> Result<(), Fault> {
        if end == FRAME_END { Ok(()) } else { Err(bad_end(self.kind, end)) }
    }
}

#[inline(always)]
fn size_limit(frame_max: u32) -> u32 {
    if frame_max == 0 { u32::MAX } else { frame_max }
}

#[cold]
fn unknown_kind(kind: u8) -> Fault {
    Fault::new(ReplyCode::FrameError, format!("type {kind}: unknown_frame"))
}

#[cold]
fn too_large(size: u32, frame_max: u32) -> Fault {
    let text = format!("frame_too_large: {size} bytes, and frame_max is {frame_max}");
    Fault::new(ReplyCode::FrameError, text)
}

#[cold]
fn bad_end(kind: FrameKind, end: u8) -> Fault {
    let text = format!("type {}: invalid_frame_end_marker {end}", kind as u8);
    Fault::new(ReplyCode::FrameError, text)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Reads the frame at the start of `bytes`, or `None` until all of it is there.
    #[inline]
    pub fn parse(bytes: &'a [u8], frame_max: u32) -> Result<Option<Self>, Fault> {
        let Some(header) = FrameHeader::parse(bytes, frame_max)? else {
            return Ok(None);
        };
        let Some([payload @ .., end]) = bytes.get(FRAME_HEADER_BYTES..header.wire_len()) else {
            return Ok(None);
        };
        header.check_end(*end)?;
        Ok(Some(Self { kind: header.kind, channel: header.channel, payload }))
    }

    /// Splits off the frame at the start of `bytes` if it is of this kind, whole and sound.
    ///
    /// This is for loops that run once per message: with no error to build, it compiles to a few
    /// comparisons. On `None`, [`parse`](Self::parse) says why. A `frame_max` of zero is no limit.
    #[inline(always)]
    pub fn split(bytes: &'a [u8], kind: FrameKind, frame_max: u32) -> Option<(Self, &'a [u8])> {
        let (header, rest) = bytes.split_first_chunk::<FRAME_HEADER_BYTES>()?;
        let size = u32::from_be_bytes(*header.last_chunk()?);
        if header[0] != kind as u8 || size > size_limit(frame_max) {
            return None;
        }
        let (payload, [FRAME_END, rest @ ..]) = rest.split_at_checked(size as usize)? else {
            return None;
        };
        let channel = u16::from_be_bytes(*header[1..].first_chunk()?);
        Some((Self { kind, channel, payload }, rest))
    }

    #[inline]
    pub fn wire_len(&self) -> usize {
        self.payload.len() + FRAME_OVERHEAD
    }
}

/// Appends a frame whose payload is whatever `payload` appends.
#[inline]
pub fn write_frame(
    out: &mut Vec<u8>,
    kind: FrameKind,
    channel: u16,
    payload: impl FnOnce(&mut Vec<u8>),
) {
    out.extend_from_slice(&FrameHeader { kind, channel, size: 0 }.encode());
    let start = out.len();
    payload(out);
    let size = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
    out.push(FRAME_END);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub class: u16,
    pub body_size: u64,
    /// Flags and values, not yet validated: see [`Properties::parse`](super::Properties::parse).
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    #[inline]
    pub fn decode(payload: &'a [u8]) -> Result<Self, Fault> {
        Self::read(Reader::new(payload)).map_err(|why| why.fault("a content header"))
    }

    /// Like [`decode`](Self::decode) without the error, to go with [`Frame::split`].
    #[inline(always)]
    pub fn try_decode(payload: &'a [u8]) -> Option<Self> {
        Self::read(Reader::new(payload)).ok()
    }

    #[inline(always)]
    fn read(mut reader: Reader<'a>) -> Decoded<Self> {
        let class = reader.short()?;
        let _weight = reader.short()?;
        Ok(Self { class, body_size: reader.longlong()?, properties: reader.rest() })
    }

    /// Appends it as a whole frame.
    #[inline]
    pub fn encode(&self, channel: u16, out: &mut Vec<u8>) {
        write_frame(out, FrameKind::Header, channel, |out| {
            let mut writer = Writer::new(out);
            writer.short(self.class);
            writer.short(0);
            writer.longlong(self.body_size);
            writer.raw(self.properties);
        });
    }
}

/// How much of a body one frame may carry.
#[inline]
pub fn body_frame_capacity(frame_max: u32) -> usize {
    (size_limit(frame_max) as usize).saturating_sub(FRAME_OVERHEAD).max(1)
}

/// Appends the header and body frames of a message. `properties` includes the flags.
pub fn write_content(
    out: &mut Vec<u8>,
    channel: u16,
    properties: &[u8],
    body: &[u8],
    frame_max: u32,
) {
    let header = ContentHeader { class: BASIC_CLASS, body_size: body.len() as u64, properties };
    header.encode(channel, out);
    for piece in body.chunks(body_frame_capacity(frame_max)) {
        write_frame(out, FrameKind::Body, channel, |out| out.extend_from_slice(piece));
    }
}
