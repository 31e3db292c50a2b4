//! What groups grant, the chain with local users, and rights that are taken away.

use serde_json::json;

use super::slapd::Slapd;
use super::{
    GROUPS, PATTERN, WITH_ACCOUNT, answer, assert_refused, await_log, knock_as, log_in,
    mqtt_connect, outcome, start, start_with,
};
use crate::support::eventually;
use crate::support::frames::{self, PLAIN, TRANSIENT};

#[test]
fn a_user_has_all_that_any_of_its_groups_grants_and_no_more() {
    let slapd = Slapd::start();
    let broker = start(&slapd, &[]);
    broker.api().user("ann", "secret").put("/api/vhosts/shop", json!({}));
    let enter = |user| outcome(knock_as(&broker, user, "secret", "shop"));
    assert_eq!(enter("dee").err(), Some(530));
    enter("ann").unwrap().declare("anything", PLAIN);
    let (mut in_shop, mut bob) = (enter("bob").unwrap(), log_in(&broker, "bob", "secret").unwrap());
    in_shop.declare("audit", PLAIN);
    assert_eq!(in_shop.refused(frames::declare("bob-1", PLAIN)).code, 403);
    bob.declare("audit", PLAIN);
    bob.declare("bob-1", PLAIN);
    assert_eq!(bob.refused(frames::declare("dee-1", PLAIN)).code, 403);
    bob.publish("amq.topic", "bob", TRANSIENT, b"");
    bob.publish("amq.topic", "dee", TRANSIENT, b"");
    assert!(bob.closed().text.contains("topic 'dee'"));
    let dee = broker.api().user("dee", "secret");
    assert_eq!(dee.get("/api/vhosts?columns=name"), json!([{"name": "/"}]));
    assert_eq!(dee.status("/api/users"), 401);
}

#[test]
fn a_user_of_the_directory_gets_nothing_from_a_local_namesake() {
    let slapd = Slapd::start();
    let broker = start(&slapd, &[]);
    let _local = broker.client();
    let mut namesake = log_in(&broker, "guest", "secret").unwrap();
    assert_eq!(namesake.refused(frames::declare("q", PLAIN)).code, 403);
    let api = broker.api().user("guest", "secret");
    assert_eq!(api.status("/api/users"), 401);
    assert_eq!(api.get("/api/connections?columns=auth_backend"), json!([{"auth_backend": "ldap"}]));
    api.delete("/api/connections/username/guest");
    assert_eq!(namesake.closed().code, 320);
    let left = broker.api().get("/api/connections?columns=auth_backend");
    assert_eq!(left, json!([{"auth_backend": "internal"}]));
}

#[test]
fn a_will_is_published_with_the_rights_from_the_directory() {
    let slapd = Slapd::start();
    let broker = start(&slapd, &["--mqtt=127.0.0.1:0"]);
    let mut watcher = broker.client();
    watcher.declare("wills", PLAIN);
    broker.api().post("/api/bindings/%2F/e/amq.topic/q/wills", json!({"routing_key": "#"}));
    // The local guest could publish to the first topic.
    for (user, topic) in [("guest", "other"), ("bob", "bob")] {
        let connect = mqtt_connect(user, "secret", topic);
        assert_eq!(answer(broker.listener("mqtt"), &connect), [0x20, 2, 0, 0]);
    }
    await_log(&broker, "topic 'other'");
    eventually("the allowed will is published", || watcher.depth("wills") == 1);
}

#[test]
fn the_chain_says_whose_passwords_and_whose_rights_count() {
    let slapd = Slapd::start();
    let only_ldap = start_with(&[slapd.plain], &["--auth-backends=ldap", GROUPS, PATTERN]);
    assert_refused(&only_ldap, &[("guest", "guest")]);
    let mixed = start_with(&[slapd.plain], &["--auth-backends=ldap+internal", PATTERN]);
    log_in(&mixed, "guest", "secret").unwrap().declare("q", PLAIN);
    let whoami = mixed.api().user("guest", "secret").get("/api/whoami");
    assert_eq!([&whoami["tags"][0], &whoami["auth_backend"]], ["administrator", "ldap+internal"]);
    assert_refused(&mixed, &[("guest", "guest"), ("ann", "secret")]);
}

#[test]
fn the_review_closes_the_connections_of_those_who_have_lost_a_group_or_their_entry() {
    let slapd = Slapd::start();
    let flags = ["--auth-ldap-review-interval=100ms", "--auth-cache-ttl=1h"];
    let broker = start(&slapd, &[&flags[..], &WITH_ACCOUNT].concat());
    let [mut ann, mut bob, mut dee] =
        ["ann", "bob", "dee"].map(|user| log_in(&broker, user, "secret").unwrap());
    let session = broker.api().user("dee", "secret").post("/api/session", json!(null)).json();
    let page = broker
        .api()
        .header("Authorization", &format!("Bearer {}", session["token"].as_str().unwrap()));
    assert_eq!(page.get("/api/whoami")["name"], "dee");
    slapd.remove_from_group("bob", "auditors");
    slapd.delete_user("dee");
    for client in [&mut bob, &mut dee] {
        assert!(client.closed().text.contains("withdrawn"));
    }
    assert_eq!(page.status("/api/whoami"), 401);
    ann.declare("q", PLAIN);
    assert_refused(&broker, &[("dee", "secret")]);
    let mut bob = log_in(&broker, "bob", "secret").unwrap();
    assert_eq!(bob.refused(frames::declare("audit", PLAIN)).code, 403);
    assert_eq!(broker.metric("shardmq_ldap_users_withdrawn_total"), 2);
}

#[test]
fn without_an_account_the_next_login_shows_what_a_user_has_lost() {
    let slapd = Slapd::start();
    let broker = start(&slapd, &["--auth-cache-ttl=0s"]);
    let mut earlier = log_in(&broker, "bob", "secret").unwrap();
    slapd.remove_from_group("bob", "auditors");
    let mut later = log_in(&broker, "bob", "secret").unwrap();
    assert_eq!(earlier.closed().code, 320);
    later.declare("bob-1", PLAIN);
}
