//! One client socket, read and written by direct non-blocking calls.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, RawFd};

use bytes::{Buf, Bytes, BytesMut};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags};
use smallvec::SmallVec;

use crate::host::Lease;
use crate::protocol::Output;
use crate::transport::tls::{Tls, TlsPeer, Workspace};

/// Reads share a buffer of this size, and start a new one when less than the least is left.
const READ_BUFFER_BYTES: usize = 256 << 10;
const LEAST_READ_BYTES: usize = 32 << 10;

const IOV_MAX: usize = 1024;
const SEND_FLAGS: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

const WRITE_BYTES: usize = 1 << 20;
/// Records are written from a buffer, which should still be in the core's cache by then.
const TLS_WRITE_BYTES: usize = 256 << 10;

/// The shard's buffers. An idle connection holds none of them.
#[derive(Default)]
pub struct Buffers {
    read: BytesMut,
    tls: Workspace,
}

pub enum Read {
    /// With whether it filled the room that there was, so that more may be waiting.
    /// There are none if what arrived was only part of a TLS record, or of a handshake.
    Bytes(Bytes, bool),
    WouldBlock,
    Closed,
}

pub struct Socket {
    stream: TcpStream,
    /// What a write could not take. Nothing more is encoded until it has gone.
    unsent: VecDeque<Bytes>,
    tls: Option<Box<Tls>>,
    _lease: Lease,
}

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.stream.as_raw_fd()
    }
}

impl Socket {
    pub fn new(stream: TcpStream, tls: Option<Box<Tls>>, lease: Lease) -> Self {
        Self { stream, unsent: VecDeque::new(), tls, _lease: lease }
    }

    pub fn local_address(&self) -> io::Result<SocketAddr> {
        self.stream.local_addr()
    }

    #[inline]
    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    pub fn tls_peer(&self) -> Option<TlsPeer> {
        self.tls.as_ref()?.peer()
    }

    /// About the most that one [`write`](Self::write) should be given.
    pub fn write_bytes(&self) -> usize {
        if self.tls.is_some() { TLS_WRITE_BYTES } else { WRITE_BYTES }
    }

