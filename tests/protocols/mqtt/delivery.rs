//! Who gets a message, and in what form.

use std::io::Read;

use rmqtt_codec::types::Publish;
use rmqtt_codec::v5::{Connect, PublishProperties, SubscriptionOptions};
use serde_json::json;
use shardmq::amqp::Properties;

use super::client::*;
use super::{queue_names, start};
use crate::support::frames::{PERSISTENT, PLAIN, bind};
use crate::support::{eventually, noise};

#[test]
fn a_fan_out_reaches_every_subscriber_in_order_at_its_own_qos() {
    let broker = start();
    let mut subscribers = Vec::from_iter((0..12).map(|number| {
        let (id, qos) = (format!("s{number}"), number % 2);
        let connect = if number < 9 { clean(&id) } else { lasting(&id) };
        (
            Mqtt::listen(&broker, connect.receive_max(if number == 5 { 7 } else { 0 }), "f/#", qos),
            qos,
        )
    }));
    let sent = Vec::from_iter((1..=600_u16).map(|number| {
        let len = if number % 97 == 0 { 70_000 } else { usize::from(number % 200) };
        let qos = u8::from(number % 50 < 40);
        let publish = message(&format!("f/{}", number % 13), qos, noise(number.into(), len));
        Publish { packet_id: publish.packet_id.and(number.try_into().ok()), ..publish }
    }));
    let mut publisher = Mqtt::connect(&broker, clean("p"));
    publisher.write(&Vec::from_iter(sent.iter().cloned().flat_map(encoded)));
    for publish in sent.iter().filter(|it| it.packet_id.is_some()) {
        assert_eq!(publisher.receipt(), (PUBACK, id_of(publish), 0));
    }
    for (subscriber, qos) in &mut subscribers {
        for publish in &sent {
            let got = subscriber.delivery();
            assert_eq!(
                (&got.topic, got.qos.value()),
                (&publish.topic, publish.qos.value().min(*qos))
            );
            assert!(got.payload == publish.payload && !got.dup && !got.retain);
            got.packet_id.into_iter().for_each(|id| subscriber.ack(PUBACK, id.get()));
        }
    }
    broker.await_metric("rabbitmq_queue_messages_unacked", 0);
}

#[test]
fn awkward_topics_neither_misroute_nor_change() {
    let broker = start();
    let topics = ["a/b", "a.b", "a/*", "a%2Eb", "a/%2A", "/", "a//", "$SYS/a", "a/$", "*"];
    let mut each = topics.map(|topic| Mqtt::listen(&broker, clean(""), topic, 0));
    let mut all = Mqtt::listen(&broker, clean(""), "#", 0);
    let mut publisher = Mqtt::connect(&broker, clean(""));
    for topic in topics.iter().chain(&topics) {
        publisher.publish(message(topic, 1, ""));
    }
    for (subscriber, topic) in each.iter_mut().zip(topics) {
        assert_eq!([subscriber.delivery().topic, subscriber.delivery().topic], [topic; 2]);
    }
    for topic in topics.iter().chain(&topics).filter(|topic| !topic.starts_with('$')) {
        assert_eq!(all.delivery().topic, *topic);
    }
    let (longest, too_long) = ("a".repeat(255), format!("{}.", "a".repeat(253)));
    assert_eq!(publisher.publish(message(&longest, 1, "")), 0);
    assert_eq!(publisher.publish(message(&too_long, 1, "")), 0x90);
    assert_eq!(publisher.subscribe(&too_long, at(0), 0), 0x8F);
}

#[test]
fn overlapping_subscriptions_give_one_copy_with_the_highest_qos_and_every_identifier() {
    let broker = start();
    let mut client = Mqtt::connect(&broker, clean("c"));
    client.subscribe("a/+", at(0), 7);
    client.subscribe("a/#", at(1), 70_000);
    client.subscribe("a/b", SubscriptionOptions { no_local: true, ..at(2) }, 9);
    let mut other = Mqtt::connect(&broker, clean("other"));
    let terms = |publish: Publish| {
        let mut ids =
            Vec::from_iter(publish.properties.unwrap().subscription_ids.iter().map(|it| it.get()));
        ids.sort_unstable();
        (publish.qos.value(), ids)
    };
    other.publish(message("a/b", 2, ""));
    assert_eq!(terms(client.delivery()), (2, vec![7, 9, 70_000]));
    client.send(message("a/b", 0, ""));
    assert_eq!(terms(client.delivery()), (0, vec![7, 70_000]));
    assert_eq!([client.unsubscribe("a/#"), client.unsubscribe("a/#")], [0, 0x11]);
    assert_eq!(other.publish(message("a", 1, "")), 0x10);
    other.publish(message("a/c", 1, ""));
    assert_eq!(terms(client.delivery()), (0, vec![7]));
}

