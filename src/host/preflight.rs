//! Checks, before any shard starts, for what would otherwise make one panic.

use std::fs;
use std::path::Path;

use io_uring::IoUring;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::HostError;

/// An executor refuses to start under this, whatever its privileges.
const MEMLOCK_FLOOR: u64 = 512 << 10;

/// An executor registers 64 KiB of buffers with each of its three rings, and carries on without
/// them if they do not fit. The rest is for the rings, in case the kernel charges for those too:
/// Linux 7.3 does not, and ran 64 executors under a limit of 2 MiB.
const MEMLOCK_PER_SHARD: u64 = 256 << 10;

/// Raises the locked-memory limit as far as it may be, and checks that this many shards can run.
pub fn preflight(shards: usize) -> Result<(), HostError> {
    check_memlock(raise_limit(Resource::Memlock), shards)?;
    // Before Linux 6.1, which brought this flag, a standing poll could miss a hang-up behind data.
    let ring = IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(1);
    let errno = |error| Errno::from_io_error(&error).unwrap_or(Errno::NOSYS);
    ring.map(|_: IoUring| ()).map_err(|error| io_uring_refusal(errno(error), Path::new("/")))
}

pub(super) fn memlock_wanted(shards: usize) -> u64 {
    MEMLOCK_FLOOR.max(MEMLOCK_PER_SHARD * shards as u64)
}

/// Returns the limit now in force.
pub(super) fn raise_limit(resource: Resource) -> u64 {
    let Rlimit { current, maximum } = getrlimit(resource);
    let raised = setrlimit(resource, Rlimit { current: maximum, maximum });
    raised.map_or(current, |()| maximum).unwrap_or(u64::MAX)
}

/// io_uring charges nothing to the limit of a process that has `CAP_IPC_LOCK`.
fn may_lock_freely() -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
}

fn check_memlock(limit: u64, shards: usize) -> Result<(), HostError> {
    let wanted = memlock_wanted(shards);
    if limit < MEMLOCK_FLOOR {
        return Err(HostError::Memlock { limit, wanted, shards });
    }
    if limit < wanted && !may_lock_freely() {
        let fix = format!("ulimit -l {}", wanted / 1024);
        tracing::warn!(limit, shards, fix, "the locked-memory limit is low for this many shards");
    }
    Ok(())
}

fn io_uring_refusal(errno: Errno, root: &Path) -> HostError {
    let read = |path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let disabled = matches!(read("proc/sys/kernel/io_uring_disabled").trim(), "1" | "2");
    let filtered = read("proc/self/status").lines().any(|line| line == "Seccomp:\t2");
    let fix = match errno {
        Errno::NOMEM => {
            "This user's processes share one locked-memory limit: raise it with `ulimit -l`."
        }
        Errno::PERM if disabled => "Allow it with `sysctl -w kernel.io_uring_disabled=0`.",
        Errno::PERM | Errno::NOSYS if filtered => {
            "A seccomp filter is in force: in Docker, add `--security-opt \
             seccomp=tuning/seccomp.json`; in systemd, allow @aio."
        }
        _ => "shardmq needs Linux 6.1 or later, with io_uring built in and allowed by its policy.",
    };
    HostError::IoUring { error: errno.into(), fix }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fake_root;

    #[test]
    fn locked_memory_is_refused_only_below_what_an_executor_insists_on() {
        assert!(check_memlock(512 << 10, 64).is_ok());
        for (shards, fix) in [(1, "`ulimit -l 512`"), (64, "`ulimit -l 16384`")] {
            let error = check_memlock(64 << 10, shards).unwrap_err().to_string();
            assert!(error.contains(fix), "{error}");
        }
    }

    #[test]
    fn a_refused_io_uring_is_traced_to_its_cause() {
        for (errno, file, fix) in [
            (Errno::PERM, ("proc/sys/kernel/io_uring_disabled", "2\n"), "io_uring_disabled=0"),
            (Errno::PERM, ("proc/self/status", "Name:\tx\nSeccomp:\t2\n"), "seccomp.json"),
            (Errno::NOSYS, ("proc/self/status", "Seccomp:\t0\n"), "Linux 6.1"),
            (Errno::NOMEM, ("proc/self/status", "Seccomp:\t2\n"), "ulimit -l"),
        ] {
            let error = io_uring_refusal(errno, fake_root(&[file]).path()).to_string();
            assert!(error.contains(fix), "{error}");
        }
    }
}
