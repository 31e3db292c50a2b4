//! Logins, rights, heart-beats, and input that is not STOMP.

use std::io::Read;

use serde_json::json;

use super::{Stomp, start};
use crate::support::Client;
use crate::support::tls::Authority;

#[test]
fn the_highest_common_version_is_spoken_and_operators_see_it() {
    let broker = start(&[]);
    let mut stomp = Stomp::dial(&broker);
    stomp.send("STOMP", &[("accept-version", "1.0,1.1,3.0"), ("heart-beat", "30000,45500")]);
    let connected = stomp.expect("CONNECTED");
    assert_eq!(
        [connected.header("version"), connected.header("heart-beat")],
        ["1.1", "45000,30000"]
    );
    let shown = &broker.api().get("/api/connections")[0];
    assert_eq!([&shown["protocol"], &shown["user"], &shown["vhost"]], ["STOMP 1.1", "guest", "/"]);
}

#[test]
fn a_first_frame_that_cannot_log_in_ends_the_connection() {
    let broker = start(&["--stomp-default-user=off"]);
    let guest = [("login", "guest"), ("passcode", "guest")];
    let cases = [
        ("SEND", vec![], "Illegal command", "log in"),
        ("CONNECT", vec![("accept-version", "2.0")], "Version mismatch", "1.0,1.1,1.2"),
        ("CONNECT", vec![], "Bad CONNECT", "Missing login"),
        ("CONNECT", vec![guest[0]], "Bad CONNECT", "Missing login"),
        ("CONNECT", vec![guest[0], ("passcode", "")], "Bad CONNECT", "refused for user 'guest'"),
        ("CONNECT", vec![guest[0], guest[1], ("host", "x")], "Bad CONNECT", "host 'x' access"),
        ("CONNECT", vec![("heart-beat", "1")], "Bad CONNECT", "heart-beat"),
    ];
    let sent = cases.map(|(command, headers, message, detail)| {
        let mut stomp = Stomp::dial(&broker);
        stomp.send(command, &headers);
        (stomp, message, detail)
    });
    sent.into_iter().for_each(|(stomp, message, detail)| _ = stomp.fatal(message, detail));
    Stomp::connect_with(&broker, &guest).disconnect();
}

#[test]
fn a_certificate_names_the_user_unless_a_login_does() {
    let authority = Authority::new();
    let ca = format!("--tls-client-ca={}", authority.path("ca.pem"));
    let flags = ["--stomps=127.0.0.1:0", &ca, "--tls-login-from=common_name", "--default-user=ann"];
    let broker = authority.broker(1, &[&flags[..], &["--default-pass=unused"]].concat());
    let dial = |name| {
        let config = authority.trust(Some(&authority.issue(name, vec![])));
        Stomp::over(Client::dial_tls(broker.listener("stomps"), &config))
    };
    let [mut ann, mut bob, mut named] = ["ann", "bob", "ann"].map(dial);
    ann.send("CONNECT", &[]);
    bob.send("CONNECT", &[]);
    named.send("CONNECT", &[("login", "ann"), ("passcode", "wrong")]);
    ann.expect("CONNECTED");
    assert!(bob.error("Bad CONNECT").text().contains("'bob'"));
    named.error("Bad CONNECT");
}

#[test]
fn permissions_hold_for_queues_and_topics_and_when_they_are_taken_away() {
    let broker = start(&[]);
    let api = broker.api();
    let rights = |read| json!({"configure": "^(own|stomp-)", "write": ".*", "read": read});
    api.put("/api/users/ann", json!({"password": "a\\b:c", "tags": ""}));
    api.put("/api/permissions/%2F/ann", rights(".*"));
    let topics = json!({"exchange": "amq.topic", "write": "^ann", "read": "^ann"});
    api.put("/api/topic-permissions/%2F/ann", topics);
    let ann = || Stomp::connect_with(&broker, &[("login", "ann"), ("passcode", "a\\b:c")]);
    for (command, destination, detail) in [
        ("SEND", "/queue/other", "configure access to queue 'other'"),
        ("SEND", "/topic/bob", "write access to topic 'bob'"),
        ("SUBSCRIBE", "/topic/#", "read access to topic '#'"),
        ("SUBSCRIBE", "/exchange/amq.topic/#", "read access to topic '#'"),
    ] {
        let mut stomp = ann();
        stomp.send(command, &[("destination", destination), ("receipt", "7")]);
        assert_eq!(stomp.fatal("access_refused", detail).header("receipt-id"), "7");
    }
    assert_eq!(api.get("/api/queues"), json!([]));
    let mut stomp = ann();
    stomp.publish("/topic/ann", &[("user-id", "guest")], "");
    stomp.fatal("precondition_failed", "user_id");
    let mut stomp = ann();
    stomp.subscribe("1", "/topic/ann.#", &[]);
    api.put("/api/permissions/%2F/ann", rights("^$"));
    stomp.fatal("access_refused", "read access to queue");
}

