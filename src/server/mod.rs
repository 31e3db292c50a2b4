//! Wires the parts into a running broker, and hands out a handle to it.

mod directory;
mod handle;
mod keeper;
mod name;
mod opening;
mod port;
mod reset;
mod side;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, Receiver};

pub use directory::{DIRECTORY_THREAD, DirectoryHandle};
pub use handle::Handle;
pub use opening::salvage;
pub use port::{Listener, Port};
pub use reset::reset_password;
pub use side::side_runtime;

use crate::catalog::Output;
use crate::config::Config;
use crate::host::{self, Descriptors, HostError, Resources};
use crate::ids::ShardId;
use crate::metrics::Metrics;
use crate::protocol::{Hub, Protocol};
use crate::runtime::{self, Acceptor, Fleet, Inbox, Mail, Report};
use crate::services::{DatabaseError, Directory, KeeperHandle, RunningCatalog, RunningKeeper};
use crate::shard::{Asker, Common, Limits, Shard, UnfinishedPool};
use crate::store::{self, Store};
use crate::transport::tls::Certificates;
use opening::Opened;

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error(transparent)]
    Host(#[from] HostError),
    #[error(transparent)]
    Folder(#[from] store::FolderError),
    #[error(transparent)]
    Database(#[from] DatabaseError),
    #[error(transparent)]
    Recovery(store::RecoveryError),
    #[error(
        "the data folder is damaged, and has not been changed:\n{0}\
         To keep all that is intact, copy the folder and then run `shardmq salvage` on it."
    )]
    Damaged(String),
    #[error(
        "{0} is missing, and without it no message in the data folder belongs to a queue; \
         put it back, or start with an empty folder"
    )]
    NoCatalog(std::path::PathBuf),
    #[error("there is no data folder at {0:?}; name one with --data-dir")]
    NoFolder(std::path::PathBuf),
    #[error("cannot start a thread: {0}")]
    Thread(#[from] io::Error),
    #[error("cannot start a shard: {0}")]
    Shard(String),
    #[error("{0}")]
    Unprepared(String),
    #[error(
        "the last acknowledgements could not be written, so their messages will be delivered again"
    )]
    Unsynced,
}

pub struct Server {
    handle: Handle,
    acceptors: Vec<Acceptor>,
    catalog: RunningCatalog<Asker>,
    keeper: Option<RunningKeeper>,
    common: Common,
    inboxes: Arc<[Inbox<Mail>]>,
    reports: Receiver<Report>,
}

