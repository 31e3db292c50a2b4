//! Logins and permissions.

use rmqtt_codec::v5::Connect;
use rustls::ClientConnection;
use serde_json::json;

use super::client::*;
use super::{start, start_with};
use crate::support::Broker;
use crate::support::tls::Authority;

fn add_user(broker: &Broker, name: &str, pattern: &str) {
    broker.api().put(&format!("/api/users/{name}"), json!({"password": "secret", "tags": ""}));
    let rights = json!({"configure": pattern, "write": pattern, "read": pattern});
    broker.api().put(&format!("/api/permissions/%2f/{name}"), rights);
}

fn by(user: &str, connect: Connect) -> Connect {
    Connect { username: Some(user.into()), password: Some("secret".into()), ..connect }
}

fn greeting(broker: &Broker, connect: Connect) -> u8 {
    Mqtt::dial(broker, "mqtt").greet(connect)
}

#[test]
fn a_login_needs_its_password_and_its_vhost() {
    let broker = start_with(&["--mqtt-anonymous-user=off"]);
    add_user(&broker, "ann", ".*");
    broker.api().put("/api/vhosts/v", json!({}));
    for (user, reason) in
        [("ann", 0), ("/:ann", 0), ("guest", 0x86), ("w:ann", 0x86), ("v:ann", 0x87)]
    {
        assert_eq!(greeting(&broker, by(user, clean(""))), reason, "{user}");
    }
    assert_eq!(greeting(&broker, clean("")), 0x86);
}

#[test]
fn a_certificate_logs_its_user_in() {
    let authority = Authority::new();
    let ca = authority.path("ca.pem");
    let flags = ["--mqtts=127.0.0.1:0", "--tls-login-from=common_name", "--tls-client-ca", &ca];
    let broker = authority.broker(2, &flags);
    add_user(&broker, "ann", ".*");
    for (name, reason) in [("ann", 0), ("stranger", 0x86)] {
        let config = authority.trust(Some(&authority.issue(name, vec![])));
        let mut client = Mqtt::dial(&broker, "mqtts");
        client.wire.tls = ClientConnection::new(config, "127.0.0.1".try_into().unwrap()).ok();
        assert_eq!(client.greet(clean("")), reason);
    }
}

#[test]
fn a_session_is_neither_read_nor_ended_without_the_right_to_its_queue() {
    let broker = start();
    for name in ["ann", "bob"] {
        add_user(&broker, name, &format!("^(amq.topic|mqtt-subscription-{name}qos[01])$"));
    }
    let mut ann = Mqtt::listen(&broker, by("ann", lasting("ann")), "t", 1);
    assert_eq!([lasting, clean].map(|it| greeting(&broker, by("bob", it("ann")))), [0x87; 2]);
    assert_eq!(Mqtt::connect(&broker, by("bob", clean("eve"))).subscribe("t", at(1), 0), 0x87);
    assert_eq!(ann.subscribe("$share/g/t", at(1), 0), 0x87);
    add_user(&broker, "ann", "^amq.topic$");
    assert_eq!(ann.dismissal(), 0x87);
}

#[test]
fn topic_permissions_know_the_client_id_and_hold_for_wills() {
    let broker = start();
    add_user(&broker, "ann", ".*");
    let own = "^devices\\.{client_id}\\.";
    let topics = json!({"exchange": "amq.topic", "write": own, "read": own});
    broker.api().put("/api/topic-permissions/%2f/ann", topics);
    let mut watcher = Mqtt::listen(&broker, clean(""), "#", 0);
    let mut device = Mqtt::connect(&broker, by("ann", clean("d.1")));
    // Any change has the rights read anew.
    add_user(&broker, "bob", "");
    assert_eq!(device.publish(retained("devices/other/t", 1, "x")), 0x87);
    assert_eq!(device.publish(message("devices/d.1/t", 1, "")), 0);
    assert_eq!(watcher.delivery().topic, "devices/d.1/t");
    assert_eq!(device.subscribe("devices/d.1/#", at(0), 0), 0);
    for wildcard in ["+", "*", "#"] {
        let mut sly = Mqtt::connect(&broker, by("ann", clean(wildcard)));
        assert_eq!(sly.subscribe("devices/+/t", at(0), 0), 0x87);
    }
    for topic in ["devices/other/will", "devices/w/will", "devices/w/last"] {
        drop(Mqtt::connect(
            &broker,
            Connect { last_will: will(topic, 0), ..by("ann", clean("w")) },
        ));
    }
    assert_eq!(watcher.delivery().topic, "devices/w/will");
}

#[test]
fn another_user_cannot_end_a_session_by_way_of_its_expiry_or_its_shared_queues() {
    let broker = start();
    add_user(&broker, "ann", ".*");
    add_user(&broker, "bob", "");
    let reader = json!({"configure": "", "write": "", "read": ".*"});
    broker.api().put("/api/permissions/%2f/bob", reader);
    for (id, filter) in [("own", "t"), ("member", "$share/g/t")] {
        let mut ann = Mqtt::listen(&broker, by("ann", lasting(id)), filter, 1);
        for connect in [clean(id), Connect { session_expiry_interval_secs: 0, ..lasting(id) }] {
            assert_eq!(greeting(&broker, by("bob", connect)), 0x87);
        }
        ann.ping();
        assert!(Mqtt::connect(&broker, lasting(id)).connack.session_present);
    }
    let mut queueless = Mqtt::connect(&broker, by("ann", lasting("sender")));
    assert_eq!(greeting(&broker, by("bob", clean("sender"))), 0);
    assert_eq!(queueless.dismissal(), 0x8E);
}
