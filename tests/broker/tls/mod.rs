//! TLS: traffic under it, certificates and their renewal, and logins that rest on them.

mod certificates;
mod logins;
mod records;
mod traffic;

use std::sync::Arc;

use rustls::ClientConfig;

use crate::support::frames::FRAME_MAX;
use crate::support::{Broker, Client};

fn dial(broker: &Broker, config: &Arc<ClientConfig>) -> Client {
    Client::dial_tls(broker.amqps.unwrap(), config)
}

fn connect(broker: &Broker, config: &Arc<ClientConfig>) -> Client {
    dial(broker, config).opened(FRAME_MAX, 0)
}
