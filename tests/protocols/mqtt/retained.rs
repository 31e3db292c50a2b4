//! Retained messages.

use std::io::Read;

use rmqtt_codec::types::Publish;
use rmqtt_codec::v5::{Connect, PublishProperties, RetainHandling, SubscriptionOptions};
use serde_json::json;

use super::client::*;
use super::{FLAGS, crash, start};
use crate::support::{BINARY, Broker, command, noise};

/// What a new subscription is sent ahead of a live message, which ends it.
fn found(broker: &Broker, connect: Connect, filter: &str) -> Vec<Publish> {
    let mut client = Mqtt::connect(broker, connect);
    client.subscribe("$end", at(0), 0);
    client.subscribe(filter, at(0), 0);
    client.send(message("$end", 0, ""));
    Vec::from_iter(std::iter::repeat_with(|| client.delivery()).take_while(|it| it.retain))
}

#[test]
fn the_last_of_each_topic_survives_a_crash_and_an_empty_one_removes_it() {
    let mut broker = start();
    let mut publisher = Mqtt::connect(&broker, clean("p"));
    for (topic, text) in [("a/1", "old"), ("a/1", "new"), ("a/2", "x"), ("a/2", ""), ("b/1", "b")] {
        publisher.publish(retained(topic, 1, text));
    }
    publisher.publish(retained("$SYS/1", 1, "reserved"));
    publisher.publish(retained("a/large", 1, noise(1, 3 << 20)));
    crash(&mut broker);
    assert_eq!(Vec::from_iter(found(&broker, clean(""), "+/1").iter().map(text_of)), ["new", "b"]);
    assert_eq!(found(&broker, clean(""), "$SYS/#").len(), 1);
    let all = found(&broker, clean(""), "a/#");
    assert!(all.len() == 2 && all[1].payload == noise(1, 3 << 20));
}

#[test]
fn those_that_a_subscription_has_not_acknowledged_come_after_a_crash_and_then_no_more() {
    let mut broker = start();
    let mut publisher = Mqtt::connect(&broker, clean("p"));
    ["t/1", "t/2"].into_iter().for_each(|topic| _ = publisher.publish(retained(topic, 1, topic)));
    let _connected = Mqtt::listen(&broker, lasting("c").receive_max(1), "t/#", 1);
    crash(&mut broker);
    let mut client = Mqtt::connect(&broker, lasting("c"));
    let both = [(); 2].map(|()| client.delivery());
    assert_eq!(both.each_ref().map(text_of), ["t/1", "t/2"]);
    both.iter().for_each(|publish| client.ack(PUBACK, id_of(publish)));
    client.ping();
    // Its reply waits for the keeper, and so for all that came before.
    client.unsubscribe("$share/g/none");
    crash(&mut broker);
    let mut client = Mqtt::connect(&broker, lasting("c"));
    client.send(message("t/live", 0, ""));
    assert_eq!(client.delivery().topic, "t/live");
}

#[test]
fn replacing_a_large_one_writes_nothing_outside_the_data_folder() {
    let (mut broker, elsewhere) = (Broker::stopped(), tempfile::tempdir().unwrap());
    let modified = || elsewhere.path().metadata().unwrap().modified().unwrap();
    let (before, mut serve) = (modified(), command(BINARY, &broker.data_dir()));
    serve.args(["serve", "--shards=2"]).args(FLAGS).env("SQLITE_TMPDIR", elsewhere.path());
    broker.launch(serve);
    let mut publisher = Mqtt::connect(&broker, clean("p"));
    for seed in 0..3 {
        assert_eq!(publisher.publish(retained("t", 1, noise(seed, 200_000))), 0);
    }
    assert_eq!(modified(), before);
}

#[test]
fn a_will_survives_a_crash_straight_after_its_connack() {
    let mut broker = start();
    let _client = Mqtt::connect(&broker, Connect { last_will: will("w", 0), ..clean("c") });
    crash(&mut broker);
    assert_eq!(text_of(&Mqtt::listen(&broker, clean(""), "w", 0).delivery()), "gone");
}

#[test]
fn many_come_in_pages_within_the_quota_and_a_reconnect_goes_on_where_it_stopped() {
    let broker = start();
    let topic = |number| format!("t/{number:04}");
    let mut publisher = Mqtt::connect(&broker, clean("p"));
    let all = (0..1500).map(|number| Publish {
        packet_id: (number + 1).try_into().ok(),
        ..retained(&topic(number), 1, "x")
    });
    publisher.write(&Vec::from_iter(all.flat_map(encoded)));
    (0..1500).for_each(|number| assert_eq!(publisher.receipt(), (PUBACK, number + 1, 0)));

    let mut client = Mqtt::listen(&broker, lasting("c").receive_max(1), "t/+", 1);
    let first = client.delivery();
    publisher.publish(message("t/live", 1, ""));
    client.ping();
    let mut client = Mqtt::connect(&broker, lasting("c").receive_max(100));
    assert_eq!(client.delivery(), Publish { dup: true, ..first });
    for expected in (1..1500).map(topic).chain(["t/live".into()]) {
        let publish = client.delivery();
        assert_eq!(publish.topic, expected);
        client.ack(PUBACK, id_of(&publish));
    }
}

