//! Definitions that come and go through HTTP, and an operator who looks at everything.

use serde_json::{Value, json};

use crate::Job;
use crate::rig::Rig;
use crate::support::{Http, eventually};

const VIEWS: [&str; 8] = [
    "/api/overview",
    "/api/queues",
    "/api/connections",
    "/api/channels",
    "/api/consumers",
    "/api/bindings",
    "/api/definitions",
    "/metrics/per-object",
];

pub fn all(rig: &Rig) -> Vec<Job<'_>> {
    let look = || VIEWS.iter().for_each(|path| assert_eq!(rig.broker.api().status(path), 200));
    vec![Box::new(|| a_tenant_comes_and_goes(rig)), Box::new(look)]
}

/// Its messages expire by a policy, are dead-lettered, and are shovelled to where it gets them.
fn a_tenant_comes_and_goes(rig: &Rig) {
    let (admin, name) = (rig.broker.api(), rig.name("tenant"));
    admin.put(&format!("/api/vhosts/{name}"), json!({}));
    admin.put(&format!("/api/users/{name}"), json!({"password": "p", "tags": "policymaker"}));
    let all = json!({"configure": ".*", "write": ".*", "read": ".*"});
    admin.put(&format!("/api/permissions/{name}/{name}"), all);

    let api = admin.user(&name, "p");
    let definition = json!({"message-ttl": 10, "dead-letter-exchange": "amq.fanout"});
    let policy = json!({"pattern": "^waiting$", "definition": definition});
    api.put(&format!("/api/policies/{name}/expiry"), policy);
    for queue in ["waiting", "dead", "moved"] {
        api.put(&format!("/api/queues/{name}/{queue}"), json!({"durable": true}));
    }
    api.post(&format!("/api/bindings/{name}/e/amq.fanout/q/dead"), json!({}));
    let uri = format!("amqp:///{name}");
    let value =
        json!({"src-uri": uri, "src-queue": "dead", "dest-uri": uri, "dest-queue": "moved"});
    api.put(&format!("/api/parameters/shovel/{name}/mover"), json!({"value": value}));

    let sent = Vec::from_iter((0..10).map(|n| format!("{name} {n}")));
    for payload in &sent {
        let message = json!({
            "routing_key": "waiting", "properties": {"delivery_mode": 2},
            "payload": payload, "payload_encoding": "string",
        });
        api.post(&format!("/api/exchanges/{name}/amq.default/publish"), message);
    }
    let mut got = Vec::new();
    eventually("they have all been moved", || {
        got.extend(get(&api, &format!("/api/queues/{name}/moved/get")));
        got.len() >= sent.len()
    });
    assert_eq!(got, sent);
    admin.delete(&format!("/api/vhosts/{name}"));
    admin.delete(&format!("/api/users/{name}"));
}

fn get(api: &Http, path: &str) -> Vec<Value> {
    let request = json!({"count": 100, "ackmode": "ack_requeue_false", "encoding": "auto"});
    let got = api.post(path, request).json();
    got.as_array().unwrap().iter().map(|message| message["payload"].clone()).collect()
}
