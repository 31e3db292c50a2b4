//! AMQP in WebSocket messages. tests/interop has the other protocols, and real browsers.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};

use tungstenite::protocol::Role;
use tungstenite::{ClientRequestBuilder, Message, WebSocket};

use crate::support::frames::{self, Flags};
use crate::support::{Broker, Client, eventually, noise};

fn start(flags: &[&str]) -> (Broker, SocketAddr) {
    let broker = Broker::start(4, &[&["--ws", "127.0.0.1:0"], flags].concat());
    let overview = broker.api().get("/api/overview");
    let mut listeners = overview["listeners"].as_array().unwrap().iter();
    let port = listeners.find(|it| it["protocol"] == "http/web-amqp").unwrap()["port"].as_u64();
    (broker, ([127, 0, 0, 1], port.unwrap() as u16).into())
}

/// It names no subprotocol.
fn request(address: SocketAddr) -> ClientRequestBuilder {
    ClientRequestBuilder::new(format!("ws://{address}/ws").parse().unwrap())
}

/// A client whose bytes go through a WebSocket, in messages of odd sizes. When it stops sending,
/// the WebSocket is closed. The thread returns the broker's close code.
fn tunnelled(address: SocketAddr) -> (Client, JoinHandle<u16>) {
    let entrance = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = Client::dial(entrance.local_addr().unwrap());
    let (mut near, far) = (entrance.accept().unwrap().0, TcpStream::connect(address).unwrap());
    let (mut incoming, _) =
        tungstenite::client(request(address), far.try_clone().unwrap()).unwrap();
    let mut outgoing = WebSocket::from_raw_socket(far, Role::Client, None);
    let mut from_client = near.try_clone().unwrap();
    thread::spawn(move || {
        let mut buffer = [0; 70_001];
        while let Ok(len @ 1..) = from_client.read(&mut buffer) {
            _ = outgoing.send(Message::binary(buffer[..len].to_vec()));
        }
        _ = outgoing.close(None);
    });
    let reader = thread::spawn(move || {
        loop {
            match incoming.read().unwrap() {
                Message::Close(frame) => return frame.unwrap().code.into(),
                message => _ = near.write_all(&message.into_data()),
            }
        }
    });
    (client.opened(frames::FRAME_MAX, 0), reader)
}

#[test]
fn messages_of_any_size_cross_in_both_directions() {
    let (broker, address) = start(&[]);
    let ((mut web, _), mut plain) = (tunnelled(address), broker.client());
    let bodies = [0, 1, 125, 1024, 65_536, 3 << 20].map(|len| noise(len as u64, len));
    for queue in ["a", "b", "c", "d"] {
        plain.declare(queue, Flags::default());
        web.call(1, frames::consume(queue, queue, Flags::default()));
        for body in &bodies {
            web.publish("", queue, &[0, 0], body);
            assert!(web.delivery().body == *body, "{} bytes", body.len());
        }
    }
    let connections = broker.api().get("/api/connections?sort=protocol&columns=protocol");
    assert_eq!(connections[1]["protocol"], "Web AMQP 0-9-1");
}

#[test]
fn closing_the_websocket_keeps_what_was_published_and_gives_back_what_was_held() {
    let (broker, address) = start(&[]);
    let ((mut web, closed), mut plain) = (tunnelled(address), broker.client());
    plain.declare("jobs", Flags::default());
    web.fill("jobs", 1);
    web.get("jobs", false).unwrap();
    web.publish("", "jobs", &[0, 0], b"last");
    web.socket().shutdown(Shutdown::Write).unwrap();
    assert_eq!(closed.join().unwrap(), 1000);
    eventually("both are ready", || plain.depth("jobs") == 2);
}

#[test]
fn a_stopping_broker_says_why_and_then_closes_the_websocket() {
    let (mut broker, address) = start(&[]);
    let (mut web, closed) = tunnelled(address);
    broker.signal(rustix::process::Signal::TERM);
    assert_eq!(web.closed().code, 320);
    web.send(0, shardmq::amqp::Method::ConnectionCloseOk {});
    assert_eq!(closed.join().unwrap(), 1000);
    assert_eq!(broker.wait().code(), Some(0));
}

#[test]
fn only_listed_sites_may_connect_and_a_silent_client_is_dropped() {
    let (_broker, address) =
        start(&["--ws-origins", "HTTPS://App.example:443/", "--handshake-timeout", "2s"]);
    let mut silent = Client::dial(address);
    let from = |origin| match tungstenite::connect(request(address).with_header("Origin", origin)) {
        Ok((_, response)) => response.status(),
        Err(tungstenite::Error::Http(response)) => response.status(),
        Err(error) => panic!("{error}"),
    };
    assert_eq!(from("https://app.example"), 101);
    assert_eq!(from("https://other.example"), 403);
    assert!(silent.receive().is_none());
}

#[test]
fn a_first_message_of_one_byte_is_enough_to_tell_the_protocol() {
    let (_broker, address) = start(&[]);
    let (mut socket, _) = tungstenite::connect(request(address)).unwrap();
    socket.send(Message::binary(&b"A"[..])).unwrap();
    // Its answer proves that the byte was read alone.
    socket.send(Message::Ping(Default::default())).unwrap();
    assert!(socket.read().unwrap().is_pong());
    socket.send(Message::binary(&b"MQP\0\0\x09\x01"[..])).unwrap();
    let start = socket.read().unwrap().into_data();
    assert_eq!(start[7..11], [0, 10, 0, 10], "connection.start");
}
