//! Sessions and wills across reconnects, takeovers and crashes.

use rmqtt_codec::types::Publish;
use rmqtt_codec::v5::Connect;
use serde_json::json;

use super::client::*;
use super::{FLAGS, crash, queue_names, start};
use crate::support::frames::{PLAIN, bind};
use crate::support::{Broker, eventually};

/// Each way in which a connection ends without a DISCONNECT. They return its successor.
const MISHAPS: [fn(&mut Broker, Mqtt, &str) -> Mqtt; 4] = [
    |broker, client, id| {
        drop(client);
        Mqtt::connect(broker, lasting(id))
    },
    |broker, mut client, id| {
        let successor = Mqtt::connect(broker, lasting(id));
        assert_eq!(client.dismissal(), 0x8E);
        successor
    },
    |broker, _client, id| {
        crash(broker);
        Mqtt::connect(broker, lasting(id))
    },
    |broker, mut client, id| {
        broker.signal(rustix::process::Signal::TERM);
        assert_eq!(client.dismissal(), 0x8B);
        drop(client);
        assert!(broker.wait().success());
        broker.restart(3, &FLAGS);
        Mqtt::connect(broker, lasting(id))
    },
];

fn publish(broker: &Broker, publish: Publish) {
    assert_eq!(Mqtt::connect(broker, clean("")).publish(publish), 0);
}

#[test]
fn what_is_unacknowledged_comes_again_in_order_with_its_identifier_and_options() {
    let mut broker = start();
    let mut client = Mqtt::connect(&broker, lasting("c"));
    assert!(!client.connack.session_present);
    client.subscribe("t/+", at(1), 5);
    let mut unacknowledged = Vec::new();
    for (round, mishap) in MISHAPS.into_iter().enumerate() {
        publish(&broker, message("t/1", 1, round.to_string()));
        unacknowledged.push(Publish { dup: true, ..client.delivery() });
        client = mishap(&mut broker, client, "c");
        assert!(client.connack.session_present);
        for expected in &unacknowledged {
            assert_eq!(client.delivery(), *expected);
        }
    }
    unacknowledged.iter().for_each(|publish| client.ack(PUBACK, id_of(publish)));
    client.disconnect();
    publish(&broker, message("t/2", 1, "while away"));
    crash(&mut broker);
    let publish = Mqtt::connect(&broker, lasting("c")).delivery();
    assert_eq!(text_of(&publish), "while away");
    assert_eq!(publish.properties.unwrap().subscription_ids[0].get(), 5);
}

#[test]
fn a_message_at_qos_2_is_taken_once_however_often_it_is_sent() {
    let mut broker = start();
    Mqtt::listen(&broker, lasting("s"), "t", 1).disconnect();
    let mut client = Mqtt::connect(&broker, lasting("c"));
    for (round, mishap) in MISHAPS.into_iter().enumerate() {
        let publish = message("t", 2, round.to_string());
        client.send(publish.clone());
        assert_eq!(client.receipt(), (PUBREC, 1, 0));
        client = mishap(&mut broker, client, "c");
        assert_eq!(client.publish(Publish { dup: true, ..publish }), 0);
    }
    crash(&mut broker);
    Mqtt::connect(&broker, lasting("c")).publish(message("t", 2, "4"));
    let mut subscriber = Mqtt::connect(&broker, lasting("s"));
    (0..5).for_each(|round| assert_eq!(text_of(&subscriber.delivery()), round.to_string()));
}

#[test]
fn a_message_at_qos_2_that_was_received_is_released_and_not_sent_again() {
    for mishap in MISHAPS {
        let mut broker = start();
        let mut client = Mqtt::listen(&broker, lasting("c"), "t", 2);
        ["first", "second"].into_iter().for_each(|text| publish(&broker, message("t", 2, text)));
        let (first, second) = (id_of(&client.delivery()), client.delivery());
        client.ack(PUBREC, first);
        assert_eq!(client.receipt(), (PUBREL, first, 0));

        client = mishap(&mut broker, client, "c");
        assert_eq!(client.receipt(), (PUBREL, first, 0));
        assert_eq!(client.delivery(), Publish { dup: true, ..second.clone() });
        client.ack(PUBCOMP, first);
        client.ack(PUBREC, id_of(&second));
        assert_eq!(client.receipt(), (PUBREL, id_of(&second), 0));
        client.ack(PUBCOMP, id_of(&second));
        client.disconnect();
        publish(&broker, message("t", 2, "third"));
        assert_eq!(text_of(&Mqtt::connect(&broker, lasting("c")).delivery()), "third");
    }
}

#[test]
fn a_message_expires_in_its_session_unless_its_delivery_has_begun() {
    let broker = start();
    let expiring = |text| {
        let mut publish = message("t", 2, text);
        publish.properties.as_mut().unwrap().message_expiry_interval = 2.try_into().ok();
        publish
    };
    Mqtt::listen(&broker, lasting("clock"), "t", 2).disconnect();
    let mut client = Mqtt::listen(&broker, lasting("c"), "t", 2);
    publish(&broker, expiring("begun"));
    let id = id_of(&client.delivery());
    client.disconnect();
    publish(&broker, expiring("waiting"));
    eventually("both have expired", || broker.client().depth("mqtt-subscription-clockqos1") == 0);
    publish(&broker, message("t", 1, "fresh"));
    let mut client = Mqtt::connect(&broker, lasting("c"));
    assert_eq!(id_of(&client.delivery()), id);
    assert_eq!(text_of(&client.delivery()), "fresh");
}

