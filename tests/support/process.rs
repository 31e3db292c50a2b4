//! What the kernel says of the broker's process.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use super::Broker;

impl Broker {
    /// A size in `/proc/PID/status`, such as `VmRSS`.
    pub fn status_bytes(&self, field: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        line.unwrap().trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    }

    /// What each open descriptor refers to.
    pub fn descriptors(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap();
        entries.flat_map(|entry| fs::read_link(entry?.path())).collect()
    }

    /// User and system time of all its threads.
    pub fn cpu_time(&self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
        let ticks: u64 = fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum();
        Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
    }
}
