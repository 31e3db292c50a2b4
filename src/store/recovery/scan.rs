//! Finds the commits in one segment, and tells damage from a torn tail.

use crate::store::format::commit::{HEADER_BYTES, Header};
use crate::store::format::{BLOCK_BYTES, Position, block};
use crate::store::segment::SegmentId;

/// What is known about a segment before it is read.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub start: u32,
    /// It was synced at least this far.
    pub synced: u32,
    /// Whether the log ends exactly at `synced`. A failed commit may lie beyond that, and be whole.
    pub sealed: bool,
    /// Unknown only when the manifest is lost.
    pub salt: Option<u64>,
}

pub struct Records {
    pub bytes: Vec<u8>,
    pub blocks_at: u32,
}

#[derive(Default)]
pub struct Scan {
    pub commits: Vec<Records>,
    /// Where the log ends in the segment before. `None` if this one has no commit at all.
    pub previous: Option<Position>,
    /// Where the log ends in this one.
    pub end: u32,
    /// The first damage below the synced offset, other than to pages.
    pub fault: Option<String>,
    pub has_damaged_pages: bool,
}

struct Found {
    header: Header,
    /// Whether it is the header in front, and not its copy.
    in_front: bool,
}

pub fn scan(bytes: &[u8], segment: SegmentId, bounds: Bounds) -> Scan {
    let found = find_headers(bytes, segment, bounds);
    let synced = found.iter().map(|found| found.header.frame.synced).fold(bounds.synced, u32::max);
    let mut scan = Scan { end: bounds.start, ..Scan::default() };
    if let Some(frame) = found.first().map(|found| found.header.frame) {
        scan.previous = Some(frame.previous);
        if bytes.len() < frame.capacity as usize {
            scan.fault = Some(format!("it has {} of its {} bytes", bytes.len(), frame.capacity));
        }
    }
    let damaged = |offset| format!("the commit at offset {offset} is damaged");
    for Found { header, in_front } in found {
        let [front, back] = header.records(segment, bytes);
        let intact = header.frame.offset == scan.end && in_front && front.is_some();
        let pages_intact = has_intact_blocks(bytes, segment, &header);
        if header.frame.offset >= synced && !(intact && pages_intact) {
            break;
        }
        if !intact {
            scan.fault.get_or_insert_with(|| damaged(scan.end));
        }
        scan.has_damaged_pages |= !pages_intact;
        let blocks_at = header.blocks().start;
        scan.commits.extend(front.or(back).map(|bytes| Records { bytes: bytes.into(), blocks_at }));
        scan.end = header.end();
    }
    if scan.end < synced {
        scan.fault.get_or_insert_with(|| damaged(scan.end));
        scan.end = synced;
    }
    scan
}

/// Searches past the first bad header too: a later commit proves that the bad one was synced.
fn find_headers(bytes: &[u8], segment: SegmentId, bounds: Bounds) -> Vec<Found> {
    let limit = if bounds.sealed { bounds.synced } else { u32::MAX - BLOCK_BYTES };
    let (mut found, mut salt, mut offset) = (Vec::new(), bounds.salt, bounds.start);
    while offset < limit && (offset as usize) < bytes.len() {
        let decode = |at: u32| {
            let header = Header::decode(bytes.get(at as usize..)?, segment)?;
            salt.is_none_or(|salt| salt == header.frame.salt).then_some(header)
        };
        let block_end = offset + BLOCK_BYTES;
        let front = decode(offset).filter(|header| header.frame.offset == offset);
        let back = || decode(block_end - HEADER_BYTES).filter(|header| header.end() == block_end);
        match front.or_else(back) {
            Some(header) => {
                found.push(Found { header, in_front: front.is_some() });
                (salt, offset) = (Some(header.frame.salt), header.end());
            }
            None => offset = block_end,
        }
    }
    found
}

fn has_intact_blocks(bytes: &[u8], segment: SegmentId, header: &Header) -> bool {
    let mut blocks = header.blocks();
    while !blocks.is_empty() {
        let rest = bytes.get(blocks.start as usize..blocks.end as usize);
        match rest.and_then(|rest| block::check(rest, segment, blocks.start)) {
            Some(len) => blocks.start += len as u32,
            None => return false,
        }
    }
    true
}