#[test]
fn a_subscriber_that_races_a_publisher_misses_nothing_after_its_retained_message() {
    let broker = start();
    let mut publisher = Mqtt::connect(&broker, clean("p"));
    for round in 0..40 {
        let (mut client, topic) = (Mqtt::connect(&broker, clean("")), format!("race/{round}"));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                (0..50).for_each(|it| publisher.send(retained(&topic, 0, it.to_string())))
            });
            client.subscribe(&topic, at(0), 0);
        });
        let mut last: u32 = text_of(&client.delivery()).parse().unwrap();
        while last < 49 {
            let publish = client.delivery();
            let number = text_of(&publish).parse().unwrap();
            assert!(!publish.retain && number <= last + 1, "{number} after {last}");
            last = number;
        }
    }
}

#[test]
fn what_is_retained_after_the_suback_comes_once_and_live() {
    let broker = start();
    let mut publisher = Mqtt::connect(&broker, clean("p"));
    for round in 0..40 {
        let topic = format!("t/{round}");
        let mut client = Mqtt::listen(&broker, clean(""), &topic, 0);
        publisher.send(retained(&topic, 0, "x"));
        assert!(!client.delivery().retain);
    }
}

#[test]
fn a_subscriptions_options_say_when_they_are_sent_and_whether_the_flag_is_kept() {
    let broker = start();
    let mut publisher = Mqtt::connect(&broker, clean("p"));
    let mut client = Mqtt::connect(&broker, clean("c"));
    publisher.publish(retained("t", 1, "stored"));
    for (retain_handling, retain_as_published, is_sent) in [
        (RetainHandling::AtSubscribeNew, false, true),
        (RetainHandling::AtSubscribeNew, true, false),
        (RetainHandling::NoAtSubscribe, false, false),
        (RetainHandling::AtSubscribe, true, true),
    ] {
        client.subscribe(
            "t",
            SubscriptionOptions { retain_handling, retain_as_published, ..at(0) },
            0,
        );
        assert!(!is_sent || client.delivery().retain);
        let text = format!("{retain_handling:?} {retain_as_published}");
        publisher.publish(retained("t", 1, &text));
        let live = client.delivery();
        assert_eq!((text_of(&live), live.retain), (&*text, retain_as_published));
    }
}

#[test]
fn they_count_down_their_expiry_and_go_with_their_vhost() {
    let (broker, rights) = (start(), json!({"configure": ".*", "write": ".*", "read": ".*"}));
    let create = || {
        broker.api().put("/api/vhosts/v", json!({}));
        broker.api().put("/api/permissions/v/guest", rights.clone());
    };
    let tenant = || Connect {
        username: Some("v:guest".into()),
        password: Some("guest".into()),
        ..lasting("c")
    };
    create();
    let mut publisher = Mqtt::connect(&broker, tenant());
    let properties =
        PublishProperties { message_expiry_interval: 900.try_into().ok(), ..Default::default() };
    publisher.publish(Publish { properties: Some(properties), ..retained("t", 1, "x") });
    let stored = found(&broker, tenant().client_id("d"), "#").remove(0);
    assert!(
        (800..=900).contains(&stored.properties.unwrap().message_expiry_interval.unwrap().get())
    );
    assert!(found(&broker, clean("c"), "#").is_empty());

    broker.api().delete("/api/vhosts/v");
    assert_eq!(publisher.dismissal(), 0x98);
    create();
    assert!(!Mqtt::connect(&broker, tenant()).connack.session_present);
    assert!(found(&broker, tenant(), "#").is_empty());
}

#[test]
fn no_local_knows_what_the_client_retained_with_version_3() {
    let broker = start();
    let mut old = Mqtt::dial(&broker, "mqtt");
    old.write(b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\x01c\x33\x06\0\x01a\0\x01x");
    old.wire.read_exact(&mut [0; 8]).unwrap();
    Mqtt::connect(&broker, clean("other")).publish(retained("b", 1, "y"));
    let mut client = Mqtt::connect(&broker, clean("c"));
    client.subscribe("#", rmqtt_codec::v5::SubscriptionOptions { no_local: true, ..at(0) }, 0);
    assert_eq!(client.delivery().topic, "b");
}
