use std::net::SocketAddr;

use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use super::{Upgrade, WebSocket};
use crate::config::Config;

const LOCAL: &str = "127.0.0.1:1";
const REMOTE: &str = "192.0.2.1:1";

fn request(host: &str, more: &str) -> Vec<u8> {
    format!(
        "GET /ws HTTP/1.1\r\nHost: {host}\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n{more}\r\n"
    )
    .into_bytes()
}

/// Feeds it as a session would, and returns the payload.
fn feed(socket: &mut WebSocket, mut input: &[u8], peer: &str, config: &Config) -> Vec<u8> {
    let peer: SocketAddr = peer.parse().unwrap();
    if socket.is_upgrading() {
        socket.upgrade(&mut input, Upgrade { peer, config, offered: &[("b", ()), ("a", ())] });
    }
    socket.read(input, peer)
}

fn response(request: &[u8], peer: &str, config: &Config) -> String {
    let mut socket = WebSocket::default();
    feed(&mut socket, request, peer, config);
    String::from_utf8(socket.take_replies()).unwrap()
}

fn masked(opcode: OpCode, is_final: bool, payload: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    let mut frame = Frame::message(payload.to_vec(), OpCode::Data(Data::Binary), is_final);
    (frame.header_mut().opcode, frame.header_mut().mask) =
        (opcode, Some(rng.u32(..).to_be_bytes()));
    let mut bytes = Vec::new();
    frame.format(&mut bytes).unwrap();
    bytes
}

#[test]
fn the_payload_is_the_same_however_the_reads_divide_it() {
    let config = Config::default();
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut wire, mut sent, mut unfinished) = (request("localhost", ""), Vec::new(), false);
        for _ in 0..rng.usize(1..12) {
            let len = [0, 1, 3, 125, 126, 127, 1001, 65_536][rng.usize(..8)];
            let payload = Vec::from_iter((0..len).map(|_| rng.u8(..)));
            let kind = if unfinished { Data::Continue } else { Data::Binary };
            unfinished = rng.bool();
            wire.extend(masked(OpCode::Data(kind), !unfinished, &payload, &mut rng));
            wire.extend(masked(OpCode::Control(Control::Ping), true, b"anyone?", &mut rng));
            sent.extend(payload);
        }
        let (mut socket, mut received, mut rest) = (WebSocket::default(), Vec::new(), &wire[..]);
        let most = [1, 7, 20, 5000][rng.usize(..4)].max(wire.len() / 20_000);
        while let Some(read) = rest.split_off(..rng.usize(1..=most).min(rest.len().max(1))) {
            received.extend(feed(&mut socket, read, LOCAL, &config));
        }
        assert!(received == sent && !socket.is_closing(), "seed {seed}");
        assert!(socket.take_replies().ends_with(b"\r\n\r\n\x8a\x07anyone?"), "seed {seed}");
    }
}

#[test]
fn a_frame_that_breaks_the_rules_closes_with_its_code_after_what_came_before() {
    let rng = &mut fastrand::Rng::with_seed(1);
    let cases = [
        (b"\x82\x01x".to_vec(), 1002_u16),
        (b"\xc2\x80mask".to_vec(), 1002),
        (b"\x83\x80mask".to_vec(), 1002),
        (masked(OpCode::Data(Data::Continue), true, b"x", rng), 1002),
        (masked(OpCode::Control(Control::Ping), false, b"", rng), 1002),
        (masked(OpCode::Control(Control::Ping), true, &[0; 126], rng), 1002),
        (masked(OpCode::Control(Control::Close), true, &[3], rng), 1002),
        (masked(OpCode::Control(Control::Close), true, &1005_u16.to_be_bytes(), rng), 1002),
        (masked(OpCode::Control(Control::Close), true, &1001_u16.to_be_bytes(), rng), 1001),
        (masked(OpCode::Data(Data::Text), true, b"x", rng), 1003),
    ];
    for (bad, code) in cases {
        let good = masked(OpCode::Data(Data::Binary), true, b"good", rng);
        let wire = [request("localhost", ""), good.clone(), bad.clone(), good].concat();
        let mut socket = WebSocket::default();
        socket.refuse_text();
        assert_eq!(feed(&mut socket, &wire, LOCAL, &Config::default()), b"good", "{bad:?}");
        assert_eq!(socket.last_words(), [[0x88, 2], code.to_be_bytes()].concat(), "{bad:?}");
    }
}

#[test]
fn a_page_connects_only_from_loopback_the_same_host_or_a_listed_origin() {
    let config = Config { ws_origins: vec!["https://app.example".into()], ..Config::default() };
    let cases = [
        ("http://localhost:3000", "127.0.0.1:15674", LOCAL, true),
        ("http://[::1]:3000", "mq.example", REMOTE, true),
        ("https://APP.example", "127.0.0.1:15674", LOCAL, true),
        ("https://mq.example", "mq.example:15674", REMOTE, true),
        ("https://mq.example", "mq.example:15674", LOCAL, false),
        ("http://mq.example", "mq.example:15674", REMOTE, false),
        ("http://192.0.2.9", "192.0.2.9:15674", REMOTE, true),
        ("http://app.example", "mq.example", REMOTE, false),
        ("https://other.example", "localhost:15674", LOCAL, false),
        ("http://localhost.other.example", "localhost", LOCAL, false),
        ("http://192.0.2.9", "127.0.0.1", LOCAL, false),
        ("null", "null", REMOTE, false),
    ];
    for (origin, host, peer, allowed) in cases {
        let response = response(&request(host, &format!("Origin: {origin}\r\n")), peer, &config);
        let status = if allowed { "HTTP/1.1 101" } else { "HTTP/1.1 403" };
        assert!(response.starts_with(status), "{origin} to {host} from {peer}: {response}");
    }
}

#[test]
fn the_best_subprotocol_is_chosen_and_a_bad_request_is_told_why() {
    let answer = |request: &[u8]| response(request, LOCAL, &Config::default());
    let named = |names| answer(&request("h", &format!("Sec-WebSocket-Protocol: {names}\r\n")));
    assert!(named("x, a, b").contains("sec-websocket-protocol: b\r\n"));
    assert!(named("x").starts_with("HTTP/1.1 101") && !named("x").contains("websocket-protocol"));
    assert!(answer(b"GET / HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 400"));
    assert!(answer(b"AMQP\0\0\x09\x01").starts_with("HTTP/1.1 400"));
    let long = format!("Cookie: {}\r\n", "x".repeat(20_000));
    assert!(answer(&request("h", &long)).starts_with("HTTP/1.1 431"));
}
