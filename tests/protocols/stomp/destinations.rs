//! What each kind of destination declares, binds and cleans up.

use serde_json::json;

use super::{Stomp, drain, frame, start};
use crate::support::eventually;

#[test]
fn each_destination_reaches_its_subscribers_on_every_shard() {
    let broker = start(&[]);
    let mut sender = Stomp::connect(&broker);
    for (subscribed, sent, count) in [
        ("/queue/a%2Fb", "/queue/a%2Fb", 1),
        ("/topic/news.*", "/topic/news.uk", 5),
        ("/exchange/amq.fanout", "/exchange/amq.fanout", 5),
        ("/exchange/amq.direct/key", "/exchange/amq.direct/key", 5),
    ] {
        let mut subscribers = Vec::from_iter((0..count).map(|_| Stomp::connect(&broker)));
        subscribers.iter_mut().for_each(|stomp| stomp.subscribe("a:1", subscribed, &[]));
        sender.publish(sent, &[], "hello");
        for mut stomp in subscribers {
            let got = stomp.message();
            let seen = [got.header("destination"), got.header("subscription"), got.text()];
            assert_eq!(seen, [sent, "a:1", "hello"]);
        }
    }
    let names = || broker.api().get("/api/queues?columns=name");
    eventually("only the named queue is left", || names() == json!([{"name": "a/b"}]));
}

#[test]
fn a_queue_is_declared_from_the_headers_and_again_if_it_is_deleted() {
    let broker = start(&[]);
    let mut stomp = Stomp::connect(&broker);
    let to = ("destination", "/queue/q");
    stomp.call("SEND", &[to, ("x-max-length", "5"), ("persistent", "false")]);
    stomp.call("SEND", &[to]);
    let queue = broker.api().get("/api/queues/%2F/q");
    assert_eq!([&queue["durable"], &queue["arguments"]["x-max-length"]], [&json!(true), &json!(5)]);
    let mut other = Stomp::connect(&broker);
    other.send("SEND", &[to]);
    other.fatal("precondition_failed", "inequivalent arg 'x-max-length'");
    broker.api().delete("/api/queues/%2F/q");
    stomp.call("SEND", &[to]);
    assert_eq!(drain(&broker, "q").len(), 1);
}

#[test]
fn what_does_not_exist_is_not_found_and_leaves_no_queue() {
    let broker = start(&[]);
    for (command, destination) in
        [("SUBSCRIBE", "/amq/queue/q"), ("SUBSCRIBE", "/exchange/x/k"), ("SEND", "/exchange/x")]
    {
        let mut stomp = Stomp::connect(&broker);
        stomp.send(command, &[("destination", destination)]);
        stomp.fatal("not_found", "NOT_FOUND - no ");
    }
    assert_eq!(broker.api().get("/api/queues"), json!([]));
}

#[test]
fn a_subscription_that_is_refused_or_cut_short_leaves_no_queue() {
    let broker = start(&[]);
    let names = || broker.api().get("/api/queues?columns=name");
    let mut stomp = Stomp::connect(&broker);
    stomp.send("SUBSCRIBE", &[("destination", "/topic/t"), ("x-stream-offset", "first")]);
    stomp.fatal("precondition_failed", "x-stream-offset");
    assert_eq!(names(), json!([]));
    let subscribe = |number: usize| {
        let (id, to) = (number.to_string(), ["/topic/t", "/exchange/amq.fanout"][number % 2]);
        let durable = ("durable", ["true", "false", "false"][number % 3]);
        frame("SUBSCRIBE", &[("id", &id), ("destination", to), durable, ("receipt", "")], b"")
    };
    for client in 0..12 {
        let mut stomp = Stomp::connect(&broker);
        stomp.write(&Vec::from_iter((client * 100..).take(20).flat_map(subscribe)));
        (0..client / 2).for_each(|_| _ = stomp.expect("RECEIPT"));
    }
    eventually("all have left", || broker.api().get("/api/connections") == json!([]));
    eventually("no queue is left", || names() == json!([]));
}

