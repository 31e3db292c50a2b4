//! Declaring, binding, listing, and definitions as files.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::start;
use crate::support::frames::*;

#[test]
fn things_are_declared_listed_and_deleted() {
    let (_broker, ctl) = start();
    ctl.run("declare vhost a/b+é --description Shop --default-queue-type quorum");
    assert_eq!(ctl.rows("list vhosts --columns name,description")[1], "a/b é Shop");
    ctl.run("-V a/b+é declare queue ..");
    ctl.run("declare queue 注文?%2F --type classic --arg x-max-length=5");
    assert_eq!(ctl.rows("list queues"), ["/ 注文?%2F classic 0 0 0", "a/b é .. quorum 0 0 0"]);
    assert_eq!(ctl.each("list queues -V /", "arguments")[0]["x-max-length"], 5);
    ctl.fails("declare queue 注文?%2F", 6, "inequivalent arg 'x-max-length'");
    ctl.fails("declare queue q --arg x-max-length=many", 1, "x-max-length");
    ctl.fails("-V nowhere list queues", 5, "nowhere");

    ctl.run("declare exchange x --type topic --transient --internal");
    assert!(ctl.rows("list exchanges").contains(&"/ x topic false false true".into()));
    ctl.run("bind x 注文?%2F k");
    ctl.fails("delete exchange x --if-unused", 6, "in use");
    ctl.run("delete exchange x");
    ctl.run("publish 注文?%2F body");
    ctl.fails("delete queue 注文?%2F --if-empty", 6, "not empty");
    ctl.run("delete queue 注文?%2F");
    ctl.fails("delete queue 注文?%2F", 5, "注文?%2F");
    ctl.fails("delete queue ", 2, "<NAME>");
    ctl.run("delete vhost a/b+é");
    assert_eq!(ctl.json("list queues"), json!([]));
}

#[test]
fn unbind_removes_only_the_binding_with_that_key_and_those_arguments() {
    let (_broker, ctl) = start();
    ctl.run("declare queue q");
    let bindings = [
        "amq.topic q a.#/~%",
        "amq.topic q",
        "amq.headers q --arg a=1 --arg b=two",
        "amq.headers q --arg a=2",
        "amq.direct amq.topic k --to-exchange",
    ];
    bindings.iter().for_each(|binding| _ = ctl.run(&format!("bind {binding}")));
    assert!(ctl.rows("list bindings").contains(&"/ amq.headers queue q a=1 b=two".into()));
    for (index, binding) in bindings.iter().enumerate() {
        ctl.run(&format!("unbind {binding}"));
        ctl.fails(&format!("unbind {binding}"), 5, "no binding");
        // The default exchange's binding stays.
        assert_eq!(ctl.rows("list bindings").len(), bindings.len() - index);
    }
    ctl.fails("bind amq.topic missing", 5, "missing");
}

#[test]
fn a_long_list_is_whole_and_a_reader_may_leave_it() {
    let (broker, ctl) = start();
    let names = Vec::from_iter((0..1001).map(|number| format!("q{number:04}")));
    let mut client = broker.client();
    names.iter().for_each(|name| client.send(1, declare(name, EXCLUSIVE | NOWAIT)));
    client.call(1, declare(&names[1000], PASSIVE));
    assert_eq!(ctl.each("list queues --columns name", "name"), json!(names));
    assert_eq!(ctl.rows("list queues --columns name"), names);

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = ctl.command("list queues --json").stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn clients_are_listed_and_closed() {
    let (broker, ctl) = start();
    let mut client = broker.client();
    client.declare("q", DURABLE);
    client.call(1, consume("q", "worker", PLAIN));
    let name = format!("{} -> {}", client.socket().local_addr().unwrap(), broker.amqp);
    for scope in ["", " -V /"] {
        let rows = |things| ctl.rows(&format!("list {things}{scope}"));
        assert_eq!(rows("connections"), [format!("{name} / guest internal running 1 false")]);
        assert_eq!(rows("channels"), [format!("{name} (1) / guest 1 0 false")]);
        assert_eq!(rows("consumers"), [format!("/ q worker {name} (1) 0")]);
    }
    let shards = ctl.rows("list shards");
    assert!(
        shards.len() == 3 && shards.iter().all(|row| row.split(' ').count() == 7),
        "{shards:?}"
    );
    let status = ctl.run("status");
    for part in ["shardmq 0.", "1 connections, 1 channels, 1 consumers", "alarms      none"] {
        assert!(status.contains(part), "{status}");
    }
    assert_eq!(ctl.json("status")["overview"]["object_totals"]["queues"], 1);

    ctl.run(&format!("close {} --reason größer", name.replace(' ', "+")));
    assert!(client.closed().text.contains("größer"));
    ctl.fails("close nobody", 5, "nobody");
}

#[test]
fn an_export_imports_into_another_broker() {
    let ((_first, from), (_second, to)) = (start(), start());
    from.run("declare queue q --arg x-message-ttl=5000");
    from.run("policies set short ^q max-length=3");
    from.feed("users add ann --tags monitoring", "secret\n");
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("definitions.json");
    from.run(&format!("export {}", file.display()));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);
    to.run(&format!("import {}", file.display()));
    assert_eq!(to.rows("list queues"), ["/ q classic 0 0 0 short"]);
    to.feed("-u ann --password-stdin status", "secret\n");

    to.run("declare vhost copy");
    to.feed("-V copy import -", from.run("-V / export"));
    assert_eq!(to.each("-V copy list queues", "name"), json!(["q"]));
    to.fails_on("import -", "{\"queues\": [", 1, "cannot import -");
    to.fails("import missing.json", 2, "missing.json");
}
