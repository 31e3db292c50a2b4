//! `shardmq serve`.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;
use signal_hook::iterator::Signals;
use signal_hook::low_level::signal_name;
use tracing::{error, info, warn};

use super::Outcome;
use crate::config::Config;
use crate::links::RunningLinks;
use crate::management;
use crate::server::{Port, Server};
use crate::transport::tls::Certificates;

pub(super) fn run(config: Config) -> Outcome {
    // Caught from the start, so that a signal during recovery also ends in an orderly stop.
    let mut signals = catch_signals()?;
    let certificates = Certificates::load(&config)?;
    let http = Port::bind([
        ("http", config.http, None),
        ("https", config.https, certificates.https.clone()),
    ])?;
    let import = management::import_at_start(config.definitions.as_deref())?;
    let server = Server::start(config, &certificates, import)?;
    let served = serve(&server, http, &certificates, &mut signals);
    server.shut_down()?;
    served.inspect(|()| info!("stopped"))
}

fn serve(
    server: &Server,
    http: Vec<Port>,
    certificates: &Certificates,
    signals: &mut Signals,
) -> Outcome {
    let broker = server.handle();
    let listeners = http.into_iter().map(|port| port.listen(broker)).collect::<Result<_, _>>()?;
    let links = RunningLinks::start(broker);
    let _http = management::start(listeners, broker, links.handle())
        .map_err(|error| format!("cannot start the HTTP server: {error}"))?;
    info!(version = env!("CARGO_PKG_VERSION"), shards = broker.shards().len(), "ready");
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        warn!(%error, "cannot tell systemd that the broker is ready");
    }
    for signal in signals.forever() {
        if signal != SIGHUP {
            info!(signal = signal_name(signal), "stopping; a second signal exits at once");
            break;
        }
        reload(certificates);
    }
    Ok(())
}

fn reload(certificates: &Certificates) {
    match certificates.reload() {
        Ok(()) if certificates.is_used() => info!("reloaded the certificates"),
        Ok(()) => info!("ignored SIGHUP: no port has certificates to reload"),
        Err(error) => error!(%error, "kept the old certificates"),
    }
}

fn catch_signals() -> io::Result<Signals> {
    let stopping = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT] {
        // Handlers run in this order, so the first signal only arms the exit.
        flag::register_conditional_shutdown(signal, 128 + signal, stopping.clone())?;
        flag::register(signal, stopping.clone())?;
    }
    Signals::new([SIGTERM, SIGINT, SIGHUP])
}
