//! The only code that names glommio: executors, rings, sockets, files and timers.
//!
//! Each shard is a pinned thread with one executor and one permanent task.

mod acceptor;
mod connections;
pub mod disk;
mod driver;
mod fleet;
mod gauges;
mod inbox;
mod polling;
mod readiness;
mod socket;
mod thrift;

use std::error::Error;
use std::io;
use std::time::Duration;

use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};

pub use acceptor::Acceptor;
pub use fleet::{Fleet, Mail, Report};
pub use inbox::Inbox;
pub use socket::Socket;

use crate::host;
use crate::ids::ShardId;
use crate::protocol::Hub;
use driver::Driver;
use readiness::Readiness;

/// glommio's default pool of 10 MiB serves small direct I/O, which the store does not do.
const IO_MEMORY_BYTES: usize = 64 << 10;

/// If glommio's preemption timer fires before it has run any task, as it does when the host holds
/// the thread up, it takes that for idleness and sleeps with tasks ready. A shard bounds its own turns.
const NEVER_PREEMPT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Starts a shard's thread, which lasts as long as the process. `hub` is called on it.
pub fn spawn_shard(
    id: ShardId,
    core: usize,
    spin: Duration,
    fleet: Fleet,
    hub: impl FnOnce() -> Hub + Send + 'static,
) -> io::Result<()> {
    let run = move || match prepare_thread(core) {
        Ok((executor, readiness)) => executor.run(async {
            let driver = Driver::new(hub(), fleet.clone(), readiness, spin);
            _ = fleet.reports.send(Report::Started(Ok(())));
            driver.run().await;
        }),
        Err(error) => _ = fleet.reports.send(Report::Started(Err(error.to_string()))),
    };
    std::thread::Builder::new().name(format!("shard-{}", id.0)).spawn(run).map(drop)
}

fn prepare_thread(core: usize) -> Result<(LocalExecutor, Readiness), Box<dyn Error>> {
    host::pin(core)?;
    let executor = LocalExecutorBuilder::new(Placement::Unbound)
        .io_memory(IO_MEMORY_BYTES)
        .preempt_timer(NEVER_PREEMPT)
        .make()?;
    Ok((executor, Readiness::new()?))
}
