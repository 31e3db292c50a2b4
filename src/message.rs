//! The one message type that every protocol and the store share.
//!
//! A message is never decoded into an object: it is a few ranges in the buffers that it arrived
//! in, and it travels in a [`Batch`] with the others that arrived with it.

use std::ops::Range;

use bytes::Bytes;

/// What a message costs beyond its own bytes: its entry here, and its framing on the wire.
const OVERHEAD_BYTES: usize = 64;

/// A builder reports itself full from here, which keeps a batch's totals within 32 bits.
const FULL_BYTES: usize = 1 << 20;

/// A view of one message.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    /// The exchange, then the routing key, each as a length byte and its text.
    pub address: &'a [u8],
    /// The property flags and values of an AMQP content header, already validated.
    pub properties: &'a [u8],
    pub body: Body<'a>,
    pub persistent: bool,
    /// Milliseconds since the Unix epoch at which the broker took it.
    pub published_ms: u64,
}

impl Message<'_> {
    /// The size that flow control and paging charge for it.
    #[inline]
    pub fn weight(&self) -> usize {
        OVERHEAD_BYTES + self.address.len() + self.properties.len() + self.body.len()
    }
}

/// A body, which stays in the pieces that it arrived in.
#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    Whole(&'a [u8]),
    Pieces { pieces: &'a [Bytes], len: usize },
}

impl<'a> Body<'a> {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Body::Whole(bytes) => bytes.len(),
            Body::Pieces { len, .. } => *len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn slices(self) -> impl Iterator<Item = &'a [u8]> {
        let (whole, pieces) = match self {
            Body::Whole(bytes) => (Some(bytes), &[][..]),
            Body::Pieces { pieces, .. } => (None, pieces),
        };
        whole.into_iter().chain(pieces.iter().map(|piece| &piece[..]))
    }

    pub fn to_vec(self) -> Vec<u8> {
        self.slices().collect::<Vec<_>>().concat()
    }
}

/// A range in one of a batch's buffers.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    buffer: u32,
    at: u32,
    len: u32,
}

impl Span {
    pub fn len(self) -> usize {
        self.len as usize
    }

    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    pub fn slice(self, range: Range<usize>) -> Span {
        debug_assert!(range.end <= self.len());
        Span { buffer: self.buffer, at: self.at + range.start as u32, len: range.len() as u32 }
    }

    fn range(self) -> Range<usize> {
        self.at as usize..self.at as usize + self.len()
    }
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    published_ms: u64,
    /// Running totals through this message, so that any range is measured by one subtraction.
    weight_through: u32,
    body_through: u32,
    buffer: u32,
    address_at: u32,
    properties_at: u32,
    properties_len: u32,
    /// An offset in `buffer`, or with `pieces`, the first of the buffers that are the body.
    body_at: u32,
    body_len: u32,
    pieces: u32,
    address_len: u16,
    persistent: bool,
}

/// Messages that arrived together. Immutable, so any shard may read it.
#[derive(Debug, Default)]
pub struct Batch {
    buffers: Vec<Bytes>,
    entries: Vec<Entry>,
    persistent_count: u32,
    compact: bool,
}

