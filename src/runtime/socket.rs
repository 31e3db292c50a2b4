//! One client socket. Reads and writes are direct and non-blocking; io_uring says when to retry.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes, BytesMut};
use futures_lite::{AsyncRead, AsyncWrite};
use glommio::net::TcpStream;
use rustix::net::{SendAncillaryBuffer, SendFlags, Shutdown};
use smallvec::SmallVec;

use crate::protocol::Output;

/// Reads share a buffer of this size, and start a new one when less than the least is left.
const READ_BUFFER_BYTES: usize = 256 << 10;
const LEAST_READ_BYTES: usize = 32 << 10;

const IOV_MAX: usize = 1024;

/// The shard's read buffer. An idle connection holds none of it.
#[derive(Default)]
pub struct ReadBuffer(BytesMut);

pub enum Read {
    /// With whether there may be more without waiting.
    Bytes(Bytes, bool),
    WouldBlock,
    Closed,
}

pub struct Socket {
    stream: TcpStream,
    waker: Waker,
    /// What a write could not take. Nothing more is encoded until it has gone.
    unsent: VecDeque<Bytes>,
}

impl Socket {
    pub fn new(stream: std::net::TcpStream, waker: Waker) -> Self {
        // SAFETY: `into_raw_fd` gives up ownership of an open socket.
        let stream = unsafe { TcpStream::from_raw_fd(stream.into_raw_fd()) };
        Self { stream, waker, unsent: VecDeque::new() }
    }

    fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the stream keeps the descriptor open for as long as `self` is borrowed.
        unsafe { BorrowedFd::borrow_raw(self.stream.as_raw_fd()) }
    }

    fn poll_read(&mut self, into: &mut [u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_read(&mut Context::from_waker(&self.waker), into)
    }

    pub fn read(&mut self, ReadBuffer(buffer): &mut ReadBuffer, most_bytes: usize) -> Read {
        // If every message in it has been delivered, the same warm memory serves again.
        if !buffer.try_reclaim(READ_BUFFER_BYTES) && buffer.capacity() < LEAST_READ_BYTES {
            *buffer = BytesMut::with_capacity(READ_BUFFER_BYTES);
        }
        let spare = buffer.spare_capacity_mut();
        let room = spare.len().min(most_bytes);
        // SAFETY: the memory is allocated and exclusively ours. It may be uninitialised, but an
        // unbuffered glommio stream only passes its address to `recv`, and never reads it.
        let into = unsafe { std::slice::from_raw_parts_mut(spare.as_mut_ptr().cast::<u8>(), room) };
        match self.poll_read(into) {
            Poll::Pending => Read::WouldBlock,
            Poll::Ready(Ok(0) | Err(_)) => Read::Closed,
            Poll::Ready(Ok(len)) => {
                // SAFETY: the buffer was empty, and `recv` has written its first `len` bytes.
                unsafe { buffer.set_len(len) };
                // After a short read glommio has asked the ring for readiness, and polling again
                // attaches the waker to that request without a system call.
                let more = len == room || self.poll_read(&mut []).is_ready();
                Read::Bytes(buffer.split().freeze(), more)
            }
        }
    }

    pub fn is_backed_up(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Sends with one system call, and keeps what the socket does not take.
    pub fn write(&mut self, output: &Output) -> io::Result<()> {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let result = match output.contiguous() {
            Some(bytes) => rustix::net::send(self.fd(), bytes, flags),
            // glommio's own vectored write sends only the first slice.
            None => {
                // Built in place, because `collect` would move all 16 KiB of it.
                let mut slices = SmallVec::<[_; IOV_MAX]>::new();
                output.slices().take(IOV_MAX).for_each(|slice| slices.push(IoSlice::new(slice)));
                rustix::net::sendmsg(self.fd(), &slices, &mut SendAncillaryBuffer::default(), flags)
            }
        };
        let written = match result {
            Err(rustix::io::Errno::AGAIN) => 0,
            other => other?,
        };
        if written < output.len() {
            self.unsent = output.remainder(written);
            self.flush()?;
        }
        Ok(())
    }

    /// Sends what was left over. If the socket is still backed up, its waker will be woken.
    pub fn flush(&mut self) -> io::Result<()> {
        let mut context = Context::from_waker(&self.waker);
        while let Some(bytes) = self.unsent.front_mut() {
            let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write(&mut context, bytes)
            else {
                return Ok(());
            };
            bytes.advance(written?);
            if bytes.is_empty() {
                self.unsent.pop_front();
            }
        }
        self.unsent = VecDeque::new();
        Ok(())
    }

    pub fn close_sending(&self) -> io::Result<()> {
        Ok(rustix::net::shutdown(self.fd(), Shutdown::Write)?)
    }
}
