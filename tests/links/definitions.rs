//! Links in the API, in definitions, in the metrics and in `ctl`.

use std::path::Path;

use serde_json::json;

use crate::support::{BINARY, Broker, command};
use crate::{SHOVEL, shovel, start};

#[test]
fn a_bad_definition_is_refused_by_its_key() {
    let broker = start();
    let api = broker.api();
    for (keys, reason) in [
        (json!({"src-uri": null}), "src-uri"),
        (json!({"dest-uri": []}), "dest-uri"),
        (json!({"dest-uri": "amqp://localhost?heartbeat=x"}), "dest-uri: heartbeat"),
        (json!({"src-queue": null}), "Must specify 'src-exchange' or 'src-queue'"),
        (json!({"dest-exchange": "x"}), "Cannot specify 'dest-exchange' and 'dest-queue'"),
        (json!({"src-protocol": "amqp10", "src-address": "a"}), "amqp10"),
        (json!({"ack-mode": "never"}), "ack-mode"),
        (json!({"src-delete-after": -1}), "src-delete-after"),
        (json!({"src-delete-after": 1, "ack-mode": "no-ack"}), "no-ack"),
        (json!({"src-prefetch-count": 65_536}), "src-prefetch-count"),
        (json!({"reconnect-delay": 1e300}), "reconnect-delay"),
        (
            json!({"dest-queue-args": {"x-message-ttl": -1}}),
            "dest-queue-args: invalid arg 'x-message-ttl'",
        ),
        (
            json!({"publish-properties": {"colour": 1}}),
            "publish-properties: Unrecognised key \"colour\"",
        ),
        (json!({"src-qeueu": "q"}), "src-qeueu"),
    ] {
        api.request("PUT", SHOVEL, &shovel(keys)).refused(400, reason);
    }
    for (component, value, reason) in [
        ("upstream", json!({}), "uri"),
        ("upstream", json!({"uri": "amqp://", "max-hops": 0}), "max-hops"),
        ("upstream-set", json!({}), "a list"),
        ("upstream-set", json!([{"upstream": "u", "uri": "amqp://"}]), "uri"),
    ] {
        let path = format!("/api/parameters/federation-{component}/%2F/u");
        api.request("PUT", &path, &json!({"value": value})).refused(400, reason);
    }
    let both = json!({"pattern": "", "definition": {"federation-upstream": "a", "federation-upstream-set": "b"}});
    api.request("PUT", "/api/policies/%2F/p", &both).refused(400, "together");
    for path in
        [SHOVEL, "/api/shovels/none", "/api/shovels/vhost/%2F/s", "/api/federation-links/none"]
    {
        api.send("GET", path, b"").refused(404, "Not Found");
    }
    for path in
        [SHOVEL, "/api/shovels/vhost/%2F/s/restart", "/api/parameters/federation-upstream/%2F/u"]
    {
        api.send("DELETE", path, b"").refused(404, "Not Found");
    }
}

#[test]
fn exported_links_run_where_they_are_imported_and_go_with_their_vhost() {
    let first = start();
    first.set_shovel(json!({}));
    first.set_upstream("up", first.amqp, json!({}));
    first.federate("amq.topic");
    let export = first.api().get("/api/definitions");
    let mut second = Broker::stopped();
    let file = second.data_dir().with_extension("json");
    std::fs::write(&file, export.to_string()).unwrap();
    second.restart(2, &["--definitions", file.to_str().unwrap()]);
    assert_eq!(second.api().get("/api/definitions")["parameters"], export["parameters"]);
    second.await_metric("rabbitmq_shovel_dynamic{status=\"running\"}", 1);
    second.await_metric("rabbitmq_federation_links{status=\"running\"}", 1);
    second.publish_numbers("", "from", 0..3);
    second.await_first("shovels", "forwarded", "3");
    let page = second.api().send("GET", "/metrics/per-object", b"").text;
    let series = "shardmq_link_messages_forwarded_total{vhost=\"/\",kind=\"shovel\",name=\"s\"";
    assert!(page.lines().any(|line| line.starts_with(series) && line.ends_with(" 3")), "{page}");
    second.api().delete("/api/vhosts/%2F");
    second.await_metric("rabbitmq_shovel_dynamic{status=\"running\"}", 0);
    second.await_metric("rabbitmq_federation_links{status=\"running\"}", 0);
}

#[test]
fn ctl_sets_lists_restarts_and_clears_links() {
    let broker = start();
    let ctl = |words: &str| {
        let mut ctl = command(BINARY, Path::new("unused"));
        ctl.env("SHARDMQ_CTL_URL", format!("http://{}", broker.http)).arg("ctl");
        let output = ctl.args(words.split(' ')).output().unwrap();
        assert!(output.status.success(), "{words}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let file = broker.data_dir().with_extension("json");
    std::fs::write(&file, r#"{"src-uri": "amqp://", "dest-uri": "amqp://"}"#).unwrap();
    ctl(&format!("shovels set s src-queue=a dest-queue=b --file {}", file.display()));
    ctl("federation set-upstream up uri=amqp:// queue=c");
    ctl("federation set-group both up");
    ctl("policies set p ^b$ federation-upstream-set=both");
    broker.await_first("shovels", "state", "running");
    let link = broker.await_first("federation-links", "status", "running");
    assert!(ctl("shovels list").contains("running"));
    let id = link["id"].as_str().unwrap();
    assert!(ctl("list federation-links").contains(id));
    let connections =
        || broker.api().get("/api/connections?columns=name").as_array().unwrap().clone();
    let before = connections();
    ctl("shovels restart s");
    ctl(&format!("federation restart {id}"));
    crate::support::eventually("all four connections are new", || {
        connections().iter().filter(|it| !before.contains(it)).count() == 4
    });
    for words in ["shovels clear s", "federation clear-group both", "federation clear-upstream up"]
    {
        ctl(words);
    }
    assert_eq!(broker.api().get("/api/parameters"), json!([]));
    broker.await_empty("connections");
}
