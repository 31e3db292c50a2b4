//! Vhosts, users, patterns and imports.

use serde_json::json;

use super::*;
use crate::amqp::ReplyCode;
use Command::Bind;

fn within(vhost: &str, command: Command) -> Command {
    Command::In { vhost: vhost.into(), command: command.into() }
}

#[test]
fn patterns_match_as_pcre_does() {
    for (pattern, name, expected) in [
        ("der", "orders", true),
        ("^der", "orders", false),
        (r"^(?!amq\.).*", "amqp", true),
        (r"^(?!amq\.).*", "amq.topic", false),
        (r"(?<!\.dlq)$", "jobs.dlq", false),
        (r"^(a|b)-\1$", "b-b", true),
        (r"^\w{1,255}$", "snake_case", true),
        (r"^a\-b\/c\_d$", "a-b/c_d", true),
        ("^заказы", "заказы.new", true),
        ("^(?!заказы)", "заказы.new", false),
        ("(?i)^Q", "q", true),
        ("^{other}$", "{other}", true),
        ("^$", "q", false),
        (r"^[\w-.]+$", "a-b.c", true),
        (r"^[\w-.]+$", "a,b", false),
        (r"^[a\-z]+$", "a-z", true),
        (r"^[a\-z]+$", "b", false),
        ("^[а-я]+$", "заказ", true),
        ("^[^я]+$", "я", false),
        ("^[a&&b]+$", "a&b", true),
        ("^[+--]+$", "+,-", true),
        ("^[a~~b]+$", "~", true),
        ("^[[a]]$", "[]", true),
        ("^[]a]+$", "]a", true),
        ("^[^]a]+$", "b]", false),
        ("^[[:digit:]-z]+$", "1-z", true),
        (r"^[\x41-\x43-]+$", "B-", true),
        (r"^\[a-z]$", "[a-z]", true),
        (r"^\h[\h_]\H$", " \ta", true),
        (r"^\h$", "a", false),
        (r"^\<a\>$", "<a>", true),
        (r"^\Qa.[b\E+$", "a.[bb", true),
        (r"^\Qa.b", "axb", false),
        (r"^\я$", "я", true),
        (r"^((?!dlq|retry-later).)*$", &"a".repeat(255), true),
        (r"^(?!amq\.)([a-z]+\.)*[a-z]+(?<!x)$", &("abcd.".repeat(50) + "z"), true),
    ] {
        let compiled = Pattern::new(pattern).unwrap();
        assert_eq!(compiled.is_match(name.as_bytes()), expected, "{pattern} on {name}");
    }
    assert!(Pattern::new("^k.$").unwrap().is_match(b"k\xff"));
    let empty = Pattern::new("").unwrap();
    assert!(empty.is_match(b"q") && !empty.grants(b"q") && !empty.grants_everything());
}

#[test]
fn a_pattern_that_is_invalid_or_too_costly_is_refused_or_matches_nothing() {
    let (long, prying) = ("a".repeat(8193), "(?=.*a)".repeat(100) + "b");
    for pattern in ["(", "*", "[a", "[z-a]", "(a{1000}){1000}", "(?=((?=.*a).)*)b", &long, &prying]
    {
        assert_eq!(Pattern::new(pattern).unwrap_err().code, ReplyCode::PreconditionFailed);
    }
    assert!(!Pattern::new(r"^(a|aa)+\1b(?!c)").unwrap().is_match(&[b'a'; 255]));
}

#[test]
fn a_topic_permission_takes_its_variables_literally_also_after_being_stored() {
    let made = TopicPermission::new("a.b", "v+", "x", ["^{username}-{vhost}$", ""]).unwrap();
    let loaded: TopicPermission = serde_json::from_value(json!(made)).unwrap();
    for permission in [made, loaded] {
        assert_eq!(permission.write.as_str(), "^{username}-{vhost}$");
        assert!(permission.write.grants(b"a.b-v+") && !permission.write.grants(b"aXb-vv"));
    }
}

#[test]
fn a_change_to_a_record_wakes_every_shard_and_a_repeat_of_it_none() {
    let mut rig = Rig::new();
    for _ in 0..2 {
        rig.call(1, vec![put_user("ann")]).unwrap();
        assert_eq!(rig.woken, [0, 1, 2].map(ShardId));
    }
}