    /// Under TLS this may also send, and so leave the socket backed up.
    pub fn read(&mut self, buffers: &mut Buffers, most_bytes: usize) -> Read {
        let buffer = &mut buffers.read;
        // If every message in it has been delivered, the same warm memory serves again.
        if !buffer.try_reclaim(READ_BUFFER_BYTES) && buffer.capacity() < LEAST_READ_BYTES {
            *buffer = BytesMut::with_capacity(READ_BUFFER_BYTES);
        }
        let spare = buffer.spare_capacity_mut();
        let room = spare.len().min(most_bytes);
        if self.tls.is_some() {
            return self.read_records(buffers, room);
        }
        match rustix::net::recv(&self.stream, &mut spare[..room], RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN) => Read::WouldBlock,
            Ok((_, 0)) | Err(_) => Read::Closed,
            Ok(((filled, _), _)) => {
                let len = filled.len();
                // SAFETY: the buffer was empty, and `recv` has initialised its first `len` bytes.
                unsafe { buffer.set_len(len) };
                Read::Bytes(buffer.split().freeze(), len == room)
            }
        }
    }

    #[inline(never)]
    fn read_records(&mut self, buffers: &mut Buffers, room: usize) -> Read {
        let Some(tls) = self.tls.as_mut().filter(|tls| !tls.peer_has_closed()) else {
            return Read::Closed;
        };
        let space = tls.space(&mut buffers.tls, room);
        let room = space.len();
        let len = match rustix::net::recv(&self.stream, space, RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN) => return Read::WouldBlock,
            Ok((_, 0)) | Err(_) => return Read::Closed,
            Ok((len, _)) => len,
        };
        let decrypted = tls
            .decrypt(&mut buffers.tls, len, |plaintext| buffers.read.extend_from_slice(plaintext));
        let (bytes, more) = (buffers.read.split().freeze(), len == room || tls.peer_has_closed());
        let decrypted = decrypted.map_err(|error| self.give_up(error));
        match self.send_records(buffers).and(decrypted) {
            Ok(()) => Read::Bytes(bytes, more),
            Err(_) => Read::Closed,
        }
    }

    #[cold]
    fn give_up(&self, error: rustls::Error) -> io::Error {
        let peer = self.stream.peer_addr().ok().map(tracing::field::display);
        match error {
            rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType) => {
                tracing::info!(peer, "dropped a connection: it does not speak TLS");
            }
            _ => tracing::warn!(peer, %error, "dropped a connection: TLS failed"),
        }
        io::Error::other(error)
    }

    /// Sends what TLS has just made with one system call, and keeps what the socket does not take.
    fn send_records(&mut self, buffers: &mut Buffers) -> io::Result<()> {
        buffers.tls.drain(|mut records| {
            if !self.is_backed_up() {
                records = &records[taken(rustix::net::send(&self.stream, records, SEND_FLAGS))?..];
            }
            if !records.is_empty() {
                self.unsent.push_back(Bytes::copy_from_slice(records));
            }
            Ok(())
        })
    }

    pub fn is_backed_up(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Copies what is unsent. A piece of a huge body would otherwise keep all of that in memory.
    pub fn unshare(&mut self) {
        self.unsent.iter_mut().for_each(|bytes| *bytes = Bytes::copy_from_slice(bytes));
    }

    /// Sends with one system call, and keeps what the socket does not take.
    pub fn write(&mut self, output: &Output, buffers: &mut Buffers) -> io::Result<()> {
        if let Some(tls) = &mut self.tls {
            let encrypted = tls.encrypt(&mut buffers.tls, output.slices());
            return self.send_records(buffers).and(encrypted.map_err(|error| self.give_up(error)));
        }
        let written = match output.contiguous() {
            Some(bytes) => taken(rustix::net::send(&self.stream, bytes, SEND_FLAGS))?,
            None => self.send_vectored(output.slices())?,
        };
        if written < output.len() {
            self.unsent = output.remainder(written);
        }
        Ok(())
    }

    /// Sends what was left over, or as much of it as the socket takes.
    pub fn flush(&mut self) -> io::Result<()> {
        let mut written = self.send_vectored(self.unsent.iter().map(|bytes| &bytes[..]))?;
        while let Some(sent) = self.unsent.pop_front_if(|bytes| bytes.len() <= written) {
            written -= sent.len();
        }
        match self.unsent.front_mut() {
            Some(bytes) => bytes.advance(written),
            None => self.unsent = VecDeque::new(),
        }
        Ok(())
    }

    #[inline(never)]
    fn send_vectored<'a>(&self, pieces: impl Iterator<Item = &'a [u8]>) -> io::Result<usize> {
        // Built in place, because `collect` would move all 16 KiB of it.
        let mut slices = SmallVec::<[_; IOV_MAX]>::new();
        pieces.take(IOV_MAX).for_each(|piece| slices.push(IoSlice::new(piece)));
        taken(rustix::net::sendmsg(
            &self.stream,
            &slices,
            &mut SendAncillaryBuffer::default(),
            SEND_FLAGS,
        ))
    }

    /// Under TLS, tells the peer once that nothing more will come.
    pub fn announce_end(&mut self, buffers: &mut Buffers) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return Ok(()) };
        tls.close(&mut buffers.tls);
        self.send_records(buffers)
    }

    pub fn close_sending(&self) -> io::Result<()> {
        self.stream.shutdown(Shutdown::Write)
    }
}

/// A full socket has taken nothing.
fn taken(result: Result<usize, Errno>) -> io::Result<usize> {
    Ok(if result == Err(Errno::AGAIN) { 0 } else { result? })
}
