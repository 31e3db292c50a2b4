//! Federated queues.

use serde_json::json;
use shardmq::amqp::{ArrayBuf, Properties, TableBuf, Value};

use crate::start;
use crate::support::frames::{self, AUTO_DELETE, DURABLE};
use crate::support::{Broker, Client, eventually};

fn follow(down: &Broker, up: &Broker) {
    down.client().declare("q", DURABLE);
    down.set_upstream("up", up.amqp, json!({"prefetch-count": 5}));
    down.federate("q");
    down.await_first("federation-links", "status", "running");
}

#[test]
fn messages_move_only_while_a_consumer_here_is_idle() {
    let (up, down) = (start(), start());
    follow(&down, &up);
    up.publish_numbers("", "q", 0..1000);
    let mut upstream = up.client();
    assert_eq!((upstream.depth("q"), upstream.consumers("q")), (1000, 0));

    let mut slow = down.client();
    slow.call(1, frames::qos(1, false));
    slow.call(1, frames::consume("q", "", 0));
    let first = slow.delivery();
    eventually("the link pauses", || upstream.consumers("q") == 0);
    assert!(upstream.depth("q") > 900);
    let stop = json!({"uri": format!("amqp://{}", up.amqp), "queue": "q", "redelivered": false, "visit-count": 1});
    let headers = json!({"x-original-exchange": "", "x-original-routing-key": "q", "x-received-from": [stop]});
    assert_eq!(first.headers(), headers);

    slow.close();
    let mut fast = down.consumer("q");
    assert_eq!(fast.numbers(1000), Vec::from_iter(0..1000));
    fast.close();
    eventually("the link pauses", || upstream.consumers("q") == 0);
}

#[test]
fn two_queues_that_follow_each_other_send_messages_to_where_a_consumer_is() {
    let (one, two) = (start(), start());
    follow(&one, &two);
    follow(&two, &one);
    let mut remote = two.consumer("q");
    one.await_first("consumers", "arguments", "\"x-priority\":-1");
    let mut own = one.consumer("q");
    one.publish_numbers("", "q", 0..50);
    assert_eq!(own.numbers(50), Vec::from_iter(0..50));
    own.close();

    two.client().declare("copied", 0);
    let copies = ArrayBuf::from_iter(["copied".into()]);
    let headers = TableBuf::new().with("CC", Value::Array(copies.as_array()));
    let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
    one.client().publish("", "q", &properties.to_vec(), b"50");
    let got = remote.delivery();
    assert_eq!((got.text(), &got.headers()["x-original-cc"]), ("50", &json!(["copied"])));
    assert_eq!(two.client().depth("copied"), 0);
}

#[test]
fn an_auto_delete_queue_upstream_outlasts_the_links_pauses() {
    let cases = [
        (AUTO_DELETE, AUTO_DELETE, "on-confirm"),
        (AUTO_DELETE, DURABLE, "on-confirm"),
        (AUTO_DELETE | DURABLE, DURABLE, "no-ack"),
    ];
    for (upstream_flags, flags, mode) in cases {
        let (up, down) = (start(), start());
        up.client().declare("q", upstream_flags);
        up.publish_numbers("", "q", 0..1000);
        let mut slow = down.client();
        slow.declare("q", flags);
        slow.call(1, frames::qos(1, false));
        slow.call(1, frames::consume("q", "", 0));
        let settings =
            json!({"prefetch-count": 5, "ack-mode": mode, "consumer-tag": "€".repeat(85)});
        down.set_upstream("up", up.amqp, settings);
        down.federate("q");
        assert_eq!(slow.delivery().text(), "0");
        let mut upstream = up.client();
        eventually("the link pauses", || {
            let consumers = up.api().get("/api/consumers");
            matches!(consumers.as_array().unwrap()[..], [ref it] if it["prefetch_count"] == 1)
        });
        assert!(upstream.depth("q") > 900);
        assert_eq!(down.consumer("q").numbers(999), Vec::from_iter(1..1000));
    }
}

#[test]
fn auto_delete_queues_that_follow_each_other_go_with_their_last_own_consumer() {
    let (one, two) = (start(), start());
    let consumers = [&one, &two].map(|broker| {
        broker.client().declare("q", AUTO_DELETE);
        broker.consumer("q")
    });
    for (down, up) in [(&one, &two), (&two, &one)] {
        down.set_upstream("up", up.amqp, json!({}));
        down.federate("q");
        eventually("the link consumes", || up.client().consumers("q") == 3);
    }
    consumers.into_iter().for_each(Client::close);
    [one, two].iter().for_each(|broker| broker.await_empty("queues"));
}
