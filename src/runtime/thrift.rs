//! Keeps an idle shard from holding what its busiest moment needed.

use std::time::Duration;

use crate::host::memory;

/// A shard gives up its buffers and caches this long after it has used them.
const SHED_AFTER: Duration = Duration::from_secs(2);
/// Less traffic than this, such as heartbeats, has not grown them enough to be worth a wake.
const SHED_FROM_BYTES: u64 = 64 << 10;

/// Freed memory goes back to the system once the process has held this much less than it did,
/// for this long.
const TRIM_AFTER: Duration = Duration::from_secs(1);
const TRIM_FROM_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub struct Thrift {
    /// The count of bytes moved when the caches were new, and when they are next given up.
    fresh_at_bytes: u64,
    shed_at: Option<Duration>,
    /// The most memory in use since the last trim, and when that was.
    memory_peak: (u64, Duration),
}

impl Thrift {
    /// Call it when the shard has nothing to do. Returns when to call it again.
    pub fn tend(
        &mut self,
        now: Duration,
        moved_bytes: u64,
        shed: impl FnOnce(),
    ) -> Option<Duration> {
        if moved_bytes - self.fresh_at_bytes >= SHED_FROM_BYTES
            && now >= *self.shed_at.get_or_insert(now + SHED_AFTER)
        {
            shed();
            (self.fresh_at_bytes, self.shed_at) = (moved_bytes, None);
        }
        [self.shed_at, self.trim(now)].into_iter().flatten().min()
    }

    fn trim(&mut self, now: Duration) -> Option<Duration> {
        let used = memory::allocated_bytes();
        let (peak, at) = self.memory_peak;
        if used + TRIM_FROM_BYTES > peak {
            self.memory_peak = (used.max(peak), now);
            return None;
        }
        if now < at + TRIM_AFTER {
            return Some(at + TRIM_AFTER);
        }
        memory::trim();
        self.memory_peak = (used, now);
        None
    }
}
