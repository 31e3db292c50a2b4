//! A page on disk: a checksum, a length and the messages.

use std::borrow::Cow;

use bytes::{Buf, Bytes};

use super::{checksum, varint};
use crate::message::{Batch, BatchBuilder, Body, Message};
use crate::store::segment::{Place, SegmentId};

const HEADER_BYTES: usize = 8;

/// A smaller block is cheaper to copy than to list message by message.
const BORROW_FROM_BYTES: u32 = 1 << 20;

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
    encode(batch, buffer.len() as u32, &mut buffer[4..], |out, body| {
        body.slices().for_each(|slice| varint::put_slice(out, slice));
    });
    let sum = checksum(segment, offset, &buffer[4..]);
    buffer[..4].copy_from_slice(&sum.to_le_bytes());
}

/// What [`fill`] would write, without a copy of a large block's bodies.
pub fn slices(batch: &Batch, segment: SegmentId, offset: u32, len: u32) -> Vec<Cow<'_, [u8]>> {
    if len < BORROW_FROM_BYTES {
        let mut whole = vec![0; len as usize];
        fill(batch, segment, offset, &mut whole);
        return vec![whole.into()];
    }
    let heads_len = len as usize - 4 - batch.body_bytes(0..batch.len());
    let (mut heads, mut bodies) = (vec![0; heads_len], Vec::new());
    encode(batch, len, &mut heads, |out, body| bodies.push((heads_len - out.len(), body)));
    let (mut slices, mut start) = (Vec::new(), 0);
    for (end, body) in bodies {
        slices.push(Cow::Owned(heads[std::mem::replace(&mut start, end)..end].to_vec()));
        slices.extend(body.slices().map(Cow::Borrowed));
    }
    let mut sum = crc32fast::Hasher::new_with_initial(checksum(segment, offset, &[]));
    slices.iter().for_each(|slice| sum.update(slice));
    slices.insert(0, sum.finalize().to_le_bytes().to_vec().into());
    slices
}

/// Writes all that follows the checksum, but leaves each body to `put_body`.
#[inline]
fn encode<'a>(
    batch: &'a Batch,
    len: u32,
    mut out: &mut [u8],
    mut put_body: impl FnMut(&mut &mut [u8], Body<'a>),
) {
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
        put_body(&mut out, message.body);
    }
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
