//! Logins, limits, and what a change of users, vhosts and permissions does to open connections.

use std::io::Write;
use std::process::{Output, Stdio};
use std::time::Instant;

use serde_json::json;
use shardmq::amqp::{Method, TableBuf};
use shardmq::auth::FAILED_LOGIN_DELAY;

use crate::support::frames::{
    self, AUTO_DELETE, DURABLE, NO_ACK, PASSIVE, PERSISTENT, PLAIN, TRANSIENT,
};
use crate::support::{BINARY, Client, command, eventually};
use crate::tenant::{ALL, Tenant, attempt, refused_text};

#[test]
fn a_failed_login_is_answered_late_and_no_password_reaches_the_log() {
    let tenant = Tenant::start();
    for user in ["ann", "nobody"] {
        let asked = Instant::now();
        assert_eq!(tenant.refusal(user, "secret-guess").code, 403);
        assert!(asked.elapsed() >= FAILED_LOGIN_DELAY / 2);
    }
    let [body, header] = [3, 2].map(|kind| [kind, 0, 1, 0, 0, 0, 1, 0, 0xce]);
    for pipelined in [[0xff; 9], body, header] {
        let mut garbler = Client::dial(tenant.broker.amqp);
        garbler.write(&[&Client::login("PLAIN", b"\0ann\0wrong")[..], &pipelined].concat());
        assert_eq!(garbler.closed().code, 403, "{pipelined:?}");
    }
    eventually("the refusal is logged", || tenant.broker.log().contains("nobody"));
    assert!(!tenant.broker.log().contains("secret"));
}

#[test]
fn a_revoked_right_fails_the_next_operation_and_a_granted_one_works_at_once() {
    let tenant = Tenant::start();
    let mut ann = tenant.ann();
    let publish = frames::message(1, "amq.topic", "k", TRANSIENT, b"");
    for (write, code) in [("topic", None), ("direct", Some(403)), (".*", None), ("", Some(403))] {
        tenant.permit("ann", ["", write, ""]);
        assert_eq!(attempt(&mut ann, &publish).map(|closed| closed.code), code, "{write}");
    }
    tenant.permit("ann", ALL);
    tenant.api.delete("/api/permissions/shop/ann");
    assert_eq!(ann.refused(frames::declare("q", PLAIN)).code, 403);
    let refusal = tenant.refusal("ann", "secret");
    assert_eq!(refusal.text, "NOT_ALLOWED - access to vhost 'shop' refused for user 'ann'");
}

#[test]
fn a_short_pattern_cannot_ask_for_endless_time_or_memory() {
    let tenant = Tenant::start();
    let many_parts = "(?=a{100}b{9000})".repeat(400);
    for (pattern, problem) in [
        (r"(a\g<1>?\g<1>?)", "calls of groups"),
        ("(((?=a)){1000}){1000}b", "repeats come to"),
        ("(((?=a)){1000,}){1000,}b", "repeats come to"),
        (&many_parts, "repeats come to"),
    ] {
        let policy = json!({"pattern": pattern, "definition": {"max-length": 1}});
        tenant.api.request("PUT", "/api/policies/shop/p", &policy).refused(400, problem);
    }
    let long = format!("^(?!amq)({})$", ["orders"; 1100].join("|"));
    for pattern in [&long, r"^(?!amq\.)\w{1,255}$", r"^(.)\1*rders", r"^(?:\w{1,63}\.?){1,8}$"] {
        tenant.permit("ann", [pattern, "", ""]);
        tenant.ann().declare("orders", PLAIN);
    }
}