#[test]
fn a_durable_subscription_survives_a_crash_under_the_name_that_rabbitmq_gives_it() {
    let mut broker = start(&[]);
    let durable = [("durable", "true"), ("auto-delete", "false")];
    let mut stomp = Stomp::connect(&broker);
    stomp.subscribe("mine", "/topic/news.*", &durable);
    stomp.call("UNSUBSCRIBE", &[("id", "mine")]);
    stomp.publish("/topic/news.uk", &[("persistent", "true"), ("receipt", "1")], "kept");
    stomp.expect("RECEIPT");
    broker.kill();
    broker.restart(2, &["--stomp=127.0.0.1:0"]);
    let path = "/api/queues/%2F/stomp-subscription-SK88PPFKEAQt-_V2UgISYw";
    assert_eq!(broker.api().status(path), 200);
    let mut stomp = Stomp::connect(&broker);
    stomp.subscribe("mine", "/topic/news.*", &durable);
    assert_eq!(stomp.message().text(), "kept");
    stomp.call("UNSUBSCRIBE", &[("id", "mine"), durable[0]]);
    assert_eq!(broker.api().status(path), 404);
    stomp.disconnect();
}

#[test]
fn a_named_queue_that_goes_with_its_subscriber_can_be_subscribed_to_again_at_once() {
    let broker = start(&[]);
    let mut stomp = Stomp::connect(&broker);
    for _ in 0..20 {
        stomp.subscribe("1", "/topic/t", &[("x-queue-name", "q")]);
        stomp.publish("/topic/t", &[], "");
        stomp.message();
        stomp.send("UNSUBSCRIBE", &[("id", "1")]);
    }
}

#[test]
fn replies_come_back_through_a_temporary_queue_that_ends_with_the_connection() {
    let broker = start(&[]);
    let [mut client, mut server] = [(); 2].map(|()| Stomp::connect(&broker));
    server.subscribe("1", "/queue/rpc", &[]);
    for question in ["a", "b"] {
        client.publish("/queue/rpc", &[("reply-to", "/temp-queue/x")], question);
        let request = server.message();
        assert!(request.header("reply-to").starts_with("/reply-queue/amq.gen-"));
        server.publish(request.header("reply-to"), &[], request.text());
        let reply = client.message();
        assert_eq!([reply.header("subscription"), reply.text()], ["/temp-queue/x", question]);
    }
    client.disconnect();
    assert_eq!(broker.api().get("/api/queues?columns=name"), json!([{"name": "rpc"}]));
}

#[test]
fn a_subscriber_hears_that_its_queue_was_deleted() {
    let broker = start(&[]);
    let mut stomp = Stomp::connect(&broker);
    stomp.subscribe("1", "/queue/q", &[]);
    broker.api().delete("/api/queues/%2F/q");
    assert_eq!(stomp.error("Server cancelled subscription").header("subscription"), "1");
    stomp.subscribe("1", "/queue/q", &[]);
}

#[test]
fn a_stream_is_read_from_the_offset_that_is_asked_for() {
    let broker = start(&[]);
    let (mut stomp, stream) = (Stomp::connect(&broker), ("x-queue-type", "stream"));
    for body in ["a", "b", "c"] {
        stomp.publish("/queue/log", &[stream, ("receipt", body)], body);
        stomp.expect("RECEIPT");
    }
    let reading = [("ack", "client"), ("prefetch-count", "1"), ("x-stream-offset", "offset=1")];
    stomp.subscribe("1", "/amq/queue/log", &reading);
    for expected in [["1", "b"], ["2", "c"]] {
        let got = stomp.message();
        assert_eq!([got.header("x-stream-offset"), got.text()], expected);
        stomp.send("ACK", &[("id", got.header("ack"))]);
    }
}
