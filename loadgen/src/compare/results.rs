//! The contents of `results.json`.

use procfs::{CpuInfo, Current};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Protocol, Workload};

pub const MISSED_RATE: &str = "missed its rate";

#[derive(Debug, Serialize, Deserialize)]
pub struct Results {
    /// The machine that the load ran on.
    pub host: String,
    pub brokers: Vec<Broker>,
    pub scenarios: Vec<Case>,
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Broker {
    /// `PRODUCT` or `PRODUCT/SETTING`.
    pub name: String,
    /// One for each protocol, without the password.
    pub url: String,
    /// What its confirm of a persistent message means.
    pub confirm: String,
}

/// A scenario, and what is to be shown of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    /// Its name and any more flags.
    pub label: String,
    pub measures: Vec<Measure>,
    /// Whether publishers wait for confirms or commits.
    pub confirmed: bool,
    pub persistent: bool,
    #[serde(default)]
    pub quorum: bool,
    #[serde(default)]
    pub mqtt: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Measure {
    Deliveries,
    Publishes,
    P99,
    /// The p99 from the time that a message is due.
    Lateness,
    /// The rate of the churn operation of this name.
    Operations(String),
    /// Its p99, when the rate is given.
    OperationP99(String),
    IdleMemory,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Run {
    pub scenario: String,
    pub broker: String,
    pub round: u32,
    /// Whether the brokers had gone quiet when it began.
    pub quiet: bool,
    /// Whether it was the command's first run against this broker.
    pub fresh: bool,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "outcome", content = "detail", rename_all = "kebab-case")]
pub enum Outcome {
    /// With the report, as `--json` prints it.
    Passed(Value),
    Faults(Value),
    /// The broker closed a channel or a connection during the set-up.
    Refused(String),
    Failed(String),
    TimedOut(String),
}

impl Broker {
    /// What its confirm means in a scenario. RabbitMQ syncs a quorum queue, and no other.
    /// LavinMQ sends a PUBACK without waiting for a sync.
    pub fn confirm_in(&self, case: &Case) -> &str {
        let is = |product| product_of(&self.name).eq_ignore_ascii_case(product);
        match case {
            Case { quorum: true, .. } if is("RabbitMQ") => "synced",
            Case { mqtt: true, .. } if is("LavinMQ") => "not synced",
            _ => &self.confirm,
        }
    }
}

pub fn product_of(name: &str) -> &str {
    name.split_once('/').map_or(name, |(product, _)| product)
}

impl Results {
    pub fn here() -> Self {
        let processor = CpuInfo::current().ok().map(|info| {
            format!(
                "{} cores of {}",
                info.num_cores(),
                info.model_name(0).unwrap_or("unknown type")
            )
        });
        let kernel = procfs::KernelVersion::current().ok();
        let kernel = kernel.map(|version| format!("Linux {}.{}", version.major, version.minor));
        let host = Vec::from_iter(processor.into_iter().chain(kernel)).join(", ");
        Self { host, brokers: Vec::new(), scenarios: Vec::new(), runs: Vec::new() }
    }

    /// Lists the brokers and scenarios that are not listed yet.
    pub fn enter<'a>(
        &mut self,
        brokers: impl Iterator<Item = &'a Broker>,
        cases: impl Iterator<Item = &'a Case>,
    ) {
        for broker in brokers {
            match self.brokers.iter_mut().find(|listed| listed.name == broker.name) {
                Some(listed) => listed.clone_from(broker),
                None => self.brokers.push(broker.clone()),
            }
        }
        for case in cases {
            if self.scenarios.iter().all(|listed| listed.label != case.label) {
                self.scenarios.push(case.clone());
            }
        }
    }

    /// In the order of their first brokers.
    pub fn products(&self) -> Vec<&str> {
        distinct(self.brokers.iter().map(|broker| product_of(&broker.name)))
    }

    pub fn first_is_faultless(&self) -> bool {
        let first = self.products().first().copied();
        let mut runs = self.runs.iter().filter(|run| Some(product_of(&run.broker)) == first);
        runs.all(|run| run.report().is_some())
    }
}

/// The first of each value, in order.
pub fn distinct<T: PartialEq>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for value in values {
        if !kept.contains(&value) {
            kept.push(value);
        }
    }
    kept
}

impl Case {
    pub fn new(label: String, workload: &Workload) -> Self {
        let traffic = (!workload.no_traffic).then_some(match workload {
            Workload { publish_only: true, .. } => Measure::Publishes,
            Workload { rate: 1.., features, .. } if features.hold().is_some() => Measure::Lateness,
            Workload { rate: 1.., .. } => Measure::P99,
            _ => Measure::Deliveries,
        });
        // A broker could score on either figure alone by refusing more, or less.
        let answers = workload.features.refusals.then_some(Measure::Publishes);
        let churn = workload.churn.iter().map(|operation| match workload.churn_rate {
            0 => Measure::Operations(operation.name()),
            _ => Measure::OperationP99(operation.name()),
        });
        // With traffic, the broker's growth is not that of the idle connections alone.
        let idle = (workload.no_traffic && workload.idle > 0).then_some(Measure::IdleMemory);
        Self {
            label,
            measures: traffic.into_iter().chain(answers).chain(churn).chain(idle).collect(),
            confirmed: workload.publishes()
                && !workload.replay
                && workload.confirms.max(workload.tx) > 0,
            persistent: workload.persistent,
            quorum: workload.features.is_quorum(),
            mqtt: workload.protocol() == Protocol::Mqtt,
        }
    }

    /// A second run of idle connections would fit in the memory that the first one freed.
    pub fn is_repeatable(&self) -> bool {
        self.measures != [Measure::IdleMemory]
    }
}

impl Run {
    /// Only a run without faults that kept its rate has figures that count.
    pub fn report(&self) -> Option<&Value> {
        match &self.outcome {
            Outcome::Passed(report) if report["missed_rate"] != true => Some(report),
            _ => None,
        }
    }

    /// What went wrong, in a word or two and then in full.
    pub fn trouble(&self) -> Option<(&'static str, String)> {
        match &self.outcome {
            Outcome::Passed(report) => (report["missed_rate"] == true).then(|| {
                let achieved = report["publish_rate"].as_f64().unwrap_or_default();
                let asked = &report["workload"]["rate"];
                (MISSED_RATE, format!("{achieved:.0} of {asked} publishes a second"))
            }),
            Outcome::Faults(report) => {
                let example = report["faults"]["examples"][0].as_str().unwrap_or_default();
                Some(("had faults", example.into()))
            }
            Outcome::Refused(why) => Some(("refused", why.clone())),
            Outcome::Failed(why) => Some(("failed", why.clone())),
            Outcome::TimedOut(why) => Some(("timed out", why.clone())),
        }
    }
}
