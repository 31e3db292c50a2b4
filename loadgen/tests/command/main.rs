//! The real program against a relay that misbehaves to order, and against the broker.

mod compare;
mod protocols;
mod relay;
mod shardmq;

use std::process::{Command, Output};

use relay::{Mishap, VICTIM};
use serde_json::Value;

fn loadgen(url: &str, flags: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_shardmq-loadgen"));
    command.args(["--json", "--url", url]).args(flags.split_whitespace()).output().unwrap()
}

fn report(mishap: Mishap, flags: &str) -> Value {
    let output = loadgen(&relay::start(mishap), flags);
    assert_eq!(output.status.code(), Some((mishap != Mishap::None).into()), "{flags}: {output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn a_faithful_broker_passes_with_every_delivery_counted_and_timed() {
    for (flags, copies) in [
        ("pipe-0", 1),
        ("pipe-64k", 1),
        ("tx --tx 7 --publishers 3 --window 10", 1),
        ("work --prefetch 0 --confirms 5 --channels 3 --window 20 --threads 3", 1),
        ("fanout-100 --queues 6 --window 8 --threads 2 --ack batch", 6),
        ("latency --idle 3", 1),
    ] {
        let report = report(Mishap::None, &format!("{flags} --count 200"));
        assert_eq!(report["published"], 200, "{flags}");
        assert_eq!(report["delivered"], 200 * copies, "{flags}");
        assert_eq!(report["latency"]["samples"], 200 * copies, "{flags}");
    }
}

#[test]
fn a_stalled_subscriber_receives_everything_at_the_end_and_is_not_timed() {
    let report = report(Mishap::None, "stalled --queues 3 --size 16 --window 10 --count 100");
    assert_eq!(report["delivered"], 300);
    assert_eq!(report["latency"]["samples"], 200);
}

#[test]
fn a_timed_run_drains_what_it_published() {
    let pid = std::process::id();
    let flags =
        format!("--warmup 10ms --duration 20ms --window 50 --churn queue --broker-pid {pid}");
    let report = report(Mishap::None, &flags);
    assert_eq!(report["published"], report["delivered"]);
    assert_eq!(report["churn"][0]["operation"], "queue");
    assert!(report["broker"]["memory_peak"]["anonymous_bytes"].as_u64() > Some(0));
}

#[test]
fn each_mishap_fails_the_run_under_its_own_name() {
    let kinds = [
        (Mishap::Lose, "lost"),
        (Mishap::Duplicate, "duplicated"),
        (Mishap::Delay, "reordered"),
        (Mishap::Corrupt, "corrupted"),
        (Mishap::Nack, "nacked"),
        (Mishap::Keep, "leftover"),
    ];
    for (mishap, name) in kinds {
        // Only a loss has to be waited out.
        let timeout = if mishap == Mishap::Lose { "2s" } else { "30s" };
        let flags = format!("--count 100 --confirms 100 --timeout {timeout}");
        let faults = &report(mishap, &flags)["faults"];
        for (_, kind) in kinds {
            assert_eq!(faults[kind], u64::from(kind == name), "{mishap:?}: {faults}");
        }
    }
}

#[test]
fn a_queue_that_is_kept_must_be_empty_too() {
    assert_eq!(report(Mishap::Keep, "--count 100 --queue q --keep")["faults"]["leftover"], 1);
}

#[test]
fn a_broker_that_hangs_up_leaves_a_report_of_what_it_confirmed() {
    let report = report(Mishap::HangUp, "--count 100 --confirms 1");
    assert_eq!(report["confirmed"], VICTIM - 1);
    assert_eq!((&report["faults"]["errors"], &report["faults"]["lost"]), (&1.into(), &0.into()));
}

#[test]
fn a_delivery_before_its_delay_is_over_is_a_fault() {
    let output = loadgen(&relay::start(Mishap::None), "delay --delay 1h..2h --count 100");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), &report["faults"]["early"]), (Some(1), &100.into()));
}

#[test]
fn a_run_that_cannot_start_says_why() {
    let output = loadgen(&relay::start(Mishap::None), "--consume-only");
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("--consume-only needs --queue"));
}

#[test]
fn only_queues_that_are_consumed_need_a_descriptor() {
    let broker = shardmq::Broker::start();
    let with_few = |flags: &str| {
        let script = format!("ulimit -n 64 && exec \"$0\" --queues 100 --count 100 {flags}");
        let mut command = Command::new("sh");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_shardmq-loadgen")]);
        command.env("AMQP_URL", &broker.url).output().unwrap()
    };
    let refused = with_few("");
    assert!(String::from_utf8_lossy(&refused.stderr).contains("needs 133 descriptors"));
    let filled = with_few("--publish-only --queue many");
    assert!(filled.status.success(), "{filled:?}");
}

#[test]
fn a_rate_out_of_reach_is_marked_in_the_report_and_the_summary() {
    let flags = "--rate 4000000000 --count 100 --window 1";
    assert_eq!(report(Mishap::None, flags)["missed_rate"], true);
    assert_eq!(report(Mishap::None, "--count 100")["missed_rate"], false);
    let mut command = Command::new(env!("CARGO_BIN_EXE_shardmq-loadgen"));
    command.args(["--url", &relay::start(Mishap::None)]).args(flags.split_whitespace());
    assert!(String::from_utf8_lossy(&command.output().unwrap().stdout).contains("MISSED RATE"));
}
