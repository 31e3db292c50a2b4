//! The pages for Prometheus.

use std::collections::HashSet;

use serde_json::json;

use crate::support::frames::{self, DURABLE, NO_ACK, PERSISTENT, PLAIN};
use crate::support::{Broker, Http};

/// Checks that each series is declared once, just before its samples, and that none repeats.
#[track_caller]
fn scrape(http: &Http, path: &str) -> String {
    let response = http.send("GET", path, b"").success();
    assert!(response.header("content-type").unwrap().starts_with("text/plain; version=0.0.4"));
    let (mut seen, mut current) = (HashSet::new(), "");
    for line in response.text.lines().filter(|line| !line.starts_with("# HELP ")) {
        let (key, value) = line.rsplit_once(' ').unwrap();
        assert!(seen.insert(key), "{line} repeats");
        if let Some(name) = key.strip_prefix("# TYPE ") {
            current = name;
        } else {
            assert!(key.starts_with(current) && value.parse::<f64>().is_ok(), "{line}");
        }
    }
    response.text
}

#[track_caller]
fn assert_lines(page: &str, lines: &[&str]) {
    for line in lines {
        assert!(page.lines().any(|found| found == *line), "{line} is not in\n{page}");
    }
}

#[test]
fn the_aggregated_page_has_what_rabbitmqs_dashboard_reads_and_latencies() {
    let broker = Broker::start(3, &[]);
    let mut client = broker.client();
    client.select_confirms();
    for name in ["a", "b", "b"] {
        client.declare(name, DURABLE);
    }
    for name in ["a", "a", "a", "b", "b"] {
        client.publish("", name, PERSISTENT, b"body");
    }
    client.await_confirms(5);
    client.get("a", true).unwrap();
    client.call(1, frames::consume("a", "", PLAIN));
    client.deliveries(2);
    client.call(1, frames::consume("b", "", NO_ACK));
    client.deliveries(2);
    client.call(1, frames::delete("b"));
    let page = scrape(&Http::anonymous(broker.http), "/metrics");
    let lines = [
        "rabbitmq_queues 1",
        "rabbitmq_queues_declared_total 3",
        "rabbitmq_queues_created_total 2",
        "rabbitmq_queues_deleted_total 1",
        "rabbitmq_queue_messages_unacked 2",
        "rabbitmq_global_consumers 1",
        "rabbitmq_global_messages_received_confirm_total 5",
        "rabbitmq_global_messages_delivered_total 5",
        "rabbitmq_global_messages_delivered_consume_manual_ack_total 2",
        "rabbitmq_global_messages_delivered_consume_auto_ack_total 2",
        "rabbitmq_global_messages_delivered_get_auto_ack_total 1",
        "shardmq_publish_to_confirm_seconds_count 5",
        "shardmq_publish_to_deliver_seconds_count 5",
        "shardmq_publish_to_deliver_seconds_bucket{le=\"3600\"} 5",
    ];
    assert_lines(&page, &lines);
    for series in ["shardmq_journal_sync_seconds_count", "rabbitmq_process_open_fds"] {
        assert!(broker.metric(series) > 0, "{series}");
    }
    assert!(!page.contains("queue=\""));
}

#[test]
fn each_queue_has_its_samples_and_its_name_stays_text() {
    let broker = Broker::start(3, &[]);
    let (http, mut client) = (Http::anonymous(broker.http), broker.client());
    broker.api().put("/api/vhosts/a%22%0Ab", json!({}));
    broker.api().put("/api/queues/a%22%0Ab/q", json!({"durable": true}));
    let name = client.declare(r#"é\"} 9"#, PLAIN);
    client.fill(&name, 3);
    client.get(&name, false).unwrap();
    let lines = [
        r#"rabbitmq_queue_messages_ready{vhost="/",queue="é\\\"} 9"} 2"#,
        r#"rabbitmq_queue_messages_unacked_bytes{vhost="/",queue="é\\\"} 9"} 1"#,
        r#"rabbitmq_queue_get_ack_total{vhost="/",queue="é\\\"} 9"} 1"#,
        r#"rabbitmq_queue_messages{vhost="a\"\nb",queue="q"} 0"#,
        r#"rabbitmq_exchange_messages_published_total{vhost="/",exchange=""} 3"#,
        "rabbitmq_queues 2",
    ];
    assert_lines(&scrape(&http, "/metrics/per-object"), &lines);

    let query = "family=queue_coarse_metrics&family=queue_consumer_count&vhost=%2F";
    let page = scrape(&http, &format!("/metrics/detailed?{query}"));
    let lines = [
        r#"rabbitmq_detailed_queue_messages{vhost="/",queue="é\\\"} 9"} 3"#,
        r#"rabbitmq_detailed_queue_consumers{vhost="/",queue="é\\\"} 9"} 0"#,
    ];
    assert_lines(&page, &lines);
    assert!(!page.contains("queue=\"q\"") && !page.contains("_bytes"), "{page}");
    assert!(!scrape(&http, "/metrics/detailed").contains("queue=\""));
}

#[test]
fn pages_that_name_queues_need_a_monitor_once_the_port_is_not_on_loopback() {
    let mut broker = Broker::stopped();
    broker.restart(2, &["--http", "0.0.0.0:0"]);
    broker.http.set_ip([127, 0, 0, 1].into());
    let (api, anonymous) = (broker.api(), Http::anonymous(broker.http));
    for tag in ["management", "monitoring"] {
        api.put(&format!("/api/users/{tag}"), json!({"password": "secret", "tags": tag}));
    }
    let callers =
        [anonymous.clone(), api.user("management", "secret"), api.user("monitoring", "secret")];
    for path in ["/metrics/per-object", "/metrics/detailed"] {
        assert_eq!(callers.each_ref().map(|http| http.status(path)), [401, 401, 200]);
    }
    assert_eq!(anonymous.status("/metrics"), 200);
}
