//! Which policy applies, and what it comes to with an operator policy and with arguments.

use serde_json::{Value as Json, json};

use super::*;
use crate::amqp::Value;

fn for_all(component: &str, definition: Json) -> Command {
    policy(component, "p", json!({"pattern": "", "definition": definition}))
}

fn arguments(object: &Json) -> TableBuf {
    let entries = object.as_object().unwrap().iter().map(|(name, value)| {
        (
            format!("x-{name}"),
            value.as_i64().map_or_else(|| value.as_str().unwrap().into(), Value::I64),
        )
    });
    entries.collect()
}

fn effective(rig: &Rig, queue: &str) -> Effective {
    rig.reader.enter().effective(&rig.queue(queue).unwrap())
}

#[test]
fn each_key_merges_by_its_own_rule() {
    let (drop, reject) = (json!("drop-head"), json!("reject-publish"));
    let [none, one, two, three, unlimited] = [Json::Null, json!(1), json!(2), json!(3), json!(-1)];
    // The argument, the policy, the operator policy, and the argument that they come to.
    for (of, key, values) in [
        ("classic", "max-length", [&one, &two, &three, &one]),
        ("classic", "max-length-bytes", [&three, &one, &two, &one]),
        ("classic", "message-ttl", [&three, &two, &one, &one]),
        ("classic", "expires", [&none, &none, &two, &two]),
        ("classic", "consumer-timeout", [&three, &two, &none, &two]),
        ("classic", "dead-letter-exchange", [&json!("own"), &json!("x"), &none, &json!("own")]),
        ("classic", "dead-letter-exchange", [&none, &json!("x"), &none, &json!("x")]),
        ("classic", "overflow", [&drop, &reject, &none, &drop]),
        ("classic", "overflow", [&none, &drop, &reject, &reject]),
        ("quorum", "overflow", [&drop, &reject, &none, &reject]),
        ("quorum", "delivery-limit", [&unlimited, &two, &three, &two]),
        ("quorum", "delivery-limit", [&three, &unlimited, &unlimited, &three]),
    ] {
        let table = |value: &Json| match value {
            Json::Null => arguments(&json!({"queue-type": of})),
            _ => arguments(&json!({"queue-type": of, key: value})),
        };
        let mut commands = vec![queue_with("q", "d", table(values[0]))];
        for (component, value) in [("policy", values[1]), ("operator_policy", values[2])] {
            commands.extend((!value.is_null()).then(|| for_all(component, json!({key: value}))));
        }
        let mut rig = Rig::new();
        rig.call(1, commands).unwrap();
        let expected = QueueDef::settings_for("q", table(values[3]).as_table());
        assert_eq!(effective(&rig, "q").settings, expected, "{of} {key} {values:?}");
    }
}

#[test]
fn the_highest_priority_that_matches_and_suits_the_type_applies_alone() {
    let mut rig = Rig::new();
    let quorum = arguments(&json!({"queue-type": "quorum"}));
    let mut commands = vec![queue("a", ""), queue("b", ""), queue_with("bq", "d", quorum)];
    for (name, priority, pattern, apply_to, definition) in [
        ("low", -1, "", "all", json!({"expires": 9})),
        ("named", 1, "^b", "queues", json!({"max-length": 1})),
        ("counted", 2, "", "queues", json!({"delivery-limit": 1})),
        ("elsewhere", 3, "", "exchanges", json!({"max-length": 2})),
    ] {
        let value = json!({
            "priority": priority, "pattern": pattern, "apply-to": apply_to, "definition": definition,
        });
        commands.push(policy("policy", name, value));
    }
    rig.call(1, commands).unwrap();
    for (queue, expected) in [("a", "low"), ("b", "named"), ("bq", "counted")] {
        let Effective { policy, definition, .. } = effective(&rig, queue);
        assert_eq!((&*policy.unwrap().name, definition.len()), (expected, 1));
    }
}

