//! WebSocket, MQTT, STOMP, streams and links, against the real broker.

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

#[test]
fn amqp_goes_over_websocket() {
    let broker = over_websocket("amqp");
    for (flags, count) in [("work", 5000), ("pipe-64k", 300), ("pipe-1k --size 5MiB", 4)] {
        assert_eq!(broker.report(&format!("{flags} --count {count}"))["delivered"], count);
    }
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
