use std::time::Duration;

use serde_json::json;

use super::results::{Measure, Outcome, Results, Run};
use super::selection::{self, Named, Trial};
use super::{chart, table};
use crate::Protocol;

fn trials(asked: &[&str]) -> anyhow::Result<Vec<Trial>> {
    let asked = Vec::from_iter(asked.iter().map(|&text| text.to_owned()));
    selection::trials(&asked, Duration::ZERO, Duration::from_millis(1500))
}

fn named(texts: &[&str]) -> Vec<Named> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

fn passed(figure: f64) -> Outcome {
    Outcome::Passed(json!({
        "delivery_rate": figure,
        "latency": { "p99_us": figure },
        "generator": { "saturated": figure > 2e6 },
        "broker": { "cpu_ns_per_delivery": 250.0, "memory_peak": { "anonymous_bytes": 3 << 20 } },
    }))
}

fn results(scenario: &str, outcomes: Vec<(&str, Outcome)>) -> Results {
    let names = super::results::distinct(outcomes.iter().map(|(name, _)| *name));
    let urls = Vec::from_iter(names.iter().map(|it| format!("{it}=amqp://h").parse().unwrap()));
    let (targets, trials) = (selection::targets(&urls, &[], &[]), trials(&[scenario]).unwrap());
    let mut results = Results::here();
    results.enter(targets.unwrap().iter().map(|it| &it.broker), trials.iter().map(|it| &it.case));
    results.runs.extend(outcomes.into_iter().map(|(broker, outcome)| {
        let (scenario, broker) = (scenario.into(), broker.into());
        Run { scenario, broker, round: 1, quiet: true, fresh: true, outcome }
    }));
    results
}

fn first_row(results: &Results) -> Vec<String> {
    let table = table::render(results);
    table.lines().nth(2).unwrap().trim_matches('|').split('|').map(|it| it.trim().into()).collect()
}

#[test]
fn groups_expand_and_a_scenarios_own_flags_come_last() {
    let sizes = ["headline", "footprint", "wide"].map(|group| trials(&[group]).unwrap().len());
    assert_eq!(sizes, [13, 4, 13]);
    let trials = trials(&["work", "work", "pipe-1k  --duration 7s"]).unwrap();
    let seen = Vec::from_iter(trials.iter().map(|it| (&*it.case.label, it.length.as_millis())));
    assert_eq!(seen, [("work", 1500), ("pipe-1k --duration 7s", 7000)]);
}

#[test]
fn a_scenario_is_judged_by_what_it_is_for() {
    let measures = |name| trials(&[name]).unwrap().remove(0).case.measures;
    let queue = || Measure::Operations("queue".into());
    assert_eq!(measures("latency"), [Measure::P99]);
    assert_eq!(measures("fill"), [Measure::Publishes]);
    assert_eq!(measures("idle"), [Measure::IdleMemory]);
    assert_eq!(measures("declare-delete"), [queue()]);
    assert_eq!(measures("work --churn queue"), [Measure::Deliveries, queue()]);
}

#[test]
fn mistakes_are_refused_by_name_before_anything_runs() {
    let refusal = |asked| format!("{:#}", trials(&[asked]).err().unwrap());
    assert!(refusal("pipe").contains("\"pipe\" is not a scenario"));
    assert!(refusal("work --tx 5").contains("--tx and --confirms"));
    let refusal =
        |urls, pids| selection::targets(&named(urls), &named(pids), &[]).err().unwrap().to_string();
    assert!(refusal(&["a=amqp://h", "a=amqp://i"], &[]).contains("two brokers"));
    assert!(refusal(&["a=amqp://h"], &["b=1"]).contains("--pid names \"b\""));
    assert!("amqp://h?heartbeat=5".parse::<Named>().is_err());
}

