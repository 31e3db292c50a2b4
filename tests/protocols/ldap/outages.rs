//! A directory that is down, hangs or talks nonsense.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};

use rustix::process::Signal;

use super::slapd::{Slapd, unused_address};
use super::{
    CHAIN, GROUPS, PATTERN, WITH_ACCOUNT, answer, assert_refused, await_log, knock_as, log_in,
    mqtt_connect, outcome, start, start_with,
};
use crate::support::frames::PLAIN;

#[test]
fn while_it_is_down_only_remembered_logins_succeed_and_open_connections_stay() {
    let mut slapd = Slapd::start();
    let flags = ["--auth-cache-ttl=1h", "--auth-ldap-review-interval=100ms"];
    let broker = start(&slapd, &[&flags[..], &WITH_ACCOUNT].concat());
    let mut open = log_in(&broker, "ann", "secret").unwrap();
    slapd.kill();
    assert!(log_in(&broker, "ann", "secret").is_ok());
    assert_refused(&broker, &[("ann", "other"), ("bob", "secret")]);
    await_log(&broker, "could not look a user up again");
    open.declare("q", PLAIN);
    let count = |name| broker.metric(&format!("shardmq_ldap_logins_{name}_total"));
    assert_eq!(["cached", "failed"].map(count), [1, 2]);
}

#[test]
fn while_it_hangs_others_are_served_and_those_who_wait_get_in_when_it_answers() {
    let slapd = Slapd::start();
    let patient = ["--auth-ldap-timeout=1h", "--handshake-timeout=1h"];
    let broker = start(&slapd, &[&patient[..], &["--auth-ldap-connection-pool-size=2"]].concat());
    slapd.signal(Signal::STOP);
    let mut waiting = Vec::from_iter((0..20).map(|_| knock_as(&broker, "bob", "secret", "/")));
    waiting.iter_mut().for_each(|client| _ = client.expect("connection.start"));
    waiting.truncate(15);
    broker.client().declare("q", PLAIN);
    assert_eq!(broker.api().get("/api/whoami")["name"], "guest");
    slapd.signal(Signal::CONT);
    assert!(waiting.into_iter().all(|client| outcome(client).is_ok()));
    broker.await_metric("shardmq_ldap_logins_cached_total", 18);
}

#[test]
fn a_login_that_waits_holds_little_memory() {
    const COUNT: i64 = 400;
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let patient = ["--auth-ldap-timeout=1h", "--handshake-timeout=1h"];
    let flags = [CHAIN, GROUPS, PATTERN, "--auth-ldap-connection-pool-size=1"];
    let broker = start_with(&[silent.local_addr().unwrap()], &[&flags[..], &patient].concat());
    let before = broker.metric("shardmq_allocated_bytes");
    let mut waiting = Vec::from_iter((0..COUNT).map(|_| knock_as(&broker, "bob", "secret", "/")));
    waiting.iter_mut().for_each(|client| _ = client.expect("connection.start"));
    let each = (broker.metric("shardmq_allocated_bytes") - before) / COUNT;
    assert!(each < 9000, "{each} bytes");
}

#[test]
fn a_server_that_never_answers_refuses_the_login_in_the_end() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for mode in ["--auth-ldap-use-starttls=false", "--auth-ldap-use-starttls=true"] {
        let flags = [CHAIN, GROUPS, PATTERN, mode, "--auth-ldap-timeout=100ms"];
        let broker = start_with(&[silent.local_addr().unwrap()], &flags);
        assert_refused(&broker, &[("ann", "secret")]);
        await_log(&broker, "no answer in time");
    }
}

