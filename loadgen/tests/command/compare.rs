//! A whole comparison, between relays.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

use crate::relay::{self, Mishap};

fn compare(out: &Path, brokers: &[(&str, Mishap)], arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_shardmq-loadgen"));
    command.arg("compare").args(arguments).arg("--out").arg(out);
    for (name, mishap) in brokers {
        command.arg(format!("--broker={name}={}", relay::start(*mishap)));
    }
    command.output().unwrap()
}

fn runs(out: &Path) -> Vec<String> {
    let json = fs::read(out.join("results.json")).unwrap();
    let results: Value = serde_json::from_slice(&json).unwrap();
    let line = |run: &Value| ["broker", "outcome"].map(|key| run[key].as_str().unwrap()).join(" ");
    results["runs"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn brokers_alternate_and_the_files_can_be_made_again() {
    let out = tempfile::tempdir().unwrap();
    let brokers = [("a", Mishap::None), ("b", Mishap::None)];
    let output = compare(out.path(), &brokers, &["pipe-16 --count 100", "--rounds=2"]);
    assert_eq!(output.status.code(), Some(0), "{output:?}");
    assert_eq!(runs(out.path()), ["a passed", "b passed", "b passed", "a passed"]);

    let files = ["table.md", "chart.svg"].map(|name| out.path().join(name));
    let read = || files.each_ref().map(|file| fs::read_to_string(file).unwrap());
    let before = read();
    assert!(before.iter().all(|text| text.matches('×').count() > 0 && !text.contains("| – |")));
    files.iter().for_each(|file| fs::remove_file(file).unwrap());
    assert!(compare(out.path(), &[], &["--render"]).status.success());
    assert_eq!(read(), before);
}

#[test]
fn only_the_first_brokers_faults_fail_a_comparison() {
    let out = tempfile::tempdir().unwrap();
    let arguments = ["pipe-16 --count 100", "--rounds=1", "--append"];
    let output =
        compare(out.path(), &[("a", Mishap::None), ("b", Mishap::Corrupt)], &arguments[..2]);
    assert_eq!(output.status.code(), Some(0), "{output:?}");
    let output = compare(out.path(), &[("a", Mishap::Corrupt), ("b", Mishap::None)], &arguments);
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert_eq!(runs(out.path()), ["a passed", "b faults", "a faults", "b passed"]);
}

#[test]
fn a_peer_that_refuses_a_scenario_is_shown_as_such_and_runs_the_next() {
    let out = tempfile::tempdir().unwrap();
    let arguments = ["alternate --count 100", "queue-ttl --count 100", "--rounds=1"];
    let output = compare(out.path(), &[("a", Mishap::None), ("b", Mishap::Refuse)], &arguments);
    assert_eq!(output.status.code(), Some(0), "{output:?}");
    assert_eq!(runs(out.path()), ["a passed", "b refused", "a passed", "b passed"]);
    let table = String::from_utf8_lossy(&output.stdout);
    assert!(table.contains("| **refused** |") && table.contains("406 unknown exchange type"));
}

#[test]
fn a_run_that_does_not_end_is_ended() {
    let out = tempfile::tempdir().unwrap();
    let scenario = "latency --rate 1 --count 100000 --duration 1ms";
    let arguments = [scenario, "--rounds=1", "--warmup=0s", "--overtime=0s"];
    assert_eq!(compare(out.path(), &[("a", Mishap::None)], &arguments).status.code(), Some(1));
    assert_eq!(runs(out.path()), ["a timed-out"]);
}
