//! Users, permissions, policies and limits.

use serde_json::json;

use super::start;

#[test]
fn a_password_and_tags_each_change_without_the_other() {
    let (_broker, ctl) = start();
    let login = "--user ann --password-stdin";
    ctl.feed("users add ann --tags management,policymaker", "\u{feff}first: é \r\n");
    ctl.fails_on("users add ann", "again\n", 6, "exists");
    assert!(!ctl.feed(&format!("{login} status"), "first: é ").contains("memory"));
    ctl.fails_on(&format!("{login} users list"), "first: é \n", 4, "refused");

    ctl.run("users tags ann administrator");
    ctl.feed(&format!("{login} users password ann"), "first: é \nsecond\n");
    ctl.fails_on(&format!("{login} status"), "first: é \n", 4, "refused");
    assert!(ctl.feed(&format!("{login} users list"), "second\n").contains("ann"));

    ctl.fails_on("users password ann", "\n", 2, "empty");
    ctl.fails("users password ann", 2, "standard input ended");
    ctl.fails("--user ann status", 2, "--password-stdin");
    ctl.run("users password ann --no-password");
    ctl.fails_on(&format!("{login} status"), "\n", 4, "refused");
    ctl.run("users delete ann");
    assert_eq!(ctl.rows("users list"), ["guest administrator"]);
    ctl.fails("users tags ann", 5, "ann");
}

#[test]
fn permissions_are_set_listed_and_cleared() {
    let (_broker, ctl) = start();
    ctl.feed("users add ann --tags management", "secret\n");
    ctl.run("permissions set ann ^ann\\. w r");
    assert_eq!(ctl.rows("permissions list -V /")[0], "/ ann ^ann\\. w r");
    ctl.feed("-u ann --password-stdin declare queue ann.q", "secret\n");
    ctl.fails_on("-u ann --password-stdin declare queue bob.q", "secret\n", 4, "bob.q");

    ctl.run("permissions set-topic ann amq.topic ^out ^in");
    assert_eq!(ctl.rows("permissions list --topic"), ["/ ann amq.topic ^out ^in"]);
    ctl.run("permissions clear ann --topic");
    assert_eq!(ctl.json("permissions list --topic"), json!([]));
    ctl.run("permissions clear ann");
    assert_eq!(ctl.each("list permissions", "user"), json!(["guest"]));
}

#[test]
fn policies_and_limits_are_set_listed_and_cleared() {
    let (_broker, ctl) = start();
    ctl.run("policies set p ^a max-length=3 --apply-to queues --priority -2");
    ctl.run("policies set cap .* message-ttl=1000 --operator");
    assert_eq!(ctl.rows("policies list"), ["/ p ^a queues -2 max-length=3"]);
    assert_eq!(ctl.rows("policies list --operator"), ["/ cap .* queues 0 message-ttl=1000"]);
    ctl.fails("policies set p ^a no-such-key=1", 1, "no-such-key");

    ctl.run("limits set max-queues 7");
    ctl.run("limits set max-channels 2 --of-user guest");
    assert_eq!(ctl.rows("limits list"), ["/ max-queues=7"]);
    assert_eq!(ctl.rows("limits list --users"), ["guest max-channels=2"]);

    for (clear, list) in [
        ("policies clear p", "policies"),
        ("policies clear cap --operator", "operator-policies"),
        ("limits clear max-queues", "vhost-limits"),
        ("limits clear max-channels --of-user guest", "user-limits"),
    ] {
        ctl.run(clear);
        assert_eq!(ctl.json(&format!("list {list}")), json!([]));
    }
}
