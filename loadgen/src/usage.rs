//! CPU time and memory, of the broker and of this process.

use std::time::Duration;

use anyhow::{Context, Result};
use procfs::process::Process;
use rustix::time::{ClockId, clock_gettime};

use crate::Memory;

pub fn own_cpu() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// Watches the broker's process. Once that is gone, its last figures stand.
pub struct BrokerProcess {
    process: Process,
    cpu: Duration,
    pub before: Memory,
    pub latest: Memory,
    pub peak: Memory,
}

impl BrokerProcess {
    pub fn new(pid: i32) -> Result<Self> {
        let process =
            Process::new(pid).with_context(|| format!("cannot watch --broker-pid {pid}"))?;
        let before = memory(&process).with_context(|| format!("process {pid} shows no memory"))?;
        Ok(Self { process, cpu: Duration::ZERO, before, latest: before, peak: before })
    }

    /// User and system time of all its threads.
    pub fn cpu(&mut self) -> Duration {
        if let Ok(stat) = self.process.stat() {
            let ticks = (stat.utime + stat.stime) as f64;
            self.cpu = Duration::from_secs_f64(ticks / procfs::ticks_per_second() as f64);
        }
        self.cpu
    }

    pub fn sample_memory(&mut self) -> Memory {
        self.latest = memory(&self.process).unwrap_or(self.latest);
        self.peak.anonymous_bytes = self.peak.anonymous_bytes.max(self.latest.anonymous_bytes);
        self.peak.resident_bytes = self.peak.resident_bytes.max(self.latest.resident_bytes);
        self.latest
    }
}

fn memory(process: &Process) -> Option<Memory> {
    let status = process.status().ok()?;
    Some(Memory { anonymous_bytes: status.rssanon? << 10, resident_bytes: status.vmrss? << 10 })
}
