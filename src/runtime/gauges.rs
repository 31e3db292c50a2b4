//! What a shard reads of the machine for each turn: the memory in use and the disk space left.

use std::time::Duration;

use super::Fleet;
use crate::host::memory;
use crate::shard::Conditions;

/// How often free disk space is measured while the store is writing, and otherwise.
const DISK_CHECK_WHILE_WRITING: Duration = Duration::from_millis(5);
const DISK_CHECK: Duration = Duration::from_millis(200);

pub struct Gauges {
    disk_free_bytes: u64,
    disk_checked: Option<Duration>,
    /// Whether the store has used the disk since then.
    pub disk_active: bool,
    ceiling: memory::Ceiling,
}

impl Gauges {
    pub fn new(memory_limit: u64) -> Self {
        Self {
            disk_free_bytes: u64::MAX,
            disk_checked: None,
            disk_active: false,
            ceiling: memory::Ceiling::new(memory_limit),
        }
    }

    pub fn conditions(&mut self, now: Duration, fleet: &Fleet) -> Conditions {
        let interval = if self.disk_active { DISK_CHECK_WHILE_WRITING } else { DISK_CHECK };
        if self.disk_checked.is_none_or(|checked| now >= checked + interval) {
            (self.disk_checked, self.disk_active) = (Some(now), false);
            self.disk_free_bytes = fleet.folder.free_bytes().unwrap_or(self.disk_free_bytes);
            fleet.metrics.disk_free.set(self.disk_free_bytes);
        }
        Conditions {
            memory_used_bytes: self.ceiling.used_bytes(now),
            disk_free_bytes: self.disk_free_bytes,
        }
    }
}
