//! `shardmq-loadgen compare`: the same scenarios against several brokers, in turn, for some rounds.
//!
//! The results file holds every run's whole report. The table and the chart are made from it alone.

mod chart;
mod figures;
mod results;
mod runner;
mod selection;
mod table;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use humantime::parse_duration;

use results::{Outcome, Results, Run};
use runner::{Frozen, Runner};
use selection::Named;

const RESULTS_FILE: &str = "results.json";

/// Runs scenarios against several brokers in turn, and writes a table and a chart
///
/// Exits with 1 if a run against the first broker had a fault, failed or timed out.
#[derive(Clone, Debug, Args)]
pub struct Comparison {
    /// Scenarios, each with any more workload flags ("pipe-1k --size 4KiB"), or the groups
    /// headline, wide, footprint, extensions, mqtt, stomp, streams and links
    #[arg(value_name = "SCENARIO", default_value = "headline")]
    scenarios: Vec<String>,
    /// A broker, once for each protocol that it speaks. The first is compared with the others. Of
    /// PRODUCT/A and PRODUCT/B, the better counts
    #[arg(long = "broker", value_name = "NAME=URL", required_unless_present = "render")]
    brokers: Vec<Named>,
    /// Where the links of a broker lead, for the scenarios with --linked
    #[arg(long = "consume-url", value_name = "NAME=URL")]
    consume_urls: Vec<Named>,
    /// The authorities that signed the certificates of brokers with TLS, in PEM
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A broker's process on this host, to report its CPU time and memory and see when it is quiet
    #[arg(long = "pid", value_name = "NAME=PID")]
    pids: Vec<Named>,
    /// What a broker's confirm of a persistent message means [default: known for shardmq, RabbitMQ
    /// and LavinMQ]
    #[arg(long = "confirm", value_name = "NAME=TEXT")]
    confirms: Vec<Named>,
    /// Runs of each scenario against each broker
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long each run measures
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_duration)]
    duration: Duration,
    /// How long each run goes before measuring
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration)]
    warmup: Duration,
    /// Cores for the load, separated by commas [default: the last of those allowed]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    cores: Vec<usize>,
    /// Give up a run when its broker makes no progress for this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
    /// End a run that takes this much longer than its warm-up and duration
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_duration)]
    overtime: Duration,
    /// The longest wait before a run for every broker with a --pid to go quiet
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    settle: Duration,
    /// Suspend the other brokers that have a --pid during each run, so that their idle work does not
    /// show in its latency
    #[arg(long)]
    freeze: bool,
    /// The folder for results.json, table.md and chart.svg
    #[arg(long, value_name = "DIR", default_value = "target/comparison")]
    out: PathBuf,
    /// Add to the results in the folder, in place of replacing them
    #[arg(long)]
    append: bool,
    /// Run nothing: make the table and the chart again from the folder's results.json
    #[arg(long, conflicts_with_all = ["scenarios", "brokers", "pids", "confirms", "append"])]
    render: bool,
}

/// What a comparison comes to.
pub struct Verdict {
    /// In Markdown.
    pub table: String,
    /// Whether every run against the first broker ended without a fault.
    pub faultless: bool,
}

impl Comparison {
    /// Each run is a child process of the current program, which must be `shardmq-loadgen`.
    /// Setting `stop` ends the run in progress, and leaves it out.
    pub fn perform(&self, stop: &AtomicBool) -> Result<Verdict> {
        let mut results = if self.render || self.append { self.load()? } else { Results::here() };
        if !self.render {
            self.measure(&mut results, stop)?;
        }
        ensure!(!results.runs.is_empty(), "no run was completed");
        self.save(&results)?;
        Ok(Verdict { table: table::render(&results), faultless: results.first_is_faultless() })
    }

    fn measure(&self, results: &mut Results, stop: &AtomicBool) -> Result<()> {
        let trials = selection::trials(&self.scenarios, self.warmup, self.duration)?;
        let targets = selection::targets(&self.brokers, &self.pids, &self.confirms)?;
        selection::check_reach(&trials, &targets, &self.consume_urls)?;
        let mut runner = Runner::new(self, &targets, stop)?;
        fs::create_dir_all(&self.out).with_context(|| format!("cannot create {:?}", self.out))?;
        results.enter(targets.iter().map(|it| &it.broker), trials.iter().map(|it| &it.case));

        let mut used = vec![false; targets.len()];
        for round in 1..=self.rounds {
            for trial in trials.iter().filter(|trial| round == 1 || trial.case.is_repeatable()) {
                // Each round starts with the next broker, so that none always has the same place.
                for turn in 0..targets.len() {
                    let index = (turn + round as usize - 1) % targets.len();
                    if targets[index].url(trial.protocol).is_none() {
                        continue;
                    }
                    let quiet = runner.wait_for_quiet();
                    let others = targets.iter().filter(|_| self.freeze).filter_map(|it| it.pid);
                    let frozen =
                        Frozen::new(others.filter(|pid| Some(*pid) != targets[index].pid))?;
                    let outcome = runner.run(trial, &targets[index]);
                    drop(frozen);
                    if stop.load(Relaxed) {
                        return Ok(());
                    }
                    let run = Run {
                        scenario: trial.case.label.clone(),
                        broker: targets[index].broker.name.clone(),
                        round,
                        quiet,
                        fresh: !std::mem::replace(&mut used[index], true),
                        outcome: outcome.unwrap_or_else(|it| Outcome::Failed(format!("{it:#}"))),
                    };
                    let figures = figures::describe(&trial.case, &run);
                    let Run { scenario, broker, .. } = &run;
                    eprintln!(
                        "round {round}/{}  {scenario:<22} {broker:<16} {figures}",
                        self.rounds
                    );
                    results.runs.push(run);
                    self.save(results)?;
                }
            }
        }
        Ok(())
    }

    fn load(&self) -> Result<Results> {
        let path = self.out.join(RESULTS_FILE);
        let json = fs::read(&path).with_context(|| format!("cannot read {path:?}"))?;
        serde_json::from_slice(&json).with_context(|| format!("{path:?} is not a comparison"))
    }

    /// Each file is replaced whole, so an interruption leaves the previous one.
    fn save(&self, results: &Results) -> Result<()> {
        for (name, text) in [
            (RESULTS_FILE, serde_json::to_string_pretty(results)? + "\n"),
            ("table.md", table::render(results)),
            ("chart.svg", chart::render(results)),
        ] {
            let (draft, path) = (self.out.join(format!("{name}.new")), self.out.join(name));
            let written = fs::write(&draft, text).and_then(|()| fs::rename(&draft, &path));
            written.with_context(|| format!("cannot write {path:?}"))?;
        }
        Ok(())
    }
}
