//! The client's end of a WebSocket.

use std::io::Cursor;

use tungstenite::protocol::frame::coding::{Control, Data, OpCode};
use tungstenite::protocol::frame::{Frame, FrameHeader};

use super::choices::Choices;
use crate::protocol::Protocol;

#[derive(Default)]
pub struct WebSocket {
    input: Vec<u8>,
    is_upgraded: bool,
}

pub fn request(protocol: Protocol, choices: &mut Choices) -> Vec<u8> {
    let name = match protocol {
        _ if choices.one_in(4) => "other",
        Protocol::Mqtt => "mqtt",
        Protocol::Stomp => "other, v12.stomp",
        _ => "amqp",
    };
    let origin = choices.pick(&["http://localhost:80", "http://[::1]"]);
    format!(
        "GET /ws HTTP/1.1\r\nHost: localhost\r\nOrigin: {origin}\r\nConnection: Upgrade\r\n\
         Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: {name}\r\n\
         Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    )
    .into()
}

fn put_frame(opcode: OpCode, is_final: bool, payload: &[u8], out: &mut Vec<u8>) {
    let header = FrameHeader { is_final, opcode, mask: Some([1, 2, 4, 8]), ..Default::default() };
    Frame::from_payload(header, payload.to_vec().into()).format(out).unwrap();
}

/// A message, perhaps in two fragments with a control frame between them.
pub fn wrap(bytes: &[u8], choices: &mut Choices) -> Vec<u8> {
    let (mut out, binary) = (Vec::new(), OpCode::Data(Data::Binary));
    if !choices.one_in(4) {
        put_frame(binary, true, bytes, &mut out);
        return out;
    }
    let (front, back) = bytes.split_at(choices.below(bytes.len() + 1));
    put_frame(binary, false, front, &mut out);
    let control = choices.pick(&[Control::Ping, Control::Pong, Control::Ping, Control::Close]);
    put_frame(OpCode::Control(control), true, choices.bytes(), &mut out);
    put_frame(OpCode::Data(Data::Continue), true, back, &mut out);
    out
}

impl WebSocket {
    /// Returns the payload of the frames that are now whole.
    pub fn unwrap(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.input.extend(bytes);
        if !self.is_upgraded {
            let Some(end) = memchr::memmem::find(&self.input, b"\r\n\r\n") else { return vec![] };
            assert!(self.input.starts_with(b"HTTP/1.1 101 "), "{}", self.input.escape_ascii());
            self.input.drain(..end + 4);
            self.is_upgraded = true;
        }
        let (mut data, mut rest) = (Vec::new(), &self.input[..]);
        loop {
            let mut cursor = Cursor::new(rest);
            let Some((header, len)) = FrameHeader::parse(&mut cursor).unwrap() else { break };
            let after_header = &rest[cursor.position() as usize..];
            let Some((payload, after)) = after_header.split_at_checked(len as usize) else { break };
            match header.opcode {
                OpCode::Data(Data::Text) => data.extend(str::from_utf8(payload).unwrap().bytes()),
                OpCode::Data(_) => data.extend(payload),
                OpCode::Control(_) => assert!(header.is_final && len <= 125),
            }
            rest = after;
        }
        self.input.drain(..self.input.len() - rest.len());
        data
    }
}