#[test]
fn consumers_that_may_no_longer_read_are_cancelled_and_the_others_go_on() {
    let tenant = Tenant::start();
    let (mut ann, mut guest) = (tenant.ann(), tenant.guest());
    for queue in ["lost-1", "kept", "lost-2"] {
        guest.declare(queue, PLAIN);
        ann.call(1, frames::consume(queue, queue, NO_ACK));
    }
    ann.call(1, frames::consume("amq.rabbitmq.reply-to", "replies", NO_ACK));
    tenant.permit("ann", ["", "", "^kept$"]);
    for _ in 0..2 {
        let cancel = ann.expect("basic.cancel");
        let Method::BasicCancel { consumer_tag, .. } = cancel.method() else { panic!() };
        assert!(consumer_tag.starts_with(b"lost"));
    }
    for queue in ["lost-1", "lost-2", "kept"] {
        guest.publish("", queue, TRANSIENT, queue.as_bytes());
    }
    assert_eq!(ann.expect("basic.deliver").text(), "kept");
    assert_eq!([guest.depth("lost-1"), guest.depth("lost-2")], [1, 1]);
}

#[test]
fn a_half_sent_message_does_not_keep_a_revoked_consumer_alive() {
    let tenant = Tenant::start();
    let mut ann = tenant.ann();
    ann.declare("q", PLAIN);
    ann.call(1, frames::consume("q", "", PLAIN));
    ann.send(1, frames::publish("", "q"));
    ann.open_channel(2);
    tenant.permit("ann", [".*", ".*", ""]);
    assert_eq!(ann.closed().text, refused_text("read", "queue 'q'"));
    assert_eq!(tenant.guest().consumers("q"), 0);
}

#[test]
fn deleting_a_user_or_a_vhost_closes_its_connections_and_no_others() {
    let mut tenant = Tenant::start();
    let (mut guest, mut outsider) = (tenant.guest(), tenant.broker.client());
    let anns: Vec<_> = (0..8).map(|_| tenant.ann()).collect();
    tenant.api.put("/api/users/ann", json!({"password": "another", "tags": ""}));
    tenant.api.delete("/api/users/ann");
    for mut ann in anns {
        let closed = ann.closed();
        assert_eq!(
            (closed.code, &*closed.text),
            (320, "CONNECTION_FORCED - user 'ann' is deleted")
        );
    }
    guest.select_confirms();
    for queue in ["held", "waiting"] {
        guest.declare(queue, DURABLE);
        guest.publish("", queue, PERSISTENT, b"m");
    }
    guest.await_confirms(2);
    guest.call(1, frames::consume("held", "", PLAIN));
    tenant.api.delete("/api/vhosts/shop");
    assert_eq!(guest.closed().text, "CONNECTION_FORCED - vhost 'shop' is deleted");
    outsider.declare("held", PLAIN);

    tenant.api.put("/api/vhosts/shop", json!({}));
    tenant.permit("guest", ALL);
    tenant.broker.kill();
    tenant.broker.restart(2, &[]);
    assert_eq!(tenant.guest().refused(frames::declare("waiting", PASSIVE)).code, 404);
}

#[test]
fn connections_are_counted_across_shards_and_a_close_frees_a_place() {
    let tenant = Tenant::start();
    tenant.api.put("/api/user-limits/ann/max-connections", json!({"value": 5}));
    let mut anns: Vec<_> = (0..5).map(|_| tenant.ann()).collect();
    tenant.put_ann("changed");
    assert_eq!(
        tenant.refusal("ann", "secret").text,
        "NOT_ALLOWED - connection refused for user 'ann': user connection limit (5) is reached"
    );
    tenant.api.put("/api/vhost-limits/shop/max-connections", json!({"value": 6}));
    let guest = tenant.guest();
    assert_eq!(
        tenant.refusal("guest", "guest").text,
        "NOT_ALLOWED - access to vhost 'shop' refused for user 'guest': \
         connection limit (6) is reached"
    );
    anns.pop().unwrap().close();
    anns.push(tenant.ann());
    drop(guest);
    eventually("a lost socket frees its place", || tenant.open("guest", "guest").is_ok());
}

