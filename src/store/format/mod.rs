//! The bytes on disk, as `docs/storage.md` lists them. Every integer is little-endian.

pub(super) mod block;
pub(super) mod commit;
pub(super) mod manifest;
pub(super) mod record;
mod varint;

use super::segment::SegmentId;

/// Every write starts on a multiple of this and is one, so it cannot tear an earlier write.
pub const BLOCK_BYTES: u32 = 4096;

/// More than a counter can gain in a broker's life. One that is this near its end has been damaged.
const COUNTER_HEADROOM: u64 = 1 << 52;

/// Whether a counter that was read from disk can be counted on from.
pub(super) fn has_headroom(counter: u64) -> bool {
    counter.checked_add(COUNTER_HEADROOM).is_some()
}

/// A point in one shard's journal. Segments are numbered from one, so the default is before all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Position {
    pub number: u64,
    pub offset: u32,
}

/// Seeded with where the bytes belong, so that what a recycled file held before is never valid.
fn checksum(segment: SegmentId, offset: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&segment.generation.to_le_bytes());
    hasher.update(&segment.shard.to_le_bytes());
    hasher.update(&segment.number.to_le_bytes());
    hasher.update(&offset.to_le_bytes());
    hasher.update(covered(bytes));
    hasher.finalize()
}

#[cfg(any(test, fuzzing))]
thread_local! {
    /// Leaves the content out of every checksum, so that damage reaches the code behind them.
    pub(crate) static BLIND_CHECKSUMS: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

#[inline]
fn covered(bytes: &[u8]) -> &[u8] {
    #[cfg(any(test, fuzzing))]
    if BLIND_CHECKSUMS.get() {
        return b"blind";
    }
    bytes
}
