//! The thread that accepts a port's connections, and gives each to the least loaded shard.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::Shutdown;

use super::{Inbox, Mail};
use crate::protocol::Protocol;
use crate::transport::tls::{self, Tls};

const WARNING_INTERVAL: Duration = Duration::from_secs(10);
const BACK_OFF: Duration = Duration::from_millis(20);

pub struct Acceptor {
    listener: Arc<TcpListener>,
    thread: JoinHandle<()>,
}

impl Acceptor {
    pub fn start(
        protocol: Protocol,
        listener: TcpListener,
        tls: Option<tls::Listener>,
        inboxes: Arc<[Inbox<Mail>]>,
        max_connections: usize,
    ) -> io::Result<Self> {
        let listener = Arc::new(listener);
        let own = listener.clone();
        let thread = thread::Builder::new().name("acceptor".into());
        Ok(Self {
            listener,
            thread: thread
                .spawn(move || accept(protocol, &own, tls.as_ref(), &inboxes, max_connections))?,
        })
    }

    /// Once this returns, no shard gets another connection.
    pub fn stop(self) -> io::Result<()> {
        // On Linux this makes a blocked `accept` fail with EINVAL.
        rustix::net::shutdown(&*self.listener, Shutdown::Read)?;
        self.thread.join().map_err(|_| io::Error::other("the acceptor panicked"))
    }
}

fn accept(
    protocol: Protocol,
    listener: &TcpListener,
    tls: Option<&tls::Listener>,
    inboxes: &[Inbox<Mail>],
    max_connections: usize,
) {
    let mut warned: Option<Instant> = None;
    let mut warn = |reason: &dyn std::fmt::Display| {
        if warned.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            warned = Some(Instant::now());
            tracing::warn!(%reason, "refusing connections; to take more, raise the open-file limit");
        }
    };
    let load = |shard: &usize| inboxes[*shard].connections.load(Relaxed);
    let mut next = 0;
    loop {
        let (stream, peer) = match listener.accept() {
            Ok(accepted) => accepted,
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::INVAL) => return,
                Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM) => {
                    warn(&error);
                    thread::sleep(BACK_OFF);
                    continue;
                }
                // The rest concern only the connection that was being accepted.
                _ => continue,
            },
        };
        if (0..inboxes.len()).map(|shard| load(&shard)).sum::<usize>() >= max_connections {
            warn(&format_args!("{max_connections} are open"));
            continue;
        }
        if stream.set_nodelay(true).and_then(|()| stream.set_nonblocking(true)).is_err() {
            continue;
        }
        let Ok(tls) = tls.map(|tls| Tls::accept(tls.current()).map(Box::new)).transpose() else {
            continue;
        };
        // Ties go round, so that short connections do not all land on the first shard.
        let shard =
            (next..inboxes.len()).chain(0..next).min_by_key(load).expect("there is a shard");
        next = (shard + 1) % inboxes.len();
        inboxes[shard].connections.fetch_add(1, Relaxed);
        inboxes[shard].push_patiently(Mail::Connection(protocol, stream, peer, tls));
    }
}
