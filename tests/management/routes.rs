//! Every route against every level of access. The table is `routes.txt`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Broker, Http};

/// Each has a user inside the virtual host `v`, and one who has no permissions there.
const TAGS: [&str; 5] = ["untagged", "management", "policymaker", "monitoring", "administrator"];

pub struct Row {
    pub method: &'static str,
    template: &'static str,
    who: &'static str,
    status: u16,
    /// The template, filled in.
    pub path: String,
    pub body: &'static str,
}

impl Row {
    fn parse(line: &'static str) -> Self {
        let (columns, body) = line.split_at(line.find(" {\"").unwrap_or(line.len()));
        let mut columns = columns.split_whitespace();
        let [method, template, who, status] = std::array::from_fn(|_| columns.next().unwrap());
        let usual = ["vhost=v", "user=u", "source=n", "type=q", "name=n"];
        let path = columns.chain(usual).fold(template.to_owned(), |path, filling| {
            let (segment, value) = filling.split_once('=').unwrap();
            path.replace(&format!("{{{segment}}}"), value)
        });
        assert!(!path.contains('{'), "{line}");
        Self { method, template, who, status: status.parse().unwrap(), path, body }
    }

    fn admits(&self, tag: &str, is_inside: bool) -> bool {
        let (is_admin, is_tagged) = (tag == "administrator", tag != "untagged");
        match self.who {
            "anyone" => true,
            "tagged" => is_tagged,
            "inside" => is_admin || is_tagged && is_inside,
            "visible" => is_admin || is_tagged && is_inside || tag == "monitoring",
            "permitted" => is_tagged && is_inside,
            "monitoring" | "policymaker" => is_admin || tag == self.who,
            "policymaker-inside" => is_admin || tag == "policymaker" && is_inside,
            "administrator" => is_admin,
            other => panic!("{other} is not a level of access"),
        }
    }
}

pub fn rows() -> impl Iterator<Item = Row> {
    let lines = include_str!("routes.txt").lines();
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(Row::parse)
}

/// The users, and one of everything else, called `n`.
pub fn fixture() -> Value {
    let user = |name: String, tag| json!({"name": name, "password": "secret", "tags": [tag]});
    let all = |user: &str| json!({"user": user, "vhost": "v", "configure": ".*", "write": ".*", "read": ".*"});
    let users =
        TAGS.iter().flat_map(|tag| [user(tag.to_string(), *tag), user(format!("{tag}-out"), *tag)]);
    let policy =
        json!({"vhost": "v", "name": "n", "pattern": "^$", "definition": {"max-length": 9}});
    json!({
        "users": Vec::from_iter(users.chain([user("u".into(), "")])),
        "vhosts": [{"name": "v"}],
        "permissions": Vec::from_iter(TAGS.into_iter().chain(["u"]).map(all)),
        "topic_permissions": [{"user": "u", "vhost": "v", "exchange": "n", "write": "", "read": ""}],
        "global_parameters": [{"name": "n", "value": 1}],
        "policies": [policy],
        "parameters": [{"vhost": "v", "component": "operator_policy", "name": "n", "value": policy}],
        "exchanges": [{"vhost": "v", "name": "n", "type": "direct", "durable": false}],
        "queues": [
            {"vhost": "v", "name": "n", "durable": false},
            {"vhost": "v", "name": "other", "durable": false},
        ],
        "bindings": [{"vhost": "v", "source": "n", "destination": "n", "destination_type": "queue"}],
    })
}

#[test]
fn every_route_has_a_row() {
    let routes = shardmq::management::route_list();
    let served = BTreeSet::from_iter(routes.iter().map(|it| (it.method.as_str(), it.path)));
    let listed = BTreeSet::from_iter(rows().map(|row| (row.method, row.template)));
    let differences = Vec::from_iter(served.symmetric_difference(&listed));
    assert!(differences.is_empty(), "served or in routes.txt, but not both: {differences:#?}");
}

#[test]
fn each_route_admits_exactly_those_whom_its_row_names() {
    let broker = Broker::start(2, &[]);
    let restore = || broker.api().post("/api/definitions", fixture());
    restore();
    let (nobody, mut wrong) = (Http::anonymous(broker.http), Vec::new());
    for row in rows() {
        let mut expect = |name: &str, http: &Http, is_admitted: bool| {
            let response = http.send(row.method, &row.path, row.body.as_bytes());
            if response.status != if is_admitted { row.status } else { 401 } {
                let Row { method, path, .. } = &row;
                wrong.push(format!(
                    "{method} {path} as {name}: {} {}",
                    response.status, response.text
                ));
            }
            if row.method != "GET" && response.status < 400 {
                restore();
            }
        };
        expect("nobody", &nobody, row.who == "anyone");
        for tag in TAGS {
            for (name, is_inside) in [(tag.to_owned(), true), (format!("{tag}-out"), false)] {
                expect(&name, &nobody.user(&name, "secret"), row.admits(tag, is_inside));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn lists_hold_only_the_virtual_hosts_that_the_caller_may_use() {
    let broker = Broker::start(2, &[]);
    broker.api().post("/api/definitions", fixture());
    broker.api().put("/api/vhost-limits/v/max-queues", json!({"value": 9}));
    let shows = |user: &str, list: &str| {
        let items = broker.api().user(user, "secret").get(&format!("/api/{list}"));
        items.as_array().unwrap().iter().any(|item| item["vhost"] == "v" || item["name"] == "v")
    };
    for list in [
        "queues",
        "exchanges",
        "bindings",
        "policies",
        "operator-policies",
        "parameters",
        "vhosts",
        "vhost-limits",
    ] {
        assert!(shows("policymaker", list) && shows("administrator-out", list), "{list}");
        assert!(!shows("policymaker-out", list), "{list}");
    }
    assert!(shows("monitoring-out", "vhosts") && !shows("monitoring-out", "bindings"));
}

#[test]
fn patterns_bind_a_caller_as_they_do_over_amqp() {
    let broker = Broker::start(2, &[]);
    broker.api().post("/api/definitions", fixture());
    let narrow = json!({"configure": "^mine", "write": "^mine", "read": "^mine"});
    broker.api().put("/api/permissions/v/management", narrow);
    let api = broker.api().user("management", "secret");
    api.put("/api/queues/v/mine", json!({}));
    let dead_letters = json!({"arguments": {"x-dead-letter-exchange": "n"}});
    for (method, path, body, reason) in [
        ("PUT", "queues/v/n", json!({}), "configure access to queue 'n'"),
        ("PUT", "queues/v/mine2", dead_letters, "write access to exchange 'n'"),
        ("DELETE", "queues/v/n", Value::Null, "configure access to queue 'n'"),
        ("DELETE", "queues/v/n/contents", Value::Null, "read access to queue 'n'"),
        ("PUT", "exchanges/v/x", json!({}), "configure access to exchange 'x'"),
        ("DELETE", "exchanges/v/n", Value::Null, "configure access to exchange 'n'"),
        ("POST", "bindings/v/e/n/q/mine", json!({}), "read access to exchange 'n'"),
        ("DELETE", "bindings/v/e/n/q/n/~", Value::Null, "write access to queue 'n'"),
    ] {
        api.request(method, &format!("/api/{path}"), &body).refused(401, reason);
    }
}
