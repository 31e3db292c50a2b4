//! Turns the settings left on `auto` into cores and bytes.

use std::path::Path;
use std::{io, thread};

use core_affinity::CoreId;

use super::{HostError, cgroup};
use crate::config::Config;

/// A message is in memory whole. One may be arriving, one on its way to disk and one being delivered.
const MESSAGES_IN_MEMORY: u64 = 8;

/// An idle shard took 0.75 MiB, and paging begins at half the limit.
const BYTES_PER_SHARD: u64 = 2 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resources {
    /// Each shard's core. Cores repeat when there are more shards than cores.
    pub cores: Vec<usize>,
    pub memory_limit: u64,
}

impl Resources {
    /// Call this on a thread that is not pinned.
    pub fn resolve(config: &Config) -> Result<Self, HostError> {
        // The standard library applies the cgroup's CPU quota.
        let quota = thread::available_parallelism().map_err(HostError::Affinity)?.get();
        let memory_limit = config.memory_limit.unwrap_or_else(|| usable_memory() / 5 * 3);
        let room = (memory_limit / BYTES_PER_SHARD).max(1) as usize;
        let cores = assign_cores(config, &allowed_cores()?, quota.min(room))?;
        match cores.len() {
            shards if shards > room => Err(HostError::Memory { limit: memory_limit, room, shards }),
            _ => Ok(Self { cores, memory_limit }),
        }
    }

    /// As much of `max_message_size` as the memory limit can hold.
    pub fn largest_message(&self, wanted_bytes: u64) -> u64 {
        let most_bytes = self.memory_limit / MESSAGES_IN_MEMORY;
        if most_bytes < wanted_bytes {
            let fix = format!("--memory-limit {}", wanted_bytes * MESSAGES_IN_MEMORY);
            tracing::warn!(most_bytes, fix, "max_message_size is lowered to fit the memory limit");
        }
        most_bytes.min(wanted_bytes)
    }
}

/// Pins the calling thread.
pub fn pin(core: usize) -> Result<(), HostError> {
    if core_affinity::set_for_current(CoreId { id: core }) {
        Ok(())
    } else {
        Err(refused(core, &allowed_cores()?))
    }
}

fn allowed_cores() -> Result<Vec<usize>, HostError> {
    let cores = core_affinity::get_core_ids();
    let cores = cores.ok_or_else(|| HostError::Affinity(io::Error::last_os_error()))?;
    Ok(cores.into_iter().map(|core| core.id).collect())
}

fn assign_cores(config: &Config, allowed: &[usize], quota: usize) -> Result<Vec<usize>, HostError> {
    let (cores, shards) = match &config.cores {
        Some(chosen) => (chosen.as_slice(), chosen.len()),
        None => (allowed, quota.min(allowed.len())),
    };
    if let Some(core) = cores.iter().find(|core| !allowed.contains(core)) {
        return Err(refused(*core, allowed));
    }
    Ok(cores.iter().copied().cycle().take(config.shards.unwrap_or(shards)).collect())
}

fn refused(core: usize, allowed: &[usize]) -> HostError {
    HostError::Core { core, allowed: format_cores(allowed) }
}

/// Writes ascending core numbers the way `--cores` takes them.
pub(super) fn format_cores(cores: &[usize]) -> String {
    let runs = cores.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

fn usable_memory() -> u64 {
    let system = rustix::system::sysinfo();
    #[allow(clippy::useless_conversion, reason = "a C long is narrower on 32-bit targets")]
    let installed = u64::from(system.totalram) * u64::from(system.mem_unit);
    cgroup::memory_limit(Path::new("/")).map_or(installed, |limit| limit.min(installed))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assign(shards: Option<usize>, cores: Option<&[usize]>) -> Result<Vec<usize>, HostError> {
        let config = Config { shards, cores: cores.map(Vec::from), ..Config::default() };
        assign_cores(&config, &[2, 3, 4, 7], 2)
    }

    #[test]
    fn the_quota_limits_only_the_automatic_shard_count() {
        assert_eq!(assign(None, None).unwrap(), [2, 3]);
        assert_eq!(assign(Some(3), None).unwrap(), [2, 3, 4]);
        assert_eq!(assign(None, Some(&[3, 4, 7])).unwrap(), [3, 4, 7]);
    }

    #[test]
    fn cores_repeat_when_there_are_more_shards() {
        assert_eq!(assign(Some(5), Some(&[3, 7])).unwrap(), [3, 7, 3, 7, 3]);
    }

    #[test]
    fn a_core_outside_the_affinity_is_refused_with_those_inside() {
        let error = assign(None, Some(&[2, 5])).unwrap_err().to_string();
        assert!(error.contains("core 5") && error.contains("2-4,7"), "{error}");
    }

    #[test]
    fn a_thread_can_be_pinned_to_a_resolved_core() {
        let core = *Resources::resolve(&Config::default()).unwrap().cores.last().unwrap();
        let pinned = thread::spawn(move || pin(core).and_then(|()| allowed_cores()));
        assert_eq!(pinned.join().unwrap().unwrap(), [core]);
    }
}