#[test]
fn a_broker_has_a_url_for_each_protocol_that_it_speaks() {
    let urls = named(&["a=amqp://h", "b=mqtt://u:secret@i", "a=mqtt://h"]);
    let targets = selection::targets(&urls, &[], &[]).unwrap();
    let of = |protocol| Vec::from_iter(targets.iter().map(|target| target.url(protocol)));
    assert_eq!(of(Protocol::Amqp), [Some("amqp://h"), None]);
    assert_eq!(of(Protocol::Mqtt), [Some("mqtt://h"), Some("mqtt://u:secret@i")]);
    assert!(!targets[1].broker.url.contains("secret"));
    let reach = |asked| selection::check_reach(&trials(&[asked]).unwrap(), &targets, &[]);
    assert!(reach("mqtt").is_ok());
    assert!(reach("stomp").unwrap_err().to_string().contains("a --broker that speaks STOMP"));
}

#[test]
fn a_row_has_medians_ratios_and_each_products_better_setting() {
    let outcomes = vec![
        ("shardmq", passed(3.3e6)),
        ("shardmq", passed(2.7e6)),
        ("shardmq", passed(3e6)),
        ("LavinMQ/off", passed(1e5)),
        ("LavinMQ/on", passed(1.4e5)),
        ("LavinMQ/on", passed(1.6e5)),
        ("RabbitMQ", passed(15e3)),
    ];
    let expected = [
        "`durable`",
        "deliveries/s",
        "3.00M† ±10%<br><sub>250 ns · 3.00 MiB</sub>",
        "150k ±7%<br><sub>250 ns · 3.00 MiB · on</sub>",
        "15.0k<br><sub>250 ns · 3.00 MiB</sub>",
        "**20.0×**",
        "**200×**",
        "shardmq, LavinMQ: synced<br>RabbitMQ: not synced",
    ];
    assert_eq!(first_row(&results("durable", outcomes)), expected);
}

#[test]
fn less_latency_is_better() {
    let outcomes = vec![("a", passed(100.0)), ("b/off", passed(1e4)), ("b/on", passed(300.0))];
    let row = first_row(&results("latency", outcomes));
    assert!(row[3].starts_with("300 µs"), "{row:?}");
    assert_eq!(row[4], "**3.00×**");
}

#[test]
fn a_run_that_went_wrong_is_shown_and_does_not_count() {
    let faults = json!({ "delivery_rate": 9e9, "faults": { "examples": ["lost <b>|\none"] } });
    let outcomes = vec![
        ("a", passed(500.0)),
        ("a", Outcome::Faults(faults)),
        ("<b>", Outcome::TimedOut("slow".into())),
    ];
    let results = results("pipe-16", outcomes);
    let row = first_row(&results);
    assert!(row[2].starts_with("500<br>") && row[2].ends_with("**1 of 2 had faults**"), "{row:?}");
    assert_eq!(row[3..5], ["**timed out**", "–"]);
    assert!(table::render(&results).contains(r"- pipe-16 on a had faults: lost \<b\>\| one"));
    let chart = chart::render(&results);
    assert!(chart.contains("timed out") && !chart.contains("<b>"));
    assert!(!results.first_is_faultless());
}

#[test]
fn a_run_that_missed_its_rate_is_trouble_and_shows_no_latency() {
    let behind = json!({
        "missed_rate": true,
        "publish_rate": 900.0,
        "workload": { "rate": 20000 },
        "latency": { "p99_us": 1.0 },
    });
    let results = results("latency", vec![("a", Outcome::Passed(behind)), ("b", passed(300.0))]);
    let row = first_row(&results);
    assert_eq!([&row[2], &row[4]], ["**missed its rate**", "–"]);
    assert!(table::render(&results).contains("missed its rate: 900 of 20000 publishes a second"));
    assert!(!results.first_is_faultless());
}

#[test]
fn paced_churn_is_judged_by_its_latency() {
    let churned = |p99_us: f64, missed_rate: bool| {
        let latency = json!({ "p99_us": p99_us });
        let churn = json!({ "operation": "queue", "missed_rate": missed_rate, "latency": latency });
        Outcome::Passed(json!({ "churn": [churn] }))
    };
    let outcomes = vec![("a", churned(100.0, false)), ("b", churned(400.0, true))];
    let row = first_row(&results("churn --no-traffic --churn queue", outcomes));
    let expected = ["queue p99 latency", "100 µs", "400 µs<br>**missed its rate**", "**4.00×**"];
    assert_eq!(row[1..5], expected);
}
