//! QoS 2 when its exchange is disturbed.

use std::io::Write;

use rmqtt_codec::types::Publish;
use rmqtt_codec::v5::{Disconnect, Packet};

use super::client::*;
use super::{crash, start};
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
