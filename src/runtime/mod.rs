//! The only code that names glommio: executors, rings, sockets, files and timers.
//!
//! Each shard is a pinned thread with one executor and one permanent task.

mod acceptor;
mod connections;
pub mod disk;
mod driver;
mod inbox;
mod socket;
mod wake;

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::mpsc::Sender;
use std::time::Duration;

use glommio::{LocalExecutorBuilder, Placement};

pub use acceptor::Acceptor;
pub use inbox::Inbox;

use crate::catalog::Output;
use crate::host;
use crate::ids::ShardId;
use crate::metrics::Metrics;
use crate::protocol::Hub;
use crate::services::CatalogHandle;
use crate::shard::{Asker, Parcel};
use crate::store::Folder;
use driver::Driver;

/// glommio's default pool of 10 MiB serves small direct I/O, which the store does not do.
const IO_MEMORY_BYTES: usize = 64 << 10;

/// An entry in a shard's inbox.
pub enum Mail {
    Parcel(Parcel),
    Catalog(Box<Output<Asker>>),
    Connection(TcpStream, SocketAddr),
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
    pub folder: Arc<Folder>,
    pub metrics: Arc<Metrics>,
    /// How many shards may still have sessions. It falls only at shutdown.
    pub serving: Arc<AtomicUsize>,
    pub reports: Sender<Report>,
}

/// Starts a shard's thread, which lasts as long as the process. `hub` is called on it.
pub fn spawn_shard(
    id: ShardId,
    core: usize,
    spin: Duration,
    fleet: Fleet,
    hub: impl FnOnce() -> Hub + Send + 'static,
) -> io::Result<()> {
    let run = move || {
        let _guard = AbortOnPanic;
        // glommio spins only on an executor that it has pinned itself.
        let placement = if spin.is_zero() { Placement::Unbound } else { Placement::Fixed(core) };
        let builder =
            LocalExecutorBuilder::new(placement).spin_before_park(spin).io_memory(IO_MEMORY_BYTES);
        let executor = (host::pin(core).map_err(|error| error.to_string()))
            .and_then(|()| builder.make().map_err(|error| error.to_string()));
        match executor {
            Ok(executor) => executor.run(async {
                let driver = Driver::new(hub(), fleet.clone());
                _ = fleet.reports.send(Report::Started(Ok(())));
                driver.run().await;
            }),
            Err(error) => _ = fleet.reports.send(Report::Started(Err(error))),
        }
    };
    std::thread::Builder::new().name(format!("shard-{}", id.0)).spawn(run).map(drop)
}

/// The other shards must never carry on without one of their number.
struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            std::process::abort();
        }
    }
}
