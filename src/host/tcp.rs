//! New TCP sockets.

use std::io;
use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};

/// A socket that is to be bound or connected to `address`.
///
/// Loopback has no link to congest, and where the host's congestion control is BBR, its pacing sets
/// a timer for every 64 KiB. That took over half of the rate of a 16 KiB fan-out. Reno does not pace,
/// and every kernel has it. A connection that began under BBR stays paced, so this must come first.
pub fn tcp_socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.ip().to_canonical().is_loopback() {
        // An administrator may have forbidden it, which costs only speed.
        _ = socket.set_tcp_congestion(b"reno");
    }
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_departs_from_the_hosts_congestion_control() {
        let usual = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let of = |address: &str| tcp_socket(address.parse().unwrap()).unwrap().tcp_congestion();
        assert_eq!(of("0.0.0.0:0").unwrap(), usual.tcp_congestion().unwrap());
        assert!(of("127.0.0.1:0").unwrap().starts_with(b"reno"));
    }
}
