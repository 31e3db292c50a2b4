//! What the command line asks for: which scenarios, against which brokers.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use humantime::format_duration;

use super::results::{Broker, Case, distinct, product_of};
use crate::{Protocol, SCENARIOS, Scenario, Url};

/// Each is a stretch of [`SCENARIOS`], by its first and its last.
const GROUPS: [(&str, &str, &str); 8] = [
    ("headline", "fanout-100", "fanout-latency"),
    ("footprint", "idle", "durable-bind"),
    ("wide", "pipe-0", "churn"),
    ("extensions", "queue-ttl", "delay-lateness"),
    ("mqtt", "mqtt-fanout-100", "mqtt-latency"),
    ("stomp", "stomp-fanout-100", "stomp-latency"),
    ("streams", "stream-replay", "stream-fanout"),
    ("links", "shovel", "federation-queue"),
];

/// What a confirm of a persistent message means at a product's default settings.
const CONFIRMS: [(&str, &str); 3] =
    [("shardmq", "synced"), ("LavinMQ", "synced"), ("RabbitMQ", "not synced")];

/// `NAME=VALUE`
#[derive(Clone, Debug)]
pub struct Named {
    name: String,
    value: String,
}

impl FromStr for Named {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A URL without a name can have an `=` in its query.
        let is_name = |name: &str| !product_of(name).is_empty() && !name.contains("://");
        let pair = text.split_once('=').filter(|(name, _)| is_name(name));
        let (name, value) = pair.ok_or("it must start with a broker's name and `=`")?;
        Ok(Self { name: name.into(), value: value.into() })
    }
}

/// A scenario, ready to run.
pub struct Trial {
    pub case: Case,
    pub arguments: Vec<String>,
    /// Its warm-up and its duration.
    pub length: Duration,
    pub protocol: Protocol,
    pub linked: bool,
}

pub fn trials(asked: &[String], warmup: Duration, duration: Duration) -> Result<Vec<Trial>> {
    let [warmup, duration] = [warmup, duration].map(|time| format_duration(time).to_string());
    let mut trials = Vec::<Trial>::new();
    for text in asked {
        let words = Vec::from_iter(text.split_whitespace());
        let (name, extra) = words.split_first().context("a scenario's name is empty")?;
        let flags = [&["--warmup", &warmup, "--duration", &duration], extra].concat();
        for scenario in members(name)? {
            let label = [&[scenario.name], extra].concat().join(" ");
            let workload = scenario.workload(&flags).with_context(|| format!("in {label:?}"))?;
            if trials.iter().all(|trial| trial.case.label != label) {
                trials.push(Trial {
                    case: Case::new(label, &workload),
                    arguments: [scenario.name].iter().chain(&flags).map(|&it| it.into()).collect(),
                    length: workload.warmup + workload.duration,
                    protocol: workload.protocol(),
                    linked: workload.linked,
                });
            }
        }
    }
    Ok(trials)
}

fn members(name: &str) -> Result<&'static [Scenario]> {
    let group = GROUPS.iter().find(|(group, ..)| *group == name);
    let ends = group.map_or([name, name], |&(_, first, last)| [first, last]);
    match ends.map(|end| SCENARIOS.iter().position(|scenario| scenario.name == end)) {
        [Some(first), Some(last)] => Ok(&SCENARIOS[first..=last]),
        _ => bail!(
            "{name:?} is not a scenario (see `shardmq-loadgen --list`) or a group ({})",
            GROUPS.map(|(group, ..)| group).join(", ")
        ),
    }
}

/// A broker, and how to reach it.
pub struct Target {
    pub broker: Broker,
    /// One for each protocol that it speaks. They have the password, so they are never stored.
    urls: Vec<(Protocol, String)>,
    pub pid: Option<i32>,
}

impl Target {
    pub fn url(&self, protocol: Protocol) -> Option<&str> {
        self.urls.iter().find(|(spoken, _)| *spoken == protocol).map(|(_, url)| url.as_str())
    }
}

pub fn targets(urls: &[Named], pids: &[Named], confirms: &[Named]) -> Result<Vec<Target>> {
    for Named { name, .. } in pids {
        ensure!(find(urls, name).is_some(), "--pid names {name:?}, and no --broker does");
    }
    for Named { name, .. } in confirms {
        let known = urls.iter().any(|url| url.name == *name || product_of(&url.name) == name);
        ensure!(known, "--confirm names {name:?}, and no --broker does");
    }
    let target = |name: &String| {
        let (mut spoken, mut shown) = (Vec::<(Protocol, String)>::new(), Vec::new());
        for Named { value, .. } in urls.iter().filter(|url| url.name == *name) {
            let url: Url = value.parse().with_context(|| format!("in --broker {name}"))?;
            let is_new = spoken.iter().all(|(protocol, _)| *protocol != url.protocol);
            ensure!(is_new, "two brokers are named {name:?} and speak {}", url.protocol);
            spoken.push((url.protocol, value.clone()));
            shown.push(url.to_string());
        }
        let pid = find(pids, name).map(str::parse).transpose();
        let pid = pid.with_context(|| format!("--pid {name} is not a process id"))?;
        let product = product_of(name);
        let usual = CONFIRMS.iter().find(|(known, _)| known.eq_ignore_ascii_case(product));
        let confirm = (find(confirms, name).or(find(confirms, product)))
            .unwrap_or(usual.map_or("unknown", |(_, meaning)| meaning));
        let broker = Broker { name: name.clone(), url: shown.join(" "), confirm: confirm.into() };
        Ok(Target { broker, urls: spoken, pid })
    };
    distinct(urls.iter().map(|url| &url.name)).into_iter().map(target).collect()
}

/// Refuses a scenario that no broker could run, and a `--consume-url` that names none.
pub fn check_reach(trials: &[Trial], targets: &[Target], consume_urls: &[Named]) -> Result<()> {
    for Trial { case, protocol, .. } in trials {
        let spoken = targets.iter().any(|target| target.url(*protocol).is_some());
        ensure!(spoken, "{:?} needs a --broker that speaks {protocol}", case.label);
    }
    for Named { name, value } in consume_urls {
        let known = targets.iter().any(|target| target.broker.name == *name);
        ensure!(known, "--consume-url names {name:?}, and no --broker does");
        value.parse::<Url>().with_context(|| format!("in --consume-url {name}"))?;
    }
    Ok(())
}

pub fn find<'a>(list: &'a [Named], name: &str) -> Option<&'a str> {
    list.iter().rfind(|named| named.name == name).map(|named| named.value.as_str())
}
