//! The thread that runs the router. With no client connected it sets no timer, and so never wakes.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, net};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};

/// More clients wait in the backlog, so that they cannot take the descriptors that storage needs.
pub(super) const MAX_CONNECTIONS: usize = 32;

/// How long a connection may hold its place without sending a request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Accepting fails for want of descriptors or memory, which a retry at once would only spin on.
const ACCEPT_RETRY: Duration = Duration::from_secs(1);

/// Dropping it closes the port and every connection.
pub struct HttpServer(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl HttpServer {
    pub(super) fn start(listener: net::TcpListener, router: Router) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
        runtime.spawn(accept(listener, router));
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("http".into());
        Ok(Self(Some((stop, thread.spawn(move || drop(runtime.block_on(stopped)))?))))
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            // A panic there has already been printed.
            let _ = thread.join();
        }
    }
}

/// Stands in for `axum::serve`, which bounds neither the number of connections nor their silence.
async fn accept(listener: TcpListener, router: Router) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(REQUEST_TIMEOUT);
    while let Ok(place) = places.clone().acquire_owned().await {
        let (socket, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept an HTTP connection");
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        let service = TowerToHyperService::new(router.clone());
        let connection = http.serve_connection(TokioIo::new(socket), service);
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(%peer, %error, "HTTP connection ended");
            }
            drop(place);
        });
    }
}
