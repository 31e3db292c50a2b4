//! A policy changes the queues that exist, and what they hold, by the time that its PUT is answered.

use serde_json::{Value, json};
use shardmq::amqp::Method;

use crate::figures::{assert_has, column};
use crate::support::frames::{self, DURABLE, NOWAIT, PERSISTENT, PLAIN, TRANSIENT};
use crate::support::{Broker, Client, Http, eventually, noise};

const POLICY: &str = "/api/policies/%2F/p";

/// For the queues whose names begin with `q`.
fn set_policy(api: &Http, definition: Value) {
    api.put(POLICY, json!({"pattern": "^q", "apply-to": "queues", "definition": definition}));
}

fn texts(client: &mut Client, queue: &str) -> Vec<String> {
    client.drain(queue).iter().map(|message| message.text().into()).collect()
}

fn start() -> (Broker, Http, Client) {
    let broker = Broker::start(3, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    for name in ["q", "dead"] {
        client.declare(name, DURABLE);
    }
    (broker, api, client)
}

#[test]
fn a_limit_trims_every_backlog_before_the_next_request_and_goes_with_its_policy() {
    let (broker, api, mut client) = start();
    let names = Vec::from_iter((0..2000).map(|n| format!("q{n}")));
    let declares = Vec::from_iter(names.iter().map(|name| frames::declare(name, NOWAIT)));
    client.write(&frames::methods(1, &declares));
    names.iter().for_each(|name| client.fill(name, 4));
    broker.await_metric("rabbitmq_queue_messages_ready", 8000);
    set_policy(&api, json!({"max-length": 3}));
    assert_eq!(column(&api.get("/api/queues?columns=messages"), "messages")[2..], [3; 2000]);
    set_policy(&api, json!({"max-length": 2}));
    assert_eq!(texts(&mut client, "q7"), ["2", "3"]);
    // Nothing asks for the others.
    broker.await_metric("rabbitmq_queue_messages_ready", 2 * 1999);
    let shown = json!({"policy": "p", "effective_policy_definition": {"max-length": 2}});
    assert_has(&api.get("/api/queues/%2F/q7"), shown);
    api.delete(POLICY);
    client.fill("q7", 5);
    client.fill("q8", 5);
    assert_eq!([client.depth("q7"), client.depth("q8")], [5, 7]);
}

#[test]
fn a_limit_on_bytes_counts_the_messages_that_were_given_back_before_it() {
    let (_broker, api, mut client) = start();
    client.fill("q", 6);
    for limit in [5, 4] {
        (0..3).for_each(|_| drop(client.get("q", false)));
        client.send(1, Method::BasicNack { delivery_tag: 0, multiple: true, requeue: true });
        client.depth("q");
        set_policy(&api, json!({"max-length-bytes": limit}));
        assert_eq!(client.depth("q"), limit);
        api.delete(POLICY);
    }
    assert_eq!(texts(&mut client, "q"), ["2", "3", "4", "5"]);
}

#[test]
fn a_shorter_time_to_live_expires_what_was_judged_live_and_a_removed_one_does_not() {
    let (_broker, api, mut client) = start();
    let ttl = |ms: u64| json!({"message-ttl": ms, "dead-letter-exchange": "", "dead-letter-routing-key": "dead"});
    set_policy(&api, ttl(3_600_000));
    client.fill("q", 3);
    assert_eq!(client.depth("q"), 3);
    set_policy(&api, ttl(1));
    eventually("the backlog is dead", || client.depth("dead") == 3);
    set_policy(&api, ttl(0));
    api.delete(POLICY);
    client.fill("q", 2);
    assert_eq!(texts(&mut client, "q"), ["0", "1"]);
}

#[test]
fn letters_under_way_arrive_when_their_policy_is_removed() {
    const COUNT: u32 = 3000;
    let (_broker, api, mut client) = start();
    client.select_confirms();
    let body = noise(1, 8 << 10);
    (0..COUNT).for_each(|_| client.publish("", "q", PERSISTENT, &body));
    client.await_confirms(COUNT.into());
    set_policy(
        &api,
        json!({"max-length": 0, "dead-letter-exchange": "", "dead-letter-routing-key": "dead"}),
    );
    eventually("letters arrive", || client.depth("dead") > 0);
    api.delete(POLICY);
    eventually("each is in one queue or the other", || {
        client.depth("q") + client.depth("dead") == COUNT
    });
}

#[test]
fn a_delivery_from_before_the_policy_is_dead_lettered_and_a_full_queue_refuses() {
    let (_broker, api, mut client) = start();
    client.fill("q", 2);
    let delivery_tag = client.get("q", false).unwrap().tag();
    let operator = json!({"pattern": "^q", "apply-to": "queues", "definition": {"max-length": 1}});
    api.put("/api/operator-policies/%2F/bound", operator);
    let own = json!({
        "max-length": 9, "overflow": "reject-publish",
        "dead-letter-exchange": "", "dead-letter-routing-key": "dead",
    });
    set_policy(&api, own);
    client.send(1, Method::BasicReject { delivery_tag, requeue: false });
    client.select_confirms();
    client.fill("q", 1);
    client.expect("basic.nack");
    eventually("the rejected one is dead", || client.depth("dead") == 1);
    let shown =
        json!({"operator_policy": "bound", "effective_policy_definition": {"max-length": 1}});
    assert_has(&api.get("/api/queues/%2F/q"), shown);
}

#[test]
fn a_lease_ends_a_queue_that_nobody_touches() {
    let (broker, api, _client) = start();
    set_policy(&api, json!({"expires": 50}));
    broker.await_metric("rabbitmq_queues", 1);
    assert_eq!(column(&api.get("/api/queues"), "name"), ["dead"]);
}

#[test]
fn a_consumer_timeout_reaches_deliveries_that_are_already_out() {
    for default in ["0s", "1h"] {
        let broker = Broker::start(2, &["--consumer-timeout", default]);
        let (api, mut client) = (broker.api(), broker.client());
        client.declare("q", PLAIN);
        client.fill("q", 1);
        client.call(1, frames::consume("q", "", PLAIN));
        client.delivery();
        // A sweep drops these for their silence, and so has noted the delivery under the default.
        for mut other in [(); 2].map(|()| Client::connect_tuned(broker.amqp, 4096, 1)) {
            other.rest();
        }
        set_policy(&api, json!({"consumer-timeout": 100}));
        assert!(client.closed().text.contains("Timeout value used: 100 ms"));
    }
}

#[test]
fn policies_hold_for_recovered_queues_and_for_new_ones() {
    let (mut broker, api, client) = start();
    set_policy(&api, json!({"max-length": 1}));
    client.close();
    broker.stop();
    broker.restart(2, &[]);
    let mut client = broker.client();
    for name in ["q", "q-new"] {
        client.declare(name, DURABLE);
        client.fill(name, 3);
        assert_eq!(texts(&mut client, name), ["2"]);
    }
}

#[test]
fn no_message_is_lost_or_repeated_however_policies_and_traffic_interleave() {
    let (broker, api, mut client) = start();
    // Whatever a limit or a time to live removes has somewhere to go.
    let to_dead = json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"});
    let kinds = [
        ("x-queue-type", json!("classic")),
        ("x-queue-type", json!("quorum")),
        ("x-max-priority", json!(3)),
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for (index, (key, value)) in kinds.into_iter().enumerate() {
        let (queue, mut arguments) = (format!("q{index}"), to_dead.clone());
        arguments[key] = value;
        api.put(
            &format!("/api/queues/%2F/{queue}"),
            json!({"durable": true, "arguments": arguments}),
        );
        let (mut published, mut held, mut seen) = (0, Vec::new(), Vec::new());
        for _ in 0..400 {
            match rng.u8(..10) {
                0 => {
                    let mut definition = json!({"expires": 3_600_000});
                    for key in ["max-length", "max-length-bytes", "message-ttl"] {
                        if rng.bool() {
                            definition[key] = rng.u32(..40).into();
                        }
                    }
                    set_policy(&api, definition);
                }
                1..=3 => (0..rng.u8(1..9)).for_each(|_| {
                    client.publish("", &queue, TRANSIENT, published.to_string().as_bytes());
                    published += 1;
                }),
                4..=6 => held.extend(client.get(&queue, false)),
                _ if held.is_empty() => {}
                step => {
                    let message = held.swap_remove(rng.usize(..held.len()));
                    let delivery_tag = message.tag();
                    if step == 7 {
                        client.send(1, frames::ack(delivery_tag, false));
                        seen.push(message);
                    } else {
                        client.send(1, Method::BasicReject { delivery_tag, requeue: true });
                    }
                }
            }
        }
        client.send(1, Method::BasicNack { delivery_tag: 0, multiple: true, requeue: true });
        eventually("every message has turned up", || {
            seen.extend([&queue, "dead"].into_iter().flat_map(|name| client.drain(name)));
            seen.len() >= published
        });
        let mut numbers = Vec::from_iter(seen.iter().map(|it| it.text().parse::<usize>().unwrap()));
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..published));
    }
    broker.await_metric("rabbitmq_queue_messages", 0);
    assert_eq!(api.get("/api/overview")["queue_totals"]["messages"], 0);
}
