//! The HTTP side, on a thread of its own: RabbitMQ's management API, Prometheus metrics, the UI.
//!
//! A file of routes has a `routes()` function, which is listed below. Each handler is an
//! `async fn(Call) -> Result`.

mod about;
mod access;
mod body;
mod browsers;
mod call;
mod definitions;
mod error;
mod health;
mod http;
mod links;
mod list;
mod live;
mod messages;
mod object;
mod prometheus;
mod reply;
mod router;
mod tokens;
mod ui;

use std::io;
use std::net::TcpListener;

pub use access::Access;
pub use definitions::import_at_start;
pub use http::HttpServer;
pub use router::Route;

use crate::links::Links;
use crate::server::Handle;
use crate::transport::tls;
use access::Caller;
use call::Call;
use error::{Error, Result};
use router::Routes;

fn routes() -> Routes {
    let files = [
        about::routes(),
        definitions::routes(),
        health::routes(),
        links::routes(),
        live::routes(),
        prometheus::routes(),
        messages::routes(),
        tokens::routes(),
        ui::routes(),
    ];
    files.into_iter().fold(Routes::default(), Routes::merge)
}

/// Every route, so that a test can tell when it has missed one.
pub fn route_list() -> Vec<Route> {
    routes().0
}

/// Serves on the listeners until the result is dropped.
pub fn start(
    listeners: Vec<(TcpListener, Option<tls::Listener>)>,
    broker: &Handle,
    links: &Links,
) -> io::Result<HttpServer> {
    HttpServer::start(listeners, routes().into_router(broker).layer(axum::Extension(links.clone())))
}
