//! Unmasking a client's frames wherever the reads divide them, and framing what goes back.

use std::io::Cursor;
use std::net::SocketAddr;

use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

use super::{State, WebSocket};

const MOST_HEADER_BYTES: usize = 14;
const MOST_CONTROL_BYTES: u64 = 125;

/// What is still to come of a frame.
pub(super) struct Payload {
    opcode: OpCode,
    left: u64,
    /// Turned so that its first byte is for the next one.
    mask: [u8; 4],
}

/// Part of what a protocol has to send.
pub struct Packet<'a> {
    pub bytes: &'a [u8],
    /// Whether the message ends with it.
    pub is_whole: bool,
    /// It then goes as text, if it is a whole message of UTF-8.
    pub may_be_text: bool,
}

type Violation = (CloseCode, &'static str);

impl Payload {
    fn unmask(&mut self, input: &mut &[u8], to: &mut Vec<u8>) {
        let (piece, rest) = input.split_at(self.left.min(input.len() as u64) as usize);
        let start = to.len();
        to.extend_from_slice(piece);
        let (words, tail) = to[start..].as_chunks_mut::<4>();
        let mask = u32::from_ne_bytes(self.mask);
        words.iter_mut().for_each(|word| *word = (u32::from_ne_bytes(*word) ^ mask).to_ne_bytes());
        tail.iter_mut().zip(self.mask).for_each(|(byte, mask)| *byte ^= mask);
        self.mask.rotate_left(tail.len());
        (*input, self.left) = (rest, self.left - piece.len() as u64);
    }
}

fn frame(opcode: OpCode, is_final: bool, payload: &[u8], mut send: impl FnMut(&[u8])) {
    let header = FrameHeader { is_final, opcode, ..FrameHeader::default() };
    let (mut bytes, len) = ([0; MOST_HEADER_BYTES], payload.len() as u64);
    header.format(len, &mut &mut bytes[..]).expect("a header fits");
    send(&bytes[..header.len(len)]);
    send(payload);
}

impl WebSocket {
    /// Returns the payload of the messages in `input`, up to a close or a violation.
    pub fn read(&mut self, mut input: &[u8], peer: SocketAddr) -> Vec<u8> {
        let mut data = Vec::with_capacity(input.len());
        while self.state == State::Open && !input.is_empty() {
            if let Err((code, reason)) = self.read_frame(&mut input, &mut data) {
                tracing::warn!(%peer, reason, "closed a WebSocket");
                self.state = State::Closing(code);
            }
        }
        data
    }

    fn read_frame(&mut self, input: &mut &[u8], data: &mut Vec<u8>) -> Result<(), Violation> {
        if self.payload.is_none() {
            self.payload = self.read_header(input)?;
        }
        let Some(payload) = &mut self.payload else { return Ok(()) };
        let is_data = matches!(payload.opcode, OpCode::Data(_));
        payload.unmask(input, if is_data { data } else { &mut self.partial });
        match self.payload.take_if(|payload| payload.left == 0).map(|payload| payload.opcode) {
            Some(OpCode::Control(control)) => self.control(control),
            _ => Ok(()),
        }
    }

    fn read_header(&mut self, input: &mut &[u8]) -> Result<Option<Payload>, Violation> {
        let earlier = self.partial.len();
        self.partial.extend_from_slice(&input[..input.len().min(MOST_HEADER_BYTES)]);
        let mut cursor = Cursor::new(&self.partial);
        let parsed = FrameHeader::parse(&mut cursor);
        let violation = |reason| Err((CloseCode::Protocol, reason));
        let Some((header, left)) = parsed.or(Err((CloseCode::Protocol, "an unknown opcode")))?
        else {
            *input = &[];
            return Ok(None);
        };
        *input = &input[cursor.position() as usize - earlier..];
        self.partial.clear();
        let Some(mask) = header.mask else { return violation("a frame is not masked") };
        match header.opcode {
            _ if header.rsv1 || header.rsv2 || header.rsv3 => {
                return violation("a reserved bit is set");
            }
            OpCode::Control(_) if !header.is_final || left > MOST_CONTROL_BYTES => {
                return violation("a control frame is fragmented or too long");
            }
            OpCode::Control(_) => {}
            OpCode::Data(Data::Text) if self.refuses_text => {
                return Err((CloseCode::Unsupported, "this protocol needs binary messages"));
            }
            OpCode::Data(kind) if (kind == Data::Continue) != self.reads_fragments => {
                return violation("a fragment is out of place");
            }
            OpCode::Data(_) => self.reads_fragments = !header.is_final,
        }
        Ok(Some(Payload { opcode: header.opcode, left, mask }))
    }

    fn control(&mut self, control: Control) -> Result<(), Violation> {
        let payload = std::mem::take(&mut self.partial);
        match (control, payload.first_chunk()) {
            (Control::Ping, _) => self.ping = Some(payload),
            (Control::Close, _) if payload.is_empty() => {
                self.state = State::Closing(CloseCode::Normal)
            }
            (Control::Close, code) => {
                let code = code.map(|code| CloseCode::from(u16::from_be_bytes(*code)));
                let invalid = (CloseCode::Protocol, "an invalid close code");
                self.state = State::Closing(code.filter(|code| code.is_allowed()).ok_or(invalid)?);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn write(&mut self, packet: Packet<'_>, send: impl FnMut(&[u8])) {
        let Packet { bytes, is_whole, may_be_text } = packet;
        let kind = match std::mem::replace(&mut self.writes_fragments, !is_whole) {
            true => Data::Continue,
            false if may_be_text && is_whole && str::from_utf8(bytes).is_ok() => Data::Text,
            false => Data::Binary,
        };
        frame(OpCode::Data(kind), is_whole, bytes, send);
    }

    /// The answer to the handshake, and a pong.
    pub fn take_replies(&mut self) -> Vec<u8> {
        let mut replies = std::mem::take(&mut self.response);
        if let Some(ping) = self.ping.take() {
            frame(OpCode::Control(Control::Pong), true, &ping, |it| replies.extend_from_slice(it));
        }
        replies
    }

    /// The close frame, if there was a WebSocket.
    pub fn last_words(&self) -> Vec<u8> {
        let code = match self.state {
            State::Upgrading | State::Refused => return Vec::new(),
            State::Open => CloseCode::Normal,
            State::Closing(code) => code,
        };
        let (mut words, code) = (Vec::new(), u16::from(code).to_be_bytes());
        frame(OpCode::Control(Control::Close), true, &code, |it| words.extend_from_slice(it));
        words
    }
}
