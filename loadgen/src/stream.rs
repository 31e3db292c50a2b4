//! A socket, blocking or not, that may be under TLS and WebSocket.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use shardmq::transport::tls::{ClientTls, Workspace};

use crate::Url;
use crate::websocket::{self, WebSocket};

thread_local! {
    static WORKSPACE: RefCell<Workspace> = RefCell::default();
}

pub struct Stream<S> {
    pub socket: S,
    tls: Option<Box<ClientTls>>,
    /// Records that the socket has not taken. No more are made until it has.
    unsent: io::Cursor<Vec<u8>>,
    websocket: Option<Box<WebSocket>>,
}

impl<S: Read + Write> Stream<S> {
    /// Does the handshakes of TLS and WebSocket, if any, on a blocking socket.
    pub fn open(socket: S, tls: Option<&Arc<ClientConfig>>, url: &Url) -> Result<Self> {
        let mut stream = Self { socket, tls: None, unsent: io::Cursor::default(), websocket: None };
        if let Some(config) = tls {
            let name = ServerName::try_from(url.endpoint.host.clone())?;
            stream.tls = Some(Box::new(ClientTls::connect(config.clone(), name)?));
            stream.shake_hands().context("the TLS handshake failed")?;
        }
        if url.websocket {
            stream.upgrade(url).context("the WebSocket handshake failed")?;
        }
        Ok(stream)
    }

    fn upgrade(&mut self, url: &Url) -> Result<()> {
        let (request, key) = websocket::request(url);
        self.write_all(request.as_bytes())?;
        self.flush()?;
        let (mut answer, mut buffer) = (Vec::new(), vec![0; 4096]);
        while !websocket::is_accepted(&answer, &key)? {
            let len = self.read_handshake(&mut buffer)?;
            answer.extend_from_slice(&buffer[..len]);
        }
        self.websocket = Some(Box::default());
        Ok(())
    }

    fn shake_hands(&mut self) -> Result<()> {
        self.with_tls(|tls, workspace, _| {
            tls.decrypt(workspace, 0, |_| {}).map_err(io::Error::other)
        })?;
        while self.tls.as_ref().is_some_and(|tls| tls.is_handshaking()) {
            self.flush()?;
            self.read_handshake(&mut Vec::new())?;
        }
        Ok(())
    }

    /// A read with a timeout is interrupted even by a process being stopped and continued.
    fn read_handshake(&mut self, buffer: &mut Vec<u8>) -> Result<usize> {
        match self.read(buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(0),
            read => Ok(read?.context("the broker dropped the connection")?.0),
        }
    }

    pub fn map<T>(self, change: impl FnOnce(S) -> T) -> Stream<T> {
        let Self { socket, tls, unsent, websocket } = self;
        Stream { socket: change(socket), tls, unsent, websocket }
    }

    /// Reads the socket once, into a buffer that grows if a record does not fit. Returns how many
    /// bytes that gave, perhaps none, and whether the socket may hold more; or `None` at the end.
    pub fn read(&mut self, buffer: &mut Vec<u8>) -> io::Result<Option<(usize, bool)>> {
        match (self.read_records(buffer)?, &mut self.websocket) {
            (Some((len, more)), Some(it)) => Ok(Some((it.unframe(&mut buffer[..len])?, more))),
            (read, _) => Ok(read),
        }
    }

    fn read_records(&mut self, buffer: &mut Vec<u8>) -> io::Result<Option<(usize, bool)>> {
        if self.tls.is_none() {
            let len = self.socket.read(buffer)?;
            return Ok((len > 0).then_some((len, len == buffer.len())));
        }
        self.with_tls(|tls, workspace, socket| {
            let space = tls.space(workspace, buffer.len());
            let (room, mut len) = (space.len(), 0);
            let read = socket.read(space)?;
            let decrypted = tls.decrypt(workspace, read, |plaintext| {
                buffer.resize(buffer.len().max(len + plaintext.len()), 0);
                buffer[len..][..plaintext.len()].copy_from_slice(plaintext);
                len += plaintext.len();
            });
            decrypted.map_err(io::Error::other)?;
            Ok((read > 0).then_some((len, read == room)))
        })
    }

    /// Sends the records that `work` makes, and keeps those that the socket does not take.
    fn with_tls<T>(
        &mut self,
        work: impl FnOnce(&mut ClientTls, &mut Workspace, &mut S) -> io::Result<T>,
    ) -> io::Result<T> {
        let Self { socket, tls, unsent, .. } = self;
        WORKSPACE.with_borrow_mut(|workspace| {
            let result = work(tls.as_mut().expect("the stream is under TLS"), workspace, socket);
            let sent = workspace.drain(|mut records| {
                if unsent.get_ref().is_empty() {
                    records = match socket.write(records) {
                        Err(error) if error.kind() == ErrorKind::WouldBlock => records,
                        written => &records[written?..],
                    };
                }
                unsent.get_mut().extend_from_slice(records);
                Ok(())
            });
            result.and_then(|result| sent.map(|()| result))
        })
    }
}

impl<S: Read + Write> Write for Stream<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match (&self.tls, &self.websocket) {
            (None, None) => self.socket.write(bytes),
            _ => self.write_vectored(&[IoSlice::new(bytes)]),
        }
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        if self.websocket.is_none() {
            return self.write_records(slices);
        }
        // One frame waits at a time, so a full socket holds the writer back.
        self.flush()?;
        Ok(self.websocket.as_mut().map_or(0, |websocket| websocket.frame(slices)))
    }

    /// Sends the frames and the records that were kept.
    fn flush(&mut self) -> io::Result<()> {
        if let Some(mut websocket) = self.websocket.take() {
            let sent = send(&mut websocket.unsent, |it| self.write_records(&[IoSlice::new(it)]));
            self.websocket = Some(websocket);
            sent?;
        }
        self.flush_records()
    }
}

impl<S: Read + Write> Stream<S> {
    fn write_records(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        if self.tls.is_none() {
            return self.socket.write_vectored(slices);
        }
        self.flush_records()?;
        let pieces = slices.iter().map(|slice| &slice[..]);
        self.with_tls(|tls, workspace, _| {
            tls.encrypt(workspace, pieces).map_err(io::Error::other)
        })?;
        Ok(slices.iter().map(|slice| slice.len()).sum())
    }

    fn flush_records(&mut self) -> io::Result<()> {
        send(&mut self.unsent, |records| self.socket.write(records))
    }
}

fn send(
    unsent: &mut io::Cursor<Vec<u8>>,
    mut write: impl FnMut(&[u8]) -> io::Result<usize>,
) -> io::Result<()> {
    while let rest @ [_, ..] = io::BufRead::fill_buf(unsent)? {
        let written = write(rest)?;
        io::BufRead::consume(unsent, written);
    }
    *unsent = io::Cursor::default();
    Ok(())
}
