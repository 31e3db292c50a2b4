//! Messages that travel together, as ranges in shared buffers.

use std::ops::Range;

use bytes::Bytes;

use super::{Body, Message, OVERHEAD_BYTES};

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
pub(super) struct Entry {
    pub(super) published_ms: u64,
    /// Running totals through this message, so that any range is measured by one subtraction.
    pub(super) weight_through: u32,
    pub(super) body_through: u32,
    pub(super) buffer: u32,
    pub(super) address_at: u32,
    pub(super) properties_at: u32,
    pub(super) properties_len: u32,
    /// An offset in `buffer`, or with `pieces`, the first of the buffers that are the body.
    pub(super) body_at: u32,
    pub(super) body_len: u32,
    pub(super) pieces: u32,
    pub(super) address_len: u16,
    pub(super) persistent: bool,
    /// Notes follow the properties. Their length is the part of the weight that nothing else explains.
    pub(super) has_notes: bool,
}

const _: () = assert!(size_of::<Entry>() == 48);

/// Messages that arrived together. Immutable, so any shard may read it.
#[derive(Debug, Default)]
pub struct Batch {
    pub(super) buffers: Vec<Bytes>,
    pub(super) entries: Vec<Entry>,
    pub(super) persistent_count: u32,
    pub(super) compact: bool,
    pub(super) may_expire: bool,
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
        self.view(index, &self.entries[index as usize])
    }

    #[inline]
    pub fn messages(&self, range: Range<u32>) -> impl ExactSizeIterator<Item = Message<'_>> {
        let entries = &self.entries[range.start as usize..range.end as usize];
        entries.iter().zip(range).map(|(entry, index)| self.view(index, entry))
    }

    #[inline(always)]
    fn view(&self, index: u32, entry: &Entry) -> Message<'_> {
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
            notes: if entry.has_notes { self.notes(index) } else { &[] },
            body,
            persistent: entry.persistent,
            published_ms: entry.published_ms,
        }
    }

    /// It cannot panic, so that it is compiled away for a caller who does not look at notes.
    #[inline(always)]
    fn notes(&self, index: u32) -> &[u8] {
        let find = || {
            let entry = self.entries.get(index as usize)?;
            let previous = self.entries.get((index as usize).wrapping_sub(1));
            let weight = entry.weight_through - previous.map_or(0, |entry| entry.weight_through);
            let others = u32::from(entry.address_len) + entry.properties_len + entry.body_len;
            let at = entry.properties_at as usize + entry.properties_len as usize;
            let len = (weight - others) as usize - OVERHEAD_BYTES;
            self.buffers.get(entry.buffer as usize)?.get(at..at + len)
        };
        find().unwrap_or_default()
    }

    /// Whether any of its messages has the `expiration` property.
    #[inline]
    pub fn may_expire(&self) -> bool {
        self.may_expire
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
        let buffers = self.buffers.clone();
        let mut batch = Batch { buffers, entries, persistent_count, ..Batch::default() };
        batch.may_expire =
            self.may_expire && batch.messages(0..batch.len()).any(|message| message.may_expire());
        batch
    }

    /// Like [`select`](Self::select), for a queue that stores every message. The properties, and
    /// so the delivery mode that consumers see, stay as they are.
    pub fn select_persistent(&self, range: Range<u32>) -> Batch {
        let count = range.len();
        let mut batch = self.select(range, count);
        batch.entries.iter_mut().for_each(|entry| entry.persistent = true);
        batch.persistent_count = batch.len();
        batch.compact = self.compact && batch.len() == self.len();
        batch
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
