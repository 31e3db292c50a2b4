//! QoS 2 when its exchange is disturbed.

use std::fs;
use std::io::{Read, Write};

use rmqtt_codec::types::Publish;
use rmqtt_codec::v5::{Disconnect, Packet};
use serde_json::json;

use super::client::*;
use super::{FLAGS, crash, start};
use crate::support::{Broker, frames};

const QUEUE: &str = "mqtt-subscription-cqos1";

/// Its session lasts, so all that the keeper was told before is synced.
fn publish(broker: &Broker, publish: Publish) {
    assert_eq!(Mqtt::connect(broker, lasting("p")).publish(publish), 0);
}

/// Leaves the session of `c` with a message that it has not answered, and returns its identifier.
fn leave_unanswered(broker: &Broker) -> u16 {
    let mut client = Mqtt::listen(broker, lasting("c"), "t", 2);
    publish(broker, message("t", 2, "first"));
    let id = id_of(&client.delivery());
    client.disconnect();
    id
}

#[test]
fn a_message_that_is_sent_again_after_a_crash_just_before_its_pubrec_arrives_once() {
    let mut broker = start();
    Mqtt::listen(&broker, lasting("c"), "t", 2).disconnect();
    let mut publisher = Mqtt::connect(&broker, lasting("p"));
    publisher.publish(message("t", 2, "first"));
    let files = ["mqtt.db", "mqtt.db-wal"].map(|name| broker.data_dir().join(name));
    let before = files.each_ref().map(|file| fs::read(file).unwrap());
    publisher.send(message("t", 2, "second"));
    assert_eq!(publisher.receipt(), (PUBREC, 1, 0));
    // The queue has the message, and the commit that the PUBREC waited for is undone.
    broker.kill();
    files.iter().zip(before).for_each(|(file, bytes)| fs::write(file, bytes).unwrap());
    broker.restart(2, &FLAGS);
    publish(&broker, Publish { dup: true, ..message("t", 2, "second") });
    publish(&broker, message("t", 2, "third"));
    crash(&mut broker);
    assert_eq!(broker.client().depth(QUEUE), 4);
    let mut client = Mqtt::connect(&broker, lasting("c"));
    assert_eq!([(); 3].map(|()| client.delivery().payload), ["first", "second", "third"]);
}

#[test]
fn a_message_that_version_3_sends_again_because_another_queue_refused_it_arrives_once() {
    let broker = start();
    let (api, full) = (broker.api(), json!({"x-max-length": 0, "x-overflow": "reject-publish"}));
    api.put("/api/queues/%2F/full", json!({"arguments": full})).success();
    api.post("/api/bindings/%2F/e/amq.topic/q/full", json!({"routing_key": "*"})).success();
    let mut client = Mqtt::listen(&broker, lasting("c"), "t/#", 2);
    // Returns the receipt that follows the CONNACK, unless the connection is closed first.
    let exchange = |packets: &[u8]| {
        let (mut old, mut answers) = (Mqtt::dial(&broker, "mqtt"), Vec::new());
        old.write(&[b"\x10\x0d\0\x04MQTT\x04\0\0\0\0\x01p", packets].concat());
        old.wire.take(8).read_to_end(&mut answers).unwrap();
        answers.split_off(4)
    };
    // A refusal at QoS 0 is not told, and changes nothing for what follows.
    assert_eq!(exchange(b"\x30\x03\0\x01u\x34\x08\0\x03t/a\0\x09a"), [PUBREC, 2, 0, 9]);
    assert!(exchange(b"\x34\x06\0\x01t\0\x01b").is_empty());
    api.delete("/api/queues/%2F/full").success();
    assert_eq!(exchange(b"\x3c\x06\0\x01t\0\x01b"), [PUBREC, 2, 0, 1]);
    exchange(b"\x34\x06\0\x01t\0\x02c");
    assert_eq!([(); 3].map(|()| client.delivery().payload), ["a", "b", "c"]);
}

#[test]
fn the_identifier_of_a_removed_message_is_released_before_another_has_it() {
    for crashes in [false, true] {
        let mut broker = start();
        let id = leave_unanswered(&broker);
        broker.client().call(1, frames::delete(QUEUE));
        Mqtt::connect(&broker, lasting("c")).disconnect();
        publish(&broker, message("t", 2, "second"));
        if crashes {
            crash(&mut broker);
        }
        let mut client = Mqtt::connect(&broker, lasting("c"));
        assert_eq!(client.receipt(), (PUBREL, id, 0));
        client.ping();
        client.ack(PUBCOMP, id);
        let second = client.delivery();
        assert_eq!((text_of(&second), id_of(&second)), ("second", id));
    }
}

#[test]
fn the_identifier_of_a_retained_message_is_released_if_a_crash_ends_its_delivery() {
    let mut broker = start();
    publish(&broker, retained("t", 2, "kept"));
    let mut client = Mqtt::listen(&broker, lasting("c"), "t", 2);
    let id = id_of(&client.delivery());
    client.unsubscribe("t");
    crash(&mut broker);
    assert_eq!(Mqtt::connect(&broker, lasting("c")).receipt(), (PUBREL, id, 0));
}

#[test]
fn an_exchange_goes_on_at_qos_2_after_its_subscription_is_lowered() {
    let broker = start();
    leave_unanswered(&broker);
    let mut client = Mqtt::connect(&broker, lasting("c"));
    let first = client.delivery();
    client.subscribe("t", at(0), 0);
    assert_eq!(Mqtt::connect(&broker, lasting("c")).delivery(), first);
}

#[test]
fn a_message_that_was_completed_while_others_held_it_up_does_not_come_again() {
    let broker = start();
    let mut client = Mqtt::listen(&broker, lasting("c"), "t", 2);
    [1, 1, 2].into_iter().for_each(|qos| publish(&broker, message("t", qos, "old")));
    let [.., id] = [(); 3].map(|()| id_of(&client.delivery()));
    client.write(&[&[PUBREC, 2][..], &id.to_be_bytes(), &encoded(Disconnect::default())].concat());
    while client.receive().is_some() {}

    let mut client = Mqtt::connect(&broker, lasting("c").receive_max(1));
    assert_eq!(client.receipt(), (PUBREL, id, 0));
    client.ack(PUBCOMP, id);
    client.delivery();
    client.disconnect();

    publish(&broker, message("t", 1, "new"));
    let mut client = Mqtt::connect(&broker, lasting("c"));
    assert_eq!([(); 3].map(|()| client.delivery().payload), ["old", "old", "new"]);
}

#[test]
fn a_client_that_releases_nothing_gets_every_receipt_and_then_exceeds_its_quota() {
    let broker = start();
    let mut client = Mqtt::connect(&broker, clean("c"));
    let packet =
        |id: u16| encoded(Publish { packet_id: id.try_into().ok(), ..message("t", 2, "") });
    let flood = Vec::from_iter((1..=u16::MAX).chain([1]).flat_map(packet));
    let mut socket = client.wire.socket.try_clone().unwrap();
    let writer = std::thread::spawn(move || socket.write_all(&flood).unwrap());
    (1..=u16::MAX).for_each(|id| assert_eq!(client.receipt(), (PUBREC, id, 0x10)));
    let Packet::Disconnect(disconnect) = client.expect() else { panic!("no DISCONNECT") };
    assert_eq!(u8::from(disconnect.reason_code), 0x93);
    writer.join().unwrap();
}
