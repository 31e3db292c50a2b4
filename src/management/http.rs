//! The thread that runs the router. With no client connected it sets no timer, and so never wakes.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, net};

use axum::Router;
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, Method, Request};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};
use tokio_rustls::TlsAcceptor;

use crate::host::HTTP_CONNECTIONS;
use crate::transport::tls;

/// How long a new connection is safe from giving way to one that waits.
const GRACE: Duration = Duration::from_secs(1);

/// How long a waiting client gives one connection to make room, before the next is asked too.
const GIVE_WAY_RETRY: Duration = Duration::from_millis(50);

/// How long a client waits for a place before one is taken from a slow client in mid-request.
const CUT_AFTER: Duration = Duration::from_millis(250);

/// How long the answer to a POST is safe from that. A get's may hold the only copy of its messages.
const ANSWER_GRACE: Duration = Duration::from_secs(60);

/// How long a connection may hold its place without sending a request, or taking any of a response.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// The most that a request line and its headers may take.
const HEAD_LIMIT_BYTES: usize = 64 << 10;

/// Accepting fails for want of descriptors or memory, which a retry at once would only spin on.
const ACCEPT_RETRY: Duration = Duration::from_secs(1);

/// Where a request came from. It is among each request's extensions.
#[derive(Clone)]
pub(super) struct Peer {
    pub address: SocketAddr,
    /// Whether the broker is at work on a request, and is not waiting for the client.
    is_served: Arc<AtomicBool>,
    /// When its latest answer was begun, if that is to a POST that succeeded.
    answered: Arc<Mutex<Option<Instant>>>,
}

impl Peer {
    fn may_be_cut(&self) -> bool {
        let answered = *self.answered.lock().expect("nothing panics with it");
        !self.is_served.load(Relaxed) && answered.is_none_or(|at| at.elapsed() >= ANSWER_GRACE)
    }

    /// Meanwhile the request may be dropped, to make room for others.
    pub async fn wait_for<T>(&self, input: impl Future<Output = T>) -> T {
        self.is_served.store(false, Relaxed);
        let input = input.await;
        self.is_served.store(true, Relaxed);
        input
    }
}

/// Dropping it closes the port and every connection.
pub struct HttpServer(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl HttpServer {
    pub(super) fn start(
        listeners: Vec<(net::TcpListener, Option<tls::Listener>)>,
        router: Router,
    ) -> io::Result<Self> {
        let runtime = runtime()?;
        for (listener, tls) in listeners {
            listener.set_nonblocking(true)?;
            let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
            runtime.spawn(accept(listener, tls, router.clone()));
        }
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("http".into());
        Ok(Self(Some((stop, thread.spawn(move || drop(runtime.block_on(stopped)))?))))
    }
}

pub(super) fn runtime() -> io::Result<tokio::runtime::Runtime> {
    crate::server::side_runtime("http-worker")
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

/// A connection's right to be open.
struct Place {
    permit: OwnedSemaphorePermit,
    crowd: Arc<Crowd>,
}

/// How clients that wait for a place ask the connections that have one, the oldest first.
#[derive(Default)]
struct Crowd {
    asks: Notify,
    insists: Notify,
}

impl Place {
    /// If there is none, asks the oldest connections for theirs.
    async fn take(places: &Arc<Semaphore>, crowd: &Arc<Crowd>) -> Self {
        let began = Instant::now();
        loop {
            if places.available_permits() == 0 {
                crowd.asks.notify_one();
                if began.elapsed() >= CUT_AFTER {
                    // Unlike `notify_one`, this leaves no permit for a later time.
                    crowd.insists.notify_waiters();
                }
            }
            let free = tokio::time::timeout(GIVE_WAY_RETRY, places.clone().acquire_owned());
            if let Ok(Ok(permit)) = free.await {
                return Self { permit, crowd: crowd.clone() };
            }
        }
    }

    async fn wanted(&self) {
        tokio::time::sleep(GRACE).await;
        self.crowd.asks.notified().await;
    }

    /// For a connection that has been asked to end after its request.
    async fn forfeited(&self, peer: &Peer) {
        tokio::time::sleep(GRACE).await;
        loop {
            self.crowd.insists.notified().await;
            if peer.may_be_cut() {
                return;
            }
        }
    }
}

/// Stands in for `axum::serve`, which bounds neither the number of connections nor their silence.
async fn accept(listener: TcpListener, tls: Option<tls::Listener>, router: Router) {
    let places = Arc::new(Semaphore::new(HTTP_CONNECTIONS));
    let crowd = Arc::new(Crowd::default());
    loop {
        let (socket, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept an HTTP connection");
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        let place = Place::take(&places, &crowd).await;
        // These fail only for a socket that is already gone.
        _ = socket.set_nodelay(true);
        _ = SockRef::from(&socket).set_tcp_user_timeout(Some(STALL_TIMEOUT));
        let (router, tls) =
            (router.clone(), tls.as_ref().map(|tls| TlsAcceptor::from(tls.current())));
        tokio::spawn(async move {
            let Some(tls) = tls else { return converse(socket, peer, router, &place).await };
            let shaken = tokio::select! {
                shaken = tokio::time::timeout(STALL_TIMEOUT, tls.accept(socket)) => shaken,
                () = place.wanted() => return,
            };
            match shaken {
                Ok(Ok(stream)) => converse(stream, peer, router, &place).await,
                Ok(Err(error)) => tracing::info!(%peer, %error, "HTTPS handshake failed"),
                Err(_) => tracing::debug!(%peer, "HTTPS handshake timed out"),
            }
        });
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: SocketAddr,
    router: Router,
    place: &Place,
) {
    let (router, has_asked) = (TowerToHyperService::new(router), AtomicBool::new(false));
    let client = Peer { address: peer, is_served: Arc::default(), answered: Arc::default() };
    let service = service_fn(|mut request: Request<_>| {
        has_asked.store(true, Relaxed);
        client.is_served.store(true, Relaxed);
        request.extensions_mut().insert(client.clone());
        let (client, is_post) = (&client, request.method() == Method::POST);
        let response = router.call(request);
        async move {
            let mut response = response.await?;
            *client.answered.lock().expect("nothing panics with it") =
                (is_post && response.status().is_success()).then(Instant::now);
            client.is_served.store(false, Relaxed);
            // Clients that poll on open connections would otherwise keep the rest out for good.
            if place.permit.semaphore().available_permits() == 0 {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(STALL_TIMEOUT);
    // A request runs to its end even if its client leaves, so that no change is left half made,
    // and so that hanging up does not cut short the wait after a failed login.
    http.half_close(true).max_header_size(HEAD_LIMIT_BYTES);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    let ending = tokio::select! {
        biased;
        ending = &mut connection => ending,
        () = place.wanted() => {
            if !has_asked.load(Relaxed) {
                return;
            }
            // Between requests this closes it at once.
            connection.as_mut().graceful_shutdown();
            tokio::select! {
                biased;
                ending = connection => ending,
                () = place.forfeited(&client) => return,
            }
        }
    };
    if let Err(error) = ending {
        tracing::debug!(%peer, %error, "HTTP connection ended");
    }
}
