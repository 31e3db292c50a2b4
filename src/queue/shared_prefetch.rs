//! A channel-wide prefetch limit, which queues on several shards draw on.

use std::sync::atomic::Ordering::Relaxed;

// By way of the parent, so that `tests/loom.rs` can supply its own.
use super::AtomicI64;

/// Owners [`claim`](Self::claim) at dispatch; only the channel gives back.
///
/// The counter guards no other memory, so every access is relaxed. An owner that is refused tells
/// the channel through a ring, and the channel looks at the counter again when it hears, so a
/// refusal that races with a release is not forgotten.
#[derive(Debug)]
pub struct SharedPrefetch {
    /// Negative after the limit is lowered below what is already out.
    available: AtomicI64,
}

impl SharedPrefetch {
    pub fn new(available: i64) -> Self {
        Self { available: AtomicI64::new(available) }
    }

    /// Takes up to `wanted`, and returns how many it got.
    pub fn claim(&self, wanted: u32) -> u32 {
        let granted = |available: i64| available.min(wanted.into());
        self.available
            .fetch_update(Relaxed, Relaxed, |now| (now > 0).then(|| now - granted(now)))
            .map_or(0, |before| granted(before) as u32)
    }

    pub fn adjust(&self, change: i64) {
        self.available.fetch_add(change, Relaxed);
    }

    pub fn available(&self) -> i64 {
        self.available.load(Relaxed)
    }
}
