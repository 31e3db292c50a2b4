//! Messages, backpressure and endings on a TLS connection.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use rustls::version::{TLS12, TLS13};
use shardmq::amqp::{Method, PROTOCOL_HEADER};

use super::{connect, dial};
use crate::support::frames::*;
use crate::support::tls::Authority;
use crate::support::{Client, eventually, noise};

#[test]
fn bodies_of_every_size_arrive_whole_under_both_versions_and_on_every_shard() {
    let authority = Authority::new();
    let broker = authority.broker(4, &[]);
    let sizes = [0, 1, 1023, 1024, 16_383, 16_384, 16_385, 200_000, 6 << 20, 7];
    // Queues are spread over the shards, so most of these consumers move to another.
    for (index, version) in [&TLS13, &TLS12].repeat(3).into_iter().enumerate() {
        let config = authority.trust_with(&[version], None);
        let (mut publisher, mut consumer) = (connect(&broker, &config), connect(&broker, &config));
        let tls = publisher.wire().tls.as_ref().unwrap();
        let suite = format!("{:?}", tls.negotiated_cipher_suite().unwrap());
        assert!(suite.contains(["AES_128_GCM", "CHACHA20"][index % 2]), "{suite}");
        let queue = publisher.declare(&format!("q{index}"), DURABLE);
        consumer.call(1, consume(&queue, "", NO_ACK));
        for size in sizes {
            publisher.publish("", &queue, PERSISTENT, &noise(size as u64, size));
        }
        for size in sizes {
            assert!(consumer.delivery().body == noise(size as u64, size), "{size}");
        }
    }
}

#[test]
fn a_slow_reader_leaves_its_messages_in_the_queue_and_then_gets_them_in_order() {
    let authority = Authority::new();
    let broker = authority.broker(1, &[]);
    let (mut publisher, mut slow) = (broker.client(), connect(&broker, &authority.trust(None)));
    publisher.declare("q", DURABLE);
    slow.call(1, consume("q", "", NO_ACK));
    publisher.select_confirms();
    for seed in 0..600 {
        publisher.publish("", "q", TRANSIENT, &noise(seed, 50_000));
    }
    publisher.await_confirms(600);
    assert!(publisher.depth("q") > 100);
    // The answer to this request has to wait behind records that the socket has not taken.
    slow.send(1, declare("q", PASSIVE));
    for seed in 0..600 {
        assert!(slow.delivery().body == noise(seed, 50_000), "{seed}");
    }
    slow.wait_for(|received| received.name() == "queue.declare-ok");
}

#[test]
fn traffic_goes_on_across_key_updates() {
    let authority = Authority::new();
    let broker = authority.broker(1, &[]);
    let mut client = connect(&broker, &authority.trust(None));
    client.declare("q", DURABLE);
    for round in 1..=5 {
        client.wire().tls.as_mut().unwrap().refresh_traffic_keys().unwrap();
        client.fill("q", 10);
        assert_eq!(client.depth("q"), round * 10);
    }
}

/// rustls reports an end without a `close_notify` as an error.
#[track_caller]
fn assert_ends_in_order(client: &mut Client) {
    client.wire().read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn every_orderly_ending_has_a_close_notify() {
    let authority = Authority::new();
    let (mut broker, config) = (authority.broker(2, &[]), authority.trust(None));

    let mut closing = connect(&broker, &config);
    closing.call(0, CLOSE_CONNECTION);
    assert_ends_in_order(&mut closing);

    let mut stranger = dial(&broker, &config);
    stranger.write(b"GET / HTTP/1.0\r\n\r\n");
    let mut answer = Vec::new();
    stranger.wire().read_to_end(&mut answer).unwrap();
    assert_eq!(answer, PROTOCOL_HEADER);

    // What comes in the same packet as the client's own `close_notify` still counts.
    let mut abrupt = connect(&broker, &config);
    abrupt.declare("q", DURABLE);
    let tls = abrupt.wire().tls.as_mut().unwrap();
    tls.writer().write_all(&message(1, "", "q", TRANSIENT, b"last")).unwrap();
    tls.send_close_notify();
    assert_ends_in_order(&mut abrupt);
    let mut dismissed = connect(&broker, &config);
    eventually("the last message is there", || dismissed.depth("q") == 1);

    drop((closing, stranger, abrupt));
    broker.signal(Signal::TERM);
    assert_eq!(dismissed.closed().code, 320);
    dismissed.send(0, Method::ConnectionCloseOk {});
    assert_ends_in_order(&mut dismissed);
    drop(dismissed);
    assert!(broker.wait().success());
}

#[test]
fn a_handshake_that_stalls_times_out() {
    let authority = Authority::new();
    let broker = authority.broker(1, &["--handshake-timeout=100ms"]);
    for sent in [&b""[..], b"\x16\x03\x01\x02\x00\x01"] {
        let mut client = Client::dial(broker.amqps.unwrap());
        client.write(sent);
        assert_eq!(client.wire().read(&mut [0]).unwrap(), 0);
    }
    eventually("it is logged", || broker.log().matches("handshake timed out").count() == 2);
}

#[test]
fn plain_bytes_or_a_damaged_record_get_an_alert_and_end_only_that_connection() {
    let authority = Authority::new();
    let (broker, config) = (authority.broker(1, &[]), authority.trust(None));
    let (mut bystander, mut damaged) = (connect(&broker, &config), connect(&broker, &config));

    let mut plain = Client::dial(broker.amqps.unwrap());
    plain.write(&PROTOCOL_HEADER);
    let mut answer = Vec::new();
    plain.wire().read_to_end(&mut answer).unwrap();
    assert_eq!(answer[0], 21, "an alert");
    eventually("it is logged", || broker.log().contains("it does not speak TLS"));

    damaged.socket().write_all(&[&b"\x17\x03\x03\x00\x20"[..], &[0; 32]].concat()).unwrap();
    let error = damaged.wire().read(&mut [0]).unwrap_err();
    assert!(error.to_string().contains("BadRecordMac"), "{error}");
    bystander.declare("q", DURABLE);
}

#[test]
fn a_burst_of_handshakes_all_finish() {
    let authority = Authority::new();
    let (broker, config) =
        (authority.broker(1, &["--handshake-timeout=5m"]), authority.trust(None));
    let mut bystander = broker.client();
    let mut crowd = Vec::from_iter((0..100).map(|_| dial(&broker, &config)));
    for client in &mut crowd {
        let wire = client.wire();
        wire.tls.as_mut().unwrap().write_tls(&mut wire.socket).unwrap();
    }
    bystander.declare("q", DURABLE);
    for client in crowd {
        assert_eq!(client.opened(FRAME_MAX, 0).depth("q"), 0);
    }
}

#[test]
fn with_the_plain_ports_off_only_tls_is_served() {
    let authority = Authority::new();
    let (broker, config) =
        (authority.broker(1, &["--amqp=off", "--http=off"]), authority.trust(None));
    assert_eq!(broker.log().matches("listening").count(), 2);
    connect(&broker, &config).declare("q", DURABLE);

    // One that never begins its handshake holds up no other.
    let _silent = TcpStream::connect(broker.https.unwrap()).unwrap();
    let mut browser = Client::dial_tls(broker.https.unwrap(), &config);
    browser.write(b"GET /metrics HTTP/1.0\r\n\r\n");
    let mut page = String::new();
    browser.wire().read_to_string(&mut page).unwrap();
    assert!(page.contains("\nrabbitmq_queues 1\n"), "{page}");
}
