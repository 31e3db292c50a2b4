//! Bytes on their way to one socket.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Write};

/// From this length a slice of filler goes out from where it lies, in a vectored write.
const SPLICE_BYTES: usize = 2048;
const MAX_SLICES: usize = 256;

#[derive(Default)]
pub struct Outbox {
    pub bytes: Vec<u8>,
    written: usize,
    /// Slices that belong before the byte at the given index.
    splices: VecDeque<(usize, &'static [u8])>,
    spliced_bytes: usize,
}

impl Outbox {
    #[inline]
    pub fn push_static(&mut self, slice: &'static [u8]) {
        if slice.len() < SPLICE_BYTES {
            self.bytes.extend_from_slice(slice);
        } else {
            self.splices.push_back((self.bytes.len(), slice));
            self.spliced_bytes += slice.len();
        }
    }

    /// The bytes that are still to be written.
    pub fn len(&self) -> usize {
        self.bytes.len() - self.written + self.spliced_bytes
    }

    /// Writes until nothing is left, which returns true, or until the socket is full.
    pub fn flush(&mut self, socket: &mut impl Write) -> io::Result<bool> {
        while self.len() > 0 {
            match self.write(socket) {
                Ok((written, offered)) => {
                    self.advance(written);
                    if written < offered {
                        return Ok(false);
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(error) => return Err(error),
            }
        }
        self.bytes.clear();
        self.written = 0;
        Ok(true)
    }

    /// Returns how many bytes the socket took, and how many it was offered.
    fn write(&self, socket: &mut impl Write) -> io::Result<(usize, usize)> {
        if self.splices.is_empty() {
            return Ok((socket.write(&self.bytes[self.written..])?, self.len()));
        }
        let mut from = self.written;
        let splices = self.splices.iter().copied().chain([(self.bytes.len(), &[][..])]);
        let parts = splices
            .flat_map(|(at, splice)| [&self.bytes[std::mem::replace(&mut from, at)..at], splice]);
        let mut slices = [IoSlice::new(&[]); MAX_SLICES];
        let (mut count, mut offered) = (0, 0);
        for (slot, part) in slices.iter_mut().zip(parts.filter(|part| !part.is_empty())) {
            *slot = IoSlice::new(part);
            count += 1;
            offered += part.len();
        }
        Ok((socket.write_vectored(&slices[..count])?, offered))
    }

    fn advance(&mut self, mut len: usize) {
        while let Some((at, splice)) = self.splices.front_mut() {
            let plain = len.min(*at - self.written);
            let spliced = (len - plain).min(splice.len());
            self.written += plain;
            self.spliced_bytes -= spliced;
            len -= plain + spliced;
            *splice = &splice[spliced..];
            if !splice.is_empty() {
                return;
            }
            self.splices.pop_front();
        }
        self.written += len;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_writes_keep_copied_and_spliced_bytes_in_order() {
        let mut random = fastrand::Rng::with_seed(3);
        let source: &'static [u8] = Vec::from_iter((0..9000).map(|_| random.u8(..))).leak();
        let (mut outbox, mut expected, mut sent) = (Outbox::default(), Vec::new(), Vec::new());
        for _ in 0..400 {
            let slice = &source[random.usize(..4000)..][..random.usize(..5000)];
            outbox.push_static(slice);
            expected.extend_from_slice(slice);
            let mut socket = vec![0; random.usize(..4500)];
            let mut room = &mut socket[..];
            let emptied = outbox.flush(&mut room).unwrap();
            let unused = room.len();
            sent.extend_from_slice(&socket[..socket.len() - unused]);
            assert_eq!(outbox.len(), expected.len() - sent.len());
            assert_eq!(emptied, outbox.len() == 0);
        }
        assert!(outbox.flush(&mut sent).unwrap());
        assert!(sent == expected);
    }
}
