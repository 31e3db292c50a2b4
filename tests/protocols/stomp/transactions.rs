//! `BEGIN`, `COMMIT` and `ABORT`.

use std::io::Write;

use serde_json::json;

use super::{Stomp, drain, frame, start};
use crate::support::eventually;

#[test]
fn transactions_side_by_side_take_effect_only_when_each_is_committed() {
    let broker = start(&[]);
    let mut stomp = Stomp::connect(&broker);
    let [one, two, three] = ["1", "2", "3"].map(|name| [("transaction", name)]);
    stomp.subscribe("1", "/queue/in", &[("ack", "client-individual")]);
    ["a", "b"].into_iter().for_each(|body| stomp.publish("in", &[], body));
    let [a, b] = stomp.messages();
    for transaction in [one, two, three] {
        stomp.call("BEGIN", &transaction);
        stomp.publish("out", &transaction, transaction[0].1);
    }
    stomp.call("ACK", &[("id", a.header("ack")), one[0]]);
    stomp.call("ACK", &[("id", b.header("ack")), two[0]]);
    assert_eq!(drain(&broker, "out"), [""; 0]);
    stomp.call("ABORT", &one);
    stomp.publish("out", &[two[0], ("receipt", "inside")], "4");
    stomp.send("COMMIT", &[two[0], ("receipt", "commit")]);
    for id in ["inside", "commit"] {
        assert_eq!(stomp.expect("RECEIPT").header("receipt-id"), id);
    }
    stomp.disconnect();
    assert_eq!(drain(&broker, "out"), ["2", "4"]);
    assert_eq!(drain(&broker, "in"), ["a"]);
}

#[test]
fn a_commit_that_is_larger_than_the_credit_is_finished_though_the_client_leaves() {
    let broker = start(&[]);
    let mut stomp = Stomp::connect(&broker);
    let headers = [("transaction", "t"), ("destination", "q"), ("persistent", "true")];
    stomp.call("BEGIN", &headers);
    stomp.write(&frame("SEND", &headers, &[7; 20_000]).repeat(500));
    stomp.send("COMMIT", &headers);
    drop(stomp);
    eventually("all are in the queue", || broker.client().depth("q") == 500);
}

#[test]
fn open_transactions_cannot_take_more_than_their_share_of_memory() {
    let broker = start(&["--memory-limit=128MiB"]);
    let mut stomp = Stomp::connect(&broker);
    for name in (0..400).map(|number| number.to_string()) {
        let headers = [("transaction", &*name), ("destination", "q")];
        let frames = [frame("BEGIN", &headers, b""), frame("SEND", &headers, &[7; 100_000])];
        _ = stomp.client.wire().write_all(&frames.concat());
    }
    stomp.fatal("precondition_failed", "transaction too large");
    assert_eq!(broker.client().depth("q"), 0);
}

#[test]
fn a_message_is_not_acknowledged_by_a_transaction_that_cannot_send_what_was_made_of_it() {
    let broker = start(&[]);
    let within = ("transaction", "t");
    let begin = || {
        let mut stomp = Stomp::connect(&broker);
        stomp.subscribe("1", "/queue/in", &[("ack", "client")]);
        let job = stomp.message();
        stomp.send("BEGIN", &[within]);
        stomp.send("ACK", &[("id", job.header("ack")), within]);
        stomp
    };
    Stomp::connect(&broker).call("SEND", &[("destination", "in")]);
    for (command, message) in [("SEND", "Unknown destination"), ("BEGIN", "Bad transaction")] {
        let mut stomp = begin();
        stomp.send(command, &[("destination", "/nowhere/out"), within]);
        stomp.send("COMMIT", &[within]);
        stomp.fatal(message, "");
    }
    broker.api().put("/api/exchanges/%2F/out", json!({"type": "fanout"}));
    let mut stomp = begin();
    stomp.publish("/exchange/out", &[within], "");
    stomp.call("BEGIN", &[("transaction", "other")]);
    broker.api().delete("/api/exchanges/%2F/out");
    stomp.send("COMMIT", &[within]);
    stomp.fatal("not_found", "no exchange 'out'");
    assert_eq!(drain(&broker, "in").len(), 1);
}