impl Batch {
    #[inline]
    pub fn len(&self) -> u32 {
        self.entries.len() as u32
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline(always)]
    pub fn message(&self, index: u32) -> Message<'_> {
        self.view(&self.entries[index as usize])
    }

    #[inline]
    pub fn messages(&self, range: Range<u32>) -> impl ExactSizeIterator<Item = Message<'_>> {
        self.entries[range.start as usize..range.end as usize].iter().map(|entry| self.view(entry))
    }

    #[inline(always)]
    fn view(&self, entry: &Entry) -> Message<'_> {
        let buffer = &self.buffers[entry.buffer as usize][..];
        let part = |at: u32, len: u32| &buffer[at as usize..at as usize + len as usize];
        let body = match entry.pieces as usize {
            0 => Body::Whole(part(entry.body_at, entry.body_len)),
            count => Body::Pieces {
                pieces: &self.buffers[entry.body_at as usize..][..count],
                len: entry.body_len as usize,
            },
        };
        Message {
            address: part(entry.address_at, entry.address_len.into()),
            properties: part(entry.properties_at, entry.properties_len),
            body,
            persistent: entry.persistent,
            published_ms: entry.published_ms,
        }
    }

    /// How many of the batch's messages are persistent.
    pub fn persistent_count(&self) -> u32 {
        self.persistent_count
    }

    /// Whether the buffers hold these messages and little else. A read buffer does not: a slice of
    /// it keeps the whole of it alive.
    pub fn is_compact(&self) -> bool {
        self.compact
    }

    /// The sum of [`Message::weight`] over a range.
    #[inline]
    pub fn weight(&self, range: Range<u32>) -> usize {
        self.total(range, |entry| entry.weight_through)
    }

    #[inline]
    pub fn body_bytes(&self, range: Range<u32>) -> usize {
        self.total(range, |entry| entry.body_through)
    }

    #[inline]
    fn total(&self, range: Range<u32>, through: impl Fn(&Entry) -> u32) -> usize {
        let before = |index: u32| self.entries[..index as usize].last().map_or(0, &through);
        (before(range.end) - before(range.start)) as usize
    }

    /// How many messages from the start of `range` it takes to reach `weight`, or all of them.
    #[inline]
    pub fn count_reaching(&self, range: Range<u32>, weight: usize) -> u32 {
        if self.weight(range.clone()) <= weight {
            return range.end - range.start;
        }
        let goal = self.weight(0..range.start) + weight;
        let entries = &self.entries[range.start as usize..range.end as usize];
        entries.partition_point(|entry| (entry.weight_through as usize) < goal) as u32 + 1
    }

    /// A batch of some of the messages, in the order given, over the same buffers.
    pub fn select(&self, indexes: impl Iterator<Item = u32>, count: usize) -> Batch {
        let (mut weight, mut body_bytes, mut persistent_count) = (0, 0, 0);
        let mut entries = Vec::with_capacity(count);
        entries.extend(indexes.map(|index| {
            let entry = self.entries[index as usize];
            weight += self.weight(index..index + 1) as u32;
            body_bytes += entry.body_len;
            persistent_count += u32::from(entry.persistent);
            Entry { weight_through: weight, body_through: body_bytes, ..entry }
        }));
        Batch { buffers: self.buffers.clone(), entries, persistent_count, compact: false }
    }

    /// Where a message's body lies, for a writer that sends it without copying.
    pub fn body_spans(&self, index: u32) -> impl Iterator<Item = Span> {
        let entry = self.entries[index as usize];
        let whole = Span { buffer: entry.buffer, at: entry.body_at, len: entry.body_len };
        let pieces = (entry.body_at..entry.body_at + entry.pieces).map(|buffer| Span {
            buffer,
            at: 0,
            len: self.buffers[buffer as usize].len() as u32,
        });
        (entry.pieces == 0).then_some(whole).into_iter().chain(pieces)
    }

    #[inline]
    pub fn bytes(&self, span: Span) -> &[u8] {
        &self.buffers[span.buffer as usize][span.range()]
    }

    pub fn share(&self, span: Span) -> Bytes {
        self.buffers[span.buffer as usize].slice(span.range())
    }
}

/// Gathers messages into a [`Batch`]. Each `push` returns the message's index.
#[derive(Debug, Default)]
pub struct BatchBuilder {
    batch: Batch,
    weight: u32,
    body_bytes: u32,
    /// Copied bytes, which become the buffer at `copies_slot` when the batch is finished.
    copies: Vec<u8>,
    copies_slot: Option<u32>,
    last_shared: Option<u32>,
    borrows: bool,
}

impl BatchBuilder {
    #[inline]
    pub fn len(&self) -> u32 {
        self.batch.len()
    }

    pub fn is_empty(&self) -> bool {
        self.batch.is_empty()
    }

    #[inline]
    pub fn weight(&self) -> usize {
        self.weight as usize
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.weight() >= FULL_BYTES
    }

    pub fn reserve(&mut self, messages: usize) {
        self.batch.entries.reserve(messages);
    }