#[test]
fn channels_are_counted_across_connections_wherever_those_move() {
    let tenant = Tenant::start();
    let mut guest = tenant.guest();
    tenant.api.put("/api/user-limits/ann/max-channels", json!({"value": 4}));
    guest.declare("a", PLAIN);
    let mut anns: [_; 4] = std::array::from_fn(|_| tenant.ann());
    for ann in &mut anns {
        ann.call(1, frames::consume("a", "", PLAIN));
    }
    let mut fifth = tenant.open("ann", "secret").unwrap();
    fifth.send(1, Method::ChannelOpen {});
    let closed = fifth.closed();
    assert_eq!((closed.channel, closed.code), (0, 530));
    assert!(closed.text.ends_with("has reached the maximum allowed user limit of (4)"));
    anns[0].call(1, frames::CLOSE_CHANNEL);
    anns[1].open_channel(2);
    anns[1].refused(frames::purge("missing"));
}

#[test]
fn the_queue_limit_counts_neither_redeclares_nor_hidden_queues() {
    let tenant = Tenant::start();
    tenant.api.put("/api/vhost-limits/shop/max-queues", json!({"value": 2}));
    let mut ann = tenant.ann();
    for queue in ["a", "b", "a"] {
        ann.declare(queue, PLAIN);
    }
    ann.call(1, frames::consume("amq.rabbitmq.reply-to", "", NO_ACK));
    assert_eq!(
        ann.refused(frames::declare("c", PLAIN)).text,
        "PRECONDITION_FAILED - cannot declare queue 'c': queue limit in vhost 'shop' (2) is reached"
    );
    ann.call(1, frames::delete("a"));
    ann.declare("c", PLAIN);
}

#[test]
fn a_queue_takes_its_vhosts_default_type_if_it_can_be_of_that_type() {
    let tenant = Tenant::start();
    tenant.api.put("/api/vhosts/shop", json!({"default_queue_type": "quorum"}));
    let mut ann = tenant.ann();
    for (queue, flags, expected) in
        [("a", DURABLE, "quorum"), ("b", PLAIN, "classic"), ("c", DURABLE | AUTO_DELETE, "classic")]
    {
        ann.declare(queue, flags);
        ann.declare(queue, flags);
        let typed = TableBuf::new().with("x-queue-type", expected.into());
        ann.call(1, frames::declare_with(queue, flags, typed.as_table()));
    }
    assert!(ann.refused(frames::declare("", DURABLE)).text.contains("server-named"));
}

fn reset_password(tenant: &Tenant, user: &str, input: &str) -> Output {
    let mut command = command(BINARY, &tenant.broker.data_dir());
    command.args(["reset-password", user]).stdin(Stdio::piped());
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // It may have refused before it reads.
    _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    child.wait_with_output().unwrap()
}

#[test]
fn a_password_is_reset_only_while_the_broker_is_stopped_and_all_else_is_kept() {
    let mut tenant = Tenant::start();
    tenant.permit("ann", [r"^(?!amq\.).*", "", ""]);
    assert_eq!(reset_password(&tenant, "ann", "early\n").status.code(), Some(1));
    tenant.broker.stop();
    assert_eq!(reset_password(&tenant, "ann", "\n").status.code(), Some(1));
    for (user, input) in [("ann", "\u{feff}new one\r\n"), ("root", "other")] {
        let output = reset_password(&tenant, user, input);
        assert!(output.status.success(), "{output:?}");
    }
    tenant.broker.restart(1, &[]);
    assert_eq!(tenant.refusal("ann", "secret").code, 403);
    assert!(tenant.open("ann", "new one").is_ok() && tenant.open("root", "other").is_ok());
    let root = tenant.broker.api().user("root", "other");
    assert_eq!(root.get("/api/permissions/shop/ann")["configure"], r"^(?!amq\.).*");
    assert_eq!(root.get("/api/users/ann")["tags"], json!([]));
}
