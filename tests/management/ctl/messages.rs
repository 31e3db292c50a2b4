//! Publishing, looking at, and moving messages.

use serde_json::{Value, json};

use super::start;
use crate::support::eventually;
use crate::support::frames::*;

#[test]
fn what_is_published_is_peeked_at_and_then_got() {
    let (broker, ctl) = start();
    ctl.run("declare queue q");
    ctl.run("bind amq.direct q k");
    ctl.run("publish q one --header n=5 --property message_id=7 --property priority=3");
    ctl.feed("publish k --exchange amq.direct --transient", b"\xff\x00");
    ctl.feed("--password-stdin publish q", "guest\nthree\n");
    ctl.fails("publish elsewhere lost", 5, "no queue");

    let peeked = ctl.json("peek q");
    let properties =
        json!({"delivery_mode": 2, "headers": {"n": 5}, "message_id": "7", "priority": 3});
    assert_eq!(peeked[0]["properties"], properties);
    assert_eq!(peeked[1]["properties"], json!({"delivery_mode": 1}));
    assert_eq!(ctl.each("peek q", "payload"), json!(["one", "/wA=", "three\n"]));
    assert_eq!(ctl.each("peek q -n 1 --truncate 2", "payload"), json!(["on"]));
    assert_eq!(ctl.each("get q --requeue", "redelivered"), json!([false]));
    let got = ctl.run("get q --count 2");
    for part in ["key 'q', redelivered, 3 bytes", "\none\n#2 exchange 'amq.direct'", "in Base64"] {
        assert!(got.contains(part), "{got}");
    }
    assert_eq!(broker.client().depth("q"), 1);
    ctl.run("purge q");
    assert_eq!(ctl.run("get q"), "no messages\n");
    ctl.fails("peek missing", 5, "missing");
}

#[test]
fn control_characters_in_names_bodies_and_errors_are_escaped() {
    let (broker, ctl) = start();
    let (mut client, hostile) = (broker.client(), "a\x1b[2J\t\u{9b}\u{202e}z");
    client.declare(hostile, DURABLE);
    ctl.run(&format!("publish {hostile} {hostile} --header {hostile}={hostile}"));
    let safe = r"a\u{1b}[2J\t\u{9b}\u{202e}z";
    assert_eq!(ctl.rows("list queues --columns name"), [safe]);
    assert_eq!(ctl.run(&format!("peek {hostile}")).matches('\x1b').count(), 0);
    assert!(ctl.run(&format!("get {hostile}")).ends_with(&format!("\n{safe}\n")));
    ctl.fails(&format!("purge {hostile}!"), 5, safe);
    assert_eq!(ctl.each("list queues", "name"), json!([hostile]));
}

#[test]
fn a_deep_queue_is_peeked_at_by_pages_and_moved_in_order() {
    let (broker, ctl) = start();
    let mut client = broker.client();
    client.declare("from", DURABLE);
    client.declare("to", DURABLE);
    client.fill("from", 10_050);
    assert_eq!(client.depth("from"), 10_050);
    let numbers = Value::from_iter((0..250).map(|number| number.to_string()));
    assert_eq!(ctl.each("peek from --count 250", "payload"), numbers);

    ctl.run("bind amq.direct to k");
    assert_eq!(
        ctl.run("move from --exchange amq.direct --key k -n 20"),
        "20 moved, 10030 remaining\n"
    );
    ctl.fails("move from --exchange amq.direct --key nowhere", 1, "error: ");
    ctl.fails("move from missing", 5, "missing");
    ctl.fails("move from", 2, "DESTINATION");
    assert_eq!(ctl.json("move from to"), json!({"moved": 10_030, "remaining": 0, "stopped": null}));
    assert_eq!(client.depth("to"), 10_050);
    assert_eq!(ctl.each("peek to --count 250", "payload"), numbers);
}

#[test]
fn a_replay_ends_even_if_its_letters_die_again() {
    let (broker, ctl) = start();
    ctl.run("declare queue dead");
    ctl.run(
        "declare queue work --arg x-dead-letter-exchange= --arg x-dead-letter-routing-key=dead",
    );
    ctl.run("policies set brief ^work message-ttl=0");
    let mut client = broker.client();
    client.fill("work", 5);
    eventually("they have died", || client.depth("dead") == 5);
    assert_eq!(ctl.json("replay dead")["moved"], 5);
    eventually("they have died again", || client.depth("dead") == 5);

    ctl.run("policies clear brief");
    assert_eq!(ctl.run("replay dead"), "5 moved, 0 remaining\n");
    assert_eq!(client.depth("work"), 5);
}

#[test]
fn route_explains_and_publishes_nothing() {
    let (broker, ctl) = start();
    ctl.run("declare queue audit");
    ctl.run("bind amq.topic audit order.#");
    let expected = "exchange 'amq.topic' (topic): follows 1 of 1 bindings\n  \
        'order.#' -> queue 'audit'\nqueues (1): audit\n";
    assert_eq!(ctl.run("route amq.topic order.new"), expected);
    ctl.fails("route amq.topic user.new", 5, "no queue");
    assert_eq!(broker.client().depth("audit"), 0);
}

#[test]
fn a_stream_is_declared_listed_and_peeked_at_and_gives_no_message_up() {
    let (_broker, ctl) = start();
    ctl.run("declare queue s --type stream --arg x-max-age=1h");
    ctl.run("declare queue q");
    ctl.run("publish s one");
    ctl.run("publish s two --transient --header x-stream-offset=9");
    for words in ["get s", "purge s", "move s q"] {
        ctl.fails(words, 1, "stream");
    }
    let columns = "name,type,first_offset,committed_offset,max_age_seconds";
    assert_eq!(ctl.rows(&format!("list queues --columns {columns}"))[1], "s stream 0 1 3600");
    assert_eq!(ctl.each("peek s", "payload"), json!(["one", "two"]));
    assert_eq!(ctl.json("peek s")[1]["properties"]["headers"], json!({"x-stream-offset": 1}));
}

#[test]
fn a_replay_passes_any_number_of_messages_that_are_no_dead_letters() {
    let (broker, ctl) = start();
    ctl.run("declare queue dead");
    ctl.run(
        "declare queue work --arg x-dead-letter-exchange= --arg x-dead-letter-routing-key=dead",
    );
    ctl.run("policies set brief ^work message-ttl=0");
    let mut client = broker.client();
    client.fill("dead", 10_100);
    assert_eq!(client.depth("dead"), 10_100);
    client.fill("work", 10_050);
    eventually("they have died", || client.depth("dead") == 20_150);
    ctl.run("policies clear brief");
    ctl.fails("replay dead -n 20", 1, "not a dead letter");
    assert_eq!(client.depth("work"), 20);
    ctl.fails("replay dead", 1, "not a dead letter");
    assert_eq!([client.depth("work"), client.depth("dead")], [10_050, 10_100]);
    assert_eq!(ctl.each("peek dead -n 2", "payload"), json!(["0", "1"]));
}

#[test]
fn a_get_whose_reader_has_left_says_what_it_took() {
    let (_broker, ctl) = start();
    ctl.run("declare queue q");
    ctl.run("publish q one");
    for (words, status) in [("get q --requeue", 0), ("get q", 1)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = ctl.command(words).stdout(writer).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        assert_eq!(String::from_utf8_lossy(&output.stderr).contains("took 1"), status == 1);
    }
}
