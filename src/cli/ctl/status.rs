//! `status`.

use bytesize::ByteSize;
use serde_json::{Value, json};

use super::api::{self, route};
use super::output::{field, shown};
use super::{Context, Kind, Result};

pub fn show(cx: &Context) -> Result {
    let overview = cx.api.get(&route(&["overview"]))?;
    // Only users who may monitor the broker see the node.
    let node = match cx.api.get(&route(&["nodes"])) {
        Err(failure) if failure.kind == Kind::Refused => None,
        nodes => api::items(nodes?).into_iter().next(),
    };
    let number = |name| field(&overview, name).as_f64().unwrap_or(0.0);
    let all = |fields: &[(&'static str, &str)]| {
        let parts = fields.iter().map(|(name, label)| format!("{:.0} {label}", number(name)));
        Vec::from_iter(parts).join(", ")
    };
    // shardmq gives RabbitMQ's product and version, for the sake of clients that depend on them.
    let product = match &overview["shardmq_version"] {
        Value::Null => format!("RabbitMQ {}", shown(&overview["product_version"])),
        version => format!("shardmq {}", shown(version)),
    };
    let mut lines = vec![
        ("broker", product),
        ("node", shown(&overview["node"])),
        (
            "clients",
            all(&[
                ("object_totals.connections", "connections"),
                ("object_totals.channels", "channels"),
                ("object_totals.consumers", "consumers"),
            ]),
        ),
        (
            "topology",
            all(&[("object_totals.queues", "queues"), ("object_totals.exchanges", "exchanges")]),
        ),
        (
            "messages",
            all(&[
                ("queue_totals.messages_ready", "ready"),
                ("queue_totals.messages_unacknowledged", "unacknowledged"),
            ]),
        ),
        (
            "per second",
            all(&[
                ("message_stats.publish_details.rate", "published"),
                ("message_stats.deliver_get_details.rate", "delivered"),
            ]),
        ),
    ];
    if let Some(backends) = overview["auth_backends"].as_array() {
        lines.push(("logins", Vec::from_iter(backends.iter().map(shown)).join(", ")));
    }
    if let Some(node) = &node {
        let size = |name: &str| ByteSize(node[name].as_u64().unwrap_or(0));
        let alarms = [("mem_alarm", "memory"), ("disk_free_alarm", "disk")];
        let raised = Vec::from_iter(alarms.iter().filter(|it| node[it.0] == true).map(|it| it.1));
        let uptime = std::time::Duration::from_secs(node["uptime"].as_u64().unwrap_or(0) / 1000);
        lines.extend([
            ("uptime", humantime::format_duration(uptime).to_string()),
            ("memory", format!("{} of {}", size("mem_used"), size("mem_limit"))),
            ("disk", format!("{} free", size("disk_free"))),
            ("alarms", if raised.is_empty() { "none".into() } else { raised.join(", ") }),
        ]);
    }
    let lines = Vec::from_iter(lines.iter().map(|(label, text)| format!("{label:<12}{text}")));
    cx.output.report(&json!({"overview": overview, "node": node}), lines.join("\n"))
}
