//! Who may define which link, and who may see its passwords.

use serde_json::{Value, json};

use crate::support::{Broker, Http};
use crate::{SHOVEL, shovel, start, with};

fn permit(broker: &Broker, read: &str) {
    broker.api().put(
        "/api/permissions/%2F/ann",
        json!({"configure": ".*", "write": "default", "read": read}),
    );
}

/// She may read the queue `from` and publish to queues, in `/` and not in `secret`.
fn policymaker(broker: &Broker) -> Http {
    broker.api().put("/api/vhosts/secret", json!({}));
    broker.api().put("/api/users/ann", json!({"password": "pw", "tags": "policymaker,monitoring"}));
    permit(broker, "^from$");
    broker.api().user("ann", "pw")
}

#[test]
fn a_link_is_refused_what_its_author_may_not_have() {
    let broker = start();
    let ann = policymaker(&broker);
    for (keys, reason) in [
        (
            json!({"src-uri": "amqp:///secret"}),
            "src-uri: user \"ann\" may not connect to vhost \"secret\"",
        ),
        (
            json!({"dest-uri": ["amqp://", "amqp:///secret"]}),
            "dest-uri: user \"ann\" may not connect",
        ),
        (
            json!({"src-protocol": "local", "src-uri": "amqp://a:b@localhost/secret"}),
            "may not connect",
        ),
        (json!({"src-queue": "other"}), "read access to queue 'other'"),
        (json!({"dest-queue": null, "dest-exchange": "amq.topic"}), "write access to exchange"),
        (json!({"src-uri": format!("amqp://{}/secret", broker.amqp)}), "as guest"),
        (json!({"src-uri": "amqp://gu%65st:guest@/secret"}), "as guest"),
        (json!({"src-uri": "amqp://guest%00guest:@/"}), "%00"),
        (json!({"src-uri": "amqp://guest@/"}), "another user"),
        (json!({"src-uri": "amqps://ann:pw@localhost?certfile=key.pem"}), "may not name files"),
    ] {
        ann.request("PUT", SHOVEL, &shovel(keys)).refused(400, reason);
    }
    let refused = |component: &str, value: Value, reason| {
        let path = format!("/api/parameters/federation-{component}/%2F/u");
        ann.request("PUT", &path, &json!({"value": value})).refused(400, reason);
    };
    refused("upstream", json!({"uri": "amqp://ann@/secret"}), "may not connect");
    refused("upstream", json!({"uri": "amqp://", "trust-user-id": true}), "trust-user-id");
    refused("upstream-set", json!([{"upstream": "u", "queue": "other"}]), "may not override");

    for name in ["cluster_name", "shardmq_given_name"] {
        let path = format!("/api/global-parameters/{name}");
        ann.request("PUT", &path, &json!({"value": "other"})).refused(401, "administrator");
        ann.send("DELETE", &path, b"").refused(401, "administrator");
    }

    broker.api().delete("/api/permissions/secret/guest");
    let item = with(
        shovel(json!({"src-uri": "amqp:///secret"})),
        json!({"vhost": "/", "component": "shovel", "name": "s"}),
    );
    broker
        .api()
        .request("POST", "/api/definitions", &json!({"parameters": [item]}))
        .refused(400, "may not connect");
    assert_eq!(broker.api().get("/api/parameters"), json!([]));
}

#[test]
fn a_policymakers_link_is_bound_by_her_permissions_as_they_change() {
    let broker = start();
    policymaker(&broker).put(SHOVEL, shovel(json!({})));
    broker.await_first("shovels", "state", "running");
    broker.publish_numbers("", "from", 0..1);
    broker.await_depth("to", 1);
    permit(&broker, "^$");
    broker.await_first("shovels", "reason", "read access to queue 'from'");
    broker.api().delete("/api/users/ann");
    broker.await_first("shovels", "reason", "Login was refused");
}

#[test]
fn a_password_shows_only_in_the_definition_and_only_to_its_author_or_an_administrator() {
    let broker = start();
    let ann = policymaker(&broker);
    let uri = format!("amqp://nobody:hunter2@{}/secret", broker.amqp);
    broker.set_shovel(json!({"src-uri": [uri]}));
    broker.set_upstream("up", broker.amqp, json!({"uri": uri}));
    broker.federate("amq.topic");
    broker.await_first("shovels", "reason", "Login was refused");
    broker.await_first("federation-links", "error", "Login was refused");
    let mut seen = ann.get("/api/parameters").to_string() + &broker.log();
    for path in
        ["/api/shovels", "/api/shovels/vhost/%2F/s", "/api/federation-links", "/metrics/per-object"]
    {
        seen += &broker.api().send("GET", path, b"").success().text;
    }
    for bad in [
        "amqp://a:hunter2@host:x",
        "amqp://a:1/hunter2@host",
        "a:hunter2@host",
        "amqp://a:b@c/hunter2@host",
        "amqp://a:b@c?hunter2@host",
        "amqps://h?password=hunter2",
    ] {
        let response = broker.api().request("PUT", SHOVEL, &shovel(json!({"dest-uri": bad})));
        response.refused(400, "dest-uri");
        seen += &response.text;
    }
    assert!(!seen.contains("hunter2"), "{seen}");
    assert_eq!(broker.api().get(SHOVEL)["value"]["src-uri"], json!([uri]));
    ann.put(SHOVEL, shovel(json!({"src-uri": uri})));
    assert_eq!(ann.get(SHOVEL)["value"]["src-uri"], uri);
}

#[test]
fn an_upstream_in_another_vhost_has_only_the_rights_of_the_user_that_it_names() {
    let broker = start();
    let (api, ann) = (broker.api(), policymaker(&broker));
    let path = "/api/parameters/federation-upstream/%2F/u";
    for uri in ["amqp:///secret", "amqp:///secret?auth_mechanism=external"] {
        api.request("PUT", path, &json!({"value": {"uri": uri}})).refused(400, "name a user");
    }
    api.put("/api/users/feed", json!({"password": "", "tags": ""}));
    let rights = json!({"configure": "^news$", "write": "", "read": "^news$"});
    api.put("/api/permissions/secret/feed", rights);
    api.put(path, json!({"value": {"uri": "amqp://feed@/secret"}}));
    ann.put("/api/queues/%2F/payroll", json!({}));
    let policy = json!({"pattern": "payroll", "definition": {"federation-upstream": "u"}});
    ann.put("/api/policies/%2F/p", policy);
    broker.await_first("federation-links", "error", "access to queue 'payroll'");
}

#[test]
fn a_link_keeps_its_author_through_an_export_and_an_import() {
    let (first, second) = (start(), start());
    policymaker(&first).put(SHOVEL, shovel(json!({})));
    permit(&first, "^$");
    second.api().post("/api/definitions", first.api().get("/api/definitions"));
    second.await_first("shovels", "reason", "read access to queue 'from'");
}
