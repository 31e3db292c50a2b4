//! What the process knows of its machine: the memory it holds, the cores, memory and descriptors
//! that it may use, its listening ports, whether the kernel will let it run at all, and
//! what about the host could be better.

mod cgroup;
mod descriptors;
mod listener;
pub mod memory;
mod name;
mod preflight;
mod resources;
mod tcp;
pub mod tune;

use std::io;
use std::net::SocketAddr;
use std::time::SystemTime;

use bytesize::ByteSize;

pub use descriptors::{Descriptors, HTTP_CONNECTIONS, Lease, open_descriptors};
pub use listener::{BoundSocket, bind};
pub use name::{is_own_name, name};
pub use preflight::preflight;
pub use resources::{Resources, pin};
pub use tcp::tcp_socket;

/// The time of day, in milliseconds since 1970.
pub fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
}

/// Why the broker cannot run here, and on a second line what to do about it.
#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("io_uring is not available: {error}\n{fix}")]
    IoUring { error: io::Error, fix: &'static str },
    #[error(
        "the locked-memory limit is {}, and io_uring should have {} for {shards} shard(s)\n\
         Raise it with `ulimit -l {}`, LimitMEMLOCK= in systemd or `--ulimit memlock=-1` in Docker.",
        ByteSize(*limit), ByteSize(*wanted), wanted / 1024
    )]
    Memlock { limit: u64, wanted: u64, shards: usize },
    #[error(
        "the open-file limit is {limit}, and at least {needed} are needed for {shards} shard(s)\n\
         Raise it with `ulimit -n`, LimitNOFILE= in systemd or `--ulimit nofile=` in Docker."
    )]
    Descriptors { limit: usize, needed: usize, shards: usize },
    #[error(
        "the memory limit of {} has room for {room} shard(s), not {shards}\n\
         Raise --memory-limit, or lower --shards.",
        ByteSize(*limit)
    )]
    Memory { limit: u64, room: usize, shards: usize },
    #[error(
        "this process may not use core {core}\n\
         Give --cores some of {allowed}, or widen the affinity (taskset, CPUAffinity=, cpuset)."
    )]
    Core { core: usize, allowed: String },
    #[error("cannot read which cores this process may use: {0}")]
    Affinity(io::Error),
    #[error("cannot listen on {address}: {error}\n{fix}")]
    Listen { address: SocketAddr, error: io::Error, fix: String },
}

/// A folder that stands in for `/`, holding these files.
#[cfg(test)]
fn fake_root(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    root
}
