//! Whole files of definitions, in and out.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::{BINARY, Broker, Client, command, eventually};

/// `test12`, as in RabbitMQ's documentation.
const HASH: &str = "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR";

/// Some of everything, as an export has it.
fn sample() -> Value {
    let policy = json!({"pattern": "^q", "definition": {"max-length": 5}, "priority": 1, "apply-to": "queues"});
    json!({
        "users": [{
            "name": "ann", "password_hash": HASH, "tags": ["administrator"],
            "hashing_algorithm": "rabbit_password_hashing_sha256", "limits": {"max-channels": 7},
        }],
        "vhosts": [{
            "name": "café", "description": "d", "tags": ["t"],
            "metadata": {"description": "d", "tags": ["t"], "default_queue_type": "quorum"},
        }],
        "permissions": [{"user": "ann", "vhost": "café", "configure": "^q", "write": ".*", "read": ""}],
        "topic_permissions":
            [{"user": "ann", "vhost": "café", "exchange": "x", "write": "^{username}", "read": ""}],
        "global_parameters": [{"name": "cluster_name", "value": "ours"}],
        "parameters": [
            {"vhost": "café", "component": "vhost-limits", "name": "limits", "value": {"max-queues": 0}},
            {"vhost": "café", "component": "operator_policy", "name": "cap", "value": policy},
        ],
        "policies": [{
            "vhost": "café", "name": "p", "pattern": ".*", "apply-to": "all",
            "definition": {"message-ttl": 60000}, "priority": -1,
        }],
        "queues": [{
            "name": "q", "vhost": "café", "durable": true, "auto_delete": false,
            "arguments": {"x-queue-type": "classic", "note": [1, 2.5, true, {"a": "b"}]},
        }],
        "exchanges": [{
            "name": "x", "vhost": "café", "type": "x-delayed-message", "durable": true,
            "auto_delete": false, "internal": false, "arguments": {"x-delayed-type": "topic"},
        }],
        "bindings": [{
            "source": "x", "vhost": "café", "destination": "q", "destination_type": "queue",
            "routing_key": "#", "arguments": {},
        }],
    })
}

fn write(broker: &Broker, text: &[u8]) -> String {
    let path = broker.data_dir().with_file_name("definitions.json");
    std::fs::write(&path, text).unwrap();
    path.to_str().unwrap().into()
}

#[test]
fn a_new_folder_holds_exactly_what_its_file_says_and_keeps_it() {
    let mut broker = Broker::stopped();
    let file = write(&broker, sample().to_string().as_bytes());
    for flags in [&["--definitions", &file][..], &["--definitions", &file], &[]] {
        broker.restart(2, flags);
        let exported = broker.api().user("ann", "test12").get("/api/definitions");
        for (list, items) in sample().as_object().unwrap() {
            assert_eq!(&exported[list], items, "{list}");
        }
        broker.kill();
    }
}

