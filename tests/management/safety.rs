//! Bad input, browsers and slow clients.

use std::io::Read;
use std::net::TcpStream;

use crate::support::Broker;

#[test]
fn unknown_paths_and_methods_are_refused_in_json() {
    let broker = Broker::start(1, &[]);
    broker.api().send("GET", "/other", b"").refused(404, "Not Found");
    broker.api().send("PUT", "/metrics", b"").refused(405, "Not Allowed");
}

#[test]
fn stopping_does_not_wait_for_a_silent_client() {
    let mut broker = Broker::start(1, &[]);
    let mut silent = TcpStream::connect(broker.http).unwrap();
    // Connections are accepted in order, so the answer shows that the first one is held.
    broker.metrics();
    broker.stop();
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
}
