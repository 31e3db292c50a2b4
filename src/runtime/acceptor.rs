//! The thread that accepts a port's connections, and gives each to the least loaded shard.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::Shutdown;

use super::{Fleet, Mail, Socket};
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
        fleet: Fleet,
    ) -> io::Result<Self> {
        let listener = Arc::new(listener);
        let own = listener.clone();
        let thread = thread::Builder::new().name("acceptor".into());
        Ok(Self {
            listener,
            thread: thread.spawn(move || accept(protocol, &own, tls.as_ref(), &fleet))?,
        })
    }

    /// Once this returns, no shard gets another connection.
    pub fn stop(self) -> io::Result<()> {
        // On Linux this makes a blocked `accept` fail with EINVAL.
        rustix::net::shutdown(&*self.listener, Shutdown::Read)?;
        self.thread.join().map_err(|_| io::Error::other("the acceptor panicked"))
    }
}

fn accept(protocol: Protocol, listener: &TcpListener, tls: Option<&tls::Listener>, fleet: &Fleet) {
    let mut warned: Option<Instant> = None;
    let mut warn = |reason: &dyn std::fmt::Display| {
        if warned.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            warned = Some(Instant::now());
            tracing::warn!(%reason, "refusing connections; to take more, raise the open-file limit");
        }
    };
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
        let Ok(lease) = fleet.descriptors.lease().inspect_err(|error| warn(error)) else {
            continue;
        };
        if stream.set_nodelay(true).and_then(|()| stream.set_nonblocking(true)).is_err() {
            continue;
        }
        let Ok(tls) = tls.map(|tls| Tls::accept(tls.current()).map(Box::new)).transpose() else {
            continue;
        };
        // Ties go round, so that short connections do not all land on the first shard.
        let shard = fleet.place_connection(next).index();
        next = shard + 1;
        let socket = Socket::new(stream, tls, lease);
        fleet.inboxes[shard].push_patiently(Mail::Connection(protocol, socket, peer));
    }
}
