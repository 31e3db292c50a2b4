//! One write to a log: header, records, blocks, padding, then the records and the header again.
//!
//! The second copies are for salvage. Without them one flipped bit in a checkpoint would lose the
//! index of a whole backlog whose pages are intact.

use std::borrow::Cow;
use std::ops::Range;

use bytes::{Buf, BufMut};

use super::{BLOCK_BYTES, Position, block, checksum, record};
use crate::store::page::Resident;
use crate::store::segment::SegmentId;

const MAGIC: [u8; 4] = *b"SMQc";
pub const HEADER_BYTES: u32 = 56;

/// Where a commit goes, and what its header says about the log around it.
#[derive(Clone, Copy)]
pub struct Frame {
    /// Unknown to publishers, so that no message body can pass for a header.
    pub salt: u64,
    pub offset: u32,
    /// How much of the segment was synced before this was written.
    pub synced: u32,
    /// The length of the segment's file.
    pub capacity: u32,
    /// Where the log ends in the segment before this one.
    pub previous: Position,
}

#[derive(Clone, Copy)]
pub struct Header {
    pub frame: Frame,
    pub len: u32,
    records_len: u32,
    records_checksum: u32,
    blocks_len: u32,
}

impl Header {
    fn encode(&self, segment: SegmentId) -> [u8; HEADER_BYTES as usize] {
        let mut bytes = [0; HEADER_BYTES as usize];
        let Frame { salt, offset, synced, capacity, previous } = self.frame;
        let mut out = &mut bytes[8..];
        out.put_u64_le(salt);
        out.put_u64_le(previous.number);
        let content = [self.len, self.records_len, self.records_checksum, self.blocks_len];
        for field in [previous.offset, offset, synced, capacity].into_iter().chain(content) {
            out.put_u32_le(field);
        }
        let sum = checksum(segment, 0, &bytes[8..]);
        bytes[..4].copy_from_slice(&MAGIC);
        bytes[4..8].copy_from_slice(&sum.to_le_bytes());
        bytes
    }

    /// The header that `bytes` start with, if it is intact.
    pub fn decode(bytes: &[u8], segment: SegmentId) -> Option<Header> {
        let mut input = bytes.get(..HEADER_BYTES as usize)?.strip_prefix(&MAGIC)?;
        if input.get_u32_le() != checksum(segment, 0, input) {
            return None;
        }
        let (salt, number) = (input.get_u64_le(), input.get_u64_le());
        let mut four = || [(); 4].map(|()| input.get_u32_le());
        let [previous_offset, offset, synced, capacity] = four();
        let [len, records_len, records_checksum, blocks_len] = four();
        let previous = Position { number, offset: previous_offset };
        let frame = Frame { salt, offset, synced, capacity, previous };
        let sound = u64::from(len) == padded_len(records_len.into(), blocks_len.into())
            && offset.checked_add(len).is_some();
        sound.then_some(Header { frame, len, records_len, records_checksum, blocks_len })
    }

    pub fn end(&self) -> u32 {
        self.frame.offset + self.len
    }

    /// Where its blocks lie in the segment.
    pub fn blocks(&self) -> Range<u32> {
        let start = self.frame.offset + HEADER_BYTES + self.records_len;
        start..start + self.blocks_len
    }

    /// Each copy of its records that is intact in the bytes of the segment.
    pub fn records<'a>(&self, segment: SegmentId, bytes: &'a [u8]) -> [Option<&'a [u8]>; 2] {
        [self.blocks().start, self.end() - HEADER_BYTES].map(|end| {
            let copy = bytes.get((end - self.records_len) as usize..end as usize)?;
            (checksum(segment, self.frame.offset, copy) == self.records_checksum).then_some(copy)
        })
    }
}

fn padded_len(records_len: u64, blocks_len: u64) -> u64 {
    let len = 2 * (u64::from(HEADER_BYTES) + records_len) + blocks_len;
    len.next_multiple_of(BLOCK_BYTES.into())
}

/// The content of a commit, as it is gathered.
#[derive(Default)]
pub struct Draft {
    pub records: record::Writer,
    blocks: Vec<(Resident, u32)>,
    blocks_len: u32,
}

impl Draft {
    pub fn len(&self) -> u32 {
        padded_len(self.records_len().into(), self.blocks_len.into()) as u32
    }

    /// Records count more than their size, because they take longer to encode and to replay.
    #[inline]
    pub fn effort(&self) -> u32 {
        8 * self.records_len() + self.blocks_len
    }

    /// The most that the commit can take with one more record, and a block of this length.
    #[inline]
    pub fn len_with(&self, block_len: u32) -> u32 {
        let records_len = u64::from(self.records_len()) + record::MAX_BYTES as u64;
        padded_len(records_len, u64::from(self.blocks_len) + u64::from(block_len)) as u32
    }

    /// Returns the block's offset from the first block.
    pub fn add_block(&mut self, messages: Resident, len: u32) -> u32 {
        self.blocks.push((messages, len));
        self.blocks_len += len;
        self.blocks_len - len
    }

    pub fn seal(self, segment: SegmentId, frame: Frame) -> Commit {
        let header = Header {
            frame,
            len: self.len(),
            records_len: self.records_len(),
            records_checksum: checksum(segment, frame.offset, self.records.bytes()),
            blocks_len: self.blocks_len,
        };
        Commit { segment, header, draft: self }
    }

    fn records_len(&self) -> u32 {
        self.records.bytes().len() as u32
    }
}

pub struct Commit {
    segment: SegmentId,
    pub header: Header,
    draft: Draft,
}

impl Commit {
    pub fn len(&self) -> u32 {
        self.header.len
    }

    pub fn fill(&self, mut out: &mut [u8]) {
        let (header, records) = (self.header.encode(self.segment), self.draft.records.bytes());
        out.put_slice(&header);
        out.put_slice(records);
        let mut offset = self.header.blocks().start;
        for (messages, len) in &self.draft.blocks {
            let (buffer, rest) = out.split_at_mut(*len as usize);
            block::fill(messages, self.segment, offset, buffer);
            (out, offset) = (rest, offset + len);
        }
        let padding = out.len() - records.len() - header.len();
        out.put_bytes(0, padding);
        out.put_slice(records);
        out.put_slice(&header);
    }

    /// What [`fill`](Self::fill) would write, without a copy of large bodies.
    pub fn slices(&self) -> Vec<Cow<'_, [u8]>> {
        let (header, records) = (self.header.encode(self.segment), self.draft.records.bytes());
        let mut slices = vec![header.to_vec().into(), records.into()];
        let mut offset = self.header.blocks().start;
        for (messages, len) in &self.draft.blocks {
            slices.extend(block::slices(messages, self.segment, offset, *len));
            offset += len;
        }
        let padding =
            self.len() - self.header.blocks_len - 2 * (HEADER_BYTES + records.len() as u32);
        slices.extend([vec![0; padding as usize].into(), records.into(), header.to_vec().into()]);
        slices
    }
}
