//! Dividing the open-file limit between the broker's own needs and its connections.
//!
//! All that is opened while the broker runs either has a bound that is set aside here, or holds a
//! [`Lease`]. So connections run out first, and a file can always be opened.

use std::io;
use std::sync::Arc;

use rustix::process::Resource;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::HostError;
use super::preflight::raise_limit;
use crate::config::Config;

/// On each HTTP port. More clients wait in the backlog. A browser keeps up to six.
pub const HTTP_CONNECTIONS: usize = 64;

/// The folder, the databases and their logs, each port and the connection that it is
/// accepting, the side threads' event loops, and the certificates and names that their workers read.
const FOR_THE_PROCESS: usize = 64;

/// Its rings, the 16 files that it keeps open, and as many again that are being read or written.
const FOR_A_SHARD: usize = 64;

/// A broker with room for fewer connections than this is not worth starting.
const FEWEST_CONNECTIONS: usize = 32;

/// Those that are left for clients and links.
#[derive(Clone)]
pub struct Descriptors {
    free: Arc<Semaphore>,
    total: usize,
}

/// The right to have one socket open. Drop it after the socket.
pub struct Lease {
    _permit: OwnedSemaphorePermit,
}

impl Descriptors {
    /// Raises the limit as far as it may be. What is open already, perhaps inherited, is not free.
    pub fn divide(config: &Config, shards: usize) -> Result<Self, HostError> {
        let limit = raise_limit(Resource::Nofile).min(Semaphore::MAX_PERMITS as u64) as usize;
        let reserved = open_descriptors().unwrap_or(0) as usize + own_needs(config, shards);
        let needed = reserved + FEWEST_CONNECTIONS;
        if limit < needed {
            return Err(HostError::Descriptors { limit, needed, shards });
        }
        let total = limit - reserved;
        Ok(Self { free: Arc::new(Semaphore::new(total)), total })
    }

    pub fn lease(&self) -> io::Result<Lease> {
        let permit = self.free.clone().try_acquire_owned().map_err(|_| {
            let total = self.total;
            io::Error::other(format!(
                "all {total} sockets that the open-file limit allows are open"
            ))
        })?;
        Ok(Lease { _permit: permit })
    }

    pub fn are_used_up(&self) -> bool {
        self.free.available_permits() == 0
    }
}

fn own_needs(config: &Config, shards: usize) -> usize {
    let http_ports = [config.http, config.https].iter().flatten().count();
    let asks_ldap = config.auth_backends.iter().any(|backend| backend.uses_ldap());
    // Each connection to the directory is relayed through a socket pair.
    let ldap = if asks_ldap { 3 * config.auth_ldap_connection_pool_size } else { 0 };
    FOR_THE_PROCESS + FOR_A_SHARD * shards + HTTP_CONNECTIONS * http_ports + ldap
}

/// Lists them, so its cost grows with the connections.
pub fn open_descriptors() -> Option<u64> {
    Some(std::fs::read_dir("/proc/self/fd").ok()?.count() as u64)
}
