//! Listening ports, in two steps: a port in use is reported before recovery starts, and a port
//! accepts only once the broker is ready.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};

use socket2::Socket;

use super::{HostError, tcp_socket};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

/// A port that is held, and refuses connections until [`listen`](Self::listen).
#[derive(Debug)]
pub struct BoundSocket {
    socket: Socket,
    address: SocketAddr,
    flag: String,
}

/// Takes `address`. `flag` names the setting that it came from, such as `"amqp"`.
///
/// `SO_REUSEADDR` lets a restart take a port whose old connections linger. It also lets two
/// sockets hold a port while neither listens; the later `listen` then fails in the same words.
pub fn bind(address: SocketAddr, flag: &str) -> Result<BoundSocket, HostError> {
    let bound = || {
        let socket = tcp_socket(address)?;
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        let address = socket.local_addr()?.as_socket().unwrap_or(address);
        Ok(BoundSocket { socket, address, flag: flag.into() })
    };
    bound().map_err(|error| refusal(address, flag, error))
}

impl BoundSocket {
    /// The real address, when port 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Starts accepting connections. The listener is in blocking mode.
    pub fn listen(self) -> Result<TcpListener, HostError> {
        self.socket.listen(BACKLOG).map_err(|error| refusal(self.address, &self.flag, error))?;
        Ok(self.socket.into())
    }
}

fn refusal(address: SocketAddr, flag: &str, error: io::Error) -> HostError {
    let first = match error.kind() {
        ErrorKind::AddrInUse => "Stop the program that has the port (`ss -ltnp` names it), or give",
        ErrorKind::PermissionDenied => "Grant CAP_NET_BIND_SERVICE for ports under 1024, or give",
        ErrorKind::AddrNotAvailable => "This machine does not have that IP address: give",
        _ => "Give",
    };
    HostError::Listen { address, error, fix: format!("{first} --{flag} another address.") }
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;

    fn any_port() -> BoundSocket {
        bind(([127, 0, 0, 1], 0).into(), "amqp").unwrap()
    }

    #[test]
    fn a_port_accepts_only_once_it_listens() {
        let socket = any_port();
        let address = socket.address();
        assert_eq!(TcpStream::connect(address).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        let listener = socket.listen().unwrap();
        let client = TcpStream::connect(address).unwrap();
        assert_eq!(listener.accept().unwrap().1, client.local_addr().unwrap());
    }

    #[test]
    fn a_port_in_use_is_refused_with_the_flag_to_change() {
        let first = any_port();
        let address = first.address();
        let rival = bind(address, "http").unwrap();
        let _listener = first.listen().unwrap();
        for error in [rival.listen().unwrap_err(), bind(address, "http").unwrap_err()] {
            let error = error.to_string();
            assert!(error.contains(&address.to_string()) && error.contains("--http"), "{error}");
        }
    }
}