#[test]
fn no_policy_applies_to_a_hidden_queue() {
    let mut rig = Rig::new();
    rig.call(1, vec![delayed("x", "topic", ""), for_all("policy", json!({"expires": 1}))]).unwrap();
    let snapshot = rig.reader.enter();
    let queue = snapshot.queues().next().unwrap();
    assert_eq!(snapshot.effective(queue).settings, queue.settings);
}

#[test]
fn a_bad_definition_is_refused_with_its_cause() {
    for (component, definition, cause) in [
        ("policy", json!({}), "no policy provided"),
        ("policy", json!({"message-ttl": "1"}), "\"1\" is not a valid message TTL"),
        ("policy", json!({"ha-mode": "all"}), "{\"ha-mode\":\"all\"} are not recognised"),
        ("policy", json!({"federation-upstream-pattern": "("}), "upstream pattern"),
        ("operator_policy", json!({"dead-letter-exchange": "x"}), "are not recognised"),
    ] {
        let refusal = Rig::new().call(1, vec![for_all(component, definition)]).unwrap_err();
        assert!(refusal.fault.text.contains(cause), "{refusal:?}");
    }
}

#[test]
fn a_queue_is_matched_only_against_the_policies_that_could_fit_its_name() {
    let others =
        ["", "1", "^q1?", "^q1|^r", "(?i)^Q12", "^q12.", "^(?!q1)", "^q+2"].map(String::from);
    let patterns = (0..500).map(|n| format!("^q{n}")).chain(others);
    let (mut rig, mut rng) = (Rig::new(), fastrand::Rng::with_seed(1));
    let mut commands = Vec::from_iter(patterns.enumerate().map(|(n, pattern)| {
        let value =
            json!({"pattern": pattern, "priority": rng.i8(0..9), "definition": {"expires": 1}});
        policy("policy", &n.to_string(), value)
    }));
    let names =
        Vec::from_iter((0..600).map(|n| format!("{}{}", ["q", "q", "p", "r"][n % 4], n / 2)));
    commands.extend(names.iter().map(|name| queue(name, "")));
    rig.call(1, commands).unwrap();
    let snapshot = rig.reader.enter();
    for name in names {
        let mut ranked = snapshot.vhost("/").unwrap().policies(PolicyKind::Regular);
        let expected = ranked.find(|policy| policy.pattern.is_match(name.as_bytes()));
        let mut steps = 0;
        let found = snapshot.effective_counting(&rig.queue(&name).unwrap(), &mut steps).policy;
        assert_eq!(found.as_ref(), expected, "{name}");
        assert!(steps < 2000, "{name} took {steps} steps");
    }
}

#[test]
fn a_match_is_charged_by_how_much_it_backtracked() {
    let (mut rig, hard) = (Rig::new(), "a".repeat(60));
    let value = json!({"pattern": r"^(a|aa)+\1b(?!c)", "definition": {"expires": 1}});
    rig.call(1, vec![queue("b", ""), queue(&hard, ""), policy("policy", "p", value)]).unwrap();
    let [easy, hard] = ["b", &hard].map(|name| {
        let mut steps = 0;
        rig.reader.enter().effective_counting(&rig.queue(name).unwrap(), &mut steps);
        steps
    });
    assert!(easy < 1000 && hard > 500_000, "{easy} and {hard} steps");
}

#[test]
fn a_policy_without_an_alternate_exchange_takes_it_from_one_that_it_outranks() {
    let mut rig = Rig::new();
    let bound = Command::Bind(to_queue("amq.fanout", "q", ""));
    let alternate = for_all("policy", json!({"alternate-exchange": "amq.fanout"}));
    rig.call(1, vec![queue("q", ""), bound, alternate]).unwrap();
    assert_eq!(rig.reached("amq.direct", ""), ["q"]);
    let value = json!({"pattern": "direct", "priority": 1, "definition": {"expires": 1}});
    rig.call(1, vec![policy("policy", "higher", value)]).unwrap();
    assert!(rig.reached("amq.direct", "").is_empty());
    for (name, expected) in [("higher", 1), ("p", 0)] {
        rig.call(1, vec![Parameter::delete("/", "policy", name).unwrap()]).unwrap();
        assert_eq!(rig.reached("amq.direct", "").len(), expected);
    }
}