#[test]
fn a_bad_file_stops_the_start_and_is_named_with_its_field() {
    let broker = Broker::stopped();
    for (text, expected) in [
        ("\n", "it is empty"),
        (r#"{"users": [{"name": "a", "tags": "", "password": 31337}]}"#, "users[0].password: "),
        (r#"{"queues": [{"name": "q", "vhost": "v"}]}"#, "queues[0] (\"q\"): vhost 'v' not found"),
    ] {
        let file = write(&broker, text.as_bytes());
        let mut command = command(BINARY, &broker.data_dir());
        command.env("SHARDMQ_LOG_FORMAT", "text");
        let output =
            command.args(["serve", "--shards=1", "--definitions", &file]).output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && log.contains(&format!("{file}: {expected}")), "{log}");
        assert!(!log.contains("31337") && !log.contains("listening"), "{log}");
    }
}

#[test]
fn one_bad_item_is_named_and_nothing_changes() {
    let broker = Broker::start(2, &[]);
    let (api, before) = (broker.api(), broker.api().get("/api/definitions"));
    for (field, value, reason) in [
        ("/users/0/password_hash", json!("!"), "users[0] (\"ann\"): password_hash"),
        ("/users/0/hashing_algorithm", json!("rot13"), "users[0].hashing_algorithm"),
        ("/vhosts/0/metadata/default_queue_type", json!("ring"), "vhosts[0] (\"café\"): default_q"),
        ("/permissions/0/user", json!("bob"), "permissions[0] (\"bob\"): user 'bob' not found"),
        ("/permissions/0/write", json!("("), "permissions[0].write"),
        ("/policies/0/definition/message-ttl", json!(-1), "policies[0] (\"p\")"),
        ("/queues/0/durable", json!("maybe"), "queues[0].durable: expected true or false"),
        ("/queues/0/vhost", Value::Null, "queues[0] (\"q\"): missing field `vhost`"),
        (
            "/queues/0/arguments",
            json!({"x-expires": 0}),
            "queues[0] (\"q\"): invalid arg 'x-expires'",
        ),
        ("/exchanges/0/type", json!("x-other"), "exchanges[0] (\"x\")"),
        ("/bindings/0/destination", json!("r"), "bindings[0] (\"r\"): no queue 'r'"),
        ("/parameters/1/component", json!("other"), "parameters[1] (\"cap\"): component other"),
    ] {
        let mut file = sample();
        *file.pointer_mut(field).unwrap() = value;
        api.request("POST", "/api/definitions", &file).refused(400, reason);
        assert_eq!(api.get("/api/definitions"), before);
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved_or_sent() {
    let broker = Broker::start(2, &[]);
    let (api, text) = (broker.api(), serde_json::to_string_pretty(&sample()).unwrap());
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| Vec::from_iter(marked.encode_utf16().flat_map(bytes));
    let form = format!(
        "--b\r\nContent-Disposition: form-data; name=\"filename\"\r\n\r\nx\r\n\
         --b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"d.json\"\r\n\
         Content-Type: application/json\r\n\r\n{marked}\r\n--b--\r\n"
    );
    let mut exports = Vec::new();
    for (media_type, bytes) in [
        ("application/json", text.into_bytes()),
        ("text/plain", marked.clone().into_bytes()),
        ("application/json", utf16(u16::to_le_bytes)),
        ("application/json", utf16(u16::to_be_bytes)),
        ("multipart/form-data; boundary=b", form.into_bytes()),
    ] {
        api.header("Content-Type", media_type).send("POST", "/api/definitions", &bytes).success();
        exports.push(api.get("/api/definitions"));
        api.delete("/api/vhosts/caf%C3%A9");
    }
    assert!(exports.iter().all(|export| *export == exports[0]));
    let latin1 = b"{\"vhosts\": [{\"name\": \"caf\xe9\"}]}";
    api.send("POST", "/api/definitions", latin1).refused(400, "save it as UTF-8");
}

#[test]
fn an_export_from_before_hashes_were_named_imports() {
    let broker = Broker::start(1, &[]);
    // The salt 908DC60A, then the MD5 of it and `test12`.
    let user = json!({"name": "old", "password_hash": "kI3GChNpte2FApYFXScl+0dIluk=", "tags": "monitoring,x"});
    let queues =
        ["q", "amq.gen-1"].map(|name| json!({"name": name, "vhost": "/", "arguments": []}));
    let binding = json!({
        "vhost": "/", "source": "amq.direct", "destination": "amq.gen-1", "destination_type": "queue",
    });
    let file = json!({
        "rabbit_version": "3.5.7", "users": [user], "queues": queues, "bindings": [binding], "new": 1,
    });
    broker.api().post("/api/definitions", file);
    assert_eq!(broker.api().user("old", "test12").get("/api/whoami")["tags"][1], "x");
    let mut client = Client::dial(broker.amqp);
    client.write(&Client::login("PLAIN", b"\0old\0test12"));
    client.wait_for(|frame| frame.name() == "connection.tune");
    let queues = broker.api().get("/api/definitions")["queues"].take();
    assert_eq!((queues.as_array().unwrap().len(), &queues[0]["durable"]), (1, &json!(true)));
}

#[test]
fn what_rabbitmq_exports_of_its_own_work_in_progress_is_skipped() {
    let broker = Broker::start(1, &[]);
    let (api, link) = (broker.api(), "federation: amq.topic -> other A");
    let mark = json!({"component": "exchange-delete-in-progress", "name": link, "value": true});
    let binding =
        json!({"source": "amq.topic", "destination": link, "destination_type": "exchange"});
    let file = json!({"parameters": [mark], "bindings": [binding], "queues": [{"name": "q"}]});
    api.post("/api/definitions/%2F", file);
    let export = api.get("/api/definitions/%2F");
    assert_eq!([&export["parameters"], &export["bindings"]], [&json!([]); 2]);
    assert_eq!(export["queues"][0]["name"], "q");
}

#[test]
fn the_definitions_of_one_virtual_host_import_into_another() {
    let broker = Broker::start(2, &[]);
    let api = broker.api();
    api.post("/api/definitions", sample());
    let exported = api.get("/api/definitions/caf%C3%A9");
    api.post("/api/definitions/%2F", exported.clone());
    let copy = api.get("/api/definitions/%2F");
    for list in ["parameters", "policies", "queues", "exchanges", "bindings"] {
        assert_ne!(exported[list], json!([]));
        assert_eq!(copy[list], exported[list]);
    }
}

#[test]
fn a_long_export_is_whole_and_in_order() {
    let broker = Broker::start(4, &[]);
    let names = Vec::from_iter((0..3000).map(|n| format!("q{n:04}")));
    let queues = names.iter().rev().map(|name| json!({"name": name}));
    broker.api().post("/api/definitions/%2F", json!({"queues": Vec::from_iter(queues)}));
    let exported = broker.api().get("/api/definitions")["queues"].take();
    assert!(exported.as_array().unwrap().iter().map(|queue| &queue["name"]).eq(&names));
}

#[test]
fn imported_queues_are_counted_and_expire_without_ever_being_used() {
    let broker = Broker::start(4, &[]);
    let queues = |prefix: &str, arguments: Value| {
        let queue = |n| json!({"name": format!("{prefix}{n}"), "arguments": arguments});
        json!({"queues": Vec::from_iter((0..9).map(queue))})
    };
    broker.api().post("/api/definitions/%2F", queues("lasting", json!({})));
    assert_eq!(broker.metric("rabbitmq_queues"), 9);
    broker.api().post("/api/definitions/%2F", queues("brief", json!({"x-expires": 1})));
    let count = || broker.api().get("/api/definitions")["queues"].as_array().unwrap().len();
    eventually("the brief ones have expired", || count() == 9);
}

#[test]
fn an_import_that_a_crash_interrupts_is_finished_at_the_next_start_and_only_then() {
    const COUNT: usize = 30_000;
    let mut broker = Broker::start(2, &[]);
    let queues = Vec::from_iter((0..COUNT).map(|n| json!({"name": format!("q{n}")})));
    let file = json!({"queues": queues}).to_string();
    let mut request = broker.api().begin("POST", "/api/definitions/%2F", file.len());
    request.write_all(file.as_bytes()).unwrap();
    eventually("it has begun", || broker.api().status("/api/queues/%2F/q0") == 200);
    broker.kill();
    let count = |broker: &Broker| broker.api().get("/api/queues?page=1")["total_count"].clone();
    broker.restart(2, &[]);
    assert_eq!(count(&broker), COUNT);
    broker.api().delete("/api/queues/%2F/q0");
    broker.kill();
    broker.restart(2, &[]);
    assert_eq!(count(&broker), COUNT - 1);
}
