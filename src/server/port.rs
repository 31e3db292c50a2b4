//! The ports that the settings turn on.

use std::net::{SocketAddr, TcpListener};

use super::Handle;
use crate::host::{self, BoundSocket, HostError};
use crate::transport::tls::Listener;

/// One that is held, and does not accept yet.
pub struct Port {
    protocol: &'static str,
    socket: BoundSocket,
    tls: Option<Listener>,
}

impl Port {
    /// Takes each that has an address. A protocol is also the name of its setting.
    pub fn bind(
        ports: impl IntoIterator<Item = (&'static str, Option<SocketAddr>, Option<Listener>)>,
    ) -> Result<Vec<Self>, HostError> {
        let bound = ports.into_iter().filter_map(|(protocol, address, tls)| {
            Some(host::bind(address?, protocol).map(|socket| Self { protocol, socket, tls }))
        });
        bound.collect()
    }

    /// Starts listening, and says so.
    pub fn listen(self, broker: &Handle) -> Result<(TcpListener, Option<Listener>), HostError> {
        let address = self.socket.address();
        let listener = self.socket.listen()?;
        broker.announce(self.protocol, address);
        Ok((listener, self.tls))
    }
}