impl Server {
    /// Returns once the broker accepts connections. `prepare` has it to itself before that.
    pub fn start(
        mut config: Config,
        certificates: &Certificates,
        prepare: impl FnOnce(&Handle) -> Result<(), String>,
    ) -> Result<Self, ServerError> {
        let resources = Resources::resolve(&config)?;
        config.max_message_size = resources.largest_message(config.max_message_size);
        let config = Arc::new(config);
        let directory = Directory::new(&config).map_err(ServerError::Unprepared)?;
        let shard_count = resources.cores.len();
        let descriptors = Descriptors::divide(&config, shard_count)?;
        host::preflight(shard_count)?;
        let mut ports = Vec::new();
        for (protocol, plain, secure) in [
            (Protocol::Amqp, ("amqp", config.amqp), ("amqps", config.amqps)),
            (Protocol::Mqtt, ("mqtt", config.mqtt), ("mqtts", config.mqtts)),
            (Protocol::Stomp, ("stomp", config.stomp), ("stomps", config.stomps)),
            (Protocol::WebSocket, ("ws", config.ws), ("wss", config.wss)),
        ] {
            let is_web = protocol == Protocol::WebSocket;
            let tls = if is_web { &certificates.wss } else { &certificates.messaging };
            let pair = [(plain.0, plain.1, None), (secure.0, secure.1, tls.clone())];
            ports.extend(Port::bind(pair)?.into_iter().map(|port| (protocol, port)));
        }
        let Opened { folder, catalog, reader, recovered, .. } =
            Opened::new(&config, shard_count, false)?;

        let common = Common {
            shard_count,
            limits: Limits {
                memory_bytes: resources.memory_limit,
                disk_free_bytes: config.disk_free_limit,
            },
            unfinished: Arc::new(UnfinishedPool::new(resources.memory_limit)),
            metrics: Arc::new(Metrics::new(shard_count)),
            failing_stores: Arc::default(),
            stopping: Arc::new(AtomicBool::new(false)),
        };
        common.metrics.memory_limit.set(resources.memory_limit);
        let inboxes: Arc<[_]> = std::iter::repeat_with(Inbox::default).take(shard_count).collect();
        let (keeper, keeper_inbox) = KeeperHandle::new();
        let limits = common.limits;
        // An import at the start holds its whole file, and a refusal would leave it half applied.
        let is_prepared = Arc::new(AtomicBool::new(false));
        let has_room = {
            let is_prepared = is_prepared.clone();
            move || {
                !is_prepared.load(Relaxed)
                    || limits.admit_definitions(host::memory::used_bytes(limits.memory_bytes))
            }
        };
        let catalog = catalog.run(has_room, post_to(inboxes.clone(), keeper.clone()))?;
        let (report, reports) = mpsc::channel();
        let fleet = Fleet {
            inboxes: inboxes.clone(),
            catalog: catalog.handle(),
            keeper,
            folder: Arc::new(folder),
            descriptors,
            metrics: common.metrics.clone(),
            serving: Arc::new(AtomicUsize::new(shard_count)),
            reports: report,
        };
        for ((id, &core), recovered) in (0..).map(ShardId).zip(&resources.cores).zip(recovered) {
            let (common, reader, config) = (common.clone(), reader.clone(), config.clone());
            runtime::spawn_shard(id, core, config.spin, fleet.clone(), move || {
                let (store, queues) = Store::open(recovered, store::Options::default());
                Hub::new(Shard::new(id, common, reader.clone(), store, queues), reader, config)
            })?;
        }
        for report in reports.iter().take(shard_count) {
            if let Report::Started(Err(error)) = report {
                return Err(ServerError::Shard(error));
            }
        }
        // Recovery worked on this thread, which will allocate no more.
        host::memory::trim();
        let keeper = keeper::start(&config, &fleet, &common, reader.clone(), keeper_inbox)?;
        let directory = directory.map(DirectoryHandle::start).transpose()?;
        let handle = Handle::new(config, fleet.clone(), reader, directory);
        handle.directory().inspect(|directory| directory.serve(&handle));
        name::give(&handle);
        prepare(&handle).map_err(ServerError::Unprepared)?;
        is_prepared.store(true, Relaxed);
        let mut acceptors = Vec::new();
        for (protocol, port) in ports {
            let (listener, tls) = port.listen(&handle)?;
            acceptors.push(Acceptor::start(protocol, listener, tls, fleet.clone())?);
        }
        Ok(Self { handle, acceptors, catalog, keeper, common, inboxes, reports })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Closes every connection and syncs. The shards' threads stay, idle, until the process exits.
    pub fn shut_down(self) -> Result<(), ServerError> {
        self.acceptors.into_iter().try_for_each(Acceptor::stop)?;
        self.common.stopping.store(true, Relaxed);
        self.inboxes.iter().for_each(|inbox| inbox.push_patiently(Mail::Stop));
        let reports = self.reports.iter().take(self.inboxes.len());
        let unsynced =
            reports.filter(|report| !matches!(report, Report::Stopped { synced: true })).count();
        self.keeper.into_iter().for_each(RunningKeeper::stop);
        self.catalog.stop();
        if unsynced == 0 { Ok(()) } else { Err(ServerError::Unsynced) }
    }
}

fn post_to(inboxes: Arc<[Inbox<Mail>]>, keeper: KeeperHandle) -> impl FnMut(Output<Asker>) {
    move |output| {
        if let Output::Reconfigured { shard: ShardId(0) } = output {
            keeper.reconfigured();
        }
        if let Some(shard) = output.shard() {
            inboxes[shard.index()].push_patiently(Mail::Catalog(output.into()));
        }
    }
}
