//! Staying within the memory limit and off a full disk.
//!
//! Past half the limit, pages go to disk, oldest first. Publishers are slowed to the disk's pace by
//! withholding their receipts, and are stopped only if memory still grows or the disk is nearly full.
//! What cannot be paged is refused at the limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::{Shard, Works};
use crate::amqp::{Fault, ReplyCode};
use crate::catalog::no_memory_for;

const EVICT_PERCENT: u64 = 50;
const ALARM_PERCENT: u64 = 80;
const ALARM_CLEARS_PERCENT: u64 = 75;
/// Messages alone stay below this. Definitions are refused before clients are, so that those can
/// still connect to drain and delete.
const NO_DEFINITIONS_PERCENT: u64 = 95;

/// The most that may be waiting for the disk before publishers that cause paging are slowed.
const UNWRITTEN_BYTES: usize = 6 << 20;

/// The most that one turn adds to that.
const EVICTION_STEP_BYTES: usize = 2 << 20;

/// How often a shard looks at the gauges when other shards may be the ones to move them.
const POLL_UNDER_PRESSURE: Duration = Duration::from_millis(10);
const POLL_WHILE_HOLDING: Duration = Duration::from_millis(250);

/// A [`Charge`] tells the pool of its growth in steps of this size.
const CHARGE_STEP_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub memory_bytes: u64,
    pub disk_free_bytes: u64,
}

impl Limits {
    /// Whether a new queue, exchange or binding fits beside what is in use.
    pub fn admit_definitions(self, memory_used_bytes: u64) -> bool {
        memory_used_bytes <= self.memory_bytes / 100 * NO_DEFINITIONS_PERCENT
    }
}

/// The state of the machine, as a turn is handed it.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    pub memory_used_bytes: u64,
    pub disk_free_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    Memory,
    Disk,
}

#[derive(Default)]
pub(super) struct Pressure {
    pub evicting: bool,
    memory_alarm: bool,
    is_exhausted: bool,
    disk_alarm: bool,
    store_failing: bool,
}

impl Shard {
    /// Why publishers are stopped, if they are.
    #[inline]
    pub fn alarm(&self) -> Option<Alarm> {
        let pressure = &self.works.pressure;
        (pressure.disk_alarm.then_some(Alarm::Disk))
            .or(pressure.memory_alarm.then_some(Alarm::Memory))
    }

    /// Whether a publisher that was stopped for want of memory or disk space may get further.
    pub fn has_room(&self) -> bool {
        self.alarm().is_none() && self.unfinished().can_serve_someone()
    }

    /// Whether half-sent messages should wait for paging to make room. Each one that is finished
    /// leaves the pool for a queue, so the pool alone does not bound them.
    pub fn must_page_first(&self) -> bool {
        // If they are themselves most of what is in memory, only finishing them can free it.
        self.is_out_of_memory()
            && self.unfinished().excess_bytes() < self.unfinished().capacity_bytes
    }

    /// Refuses a new connection, channel or consumer at the limit. None of them can be paged out.
    pub fn check_room_for(&self, thing: &str, code: ReplyCode) -> Result<(), Fault> {
        if self.works.pressure.is_exhausted { Err(no_memory_for(thing, code)) } else { Ok(()) }
    }

    pub fn is_short_of_memory(&self) -> bool {
        self.works.pressure.evicting
    }

    pub(super) fn is_out_of_memory(&self) -> bool {
        self.works.pressure.memory_alarm
    }

    pub fn unfinished(&self) -> &Arc<UnfinishedPool> {
        &self.works.common.unfinished
    }
}

impl Works {
    pub(super) fn assess(&mut self, conditions: Conditions) {
        let limits = self.common.limits;
        let over = |percent| conditions.memory_used_bytes > limits.memory_bytes / 100 * percent;
        let before = &self.pressure;
        let (store_failing, failing_stores) =
            (self.store.is_failing(), &self.common.failing_stores);
        match (before.store_failing, store_failing) {
            (false, true) => _ = failing_stores.fetch_add(1, Relaxed),
            (true, false) => _ = failing_stores.fetch_sub(1, Relaxed),
            _ => {}
        }
        let now = Pressure {
            evicting: over(EVICT_PERCENT),
            memory_alarm: over(if before.memory_alarm {
                ALARM_CLEARS_PERCENT
            } else {
                ALARM_PERCENT
            }),
            is_exhausted: over(100),
            disk_alarm: conditions.disk_free_bytes < limits.disk_free_bytes
                || failing_stores.load(Relaxed) > 0,
            store_failing,
        };
        let (metrics, shard) = (&self.common.metrics, self.mail.here().0);
        if now.memory_alarm != before.memory_alarm {
            metrics.memory_alarm.set(now.memory_alarm.into());
            tracing::debug!(shard, raised = now.memory_alarm, "memory alarm");
        }
        if now.disk_alarm != before.disk_alarm {
            metrics.disk_alarm.set(now.disk_alarm.into());
            let free_bytes = conditions.disk_free_bytes;
            match now.disk_alarm {
                true => tracing::warn!(
                    shard,
                    free_bytes,
                    "the disk is full or failing: publishers wait"
                ),
                false => tracing::info!(shard, free_bytes, "the disk has room again"),
            }
        }
        // Many queues may read their backlogs back at once, which must not outrun eviction.
        let most = if now.evicting { EVICTION_STEP_BYTES / 4 } else { usize::MAX };
        self.store.limit_reads(self.allowance().min(most));
        self.pressure = now;
    }

