//! The only code that names glommio: executors, rings, sockets, files and timers.
//!
//! Each shard is a pinned thread with one executor and one permanent task.

mod acceptor;
mod connections;
pub mod disk;
mod driver;
mod gauges;
mod inbox;
mod readiness;
mod socket;

use std::error::Error;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::time::Duration;

use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};

pub use acceptor::Acceptor;
pub use inbox::Inbox;

use crate::catalog::Output;
use crate::host;
use crate::ids::ShardId;
use crate::metrics::Metrics;
use crate::protocol::amqp::Traveller;
use crate::protocol::{Hub, Protocol};
use crate::services::{CatalogHandle, KeeperHandle};
use crate::shard::{Asker, Parcel};
use crate::store::Folder;
use crate::transport::tls::Tls;
use driver::Driver;
use readiness::Readiness;
use socket::Socket;

/// glommio's default pool of 10 MiB serves small direct I/O, which the store does not do.
const IO_MEMORY_BYTES: usize = 64 << 10;

/// If glommio's preemption timer fires before it has run any task, as it does when the host holds
/// the thread up, it takes that for idleness and sleeps with tasks ready. A shard bounds its own turns.
const NEVER_PREEMPT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Connections stop moving to a shard that has this many more than the one they would leave.
const MOST_IMBALANCE: usize = 32;

/// An entry in a shard's inbox.
pub enum Mail {
    Parcel(Parcel),
    Catalog(Box<Output<Asker>>),
    Connection(Protocol, TcpStream, SocketAddr, Option<Box<Tls>>),
    /// A connection from another shard.
    Moving(Socket, Box<Traveller>),
    /// Work from a thread that is not a shard.
    Errand(Box<dyn FnOnce(&mut Hub) + Send>),
    Stop,
}

/// What a shard tells the thread that started it.
pub enum Report {
    Started(Result<(), String>),
    Stopped { synced: bool },
}

/// What every shard's thread can reach.
#[derive(Clone)]
pub struct Fleet {
    pub inboxes: Arc<[Inbox<Mail>]>,
    pub catalog: CatalogHandle<Asker>,
    pub keeper: KeeperHandle,
    pub folder: Arc<Folder>,
    pub metrics: Arc<Metrics>,
    /// How many shards may still have sessions. It falls only at shutdown.
    pub serving: Arc<AtomicUsize>,
    pub reports: Sender<Report>,
}

impl Fleet {
    /// Whether a connection may move. The crowd at one busy queue must not all end up on one core.
    fn has_room_at(&self, to: ShardId, from: ShardId) -> bool {
        let load = |shard: ShardId| self.inboxes[shard.index()].connections.load(Relaxed);
        load(to) < load(from) + MOST_IMBALANCE
    }
}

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
