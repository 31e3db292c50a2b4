//! `shardmq serve`.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use signal_hook::iterator::Signals;
use signal_hook::low_level::signal_name;
use tracing::info;

use super::Outcome;
use crate::config::Config;
use crate::host::{self, BoundSocket};
use crate::management;
use crate::server::Server;

pub(super) fn run(config: Config) -> Outcome {
    // Caught from the start, so that a signal during recovery also ends in an orderly stop.
    let mut signals = catch_signals()?;
    let http = host::bind(config.http, "http")?;
    let server = Server::start(config)?;
    let served = serve(&server, http, &mut signals);
    server.shut_down()?;
    served.inspect(|()| info!("stopped"))
}

fn serve(server: &Server, http: BoundSocket, signals: &mut Signals) -> Outcome {
    let (broker, http_address) = (server.handle(), http.address());
    let _http = management::start(http.listen()?, broker)
        .map_err(|error| format!("cannot start the HTTP server: {error}"))?;
    broker.announce("http", http_address);
    info!(version = env!("CARGO_PKG_VERSION"), shards = broker.shards().len(), "ready");
    let signal = signals.forever().next().and_then(signal_name);
    info!(signal, "stopping; a second signal exits at once");
    Ok(())
}

fn catch_signals() -> io::Result<Signals> {
    let stopping = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT] {
        // Handlers run in this order, so the first signal only arms the exit.
        flag::register_conditional_shutdown(signal, 128 + signal, stopping.clone())?;
        flag::register(signal, stopping.clone())?;
    }
    Signals::new([SIGTERM, SIGINT])
}