    /// A sixteenth of this shard's share of memory.
    pub(super) fn allowance(&self) -> usize {
        (self.common.limits.memory_bytes / 16) as usize / self.common.shard_count
    }

    /// Whether a publisher should wait for the disk. `paging` says that it fed a queue that pages.
    pub(super) fn is_behind(&self, paging: bool) -> bool {
        (paging || self.pressure.evicting)
            && self.store.unwritten_bytes() > UNWRITTEN_BYTES.min(self.allowance())
            && !self.store.is_failing()
    }

    pub(super) fn relieve_pressure(&mut self) {
        if !self.pressure.evicting {
            return;
        }
        // The newest pages are about to be delivered, and would only have to be read back.
        let kept = if self.pressure.memory_alarm { 0 } else { self.allowance() };
        // Pages that are still waiting for their write count towards this.
        let in_flight = 2 * UNWRITTEN_BYTES.min(self.allowance());
        let step = (self.store.unwritten_bytes() + EVICTION_STEP_BYTES).min(in_flight);
        self.store.evict(self.store.resident_weight().saturating_sub(kept).min(step));
    }

    pub(super) fn pressure_deadline(&self) -> Option<Duration> {
        let Pressure { evicting, memory_alarm, disk_alarm, .. } = self.pressure;
        let wait = match self.store.resident_weight() {
            _ if memory_alarm => POLL_UNDER_PRESSURE,
            weight if evicting && weight > self.allowance() => POLL_UNDER_PRESSURE,
            weight if disk_alarm || weight > self.allowance() => POLL_WHILE_HOLDING,
            _ => return None,
        };
        Some(self.clock.now + wait)
    }
}

/// The memory of half-sent messages and open transactions, on all shards. It cannot be paged out.
///
/// These counters guard no other memory, so every access is relaxed.
#[derive(Debug)]
pub struct UnfinishedPool {
    used_bytes: AtomicU64,
    capacity_bytes: u64,
    /// A full pool of half-sent messages would never empty, so one connection may overdraw it.
    overdraft_taken: AtomicBool,
}

impl UnfinishedPool {
    pub fn new(memory_limit: u64) -> Self {
        let capacity_bytes = memory_limit / 4;
        Self { used_bytes: 0.into(), capacity_bytes, overdraft_taken: false.into() }
    }

    pub fn capacity_bytes(&self) -> u64 {
        self.capacity_bytes
    }

    /// By how much it is overdrawn.
    pub fn excess_bytes(&self) -> u64 {
        self.used_bytes.load(Relaxed).saturating_sub(self.capacity_bytes)
    }

    pub fn is_full(&self) -> bool {
        self.excess_bytes() > 0
    }

    fn can_serve_someone(&self) -> bool {
        !self.is_full() || !self.overdraft_taken.load(Relaxed)
    }

    pub fn take_overdraft(self: &Arc<Self>) -> Option<Overdraft> {
        (!self.overdraft_taken.swap(true, Relaxed)).then(|| Overdraft(self.clone()))
    }
}

/// The right to go on receiving while the pool is full.
pub struct Overdraft(Arc<UnfinishedPool>);

impl Drop for Overdraft {
    fn drop(&mut self) {
        self.0.overdraft_taken.store(false, Relaxed);
    }
}

/// Bytes held against the [`UnfinishedPool`] until this is dropped. Small amounts cost no atomic.
#[derive(Default)]
pub struct Charge {
    pool: Option<Arc<UnfinishedPool>>,
    charged_bytes: u64,
    uncharged_bytes: u64,
}

impl Charge {
    pub fn grow(&mut self, bytes: usize, pool: &Arc<UnfinishedPool>) {
        self.uncharged_bytes += bytes as u64;
        if self.uncharged_bytes >= CHARGE_STEP_BYTES {
            let step = std::mem::take(&mut self.uncharged_bytes);
            self.pool.get_or_insert_with(|| pool.clone()).used_bytes.fetch_add(step, Relaxed);
            self.charged_bytes += step;
        }
    }

    /// A transaction cannot wait for memory, since only its own end would free any.
    pub fn grow_transaction(
        &mut self,
        bytes: usize,
        pool: &Arc<UnfinishedPool>,
    ) -> Result<(), Fault> {
        self.grow(bytes, pool);
        if self.is_charged() && pool.is_full() {
            let text = format!(
                "transaction too large: open transactions may hold {} bytes in all, \
                 a quarter of the memory limit",
                pool.capacity_bytes()
            );
            return Err(Fault::new(ReplyCode::PreconditionFailed, text));
        }
        Ok(())
    }

    pub fn is_charged(&self) -> bool {
        self.charged_bytes > 0
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some(pool) = &self.pool {
            pool.used_bytes.fetch_sub(self.charged_bytes, Relaxed);
        }
    }
}