#[test]
fn the_next_server_is_asked_when_one_is_down_silent_or_broken() {
    let (slapd, silent) = (Slapd::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let servers =
        [silent.local_addr().unwrap(), unused_address(), reciting(&[EMPTY_MESSAGE]), slapd.plain];
    let broker = start_with(&servers, &[CHAIN, GROUPS, PATTERN]);
    assert!(["ann", "bob"].into_iter().all(|user| log_in(&broker, user, "secret").is_ok()));
    silent.set_nonblocking(true).unwrap();
    assert_eq!(silent.incoming().map_while(Result::ok).count(), 1);
}

/// A server that answers each request of a connection with the next of these.
fn reciting(replies: &[&[u8]]) -> SocketAddr {
    let replies = Vec::from_iter(replies.iter().map(|reply| reply.to_vec()));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map_while(Result::ok) {
            for reply in &replies {
                _ = stream.read(&mut [0; 4096]).and_then(|_| stream.write_all(reply));
            }
            _ = stream.read_to_end(&mut Vec::new());
        }
    });
    address
}

const EMPTY_MESSAGE: &[u8] = b"\x30\0";

#[test]
fn a_malformed_reply_refuses_the_login_and_harms_nothing_else() {
    const BIND_WITHOUT_RESULT: &[u8] = b"\x30\x05\x02\x01\x01\x61\0";
    const BOUND: &[u8] = b"\x30\x0c\x02\x01\x01\x61\x07\x0a\x01\0\x04\0\x04\0";
    const ENTRY_WITHOUT_NAME: &[u8] =
        b"\x30\x05\x02\x01\x02\x64\0\x30\x0c\x02\x01\x02\x65\x07\x0a\x01\0\x04\0\x04\0";
    let scripts: [&[&[u8]]; 3] =
        [&[EMPTY_MESSAGE], &[BIND_WITHOUT_RESULT], &[BOUND, ENTRY_WITHOUT_NAME]];
    for mode in ["--auth-ldap-use-starttls=false", "--auth-ldap-use-starttls=true"] {
        // A handshake cannot follow the third's first reply.
        let servers = scripts.iter().take(if mode.ends_with("true") { 2 } else { 3 });
        let servers = Vec::from_iter(servers.map(|script| reciting(script)));
        let broker = start_with(&servers, &[CHAIN, GROUPS, PATTERN, mode]);
        assert_refused(&broker, &[("ann", "secret")]);
        await_log(&broker, "the directory could not be asked");
        let reason = if mode.ends_with("true") { "agree to StartTLS" } else { "a malformed reply" };
        assert_eq!(broker.log().matches(reason).count(), servers.len());
        assert_eq!(broker.api().user("ann", "secret").status("/api/whoami"), 503);
        broker.client().declare("q", PLAIN);
        assert_eq!(broker.metric("shardmq_ldap_logins_failed_total"), 2);
    }
}

#[test]
fn a_reply_that_is_too_large_or_too_deep_refuses_the_login() {
    const DEPTH: u32 = 40_000;
    let head = |len: u32| [&[0x30, 0x84][..], &len.to_be_bytes()].concat();
    let deep = Vec::from_iter((0..DEPTH).rev().flat_map(|level| head(6 * level)));
    let large = [head(1 << 30), vec![0; 1 << 20]].concat();
    for (reply, reason) in [(deep, "nested too deeply"), (large, "a reply of over")] {
        let broker = start_with(&[reciting(&[&reply])], &[CHAIN, GROUPS, PATTERN]);
        assert_refused(&broker, &[("ann", "secret")]);
        await_log(&broker, reason);
        broker.client().declare("q", PLAIN);
    }
}

#[test]
fn no_protocol_blames_the_password_for_a_directory_that_is_down() {
    let flags = [CHAIN, GROUPS, PATTERN, "--mqtt=127.0.0.1:0", "--stomp=127.0.0.1:0"];
    let broker = start_with(&[unused_address()], &flags);
    let said = "The directory of users could not be asked";
    assert!(knock_as(&broker, "ann", "secret", "/").closed().text.contains(said));
    let connect = mqtt_connect("ann", "secret", "t");
    assert_eq!(answer(broker.listener("mqtt"), &connect), [0x20, 2, 0, 3]);
    let error: [u8; 140] =
        answer(broker.listener("stomp"), b"CONNECT\nlogin:ann\npasscode:x\n\n\0");
    assert!(String::from_utf8_lossy(&error).contains(said));
    let response = broker.api().user("ann", "secret").send("GET", "/api/whoami", b"");
    response.refused(503, said);
}
