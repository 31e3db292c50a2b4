//! The ports that the settings turn on.

use std::net::{SocketAddr, TcpListener};

use super::Handle;
use crate::host::{self, BoundSocket, HostError};
use crate::transport::tls;

/// A port that the broker serves, under the name of its setting.
#[derive(Clone, Copy, Debug)]
pub struct Listener {
    pub protocol: &'static str,
    pub address: SocketAddr,
}

impl Listener {
    /// What RabbitMQ calls the protocols that are served there.
    pub fn names(&self) -> Vec<&'static str> {
        match self.protocol {
            "amqps" => vec!["amqp/ssl"],
            "mqtts" => vec!["mqtt/ssl"],
            "stomps" => vec!["stomp/ssl"],
            "ws" => vec!["http/web-amqp", "http/web-mqtt", "http/web-stomp"],
            "wss" => vec!["https/web-amqp", "https/web-mqtt", "https/web-stomp"],
            other => vec![other],
        }
    }

    pub fn has_tls(&self) -> bool {
        matches!(self.protocol, "amqps" | "mqtts" | "stomps" | "wss" | "https")
    }
}

/// One that is held, and does not accept yet.
pub struct Port {
    protocol: &'static str,
    socket: BoundSocket,
    tls: Option<tls::Listener>,
}

impl Port {
    /// Takes each that has an address. A protocol is also the name of its setting.
    pub fn bind(
        ports: impl IntoIterator<Item = (&'static str, Option<SocketAddr>, Option<tls::Listener>)>,
    ) -> Result<Vec<Self>, HostError> {
        let bound = ports.into_iter().filter_map(|(protocol, address, tls)| {
            Some(host::bind(address?, protocol).map(|socket| Self { protocol, socket, tls }))
        });
        bound.collect()
    }

    /// Starts listening, and says so.
    pub fn listen(
        self,
        broker: &Handle,
    ) -> Result<(TcpListener, Option<tls::Listener>), HostError> {
        let address = self.socket.address();
        let listener = self.socket.listen()?;
        broker.announce(self.protocol, address);
        Ok((listener, self.tls))
    }
}
