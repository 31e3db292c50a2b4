//! The sizes that a store works in.

/// Segment sizes are multiples of [`BLOCK_BYTES`](super::BLOCK_BYTES).
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The size of a journal segment while the broker is little used.
    pub min_segment_bytes: u32,
    /// The size of a segment under load. A larger page gets a segment of its own.
    pub max_segment_bytes: u32,
    /// A commit takes no further entry from here, which bounds the time spent encoding it.
    pub commit_bytes: u32,
    /// How much journal a restart replays, unless the index is large enough to justify more.
    pub checkpoint_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            min_segment_bytes: 256 << 10,
            max_segment_bytes: 32 << 20,
            commit_bytes: 2 << 20,
            checkpoint_bytes: 128 << 20,
        }
    }
}

impl Options {
    /// Sizes at which a few hundred messages fill segments and cause checkpoints.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn small() -> Self {
        Self {
            min_segment_bytes: 16 << 10,
            max_segment_bytes: 64 << 10,
            commit_bytes: 16 << 10,
            checkpoint_bytes: 192 << 10,
        }
    }

    /// Less wasted space than this is not worth any work.
    pub(super) fn tolerated_waste_bytes(&self) -> u64 {
        4 * u64::from(self.min_segment_bytes)
    }
}
