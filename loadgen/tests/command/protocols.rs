//! WebSocket, MQTT, STOMP, streams and links, against the real broker.

use serde_json::json;
use shardmq_loadgen::SCENARIOS;

use crate::shardmq::Broker;

fn complaint(url: &str, flags: &str) -> String {
    let output = crate::loadgen(url, flags);
    assert_eq!(output.status.code(), Some(2), "{flags}: {output:?}");
    String::from_utf8_lossy(&output.stderr).into()
}

fn over_websocket(protocol: &str) -> Broker {
    let mut broker = Broker::start_for("ws", &["--ws=127.0.0.1:0"]);
    broker.url.insert_str(0, &format!("{protocol}+"));
    broker
}

/// Runs each scenario whose name starts so, with few messages and at most three subscribers.
fn run_scenarios(broker: &Broker, prefix: &str) {
    for scenario in SCENARIOS.iter().filter(|it| it.name.starts_with(prefix)) {
        let (name, workload) = (scenario.name, scenario.workload(&[]).unwrap());
        if workload.no_traffic {
            broker.report(&format!("{name} --idle 20 --warmup 0s --duration 1ms"));
            continue;
        }
        let subscribers = workload.queues.min(3);
        let report = broker.report(&format!("{name} --count 300 --subscribers {subscribers}"));
        assert_eq!(report["delivered"], 300 * subscribers, "{name}");
        let confirmed = if workload.confirms > 0 && !workload.replay { 300 } else { 0 };
        assert_eq!(report["confirmed"], confirmed, "{name}");
    }
}

fn run_each(broker: &Broker, runs: &[(&str, u64)]) {
    for &(flags, count) in runs {
        let report = broker.report(&format!("{flags} --count {count}"));
        assert_eq!(report["delivered"], count, "{flags}");
    }
}

#[test]
fn mqtt_accounts_for_every_message_at_each_qos_in_both_versions() {
    let broker = Broker::start_for("mqtt", &["--mqtt=127.0.0.1:0"]);
    run_scenarios(&broker, "mqtt-");
    for version in ["3.1.1", "5 --prefetch 7"] {
        for session in ["--qos 1", "--qos 2", "--qos 2 --durable", "--qos 1 --consumers 3"] {
            let flags = format!("--mqtt-version {version} {session} --confirms 50 --publishers 2");
            run_each(&broker, &[(&flags, 300)]);
        }
    }
    // More messages than there are packet identifiers.
    run_each(&broker, &[("--qos 1 --confirms 1000 --size 16", 66_000), ("--size 3MiB", 3)]);
    run_each(&over_websocket("mqtt"), &[("mqtt-durable", 1000), ("mqtt-pipe-64k", 100)]);
}

#[test]
fn stomp_accounts_for_every_message_in_each_ack_mode() {
    let broker = Broker::start_for("stomp", &["--stomp=127.0.0.1:0"]);
    run_scenarios(&broker, "stomp-");
    let shared = "stomp-durable --publishers 2 --queues 2 --consumers 3 --ack batch --prefetch 7";
    run_each(&broker, &[(shared, 1000), ("--size 3MiB", 3)]);
    run_each(&over_websocket("stomp"), &[("stomp-durable", 1000), ("stomp-pipe-64k", 100)]);
}

#[test]
fn each_subscriber_reads_a_whole_stream_live_and_replayed() {
    run_scenarios(&Broker::start(), "stream-");
}

#[test]
fn a_shovel_and_both_kinds_of_federation_are_checked_from_end_to_end() {
    let (upstream, downstream) = (Broker::start(), Broker::start());
    let uri = upstream.url.replace("://", "://guest:guest@");
    let shovel = json!({
        "src-uri": uri,
        "src-queue": "loadgen.shovel.from",
        "dest-uri": "amqp://",
        "dest-queue": "loadgen.shovel.to",
    });
    downstream.put("parameters/shovel/%2F/loadgen", json!({ "value": shovel }));
    downstream.put("parameters/federation-upstream/%2F/up", json!({ "value": { "uri": uri } }));
    let (pattern, keys) =
        ("^loadgen[.]federated[.](x|queue)$", json!({ "federation-upstream": "up" }));
    downstream.put("policies/%2F/loadgen", json!({ "pattern": pattern, "definition": keys }));
    for name in ["shovel", "federation-exchange", "federation-queue"] {
        run_each(&upstream, &[(&format!("{name} --consume-url {}", downstream.url), 1000)]);
    }
}

#[test]
fn amqp_goes_over_websocket() {
    run_each(&over_websocket("amqp"), &[("work", 5000), ("pipe-64k", 300), ("--size 5MiB", 4)]);
}

#[test]
fn a_run_needs_the_protocol_and_the_link_that_its_scenario_is_for() {
    let broker = Broker::start();
    for (flags, expected) in [
        ("mqtt-pipe-16", "this workload is for MQTT, and --url is for AMQP"),
        ("federation-queue", "--linked needs --consume-url or --consume-queue"),
        ("shovel --timeout 1s", "no link carried a message within 1s"),
    ] {
        let complaint = complaint(&broker.url, flags);
        assert!(complaint.contains(expected), "{complaint}");
    }
}
