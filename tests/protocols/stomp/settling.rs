//! The ack modes, `NACK` and prefetch.

use super::{Stomp, drain, start};

#[test]
fn a_cumulative_ack_covers_only_its_own_subscription() {
    let broker = start(&[]);
    let mut stomp = Stomp::connect(&broker);
    stomp.subscribe("a", "/queue/a", &[("ack", "client")]);
    stomp.subscribe("b", "/queue/b", &[("ack", "client-individual")]);
    let got = ["a1", "b1", "a2", "b2", "a3"].map(|body| {
        stomp.publish(&body[..1], &[], body);
        stomp.message()
    });
    stomp.call("ACK", &[("id", got[2].header("ack"))]);
    stomp.call("ACK", &[("id", got[3].header("ack"))]);
    stomp.send("ACK", &[("id", got[0].header("ack"))]);
    stomp.fatal("precondition_failed", "unknown delivery tag 1");
    assert_eq!([drain(&broker, "a"), drain(&broker, "b")], [["a3"], ["b1"]]);
}

#[test]
fn a_nack_requeues_unless_it_says_otherwise_and_prefetch_holds_the_rest_back() {
    let broker = start(&[]);
    let mut stomp = Stomp::connect_with(&broker, &[("accept-version", "1.1")]);
    stomp.subscribe("dead", "/queue/dead", &[]);
    let letters = [("x-dead-letter-exchange", ""), ("x-dead-letter-routing-key", "dead")];
    let modes = [("ack", "client-individual"), ("prefetch-count", "1")];
    stomp.subscribe("1", "/queue/q", &[letters, modes].concat());
    ["a", "b"].into_iter().for_each(|body| stomp.publish("/queue/q", &[], body));
    let first = stomp.message();
    stomp.send("NACK", &[("message-id", first.header("message-id"))]);
    let again = stomp.message();
    assert_eq!([first.header("redelivered"), again.header("redelivered")], ["false", "true"]);
    stomp.send("NACK", &[("message-id", again.header("message-id")), ("requeue", "false")]);
    let got = stomp.messages::<2>();
    let mut seen = got.each_ref().map(|got| (got.header("subscription"), got.text()));
    seen.sort_unstable();
    assert_eq!(seen, [("1", "b"), ("dead", "a")]);
}

#[test]
fn an_id_from_another_connection_settles_nothing() {
    let broker = start(&[]);
    let take = || {
        let mut stomp = Stomp::connect(&broker);
        stomp.subscribe("1", "/queue/q", &[("ack", "client")]);
        (stomp.message(), stomp)
    };
    Stomp::connect(&broker).call("SEND", &[("destination", "q")]);
    let (stale, first) = take();
    first.disconnect();
    let (_, mut second) = take();
    second.send("ACK", &[("id", stale.header("ack"))]);
    second.error("Subscription not found");
    second.disconnect();
    assert_eq!(drain(&broker, "q").len(), 1);
}

#[test]
fn an_ack_that_has_its_receipt_survives_a_crash() {
    let mut broker = start(&[]);
    let mut stomp = Stomp::connect(&broker);
    stomp.subscribe("1", "/queue/q", &[("ack", "client")]);
    ["a", "b"].into_iter().for_each(|body| stomp.publish("q", &[("persistent", "true")], body));
    let [first, _] = stomp.messages();
    stomp.call("ACK", &[("id", first.header("ack"))]);
    broker.kill();
    broker.restart(1, &[]);
    assert_eq!(drain(&broker, "q"), ["b"]);
}

#[test]
fn the_subscriber_with_the_higher_priority_is_served_first() {
    let broker = start(&[]);
    let mut stomp = Stomp::connect(&broker);
    stomp.subscribe("low", "/queue/q", &[]);
    stomp.subscribe("high", "/queue/q", &[("x-priority", "5")]);
    (0..3).for_each(|_| stomp.publish("q", &[], ""));
    assert!(stomp.messages::<3>().iter().all(|got| got.header("subscription") == "high"));
}

#[test]
fn a_stream_is_read_from_an_offset_and_a_nack_only_makes_room() {
    let broker = start(&[]);
    broker.client().declare_stream("s", &[]);
    let mut stomp = Stomp::connect(&broker);
    for body in ["a", "b", "c"] {
        stomp.publish("/amq/queue/s", &[("x-stream-offset", "forged")], body);
    }
    let from = [("ack", "client"), ("prefetch-count", "1"), ("x-stream-offset", "offset=1")];
    stomp.subscribe("1", "/amq/queue/s", &from);
    for wanted in [("1", "b"), ("2", "c")] {
        let got = stomp.message();
        assert_eq!((got.header("x-stream-offset"), got.text()), wanted);
        stomp.send("NACK", &[("id", got.header("ack"))]);
    }
    stomp.disconnect();
}