    /// Adds a message without copying it. Its address and properties, and its body unless that is
    /// in pieces, must be slices of `buffer`.
    #[inline(always)]
    pub fn push_shared(&mut self, buffer: &Bytes, message: Message<'_>) -> u32 {
        let same = |slot: &u32| std::ptr::eq(&self.batch.buffers[*slot as usize][..], &buffer[..]);
        let slot = match self.last_shared.filter(same) {
            Some(slot) => slot,
            None => {
                let slot = self.add_buffer(buffer.clone());
                self.last_shared = Some(slot);
                self.borrows = true;
                slot
            }
        };
        let offset = |part: &[u8]| {
            let at = part.as_ptr().addr().wrapping_sub(buffer.as_ptr().addr());
            if part.is_empty() {
                return 0;
            }
            assert!(at < buffer.len(), "a shared message lies outside its buffer");
            at as u32
        };
        let body = match message.body {
            Body::Whole(bytes) => (offset(bytes), 0),
            Body::Pieces { pieces, .. } => self.add_pieces(pieces),
        };
        self.add_entry(message, slot, offset(message.address), offset(message.properties), body)
    }

    /// Adds a message whose body is shared if it is in pieces, and copies the rest.
    pub fn push_assembled(&mut self, message: Message<'_>) -> u32 {
        let Body::Pieces { pieces, .. } = message.body else {
            return self.push_copy(message);
        };
        let (slot, address_at, properties_at) = self.copy_head(message);
        let body = self.add_pieces(pieces);
        self.add_entry(message, slot, address_at, properties_at, body)
    }

    /// Adds a copy of a message, which keeps no other buffer alive.
    pub fn push_copy(&mut self, message: Message<'_>) -> u32 {
        let (slot, address_at, properties_at) = self.copy_head(message);
        let body_at = self.copies.len() as u32;
        self.copies.reserve(message.body.len());
        message.body.slices().for_each(|slice| self.copies.extend_from_slice(slice));
        self.add_entry(message, slot, address_at, properties_at, (body_at, 0))
    }

    fn copy_head(&mut self, message: Message<'_>) -> (u32, u32, u32) {
        let slot = self.copies_slot.unwrap_or_else(|| self.add_buffer(Bytes::new()));
        self.copies_slot = Some(slot);
        let address_at = self.copies.len() as u32;
        self.copies.extend_from_slice(message.address);
        let properties_at = self.copies.len() as u32;
        self.copies.extend_from_slice(message.properties);
        (slot, address_at, properties_at)
    }

    fn add_buffer(&mut self, buffer: Bytes) -> u32 {
        self.batch.buffers.push(buffer);
        self.batch.buffers.len() as u32 - 1
    }

    fn add_pieces(&mut self, pieces: &[Bytes]) -> (u32, u32) {
        if pieces.is_empty() {
            return (0, 0);
        }
        let first = self.batch.buffers.len() as u32;
        self.batch.buffers.extend_from_slice(pieces);
        self.borrows = true;
        (first, pieces.len() as u32)
    }

    #[inline(always)]
    fn add_entry(
        &mut self,
        message: Message<'_>,
        buffer: u32,
        address_at: u32,
        properties_at: u32,
        (body_at, pieces): (u32, u32),
    ) -> u32 {
        self.weight += message.weight() as u32;
        self.body_bytes += message.body.len() as u32;
        self.batch.persistent_count += u32::from(message.persistent);
        self.batch.entries.push(Entry {
            published_ms: message.published_ms,
            weight_through: self.weight,
            body_through: self.body_bytes,
            buffer,
            address_at,
            properties_at,
            properties_len: message.properties.len() as u32,
            body_at,
            body_len: message.body.len() as u32,
            pieces,
            address_len: message.address.len() as u16,
            persistent: message.persistent,
        });
        self.batch.len() - 1
    }

    /// Takes the batch, and leaves the builder empty.
    pub fn finish(&mut self) -> Batch {
        let Self { mut batch, mut copies, copies_slot, borrows, .. } = std::mem::take(self);
        if let Some(slot) = copies_slot {
            copies.shrink_to_fit();
            batch.buffers[slot as usize] = copies.into();
        }
        batch.compact = !borrows;
        batch
    }

    /// Like [`finish`](Self::finish), for a caller whose shared buffers hold only these messages.
    pub fn finish_compact(&mut self) -> Batch {
        Batch { compact: true, ..self.finish() }
    }
}
