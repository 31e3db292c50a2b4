//! One connection's records, in both directions, on rustls's unbuffered interface.
//!
//! The buffers are in a [`Workspace`] that a thread's connections share. Between calls a connection
//! holds only the start of a record whose end has not arrived.

use std::ops::Deref;
use std::sync::Arc;

use rustls::client::{ClientConnectionData, UnbufferedClientConnection};
use rustls::pki_types::ServerName;
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus, WriteTraffic,
};
use rustls::{ClientConfig, CommonState, Error, ServerConfig};

use super::TlsPeer;

/// The most plaintext in a record.
const RECORD_BYTES: usize = 16 << 10;

/// A handshake message has at most 64 KiB, but could be spread over any amount of padding.
const MOST_PARTIAL_BYTES: usize = 128 << 10;

/// Only an unusually large frame makes the output grow past this, and it does not stay so.
const KEPT_OUTPUT_BYTES: usize = 1 << 20;

/// Allocates nothing until it is used.
#[derive(Default)]
pub struct Workspace {
    input: Vec<u8>,
    /// Small pieces of plaintext, gathered into a full record.
    gathered: Vec<u8>,
    output: Records,
}

impl Workspace {
    /// Offers `send` the records that the last calls made, if any, and forgets them. This must come
    /// before the workspace serves another connection, even after an error.
    pub fn drain<E>(&mut self, send: impl FnOnce(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let Records { buffer, used } = &mut self.output;
        let sent = if *used == 0 { Ok(()) } else { send(&buffer[..std::mem::take(used)]) };
        if buffer.len() > KEPT_OUTPUT_BYTES {
            *buffer = Vec::new();
        }
        sent
    }
}

/// Initialised up to its high-water mark, and in use up to `used`.
#[derive(Default)]
struct Records {
    buffer: Vec<u8>,
    used: usize,
}

impl Records {
    fn make_room(&mut self, len: usize) {
        self.buffer.resize((self.used + len).next_multiple_of(32 << 10), 0);
    }

    fn encode<Data>(&mut self, mut message: EncodeTlsData<'_, Data>) {
        loop {
            match message.encode(&mut self.buffer[self.used..]) {
                Ok(len) => return self.used += len,
                Err(EncodeError::InsufficientSize(lack)) => self.make_room(lack.required_size),
                Err(EncodeError::AlreadyEncoded) => return,
            }
        }
    }

    fn seal(
        &mut self,
        mut seal: impl FnMut(&mut [u8]) -> Result<usize, EncryptError>,
    ) -> Result<(), Error> {
        loop {
            match seal(&mut self.buffer[self.used..]) {
                Ok(len) => {
                    self.used += len;
                    return Ok(());
                }
                Err(EncryptError::InsufficientSize(lack)) => self.make_room(lack.required_size),
                Err(EncryptError::EncryptExhausted) => {
                    return Err(Error::General("the TLS 1.2 keys are used up".into()));
                }
            }
        }
    }
}

/// rustls has the same method on each of its two kinds of connection, and no trait for it.
pub trait Side: Deref<Target: Deref<Target = CommonState>> {
    type Data;
    fn process<'c, 'i>(&'c mut self, input: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data>;
}

impl Side for UnbufferedServerConnection {
    type Data = ServerConnectionData;
    fn process<'c, 'i>(&'c mut self, input: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(input)
    }
}

impl Side for UnbufferedClientConnection {
    type Data = ClientConnectionData;
    fn process<'c, 'i>(&'c mut self, input: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(input)
    }
}

/// One end of a connection. Each call may leave records to send in the workspace.
pub struct Tls<S = UnbufferedServerConnection> {
    side: S,
    partial: Vec<u8>,
    peer_has_closed: bool,
    /// After a `close_notify` or an error, nothing more is sent.
    is_mute: bool,
}

pub type ClientTls = Tls<UnbufferedClientConnection>;

impl Tls {
    pub fn accept(config: Arc<ServerConfig>) -> Result<Self, Error> {
        UnbufferedServerConnection::new(config).map(Self::new)
    }

    /// Once the handshake is over.
    pub fn peer(&self) -> Option<TlsPeer> {
        TlsPeer::of(&self.side)
    }
}

impl ClientTls {
    /// The first [`decrypt`](Self::decrypt), of no bytes, makes the hello.
    pub fn connect(config: Arc<ClientConfig>, name: ServerName<'static>) -> Result<Self, Error> {
        UnbufferedClientConnection::new(config, name).map(Self::new)
    }
}

impl<S: Side> Tls<S> {
    fn new(side: S) -> Self {
        Self { side, partial: Vec::new(), peer_has_closed: false, is_mute: false }
    }

    pub fn is_handshaking(&self) -> bool {
        self.side.is_handshaking()
    }