#[test]
fn a_vhost_vanishes_with_its_first_commit_and_others_are_served_while_it_is_emptied() {
    let mut rig = Rig::new();
    let subscribe = |name: String| [queue(&name, "d"), Bind(to_queue("amq.topic", &name, &name))];
    rig.call(1, (0..10_000).map(|n| format!("q.{n}")).flat_map(subscribe).collect()).unwrap();
    let deletion = rig.send(1, vec![delete_vhost("/")]);
    let other = rig.send(2, vec![put_vhost("other"), within("other", queue("q", "d"))]);
    assert!(rig.queue("q.1").is_some());
    let mut sizes = vec![rig.finish_commit(Ok(()))];
    assert!(rig.reader.enter().vhost("/").is_none());
    sizes.push(rig.finish_commit(Ok(())));
    assert_eq!(Vec::from_iter(rig.replies.keys()), [&other]);
    while rig.commit.is_some() {
        sizes.push(rig.finish_commit(Ok(())));
    }
    assert!(rig.replies[&deletion].is_ok() && sizes.iter().all(|&size| size < 5200), "{sizes:?}");
    assert_eq!(rig.notices.iter().map(|notice| notice.1.len()).sum::<usize>(), 10_000);
    assert_eq!(rig.reader.enter().queues().len(), 1);
}

#[test]
fn a_rehearsal_refuses_what_the_writer_would_and_changes_nothing() {
    let import = [
        put_vhost("new"),
        put_user("ann"),
        Command::PutPermission(Permission::full("ann", "new").into()),
        within("new", queue("q", "d")),
        within("new", Bind(to_queue("amq.topic", "q", "#"))),
    ];
    for (last, accepted) in [
        (Bind(to_queue("amq.direct", "old", "")), true),
        (within("new", Bind(to_queue("amq.direct", "old", ""))), false),
        (within("missing", queue("q", "d")), false),
        (queue("old", ""), false),
        (queue("beyond the limit", "d"), false),
        (Command::PutPermission(Permission::full("bob", "new").into()), false),
        (policy("policy", "p", json!({"pattern": "", "definition": {"expires": 0}})), false),
        (put_user(""), false),
    ] {
        let mut rig = Rig::new();
        rig.call(1, vec![queue("old", "d"), limit_queues(Some(1))]).unwrap();
        let commands = [&import[..], &[last]].concat();
        let rehearsal = Rehearsal::of(&rig.reader.enter());
        let foreseen = rehearsal.run("/", &commands);
        assert!(foreseen.is_ok() == accepted && rig.reader.enter().vhost("new").is_none());
        assert_eq!(rig.call(1, commands).map(drop), foreseen);
    }
}

#[test]
fn bindings_are_listed_by_vhost_source_or_destination() {
    let mut rig = Rig::new();
    let mut commands = vec![queue("x", ""), exchange("x", "direct", "")];
    commands.extend([to_queue("x", "x", "a"), to_queue("amq.topic", "x", "b")].map(Bind));
    commands.push(Bind(to_exchange("amq.topic", "x", "c")));
    rig.call(1, commands).unwrap();
    for (filter, expected) in [
        (BindingFilter::All, "abc"),
        (BindingFilter::From("amq.topic".into()), "bc"),
        (BindingFilter::From("missing".into()), ""),
        (BindingFilter::To(Destination::Queue("x".into())), "ab"),
        (BindingFilter::To(Destination::Exchange("x".into())), "c"),
    ] {
        let mut keys: Vec<_> =
            rig.writer.bindings("/", &filter).iter().map(|it| it.key[0]).collect();
        keys.sort();
        assert_eq!(keys, expected.as_bytes());
    }
}

#[test]
fn parameters_are_limits_and_operator_policies_and_other_components_are_refused_by_name() {
    let parameter = |component: &str, name: &str, value| Parameter {
        vhost: "/".into(),
        component: component.into(),
        name: name.into(),
        value,
    };
    let capped = json!({
        "pattern": "^q", "definition": {"max-length": 1}, "priority": 2, "apply-to": "queues",
    });
    let set = [
        parameter("vhost-limits", "limits", json!({"max-queues": -1, "max-connections": 3})),
        parameter("operator_policy", "cap", capped),
    ];
    let mut rig = Rig::new();
    rig.call(1, set.iter().map(|it| it.clone().put().unwrap()).collect()).unwrap();
    assert_eq!(Vec::from_iter(rig.reader.enter().vhost("/").unwrap().parameters(|_| true)), set);
    assert!(parameter("other", "s", json!({})).put().unwrap_err().text.contains("other"));
}
