//! The client's side of a WebSocket, as a stream of bytes. Where messages end does not matter.

use std::io::{self, Cursor, IoSlice};

use anyhow::{Result, ensure};
use tungstenite::handshake::client::{Response, generate_key};
use tungstenite::handshake::derive_accept_key;
use tungstenite::handshake::machine::TryParse;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use crate::{Protocol, Url};

const LONGEST_HEADER: usize = 14;

#[derive(Default)]
pub struct WebSocket {
    /// Frames that the layer below has not taken.
    pub unsent: Cursor<Vec<u8>>,
    /// The start of a frame's header that a read cut short.
    header: Vec<u8>,
    /// Of the frame that is being read: the bytes to come, and what it is unless it holds data.
    left: u64,
    control: Option<Control>,
    ping: Vec<u8>,
}

/// The request to upgrade, and its key.
pub fn request(url: &Url) -> (String, String) {
    let subprotocol = match url.protocol {
        Protocol::Amqp => "amqp",
        Protocol::Mqtt => "mqtt",
        Protocol::Stomp => "v12.stomp",
    };
    let (key, host, port) = (generate_key(), &url.endpoint.host, url.endpoint.port);
    let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
    let request = format!(
        "GET /ws HTTP/1.1\r\nHost: {host}:{port}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {key}\r\n\
         Sec-WebSocket-Protocol: {subprotocol}\r\n\r\n"
    );
    (request, key)
}

/// Whether the answer is whole. The client speaks first in each protocol, so nothing follows it.
pub fn is_accepted(answer: &[u8], key: &str) -> Result<bool> {
    let Some((_, response)) = Response::try_parse(answer)? else { return Ok(false) };
    ensure!(response.status() == 101, "the broker answered {}", response.status());
    let proof = response.headers().get("sec-websocket-accept");
    ensure!(proof.is_some_and(|it| *it == derive_accept_key(key.as_bytes())), "a wrong key");
    Ok(true)
}

impl WebSocket {
    /// Queues one binary frame, and returns the length of its payload.
    pub fn frame(&mut self, slices: &[IoSlice<'_>]) -> usize {
        write_frame(OpCode::Data(Data::Binary), slices, self.unsent.get_mut())
    }

    /// Moves the data of the frames in `bytes` to its start, and returns its length.
    pub fn unframe(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let (mut at, mut kept) = (0, 0);
        while at < bytes.len() {
            if self.left == 0 {
                let Some(len) = self.read_header(&bytes[at..])? else { break };
                at += len;
            }
            let len = self.left.min((bytes.len() - at) as u64) as usize;
            self.left -= len as u64;
            match self.control {
                None => {
                    bytes.copy_within(at..at + len, kept);
                    kept += len;
                }
                Some(Control::Ping) => self.take_ping(&bytes[at..][..len]),
                // The end of the stream follows a close.
                Some(_) => {}
            }
            at += len;
        }
        Ok(kept)
    }

    /// Returns how many of these bytes complete a header.
    fn read_header(&mut self, bytes: &[u8]) -> io::Result<Option<usize>> {
        let held = self.header.len();
        self.header.extend_from_slice(&bytes[..bytes.len().min(LONGEST_HEADER)]);
        let mut cursor = Cursor::new(&self.header);
        let Some((header, len)) = FrameHeader::parse(&mut cursor).map_err(io::Error::other)? else {
            return Ok(None);
        };
        let used = cursor.position() as usize - held;
        self.header.clear();
        self.left = len;
        self.control = match header.opcode {
            OpCode::Control(control) => Some(control),
            OpCode::Data(_) => None,
        };
        Ok(Some(used))
    }

    fn take_ping(&mut self, piece: &[u8]) {
        self.ping.extend_from_slice(piece);
        if self.left == 0 {
            let (pong, payload) = (OpCode::Control(Control::Pong), std::mem::take(&mut self.ping));
            write_frame(pong, &[IoSlice::new(&payload)], self.unsent.get_mut());
        }
    }
}

fn write_frame(opcode: OpCode, slices: &[IoSlice<'_>], output: &mut Vec<u8>) -> usize {
    let len = slices.iter().map(|slice| slice.len()).sum();
    let mask = fastrand::u32(..);
    let header = FrameHeader { opcode, mask: Some(mask.to_ne_bytes()), ..FrameHeader::default() };
    header.format(len as u64, output).expect("a vector takes every write");
    let start = output.len();
    slices.iter().for_each(|slice| output.extend_from_slice(slice));
    let (words, rest) = output[start..].as_chunks_mut();
    words.iter_mut().for_each(|word| *word = (u32::from_ne_bytes(*word) ^ mask).to_ne_bytes());
    rest.iter_mut().zip(mask.to_ne_bytes()).for_each(|(byte, mask)| *byte ^= mask);
    len
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_cut_anywhere_give_their_data_and_a_ping_is_answered() {
        let long = [&[0x82, 126, 1, 0][..], &[7; 256]].concat();
        let wire = [&b"\x02\x02ab\x89\x01p\x80\x00\x81\x01c"[..], &long].concat();
        for step in 1..wire.len() {
            let (mut socket, mut data) = (WebSocket::default(), Vec::new());
            for piece in wire.clone().chunks_mut(step) {
                let len = socket.unframe(piece).unwrap();
                data.extend_from_slice(&piece[..len]);
            }
            assert_eq!(data, [&b"abc"[..], &[7; 256]].concat());
            let &[0x8A, 0x81, mask, _, _, _, payload] = &socket.unsent.get_ref()[..] else {
                panic!("no pong");
            };
            assert_eq!(payload ^ mask, b'p');
        }
    }
}
