//! Presenting reads as whole packets. Only a packet that spans reads is copied.

use std::sync::Arc;

use bytes::{Buf, Bytes};

use crate::shard::{Charge, UnfinishedPool};

/// The least that a search is given at once. What turns out not to be needed is not kept.
const GATHER_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct Input {
    /// The latest read, and how much of it has been parsed or gathered.
    read: Bytes,
    at: usize,
    /// It comes before the rest of `read`.
    partial: Option<Box<Partial>>,
}

#[derive(Default)]
struct Partial {
    bytes: Vec<u8>,
    /// How long it must be before it is worth parsing again.
    wanted: usize,
    charge: Charge,
}

impl Input {
    pub fn receive(&mut self, bytes: Bytes) {
        debug_assert!(!self.has_unread());
        (self.read, self.at) = (bytes, 0);
    }

    pub fn has_unread(&self) -> bool {
        self.at < self.read.len()
    }

    /// Whether [`take`](Self::take) would add to a packet that counts against memory.
    pub fn would_grow_charge(&self) -> bool {
        let grows = |it: &Partial| it.charge.is_charged() && it.bytes.len() < it.wanted;
        self.has_unread() && self.partial.as_deref().is_some_and(grows)
    }

    pub fn is_gathering(&self) -> bool {
        self.partial.is_some()
    }

    /// What there is to parse, which is nothing while a packet is known to be incomplete. Each call
    /// is followed by one of [`put_back`](Self::put_back).
    pub fn take(&mut self, pool: &Arc<UnfinishedPool>) -> Bytes {
        let Some(Partial { bytes, wanted, charge }) = self.partial.as_deref_mut() else {
            self.read.advance(std::mem::take(&mut self.at));
            return std::mem::take(&mut self.read);
        };
        if bytes.len() < *wanted {
            // One more byte is all that a search for the packet's end can ask for.
            let (unread, is_search) = (&self.read[self.at..], *wanted == bytes.len() + 1);
            let step =
                if is_search { GATHER_BYTES.max(bytes.len()) } else { *wanted - bytes.len() };
            let piece = &unread[..unread.len().min(step)];
            let len = bytes.len() + piece.len();
            if len > bytes.capacity() {
                // A length that is merely claimed reserves nothing, and one that is met wastes nothing.
                let room = if is_search { len + len / 4 } else { (2 * len).min(*wanted) };
                bytes.reserve_exact(room - bytes.len());
            }
            bytes.extend_from_slice(piece);
            charge.grow(piece.len(), pool);
            self.at += piece.len();
        }
        if bytes.len() < *wanted { Bytes::new() } else { std::mem::take(bytes).into() }
    }

    /// The last `left` bytes of `buffer` were not used. They begin a packet of at least `wanted`
    /// bytes, or if that is zero, are to be offered again as they are.
    pub fn put_back(
        &mut self,
        mut buffer: Bytes,
        left: usize,
        wanted: usize,
        pool: &Arc<UnfinishedPool>,
    ) {
        let used = buffer.len() - left;
        buffer.advance(used);
        match self.partial.as_deref_mut() {
            Some(_) if used + left == 0 => {}
            Some(partial) if used == 0 => (partial.bytes, partial.wanted) = (buffer.into(), wanted),
            // All that is left came from the latest read, and is parsed where it lies there.
            Some(_) if left <= self.at => (self.partial, self.at) = (None, self.at - left),
            None if wanted == 0 => self.read = buffer,
            _ if left == 0 => self.partial = None,
            _ => {
                let mut charge = Charge::default();
                charge.grow(left, pool);
                self.partial = Some(Box::new(Partial { bytes: buffer.to_vec(), wanted, charge }));
            }
        }
        if !self.has_unread() {
            // Even an empty slice would keep the read buffer alive.
            (self.read, self.at) = (Bytes::new(), 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A packet is `L`, four bytes of length and that many more, or `S` and all up to a zero.
    fn measure(bytes: &[u8]) -> Result<usize, usize> {
        let len = match bytes {
            [b'L', a, b, c, d, ..] => 5 + u32::from_be_bytes([*a, *b, *c, *d]) as usize,
            [b'S', ..] => memchr::memchr(0, bytes).ok_or(bytes.len() + 1)? + 1,
            _ => return Err(bytes.len() + 1),
        };
        if len <= bytes.len() { Ok(len) } else { Err(len) }
    }

    fn packet(rng: &mut fastrand::Rng) -> Vec<u8> {
        let len = [3, 20, 700, 40_000][rng.usize(..4)];
        let body = Vec::from_iter((0..rng.usize(..len)).map(|_| rng.u8(1..)));
        match rng.bool() {
            true => [&b"L"[..], &(body.len() as u32).to_be_bytes(), &body].concat(),
            false => [&b"S"[..], &body, &[0]].concat(),
        }
    }

    #[test]
    fn packets_come_out_whole_and_in_order_whatever_the_reads_and_pauses() {
        let pool = Arc::new(UnfinishedPool::new(0));
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let sent = Vec::from_iter((0..20).map(|_| packet(&mut rng)));
            let (mut wire, mut input) = (Bytes::from(sent.concat()), Input::default());
            let (most, mut seen) = ([90, 2000, 100_000][rng.usize(..3)], Vec::new());
            while !wire.is_empty() {
                input.receive(wire.split_to(rng.usize(1..most).min(wire.len())));
                loop {
                    let buffer = input.take(&pool);
                    let mut rest = &buffer[..];
                    let wanted = loop {
                        match measure(rest) {
                            Ok(_) if rng.u8(..4) == 0 => break 0,
                            Ok(len) => seen.push(rest.split_off(..len).unwrap().to_vec()),
                            Err(wanted) => break wanted,
                        }
                    };
                    let left = rest.len();
                    input.put_back(buffer, left, wanted, &pool);
                    if wanted > 0 && !input.has_unread() {
                        break;
                    }
                }
            }
            assert!(seen == sent, "seed {seed}");
            assert!(!input.is_gathering() && pool.excess_bytes() == 0, "seed {seed}");
        }
    }
}