#[test]
fn a_will_goes_out_after_every_mishap_and_ahead_of_the_successor() {
    let mut broker = start();
    for (round, mishap) in MISHAPS.into_iter().enumerate() {
        let topic = format!("status/{round}");
        Mqtt::listen(&broker, lasting("watcher"), &topic, 1).disconnect();
        let client = Mqtt::connect(&broker, Connect { last_will: will(&topic, 0), ..lasting("c") });
        let mut successor = mishap(&mut broker, client, "c");
        successor.publish(retained(&topic, 1, "back"));
        let mut watcher = Mqtt::connect(&broker, lasting("watcher"));
        for expected in ["gone", "back"] {
            let publish = watcher.delivery();
            assert_eq!((&*publish.topic, text_of(&publish)), (&*topic, expected));
            watcher.ack(PUBACK, id_of(&publish));
        }
        watcher.disconnect();
    }
}

#[test]
fn a_will_is_dropped_by_a_disconnect_or_a_return_within_its_delay() {
    let broker = start();
    let mut watcher = Mqtt::listen(&broker, clean("watcher"), "#", 0);
    let connect = |id: &str, delay_secs| Connect { last_will: will(id, delay_secs), ..lasting(id) };
    Mqtt::connect(&broker, connect("polite", 0)).disconnect();
    drop(Mqtt::connect(&broker, connect("returns", 1)));
    let _returned = Mqtt::connect(&broker, lasting("returns"));
    drop(Mqtt::connect(&broker, connect("late", 1)));
    assert_eq!(watcher.delivery().topic, "late");
    drop(Mqtt::connect(
        &broker,
        Connect { session_expiry_interval_secs: 0, ..connect("ends", 3000) },
    ));
    assert_eq!(watcher.delivery().topic, "ends");
}

#[test]
fn a_silent_client_is_dismissed_and_its_will_published() {
    let broker = start();
    let mut watcher = Mqtt::listen(&broker, clean("watcher"), "#", 0);
    let connect = Connect { keep_alive: 1, last_will: will("w", 0), ..clean("c") };
    assert_eq!(Mqtt::connect(&broker, connect).dismissal(), 0x8D);
    assert_eq!(text_of(&watcher.delivery()), "gone");
}

#[test]
fn a_session_and_its_queues_end_at_a_clean_start_or_its_expiry() {
    let mut broker = start();
    Mqtt::listen(&broker, lasting("c"), "t", 1).disconnect();
    publish(&broker, message("t", 1, "old"));
    let mut client = Mqtt::connect(&broker, Connect { clean_start: true, ..lasting("c") });
    assert!(!client.connack.session_present && queue_names(&broker).is_empty());
    assert_eq!(client.publish(message("t", 1, "")), 0x10);

    let brief = || Connect { session_expiry_interval_secs: 1, ..lasting("brief") };
    let mut client = Mqtt::listen(&broker, brief(), "t", 1);
    client.subscribe("$share/g/t", at(1), 0);
    let _member = Mqtt::listen(&broker, clean("member"), "$share/h/t", 1);
    assert_eq!(queue_names(&broker).len(), 3);
    crash(&mut broker);
    eventually("the queues are gone", || queue_names(&broker).is_empty());
    assert!(!Mqtt::connect(&broker, brief()).connack.session_present);
}

#[test]
fn a_shared_subscription_keeps_messages_for_a_member_that_is_away() {
    let mut broker = start();
    Mqtt::listen(&broker, lasting("c"), "$share/g/t", 1).disconnect();
    publish(&broker, message("t", 1, "kept"));
    crash(&mut broker);
    let mut client = Mqtt::connect(&broker, lasting("c"));
    assert_eq!(text_of(&client.delivery()), "kept");
    assert_eq!(client.unsubscribe("$share/g/t"), 0);
    assert!(queue_names(&broker).is_empty());
}

#[test]
fn of_many_connections_with_one_id_just_one_is_left() {
    let broker = start();
    let mut rivals = Vec::from_iter((0..12).map(|_| Mqtt::dial(&broker, "mqtt")));
    rivals.iter_mut().for_each(|rival| rival.send(lasting("c")));
    broker.await_metric("rabbitmq_channels_opened_total", 12);
    broker.await_metric("rabbitmq_channels", 1);
    assert!(Mqtt::listen(&broker, lasting("c"), "t", 1).connack.session_present);
}

#[test]
fn an_unsubscribe_removes_a_binding_that_the_session_has_no_record_of() {
    let broker = start();
    let mut client = Mqtt::listen(&broker, lasting("c"), "t", 1);
    broker.client().call(1, bind("mqtt-subscription-cqos1", "amq.topic", "left", PLAIN));
    assert_eq!(client.unsubscribe("left"), 0x11);
    assert_eq!(client.publish(message("left", 1, "")), 0x10);
}

#[test]
fn a_refused_shared_subscription_does_not_keep_its_queue() {
    let broker = start();
    let limit =
        |most: i64| broker.api().put("/api/vhost-limits/%2f/max-queues", json!({"value": most}));
    limit(0);
    let mut refused = Mqtt::connect(&broker, lasting("c"));
    assert!(refused.subscribe("$share/g/t", at(1), 0) >= 0x80);
    limit(1);
    Mqtt::listen(&broker, clean(""), "$share/g/t", 1).unsubscribe("$share/g/t");
    assert!(queue_names(&broker).is_empty());
}
