//! What the threads beside the shards can do with a running broker.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::{DirectoryHandle, Listener};
use crate::catalog::{
    BindingDef, BindingFilter, Command, Reader, Reply, Request, Snapshot, Watcher,
};
use crate::config::Config;
use crate::host::{Descriptors, Lease};
use crate::ids::{ConnectionId, QueueRef, ShardId};
use crate::metrics::Metrics;
use crate::protocol::{Hub, Protocol};
use crate::runtime::{Fleet, Mail, Socket};
use crate::shard::{Answer, Asker, Question};

/// Where connections from inside seem to come from: on loopback, but not an address that a client has.
const INSIDE: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 0);
const QUEUES_PER_ERRAND: usize = 500;
const FULL_RING_RETRY: Duration = Duration::from_millis(1);

/// Its futures need a tokio runtime, and block neither that nor a shard. Once the broker is
/// shutting down they may never finish.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

struct Shared {
    config: Arc<Config>,
    fleet: Fleet,
    directory: Option<DirectoryHandle>,
    /// Those not in use, of which there is always one. A reader serves one thread at a time.
    readers: Mutex<Vec<Reader>>,
    listeners: Mutex<Vec<Listener>>,
    requests: AtomicU64,
    started: Instant,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics while it holds the lock")
}

impl Handle {
    pub(super) fn new(
        config: Arc<Config>,
        fleet: Fleet,
        reader: Reader,
        directory: Option<DirectoryHandle>,
    ) -> Self {
        Self(Arc::new(Shared {
            config,
            fleet,
            directory,
            readers: Mutex::new(vec![reader]),
            listeners: Mutex::default(),
            requests: AtomicU64::new(0),
            started: Instant::now(),
        }))
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.0.config
    }

    pub fn metrics(&self) -> &Arc<Metrics> {
        &self.0.fleet.metrics
    }

    pub fn descriptors(&self) -> &Descriptors {
        &self.0.fleet.descriptors
    }

    /// If any of `auth_backends` asks one.
    pub fn directory(&self) -> Option<&DirectoryHandle> {
        self.0.directory.as_ref()
    }

    pub fn uptime(&self) -> Duration {
        self.0.started.elapsed()
    }

    pub fn shards(&self) -> impl ExactSizeIterator<Item = ShardId> + use<> {
        (0..self.0.fleet.inboxes.len() as u16).map(ShardId)
    }

    pub fn listeners(&self) -> Vec<Listener> {
        locked(&self.0.listeners).clone()
    }

    /// Logs that a port is being served, and adds it to the listeners.
    pub fn announce(&self, protocol: &'static str, address: SocketAddr) {
        tracing::info!(protocol, %address, "listening");
        locked(&self.0.listeners).push(Listener { protocol, address });
    }

    /// Looks at the definitions. The catalog's writer may be waiting meanwhile, so take what is
    /// needed, which is shared by `Arc`, and work on it afterwards.
    pub fn read<R>(&self, look: impl FnOnce(&Snapshot) -> R) -> R {
        let reader = {
            let mut readers = locked(&self.0.readers);
            if readers.len() > 1 { readers.swap_remove(1) } else { readers[0].clone() }
        };
        let result = look(&reader.enter());
        locked(&self.0.readers).push(reader);
        result
    }

    /// Has the catalog apply commands, as a connection of their own would.
    pub async fn apply(&self, vhost: &str, commands: Vec<Command>) -> Reply {
        let number = self.0.requests.fetch_add(1, Relaxed);
        let (to, reply) = oneshot::channel();
        self.0.fleet.catalog.submit(Request {
            vhost: vhost.into(),
            shard: ShardId((number % self.0.fleet.inboxes.len() as u64) as u16),
            // Those of real connections count up from the bottom.
            connection: ConnectionId(u64::MAX - number),
            commands,
            token: Asker::Outside(to),
        });
        received(reply).await
    }

    /// Has the catalog tell of its changes, from when there is a link.
    pub fn watch_catalog(&self, watcher: Watcher) {
        self.0.fleet.catalog.watch(watcher);
    }

    /// A non-blocking AMQP connection to the least loaded shard, which needs no port.
    pub async fn connect(&self) -> io::Result<(UnixStream, Lease)> {
        let (our_lease, their_lease) = (self.descriptors().lease()?, self.descriptors().lease()?);
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true).and_then(|()| theirs.set_nonblocking(true))?;
        let peer = (INSIDE, self.0.requests.fetch_add(1, Relaxed) as u16).into();
        // A shard only reads and writes its sockets, which is the same for either family.
        let socket = Socket::new(OwnedFd::from(theirs).into(), None, their_lease);
        let shard = self.0.fleet.place_connection(0);
        self.push(shard, Mail::Connection(Protocol::Amqp, socket, peer)).await;
        Ok((ours, our_lease))
    }

    /// In no order.
    pub async fn bindings(&self, vhost: Arc<str>, filter: BindingFilter) -> Vec<Arc<BindingDef>> {
        let (to, bindings) = oneshot::channel();
        self.0.fleet.catalog.list_bindings(vhost, filter, move |found| _ = to.send(found));
        received(bindings).await
    }

    /// Runs `errand` in a turn of that shard, whose connections all wait for it: keep it short.
    pub async fn ask_shard<R: Send + 'static>(
        &self,
        shard: ShardId,
        errand: impl FnOnce(&mut Hub) -> R + Send + 'static,
    ) -> R {
        let (to, result) = oneshot::channel();
        self.post(shard, Box::new(move |hub| _ = to.send(errand(hub)))).await;
        received(result).await
    }

    /// Puts a count, a purge or a delete to a queue's owner.
    pub async fn ask_queue(&self, queue: QueueRef, question: Question) -> Answer {
        let (to, answer) = oneshot::channel();
        let ask = move |hub: &mut Hub| hub.shard().ask_queue(queue, question, to);
        self.post(queue.shard(), Box::new(ask)).await;
        received(answer).await
    }

    /// Tells their owners of new queues, which until then are not counted and do not expire.
    pub async fn open_queues(&self, mut queues: Vec<QueueRef>) {
        queues.sort_unstable_by_key(|queue| queue.shard());
        let by_owner = queues.chunk_by(|a, b| a.shard() == b.shard());
        for slice in Vec::from_iter(by_owner.flat_map(|all| all.chunks(QUEUES_PER_ERRAND))) {
            let (first, rest) = (slice[0], slice[1..].to_vec());
            let open = |hub: &mut Hub| rest.into_iter().for_each(|it| hub.shard().open_queue(it));
            self.post(first.shard(), Box::new(open)).await;
            // It is answered after the rest have been opened.
            self.ask_queue(first, Question::Count).await;
        }
    }

    async fn post(&self, shard: ShardId, errand: Box<dyn FnOnce(&mut Hub) + Send>) {
        self.push(shard, Mail::Errand(errand)).await;
    }

    async fn push(&self, shard: ShardId, mut mail: Mail) {
        while let Err(refused) = self.0.fleet.inboxes[shard.index()].push(mail) {
            mail = refused;
            tokio::time::sleep(FULL_RING_RETRY).await;
        }
    }
}

async fn received<T>(answer: oneshot::Receiver<T>) -> T {
    match answer.await {
        Ok(answer) => answer,
        Err(_shutting_down) => std::future::pending().await,
    }
}
