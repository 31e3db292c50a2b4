//! The series of shovels and federation links.

use super::text::{Labels, heading};
use crate::links::{Report, State, Status};
use crate::metrics::Kind::{self, Counter, Gauge};

/// Its name after `shardmq_link_`, its kind, its help and its value.
type Series = (&'static str, Kind, &'static str, fn(&Status) -> u64);

const SERIES: [Series; 4] = [
    ("up", Gauge, "Whether it is connected", |it| {
        matches!(it.state, State::Running | State::Blocked).into()
    }),
    ("messages_forwarded_total", Counter, "Messages its destination has taken", |it| it.forwarded),
    ("messages_pending", Gauge, "Messages its destination has yet to take", |it| it.pending),
    ("failures_total", Counter, "Connections that it has lost or failed to make", |it| it.failures),
];

/// How many links are in each state.
pub fn states(reports: &[Report]) -> String {
    let mut page = String::new();
    for (name, help, are_federation, states) in [
        ("rabbitmq_shovel_dynamic", "Shovels", false, "starting running blocked terminated"),
        ("rabbitmq_federation_links", "Federation links", true, "starting running error"),
    ] {
        page += &heading(name, Gauge, help);
        for state in states.split(' ') {
            let links = reports.iter().filter(|it| it.plan.upstream().is_some() == are_federation);
            let count = links.filter(|it| it.state_name() == state).count();
            page += &format!("{name}{} {count}\n", Labels(&[("status", state)]));
        }
    }
    page
}

/// A sample for each link.
pub fn each(reports: &[Report]) -> String {
    let mut page = String::new();
    for (name, kind, help, value) in SERIES.into_iter().filter(|_| !reports.is_empty()) {
        page += &heading(&format!("shardmq_link_{name}"), kind, help);
        for Report { plan, status } in reports {
            let (id, upstream) = (plan.id(), plan.upstream().map_or("", |it| &it.name));
            let labels = [
                ("vhost", &**plan.vhost()),
                ("kind", plan.kind()),
                ("name", plan.name()),
                ("upstream", upstream),
                ("id", &id),
            ];
            page += &format!("shardmq_link_{name}{} {}\n", Labels(&labels), value(status));
        }
    }
    page
}