    /// Whether the peer has said that no more will come.
    pub fn peer_has_closed(&self) -> bool {
        self.peer_has_closed
    }

    /// Where to put bytes from the socket, so that they decrypt to at most about `room`.
    pub fn space<'w>(&self, workspace: &'w mut Workspace, room: usize) -> &'w mut [u8] {
        let start = self.partial.len();
        let end = room.max(start + RECORD_BYTES / 2);
        if workspace.input.len() < end {
            workspace.input.resize(end, 0);
        }
        &mut workspace.input[start..end]
    }

    /// Takes the first `len` bytes of the last [`space`](Self::space), and gives `plaintext` what
    /// they complete. After an error the workspace holds the alert that says why.
    pub fn decrypt(
        &mut self,
        workspace: &mut Workspace,
        len: usize,
        plaintext: impl FnMut(&[u8]),
    ) -> Result<(), Error> {
        let Workspace { input, output, .. } = workspace;
        let input = &mut input[..self.partial.len() + len];
        input[..self.partial.len()].copy_from_slice(&self.partial);
        let result = self.process(input, output, plaintext).and_then(|used| {
            let rest = if self.peer_has_closed { &[] } else { &input[used..] };
            if rest.len() > MOST_PARTIAL_BYTES {
                return Err(Error::General("a handshake message is too long".into()));
            }
            self.partial = rest.into();
            Ok(())
        });
        if result.is_err() {
            self.is_mute = true;
            self.encode_alerts(output);
        }
        result
    }

    /// Takes those that rustls queued along with an error.
    fn encode_alerts(&mut self, output: &mut Records) {
        while self.side.wants_write()
            && let Ok(ConnectionState::EncodeTlsData(alert)) = self.side.process(&mut []).state
        {
            output.encode(alert);
        }
    }

    /// Returns how much of the input is done with.
    fn process(
        &mut self,
        input: &mut [u8],
        output: &mut Records,
        mut plaintext: impl FnMut(&[u8]),
    ) -> Result<usize, Error> {
        let mut used = 0;
        loop {
            let UnbufferedStatus { discard, state } = self.side.process(&mut input[used..]);
            used += discard;
            match state? {
                ConnectionState::ReadTraffic(mut traffic) => {
                    while let Some(record) = traffic.next_record().transpose()? {
                        used += record.discard;
                        plaintext(record.payload);
                    }
                }
                ConnectionState::EncodeTlsData(message) => output.encode(message),
                ConnectionState::TransmitTlsData(transmit) => transmit.done(),
                ConnectionState::PeerClosed => self.peer_has_closed = true,
                _ => return Ok(used),
            }
        }
    }

    /// [`decrypt`](Self::decrypt) leaves no whole record, so this finds none to act on.
    fn writer(&mut self) -> Option<WriteTraffic<'_, S::Data>> {
        if self.is_mute || self.is_handshaking() {
            return None;
        }
        match self.side.process(&mut self.partial).state {
            Ok(ConnectionState::WriteTraffic(writer)) => Some(writer),
            _ => None,
        }
    }

    /// Makes records of the pieces, all full but the last.
    pub fn encrypt<'a>(
        &mut self,
        workspace: &mut Workspace,
        pieces: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<(), Error> {
        let Workspace { gathered, output, .. } = workspace;
        let mut writer = self.writer().ok_or(Error::EncryptError)?;
        // Given nothing, rustls could queue a change of keys and not write it.
        let mut seal = |plaintext: &[u8]| match plaintext {
            [] => Ok(()),
            _ => output.seal(|room| writer.encrypt(plaintext, room)),
        };
        gathered.clear();
        let mut pieces = pieces.into_iter().peekable();
        while let Some(mut piece) = pieces.next() {
            if !gathered.is_empty() {
                let (head, tail) = piece.split_at(piece.len().min(RECORD_BYTES - gathered.len()));
                gathered.extend_from_slice(head);
                if gathered.len() < RECORD_BYTES {
                    continue;
                }
                seal(gathered)?;
                gathered.clear();
                piece = tail;
            }
            let kept = if pieces.peek().is_some() { piece.len() % RECORD_BYTES } else { 0 };
            let (whole, tail) = piece.split_at(piece.len() - kept);
            seal(whole)?;
            gathered.extend_from_slice(tail);
        }
        seal(gathered)
    }

    /// Makes a `close_notify`, unless there has been one, or there is nobody to hear it.
    pub fn close(&mut self, workspace: &mut Workspace) {
        self.encode_alerts(&mut workspace.output);
        if let Some(mut writer) = self.writer() {
            // It fails only for want of keys, and then the connection ends without one.
            _ = workspace.output.seal(|room| writer.queue_close_notify(room));
        }
        self.is_mute = true;
    }
}
