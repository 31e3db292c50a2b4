//! A blocking connection that sends any bytes, and checks the framing of all that it receives.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use shardmq::amqp::{
    ContentHeader, FRAME_END, FRAME_HEADER_BYTES, FrameHeader, FrameKind, Method, PROTOCOL_HEADER,
    TableBuf, Value,
};

use super::PATIENCE;
use super::frames::{self, FRAME_MAX};
use super::tls::Wire;

/// A method, with its content if it has any.
#[derive(Clone, Default)]
pub struct Received {
    pub channel: u16,
    payload: Vec<u8>,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
    body_size: Option<usize>,
}

/// A close from the broker. Channel 0 stands for the connection.
#[derive(Debug, PartialEq, Eq)]
pub struct Closed {
    pub channel: u16,
    pub code: u16,
    pub text: String,
    /// The class and method that it blames.
    pub cause: (u16, u16),
}

impl Received {
    pub fn method(&self) -> Method<'_> {
        Method::decode(&self.payload).unwrap()
    }

    pub fn name(&self) -> &'static str {
        self.method().name()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn tag(&self) -> u64 {
        self.delivery().0
    }

    pub fn redelivered(&self) -> bool {
        self.delivery().1
    }

    fn delivery(&self) -> (u64, bool) {
        match self.method() {
            Method::BasicDeliver { delivery_tag, redelivered, .. }
            | Method::BasicGetOk { delivery_tag, redelivered, .. } => (delivery_tag, redelivered),
            other => panic!("{other:?} is not a delivery"),
        }
    }

    pub fn closed(&self) -> Option<Closed> {
        match self.method() {
            Method::ChannelClose { reply_code, reply_text, class_id, method_id }
            | Method::ConnectionClose { reply_code, reply_text, class_id, method_id } => {
                let (text, cause) = (String::from_utf8_lossy(reply_text), (class_id, method_id));
                Some(Closed { channel: self.channel, code: reply_code, text: text.into(), cause })
            }
            _ => None,
        }
    }
}

pub struct Client {
    input: BufReader<Wire>,
    /// No frame from the broker may be longer.
    pub frame_max: u32,
    pub heartbeats: usize,
    unfinished: HashMap<u16, Received>,
    /// What arrived while the test waited for something else.
    skipped: VecDeque<Received>,
}

impl Client {
    /// Only the socket.
    pub fn dial(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self {
            input: BufReader::new(Wire { socket: stream, tls: None }),
            frame_max: FRAME_MAX,
            heartbeats: 0,
            unfinished: HashMap::new(),
            skipped: VecDeque::new(),
        }
    }

    /// An open connection without heartbeats, with channel 1 open.
    pub fn connect(address: SocketAddr) -> Self {
        Self::connect_tuned(address, FRAME_MAX, 0)
    }

    pub fn connect_tuned(address: SocketAddr, frame_max: u32, heartbeat: u16) -> Self {
        Self::dial(address).opened(frame_max, heartbeat)
    }

    /// Logs in on a socket that has only been dialled, and opens channel 1.
    pub fn opened(mut self, frame_max: u32, heartbeat: u16) -> Self {
        self.write(&Self::handshake(frame_max, heartbeat));
        for name in ["connection.start", "connection.tune", "connection.open-ok"] {
            self.expect(name);
        }
        self.frame_max = frame_max;
        self.open_channel(1);
        self
    }

    /// A client's whole side of the handshake.
    pub fn handshake(frame_max: u32, heartbeat: u16) -> Vec<u8> {
        let rest = [
            Method::ConnectionTuneOk { channel_max: 2047, frame_max, heartbeat },
            Method::ConnectionOpen { virtual_host: b"/" },
        ];
        [Self::login("PLAIN", b"\0guest\0guest"), frames::methods(0, &rest)].concat()
    }

    /// The protocol header and a `start-ok`.
    pub fn login(mechanism: &str, response: &[u8]) -> Vec<u8> {
        let capabilities =
            ["consumer_cancel_notify", "authentication_failure_close", "connection.blocked"]
                .iter()
                .fold(TableBuf::new(), |table, name| table.with(name, Value::Bool(true)));
        let properties =
            TableBuf::new().with("capabilities", Value::Table(capabilities.as_table()));
        let start_ok = Method::ConnectionStartOk {
            client_properties: properties.as_table(),
            mechanism: mechanism.as_bytes(),
            response,
            locale: b"en_US",
        };
        [&PROTOCOL_HEADER[..], &frames::method(0, start_ok)].concat()
    }

    pub fn socket(&self) -> &TcpStream {
        &self.input.get_ref().socket
    }