#[test]
fn a_full_quota_holds_back_messages_but_no_receipt() {
    let broker = start();
    let mut client = Mqtt::listen(&broker, clean("c").receive_max(2), "t", 1);
    let mut other = Mqtt::connect(&broker, clean("other"));
    (0..4).for_each(|number| _ = other.publish(message("t", 1, number.to_string())));
    let (_first, second) = (client.delivery(), client.delivery());
    assert_eq!(client.publish(message("t", 1, "4")), 0);
    client.ack(PUBACK, id_of(&second));
    assert_eq!(text_of(&client.delivery()), "2");
    client.ping();
}

#[test]
fn properties_pass_unchanged_and_what_is_too_large_is_left_out() {
    let broker = start();
    let properties = PublishProperties {
        user_properties: vec![("CC".into(), "2".into()), ("CC".into(), "1".into())],
        correlation_data: Some(vec![0, 255].into()),
        content_type: Some("tëxt".into()),
        response_topic: Some("re.ply".into()),
        is_utf8_payload: true,
        ..PublishProperties::default()
    };
    let sent = Publish { properties: Some(properties.clone()), ..message("t", 0, "fits") };
    let max_packet_size = (encoded(sent.clone()).len() as u32).try_into().ok();
    let mut subscriber = Mqtt::listen(&broker, Connect { max_packet_size, ..clean("s") }, "t", 0);
    let mut publisher = Mqtt::connect(&broker, clean("p"));
    let properties = Some(PublishProperties { topic_alias: 3.try_into().ok(), ..properties });
    publisher.send(Publish { properties: properties.clone(), ..message("t", 0, "large") });
    publisher.send(Publish { properties, ..message("", 0, "fits") });
    assert_eq!(subscriber.delivery(), sent);
}

#[test]
fn version_3_and_amqp_exchange_messages_through_amq_topic() {
    let broker = start();
    let mut amqp = broker.client();
    amqp.declare("q", PLAIN);
    amqp.call(1, bind("q", "amq.topic", "up.*", PLAIN));
    let mut old = Mqtt::dial(&broker, "mqtt");
    let mut exchange = |said: &[u8], expected: &[u8]| {
        old.write(said);
        let mut heard = vec![0; expected.len()];
        old.wire.read_exact(&mut heard).unwrap();
        assert_eq!(heard, expected);
    };
    exchange(b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\x01c", b"\x20\x02\0\0");
    exchange(b"\x82\x0b\0\x05\0\x06down/+\x01", b"\x90\x03\0\x05\x01");
    exchange(b"\x32\x0a\0\x04up/1\0\x09hi", b"\x40\x02\0\x09");
    let got = amqp.get("q", true).unwrap();
    assert!(got.text() == "hi" && Properties::parse(&got.properties).unwrap().is_persistent());
    amqp.publish("amq.topic", "down.1", PERSISTENT, b"ho");
    exchange(b"", b"\x32\x0c\0\x06down/1\0\x01ho");
    assert!(queue_names(&broker).contains(&"mqtt-subscription-cqos1".into()));
}

#[test]
fn a_queue_that_refuses_a_message_gets_its_publisher_a_reason() {
    let broker = start();
    let definition = json!({"max-length": 1, "overflow": "reject-publish"});
    broker
        .api()
        .put("/api/policies/%2f/short", json!({"pattern": "^mqtt-", "definition": definition}));
    Mqtt::listen(&broker, lasting("s"), "t", 2).disconnect();
    let mut publisher = Mqtt::connect(&broker, lasting("p"));
    assert_eq!([1, 1, 2].map(|qos| publisher.publish(message("t", qos, ""))), [0, 0x83, 0x83]);

    let mut old = Mqtt::dial(&broker, "mqtt");
    old.write(b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0\x32\x05\0\x01t\0\x01");
    let mut heard = Vec::new();
    old.wire.read_to_end(&mut heard).unwrap();
    assert_eq!(heard, b"\x20\x02\0\0");
}

#[test]
fn members_of_a_shared_subscription_take_turns_and_the_last_takes_its_queue_along() {
    let broker = start();
    let mut members = ["a", "b"].map(|id| Mqtt::listen(&broker, clean(id), "$share/g/#", 1));
    let mut publisher = Mqtt::connect(&broker, clean("p"));
    (0..2).for_each(|number| _ = publisher.publish(message("t", 1, number.to_string())));
    let [first, second] = [0, 1].map(|index| members[index].delivery());
    assert_ne!(first.payload, second.payload);
    let [leaver, mut stayer] = members;
    drop(leaver);
    let inherited = stayer.delivery();
    assert_eq!((inherited.payload, inherited.dup), (first.payload, false));
    publisher.publish(message("$SYS/t", 1, ""));
    publisher.publish(message("last", 1, ""));
    assert_eq!(stayer.delivery().topic, "last");
    drop(stayer);
    eventually("the queue is gone", || queue_names(&broker).is_empty());
}
