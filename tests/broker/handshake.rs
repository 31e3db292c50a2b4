//! Opening a connection, and keeping it alive.

use std::io::Read;

use shardmq::amqp::{HEARTBEAT, Method, PROTOCOL_HEADER, Value};

use crate::support::frames::*;
use crate::support::{Broker, Client};

fn guest() -> Vec<u8> {
    Client::login("PLAIN", b"\0guest\0guest")
}

fn tuned(channel_max: u16, frame_max: u32) -> Vec<u8> {
    [guest(), method(0, Method::ConnectionTuneOk { channel_max, frame_max, heartbeat: 0 })].concat()
}

#[test]
fn the_broker_introduces_itself_and_offers_rabbitmqs_limits() {
    let broker = Broker::start(1, &[]);
    let mut client = Client::dial(broker.amqp);
    client.write(&guest());
    let start = client.expect("connection.start");
    let Method::ConnectionStart { server_properties, mechanisms, .. } = start.method() else {
        unreachable!()
    };
    assert_eq!(mechanisms, b"PLAIN AMQPLAIN");
    let own_version = env!("CARGO_PKG_VERSION");
    for (name, value) in
        [("product", "RabbitMQ"), ("version", "4.2.0"), ("shardmq_version", own_version)]
    {
        assert_eq!(server_properties.get(name.as_bytes()), Some(Value::from(value)));
    }
    assert_eq!(
        client.expect("connection.tune").method(),
        Method::ConnectionTune { channel_max: 2047, frame_max: 131_072, heartbeat: 60 }
    );
}

#[test]
fn another_protocol_is_answered_with_the_header_of_this_one() {
    let broker = Broker::start(1, &[]);
    for greeting in [&b"GET / HTTP/1.1\r\n\r\n"[..], b"AMQP\x00\x01\x00\x00"] {
        let (mut client, mut answer) = (Client::dial(broker.amqp), Vec::new());
        client.write(greeting);
        client.socket().read_to_end(&mut answer).unwrap();
        assert_eq!(answer, PROTOCOL_HEADER);
    }
}

#[test]
fn a_bad_handshake_is_told_what_is_wrong() {
    let broker = Broker::start(1, &[]);
    let open = |virtual_host| method(0, Method::ConnectionOpen { virtual_host });
    let after_tuning = |bytes: Vec<u8>| [tuned(2, FRAME_MAX), bytes].concat();
    let open_channel = |number| method(number, Method::ChannelOpen {});
    for (bytes, code, cause, text) in [
        (Client::login("PLAIN", b"\0guest\0wrong"), 403, (0, 0), "Login was refused"),
        (Client::login("PLAIN", b"\0nobody\0guest"), 403, (0, 0), "Login was refused"),
        (Client::login("PLAIN", b"guest"), 502, (0, 0), "PLAIN response invalid"),
        (Client::login("AMQPLAIN", b"x"), 502, (0, 0), "AMQPLAIN response invalid"),
        (Client::login("MAGIC", b""), 503, (0, 0), "unknown authentication mechanism"),
        ([&PROTOCOL_HEADER[..], &open(b"/")].concat(), 504, (10, 40), "state starting"),
        ([guest(), open(b"/")].concat(), 504, (10, 40), "state tuning"),
        (tuned(1, 4095), 530, (10, 31), "frame_max = 4095 is lower"),
        (tuned(1, FRAME_MAX + 1), 530, (10, 31), "frame_max = 131073 is higher"),
        (tuned(0, FRAME_MAX), 530, (10, 31), "channel_max = 0 (no limit) is higher"),
        (after_tuning(open(b"other")), 530, (10, 40), "vhost other not found"),
        (after_tuning(open(b"\xff")), 501, (10, 40), "Malformed UTF-8"),
        (after_tuning(open_channel(1)), 505, (0, 0), "before the connection was open"),
        (after_tuning(body(1, b"x")), 505, (0, 0), "UNEXPECTED_FRAME"),
        (after_tuning([open(b"/"), open_channel(3)].concat()), 530, (20, 10), "channel_max (2)"),
    ] {
        let mut client = Client::dial(broker.amqp);
        client.write(&bytes);
        let closed = client.closed();
        assert_eq!((closed.channel, closed.code, closed.cause), (0, code, cause), "{closed:?}");
        assert!(closed.text.contains(text), "{closed:?}");
    }
}

#[test]
fn a_peer_that_never_finishes_the_handshake_is_dropped() {
    let broker = Broker::start(1, &["--handshake-timeout", "2s"]);
    let mut open = broker.client();
    let whole = Client::handshake(FRAME_MAX, 0);
    let stalled = [0, 4, 8, 20, guest().len(), whole.len() - 1].map(|len| {
        let mut client = Client::dial(broker.amqp);
        client.write(&whole[..len]);
        client
    });
    for mut client in stalled {
        assert!(!client.rest().contains(&"connection.open-ok"));
    }
    assert_eq!(open.declare("q", PLAIN), "q");
}

#[test]
fn a_silent_peer_is_sent_heartbeats_and_then_dropped_while_a_beating_one_stays() {
    let broker = Broker::start(1, &[]);
    let mut unwatched = broker.client();
    let mut beating = Client::connect_tuned(broker.amqp, FRAME_MAX, 2);
    let mut silent = Client::connect_tuned(broker.amqp, FRAME_MAX, 2);
    silent.declare("q", EXCLUSIVE);
    crate::support::eventually("the silent one is dropped", || {
        beating.write(&HEARTBEAT);
        broker.metric("rabbitmq_connections") < 3
    });
    assert_eq!(silent.rest(), [""; 0]);
    assert!(silent.heartbeats > 0);
    broker.await_metric("rabbitmq_queues", 0);
    beating.declare("q", PLAIN);
    unwatched.declare("q", PLAIN);
    assert_eq!(unwatched.heartbeats, 0);
}