    pub fn wire(&mut self) -> &mut Wire {
        self.input.get_mut()
    }

    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.wire().write_all(bytes).unwrap();
    }

    #[track_caller]
    pub fn send(&mut self, channel: u16, method: Method<'_>) {
        self.write(&frames::method(channel, method));
    }

    fn read_frame(&mut self) -> io::Result<(FrameHeader, Vec<u8>)> {
        let mut head = [0; FRAME_HEADER_BYTES];
        self.input.read_exact(&mut head)?;
        let header = FrameHeader::parse(&head, 0).unwrap().unwrap();
        assert!(header.wire_len() <= self.frame_max as usize, "{header:?} exceeds frame_max");
        let mut payload = vec![0; header.size as usize + 1];
        self.input.read_exact(&mut payload)?;
        assert_eq!(payload.pop(), Some(FRAME_END));
        Ok((header, payload))
    }

    /// The next method to be complete, or `None` at the end of the stream.
    #[track_caller]
    fn read(&mut self) -> Option<Received> {
        loop {
            let (FrameHeader { kind, channel, .. }, payload) = match self.read_frame() {
                Ok(frame) => frame,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let skipped: Vec<_> =
                        self.skipped.iter().take(20).map(Received::name).collect();
                    panic!("the broker fell silent, after {skipped:?}")
                }
                Err(_) => return None,
            };
            let received = match (kind, self.unfinished.remove(&channel)) {
                (FrameKind::Heartbeat, None) if channel == 0 => {
                    self.heartbeats += 1;
                    continue;
                }
                (FrameKind::Method, None) => Received { channel, payload, ..Received::default() },
                (FrameKind::Header, Some(begun @ Received { body_size: None, .. })) => {
                    let header = ContentHeader::decode(&payload).unwrap();
                    let body_size = Some(header.body_size as usize);
                    Received { properties: header.properties.to_vec(), body_size, ..begun }
                }
                (FrameKind::Body, Some(mut begun @ Received { body_size: Some(size), .. })) => {
                    begun.body.extend_from_slice(&payload);
                    assert!(begun.body.len() <= size, "a body is longer than its header said");
                    begun
                }
                _ => panic!("a {kind:?} frame is out of place on channel {channel}"),
            };
            if !received.method().has_content() || received.body_size == Some(received.body.len()) {
                return Some(received);
            }
            self.unfinished.insert(channel, received);
        }
    }

    /// The first that is wanted, or `None` at the end of the stream. Others stay for later.
    #[track_caller]
    pub fn find(&mut self, wanted: impl Fn(&Received) -> bool) -> Option<Received> {
        if let Some(index) = self.skipped.iter().position(&wanted) {
            return self.skipped.remove(index);
        }
        loop {
            let received = self.read()?;
            if wanted(&received) {
                return Some(received);
            }
            self.skipped.push_back(received);
        }
    }

    /// The next in order of arrival, or `None` at the end of the stream.
    #[track_caller]
    pub fn receive(&mut self) -> Option<Received> {
        self.find(|_| true)
    }

    /// Takes all that arrived while the test waited for something else.
    pub fn take_skipped(&mut self) -> Vec<Received> {
        self.skipped.drain(..).collect()
    }

    /// The next in order of arrival, which must be the method with this name.
    #[track_caller]
    pub fn expect(&mut self, name: &str) -> Received {
        let Some(received) = self.receive() else { panic!("the stream ended before {name}") };
        assert_eq!(received.name(), name, "{:?}", received.closed());
        received
    }

    /// The first that is wanted. A close that comes sooner fails the test.
    #[track_caller]
    pub fn wait_for(&mut self, wanted: impl Fn(&Received) -> bool) -> Received {
        let received = self.find(|received| wanted(received) || received.closed().is_some());
        let received = received.expect("the stream ended");
        assert_eq!(received.closed(), None);
        received
    }

    /// Sends a method and waits for its answer, which must not be a close.
    #[track_caller]
    pub fn call(&mut self, channel: u16, method: Method<'_>) -> Received {
        self.send(channel, method);
        self.wait_for(|received| {
            let name = received.name();
            received.channel == channel && (name.ends_with("-ok") || name == "basic.get-empty")
        })
    }

    /// Waits for the broker to close a channel or the connection, and does not answer.
    #[track_caller]
    pub fn closed(&mut self) -> Closed {
        let close = self.find(|received| received.closed().is_some());
        close.expect("the stream ended without a close").closed().unwrap()
    }

    /// The names of all the methods up to the end of the stream.
    #[track_caller]
    pub fn rest(&mut self) -> Vec<&'static str> {
        std::iter::from_fn(|| self.receive()).map(|received| received.name()).collect()
    }
}
