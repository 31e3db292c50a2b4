//! An `mqtt.db` that an earlier release wrote opens with what it held.

use std::fs;
use std::path::{Path, PathBuf};

use rmqtt_codec::v5::Connect;

use super::client::*;
use super::{FLAGS, start};

const FILE: &str = "mqtt.db";

fn fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/protocols/mqtt/format-1.db")
}

fn everlasting() -> Connect {
    Connect { session_expiry_interval_secs: u32::MAX, ..lasting("c") }
}

#[test]
fn the_fixture_has_its_session_its_will_and_its_retained_messages() {
    let mut broker = start();
    broker.stop();
    fs::copy(fixture(), broker.data_dir().join(FILE)).unwrap();
    broker.restart(2, &FLAGS);

    let mut client = Mqtt::connect(&broker, everlasting());
    assert!(client.connack.session_present);
    assert_eq!(client.connack.session_expiry_interval_secs, None, "its expiry is not limited");
    assert_eq!(client.receipt(), (PUBREL, 1, 0));
    let unacknowledged = client.delivery();
    assert!(text_of(&unacknowledged) == "kept" && unacknowledged.dup);
    assert_eq!(client.publish(message("t/repeat", 2, "")), 0);
    client.ack(PUBCOMP, 1);
    client.send(message("t/new", 0, ""));
    let publish = client.delivery();
    assert_eq!(publish.topic, "t/new");
    assert_eq!(publish.properties.unwrap().subscription_ids[0].get(), 7);
    assert_eq!(client.receipt(), (PUBREL, 2, 0));
    assert_eq!(client.unsubscribe("$share/g/s"), 0);

    let mut reader = Mqtt::listen(&broker, clean(""), "#", 1);
    assert_eq!([(); 2].map(|()| reader.delivery().payload), ["kept", "gone"]);
}

#[test]
#[ignore = "writes the fixture of a new format"]
fn write_the_fixture_of_this_format() {
    let mut broker = start();
    let mut other = Mqtt::connect(&broker, clean(""));
    other.publish(retained("t/retained", 1, "kept"));
    let mut client = Mqtt::connect(&broker, Connect { last_will: will("w", 0), ..everlasting() });
    client.subscribe("$share/g/s", at(1), 0);
    client.subscribe("t/#", at(2), 7);
    client.delivery();
    for _ in 0..2 {
        other.publish(message("t/live", 2, ""));
        client.delivery();
    }
    client.ack(PUBREC, 1);
    client.receipt();
    client.send(message("unreleased", 2, ""));
    client.receipt();
    broker.signal(rustix::process::Signal::TERM);
    [client, other].into_iter().for_each(|mut client| _ = client.dismissal());
    assert!(broker.wait().success());
    assert!(!fixture().exists(), "a format's fixture is written once");
    fs::copy(broker.data_dir().join(FILE), fixture()).unwrap();
}
