//! A page on disk: a checksum, a length and the messages.

use bytes::{Buf, Bytes};

use super::{checksum, varint};
use crate::message::{Batch, BatchBuilder, Body, Message};
use crate::store::segment::{Place, SegmentId};

const HEADER_BYTES: usize = 8;

#[inline]
fn fields(message: &Message<'_>, previous_ms: &mut u64) -> [u64; 4] {
    [
        varint::step(std::mem::replace(previous_ms, message.published_ms), message.published_ms),
        (message.address.len() as u64) << 1 | u64::from(message.persistent),
        (message.properties.len() as u64) << 1 | u64::from(!message.notes.is_empty()),
        message.body.len() as u64,
    ]
}

pub fn len(batch: &Batch) -> u32 {
    let mut previous_ms = 0;
    let lens = batch.messages(0..batch.len()).map(|message| {
        let fields: usize = fields(&message, &mut previous_ms).map(varint::len).iter().sum();
        let notes = match message.notes.len() {
            0 => 0,
            len => varint::len(len as u64) + len,
        };
        fields + message.address.len() + message.properties.len() + notes + message.body.len()
    });
    (HEADER_BYTES + lens.sum::<usize>()) as u32
}

/// Fills a buffer of [`len`] bytes that will lie at `offset`.
pub fn fill(batch: &Batch, segment: SegmentId, offset: u32, buffer: &mut [u8]) {
    let len = buffer.len() as u32;
    let mut out = &mut buffer[4..];
    varint::put_slice(&mut out, &len.to_le_bytes());
    let mut previous_ms = 0;
    for message in batch.messages(0..batch.len()) {
        for field in fields(&message, &mut previous_ms) {
            varint::put(&mut out, field);
        }
        if !message.notes.is_empty() {
            varint::put(&mut out, message.notes.len() as u64);
        }
        varint::put_slice(&mut out, message.address);
        varint::put_slice(&mut out, message.properties);
        if !message.notes.is_empty() {
            varint::put_slice(&mut out, message.notes);
        }
        message.body.slices().for_each(|slice| varint::put_slice(&mut out, slice));
    }
    let sum = checksum(segment, offset, &buffer[4..]);
    buffer[..4].copy_from_slice(&sum.to_le_bytes());
}

/// The length of the block that `bytes` start with, if it is intact.
pub fn check(bytes: &[u8], segment: SegmentId, offset: u32) -> Option<usize> {
    let mut header = bytes.get(..HEADER_BYTES)?;
    let (sum, len) = (header.get_u32_le(), header.get_u32_le() as usize);
    (len >= HEADER_BYTES && checksum(segment, offset, bytes.get(4..len)?) == sum).then_some(len)
}

/// All the messages of an intact block, as slices of `bytes`.
pub fn decode(bytes: &Bytes, place: Place, expected_messages: u32) -> Option<Batch> {
    let len = check(bytes, place.segment, place.offset).filter(|len| *len == place.len as usize)?;
    let mut input = &bytes[HEADER_BYTES..len];
    let mut builder = BatchBuilder::default();
    builder.reserve(len.min(expected_messages as usize));
    let mut published_ms = 0;
    while !input.is_empty() {
        published_ms = varint::after_step(published_ms, varint::get(&mut input)?);
        let address: usize = varint::get(&mut input)?;
        let properties: usize = varint::get(&mut input)?;
        let body: usize = varint::get(&mut input)?;
        let notes: usize = if properties & 1 == 1 { varint::get(&mut input)? } else { 0 };
        let message = Message {
            address: input.split_off(..address >> 1)?,
            properties: input.split_off(..properties >> 1)?,
            notes: input.split_off(..notes)?,
            body: Body::Whole(input.split_off(..body)?),
            persistent: address & 1 == 1,
            published_ms,
        };
        builder.push_shared(bytes, message);
    }
    Some(builder.finish_compact())
}
