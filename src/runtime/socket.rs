//! One client socket, read and written by direct non-blocking calls.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsRawFd, RawFd};

use bytes::{Buf, Bytes, BytesMut};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags};
use smallvec::SmallVec;

use crate::protocol::Output;

/// Reads share a buffer of this size, and start a new one when less than the least is left.
const READ_BUFFER_BYTES: usize = 256 << 10;
const LEAST_READ_BYTES: usize = 32 << 10;

const IOV_MAX: usize = 1024;
const SEND_FLAGS: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

/// The shard's read buffer. An idle connection holds none of it.
#[derive(Default)]
pub struct ReadBuffer(BytesMut);

pub enum Read {
    /// With whether it filled the room that there was, so that more may be waiting.
    Bytes(Bytes, bool),
    WouldBlock,
    Closed,
}

pub struct Socket {
    stream: TcpStream,
    /// What a write could not take. Nothing more is encoded until it has gone.
    unsent: VecDeque<Bytes>,
}

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.stream.as_raw_fd()
    }
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, unsent: VecDeque::new() }
    }

    pub fn read(&mut self, ReadBuffer(buffer): &mut ReadBuffer, most_bytes: usize) -> Read {
        // If every message in it has been delivered, the same warm memory serves again.
        if !buffer.try_reclaim(READ_BUFFER_BYTES) && buffer.capacity() < LEAST_READ_BYTES {
            *buffer = BytesMut::with_capacity(READ_BUFFER_BYTES);
        }
        let spare = buffer.spare_capacity_mut();
        let room = spare.len().min(most_bytes);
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

    pub fn is_backed_up(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Sends with one system call, and keeps what the socket does not take.
    pub fn write(&mut self, output: &Output) -> io::Result<()> {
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

    pub fn close_sending(&self) -> io::Result<()> {
        self.stream.shutdown(Shutdown::Write)
    }
}

/// A full socket has taken nothing.
fn taken(result: Result<usize, Errno>) -> io::Result<usize> {
    Ok(if result == Err(Errno::AGAIN) { 0 } else { result? })
}