#[test]
fn a_client_gets_heart_beats_and_is_dropped_when_its_own_stop() {
    let broker = start(&[]);
    let mut stomp = Stomp::connect_with(&broker, &[("heart-beat", "1000,1000")]);
    let mut rest = String::new();
    stomp.client.wire().read_to_string(&mut rest).unwrap();
    assert!(rest.starts_with("\n\n") && rest.ends_with("missed heartbeats\0\n"), "{rest:?}");
}

#[test]
fn a_malformed_or_oversized_frame_closes_only_its_connection() {
    let broker = start(&["--max-message-size=1000"]);
    let mut bystander = Stomp::connect(&broker);
    for (input, detail) in [
        ("SEND\nnothing\n\n\0".to_owned(), "no colon"),
        ("SEND\na:\\t\n\n\0".to_owned(), "undefined escape"),
        ("SEND\ncontent-length:1\n\nab\0".to_owned(), "no NUL"),
        ("SEND\ncontent-length:1001\n\n".to_owned(), "1000 bytes"),
        (format!("SEND\n\n{}", "x".repeat(1001)), "1000 bytes"),
        ("x".repeat(70_000), "65536 bytes"),
    ] {
        let mut stomp = Stomp::connect(&broker);
        stomp.write(input.as_bytes());
        stomp.fatal("frame_error", detail);
    }
    bystander.call("SEND", &[("destination", "/queue/q")]);
}

#[test]
fn a_frame_that_makes_no_sense_gets_an_error_and_the_connection_goes_on() {
    let broker = start(&[]);
    let mut stomp = Stomp::connect(&broker);
    let (to, long) = (("destination", "/queue/q"), "x".repeat(256));
    for (command, headers, message) in [
        ("CONNECT", &[][..], "Bad command"),
        ("SEND", &[], "Missing destination"),
        ("SEND", &[("destination", "/what/q")], "Unknown destination"),
        ("SEND", &[("destination", "/queue/a/b")], "Invalid destination"),
        ("SEND", &[("destination", "")], "Invalid destination"),
        ("SEND", &[("destination", &long)], "Invalid destination"),
        ("SEND", &[to, ("message-id", "1")], "Invalid header"),
        ("SEND", &[to, ("priority", "high")], "Processing error"),
        ("SEND", &[to, ("type", &long)], "Processing error"),
        ("SEND", &[to, ("transaction", "t")], "Bad transaction"),
        ("SUBSCRIBE", &[("destination", "/temp-queue/a")], "Invalid destination"),
        ("SUBSCRIBE", &[to, ("durable", "true")], "Missing Header"),
        ("SUBSCRIBE", &[to, ("ack", "never")], "Processing error"),
        ("UNSUBSCRIBE", &[], "Missing destination or id"),
        ("UNSUBSCRIBE", &[("id", "1")], "No subscription found"),
        ("ACK", &[], "Missing header"),
        ("NACK", &[("id", "1")], "Invalid header"),
        ("BEGIN", &[], "Missing transaction"),
        ("COMMIT", &[("transaction", "t")], "Bad transaction"),
    ] {
        stomp.send(command, &[headers, &[("receipt", message)]].concat());
        assert_eq!(stomp.error(message).header("receipt-id"), message);
    }
    stomp.call("SEND", &[to, ("type", "sound")]);
    stomp.subscribe("1", "/queue/q", &[("prefetch-count", "100000")]);
    assert_eq!(stomp.message().header("type"), "sound");
    stomp.send("SUBSCRIBE", &[to, ("id", "1")]);
    stomp.fatal("Duplicated subscription identifier", "T_1");
}

#[test]
fn a_stopping_broker_says_why() {
    let mut broker = start(&[]);
    let stomp = Stomp::connect(&broker);
    broker.signal(rustix::process::Signal::TERM);
    stomp.fatal("connection_forced", "shutdown");
    assert!(broker.wait().success());
}
