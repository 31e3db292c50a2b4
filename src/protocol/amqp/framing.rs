//! Cutting the input into frames, wherever the reads happened to divide it.
//!
//! Whole frames are parsed where they lie. A body frame is passed on piece by piece as it arrives.
//! Only another kind of frame that spans reads is gathered by copying.

use bytes::{Buf, Bytes};

use super::{Pause, Phase, Session};
use crate::amqp::{
    FRAME_HEADER_BYTES, Fault, Frame, FrameHeader, FrameKind, MethodId, PROTOCOL_HEADER,
};
use crate::protocol::Context;

#[derive(Default)]
pub(super) struct Input {
    unread: Bytes,
    /// The start of a frame that `unread` continues.
    partial: Vec<u8>,
    /// A frame that was gathered, and comes before `unread`.
    gathered: Bytes,
    /// The body frame that `unread` continues, and how much of its payload is to come.
    body: Option<(FrameHeader, usize)>,
}

impl Input {
    pub fn receive(&mut self, bytes: Bytes) {
        debug_assert!(self.unread.is_empty());
        self.unread = bytes;
    }

    /// Moves bytes to `partial` until it has `len`. Returns whether it does.
    fn gather(&mut self, len: usize) -> bool {
        let count = len.saturating_sub(self.partial.len()).min(self.unread.len());
        self.partial.extend_from_slice(&self.unread[..count]);
        self.unread.advance(count);
        self.partial.len() >= len
    }
}

/// Why parsing stopped before the end of the input.
pub(super) enum Stop {
    Pause(Pause),
    /// Closes the connection.
    Fault(Box<(Fault, MethodId)>),
    /// Closes it too, and frames can no longer be told apart.
    Garbled(Box<Fault>),
}

impl Stop {
    #[cold]
    pub fn fault(fault: Fault, method: MethodId) -> Self {
        Self::Fault(Box::new((fault, method)))
    }

    #[cold]
    fn garbled(fault: Fault) -> Self {
        Self::Garbled(Box::new(fault))
    }
}

impl Session {
    /// Acts on as much of the input as it can.
    pub(super) fn parse_input(&mut self, cx: &mut Context<'_>) {
        self.pause = None;
        cx.vhost = cx.catalog.vhost(&self.peer.vhost);
        self.review_access(cx);
        while let Err(stop) = self.parse_until_stop(cx) {
            match stop {
                Stop::Pause(pause) => {
                    self.pause = Some(pause);
                    break;
                }
                Stop::Fault(boxed) => self.fail(&boxed.0, boxed.1, true, cx.shard),
                Stop::Garbled(fault) => self.fail(&fault, MethodId::NONE, false, cx.shard),
            }
        }
        if self.input.unread.is_empty() {
            // Even an empty slice would keep the read buffer alive.
            self.input.unread = Bytes::new();
        }
        self.flush_staged(true, cx.shard);
    }

    fn parse_until_stop(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        loop {
            if self.discards_input() {
                self.input = Input::default();
                return Ok(());
            } else if !self.input.gathered.is_empty() {
                let mut frame = std::mem::take(&mut self.input.gathered);
                let result = self.frames(&mut frame, cx);
                self.input.gathered = if frame.is_empty() { Bytes::new() } else { frame };
                result?;
            } else if self.input.unread.is_empty() && self.input.partial.is_empty() {
                return Ok(());
            } else if let Some((header, left)) = self.input.body {
                if self.input.unread.is_empty() {
                    return Ok(());
                }
                self.continue_body(header, left, cx)?;
            } else if matches!(self.phase, Phase::Greeting) {
                if !self.input.gather(PROTOCOL_HEADER.len()) {
                    return Ok(());
                }
                let greeting = std::mem::take(&mut self.input.partial);
                self.greet(&greeting, cx);
            } else {
                if self.input.partial.is_empty() {
                    let mut buffer = std::mem::take(&mut self.input.unread);
                    let result = self.frames(&mut buffer, cx);
                    self.input.unread = buffer;
                    result?;
                }
                if !self.begin_unusual_frame()? {
                    return Ok(());
                }
            }
        }
    }

    /// Handles the whole frames at the start of `buffer`, up to the first body frame that does not
    /// belong to a whole message, and advances past them.
    #[inline]
    fn frames(&mut self, buffer: &mut Bytes, cx: &mut Context<'_>) -> Result<(), Stop> {
        let mut rest = &buffer[..];
        let result = loop {
            let frame = match Frame::parse(rest, self.peer.frame_max) {
                Ok(Some(frame)) if frame.kind != FrameKind::Body => frame,
                Ok(_) => break Ok(()),
                Err(fault) => break Err(Stop::garbled(fault)),
            };
            let mut following = &rest[frame.wire_len()..];
            let result = self.frame(frame, &mut following, buffer, cx);
            if !matches!(result, Err(Stop::Pause(_))) {
                rest = following;
            }
            if result.is_err() {
                break result;
            }
        };
        buffer.advance(buffer.len() - rest.len());
        result
    }

    /// Starts on a body frame, or gathers one of another kind. Returns false if the input ran out.
    fn begin_unusual_frame(&mut self) -> Result<bool, Stop> {
        if !self.input.gather(FRAME_HEADER_BYTES) {
            return Ok(false);
        }
        let header = FrameHeader::parse(&self.input.partial, self.peer.frame_max);
        let Some(header) = header.map_err(Stop::garbled)? else { return Ok(false) };
        if header.kind == FrameKind::Body {
            let result = self.begin_body(header);
            if !matches!(result, Err(Stop::Pause(_))) {
                self.input.partial = Vec::new();
                self.input.body = Some((header, header.size as usize));
            }
            return result.map(|()| true);
        }
        let whole = self.input.gather(header.wire_len());
        if whole {
            self.input.gathered = std::mem::take(&mut self.input.partial).into();
        }
        Ok(whole)
    }

    fn continue_body(
        &mut self,
        header: FrameHeader,
        left: usize,
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        if left == 0 {
            header.check_end(self.input.unread.get_u8()).map_err(Stop::garbled)?;
            self.input.body = None;
            return self.end_body_frame(header.channel, cx);
        }
        self.make_room_for_body(header.channel, cx)?;
        let piece = self.input.unread.split_to(left.min(self.input.unread.len()));
        self.input.body = Some((header, left - piece.len()));
        self.body_piece(header.channel, piece, cx.shard);
        Ok(())
    }
}
