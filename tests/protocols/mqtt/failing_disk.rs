//! When `mqtt.db` cannot be written.

use rmqtt_codec::types::Publish;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::FLAGS;
use super::client::*;
use crate::support::{BINARY, Broker, command, noise};

const UNSPECIFIED: u8 = 0x80;

/// A write past its limit on a file's size fails, and does not end it.
fn start() -> Broker {
    let mut broker = Broker::stopped();
    let mut shell = command("sh", &broker.data_dir());
    shell
        .args(["-c", r#"trap '' XFSZ; exec "$0" "$@""#, BINARY, "serve", "--shards=3"])
        .args(FLAGS);
    broker.launch(shell);
    broker
}

fn limit_files(broker: &Broker, bytes: Option<u64>) {
    let limit = Rlimit { current: bytes, ..getrlimit(Resource::Fsize) };
    prlimit(Pid::from_raw(broker.pid().cast_signed()), Resource::Fsize, limit).unwrap();
}

/// Makes the database's log the largest file, and then keeps it from growing.
fn fill_up(broker: &Broker) {
    Mqtt::connect(broker, clean("")).publish(retained("filler", 1, noise(1, 3 << 20)));
    limit_files(broker, Some(broker.data_dir().join("mqtt.db-wal").metadata().unwrap().len()));
}

#[test]
fn nothing_is_promised_that_is_not_stored_and_all_else_goes_on() {
    let mut broker = start();
    let mut subscriber = Mqtt::listen(&broker, lasting("c"), "t", 1);
    fill_up(&broker);
    let mut publisher = Mqtt::connect(&broker, clean(""));
    assert_eq!(publisher.publish(message("t", 1, "live")), 0);
    assert_eq!(text_of(&subscriber.delivery()), "live");
    publisher.send(retained("r/refused", 1, "x"));
    assert!(matches!(publisher.expect(), rmqtt_codec::v5::Packet::Disconnect(_)));
    assert_eq!(Mqtt::dial(&broker, "mqtt").greet(lasting("new")), UNSPECIFIED);
    assert!(Mqtt::connect(&broker, lasting("c")).connack.session_present);

    limit_files(&broker, None);
    Mqtt::connect(&broker, clean("")).publish(retained("r/stored", 1, "x"));
    super::crash(&mut broker);
    assert_eq!(Mqtt::listen(&broker, clean(""), "r/#", 0).delivery().topic, "r/stored");
    assert!(Mqtt::connect(&broker, lasting("c")).connack.session_present);
}

#[test]
fn a_message_whose_identifier_could_not_be_stored_arrives_once_when_it_is_sent_again() {
    let broker = start();
    let mut subscriber = Mqtt::listen(&broker, lasting("c"), "t", 2);
    let mut publisher = Mqtt::connect(&broker, lasting("p"));
    publisher.publish(message("t", 2, "first"));
    assert_eq!(text_of(&subscriber.delivery()), "first");
    fill_up(&broker);
    publisher.send(message("t", 2, "second"));
    assert_eq!(publisher.dismissal(), UNSPECIFIED);

    limit_files(&broker, None);
    let mut publisher = Mqtt::connect(&broker, lasting("p"));
    publisher.publish(Publish { dup: true, ..message("t", 2, "second") });
    publisher.publish(message("t", 2, "third"));
    assert_eq!([(); 2].map(|()| subscriber.delivery().payload), ["second", "third"]);
}
