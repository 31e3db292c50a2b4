//! Making a batch, from shared buffers or from copies.

use bytes::Bytes;

use super::batch::Entry;
use super::{Batch, Body, Message};

/// A builder reports itself full from here, which keeps a batch's totals within 32 bits.
const FULL_BYTES: usize = 1 << 20;

/// A smaller body is not worth keeping its buffer alive for.
const SHARE_REVISED_FROM_BYTES: usize = 16 << 10;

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

    /// Gives every message so far this time of publication.
    pub fn restamp(&mut self, published_ms: u64) {
        self.batch.entries.iter_mut().for_each(|entry| entry.published_ms = published_ms);
    }

    /// Adds a message without copying it. Its address and properties, and its body unless that is
    /// in pieces, must be slices of `buffer`, where any notes must follow the properties.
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
        let Message { properties, notes, .. } = message;
        assert!(
            notes.is_empty() || notes.as_ptr() == properties.as_ptr_range().end,
            "shared notes do not follow their properties"
        );
        let body = match message.body {
            Body::Whole(bytes) => (offset(bytes), 0),
            Body::Pieces { pieces, .. } => self.add_pieces(pieces),
        };
        self.add_entry(message, slot, offset(message.address), offset(properties), body)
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

    /// Adds a changed copy of the message at `index` of a batch. A large body is shared with it.
    pub fn push_revised(&mut self, message: Message<'_>, batch: &Batch, index: u32) -> u32 {
        let len = message.body.len();
        if len < SHARE_REVISED_FROM_BYTES {
            return self.push_copy(message);
        }
        let pieces: Vec<Bytes> = batch.body_spans(index).map(|span| batch.share(span)).collect();
        self.push_assembled(Message { body: Body::Pieces { pieces: &pieces, len }, ..message })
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
        self.copies.extend_from_slice(message.notes);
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
        self.batch.may_expire |= message.may_expire();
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
            has_notes: !message.notes.is_empty(),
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
