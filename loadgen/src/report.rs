//! The result of a run. Its fields are the keys of `--json`.

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::{Faults, Operation, Workload};

/// Rates, latencies and CPU figures cover the measured time. Totals and faults cover the whole run.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// Without the password.
    pub url: String,
    /// Where the consumers were, if that is another broker.
    pub consume_url: Option<String>,
    /// The broker's name and version.
    pub product: String,
    pub workload: Workload,
    /// The time that declaring and connecting took.
    pub setup_seconds: f64,
    /// The measured time.
    pub seconds: f64,
    pub published: u64,
    /// By a confirm or a commit.
    pub confirmed: u64,
    /// By a nack, with `--refusals`.
    pub refused: u64,
    pub delivered: u64,
    pub publish_rate: f64,
    /// Whether it published at under 99% of its `--rate`, so that the latency is not of that load.
    pub missed_rate: bool,
    pub confirm_rate: f64,
    pub delivery_rate: f64,
    /// From the intended send time, plus any delay or expiry, to the read that completed the
    /// delivery.
    pub latency: Option<Latency>,
    pub churn: Vec<ChurnReport>,
    pub generator: GeneratorUsage,
    pub broker: Option<BrokerUsage>,
    pub faults: Faults,
    /// Why the queues and the exchange could not be deleted afterwards. It is not a fault.
    pub cleanup_error: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latency {
    pub samples: u64,
    pub mean_us: f64,
    pub p50_us: f64,
    pub p90_us: f64,
    pub p99_us: f64,
    pub p999_us: f64,
    pub max_us: f64,
}

/// Nanoseconds up to an hour, to three digits.
pub(crate) fn new_histogram() -> Histogram<u64> {
    Histogram::new_with_max(3_600_000_000_000, 3).expect("the bounds are valid")
}

impl Latency {
    pub(crate) fn of(parts: impl IntoIterator<Item = Histogram<u64>>) -> Option<Self> {
        let all = parts.into_iter().fold(new_histogram(), |all, part| all + part);
        let at = |quantile| all.value_at_quantile(quantile) as f64 / 1e3;
        (!all.is_empty()).then(|| Self {
            samples: all.len(),
            mean_us: all.mean() / 1e3,
            p50_us: at(0.5),
            p90_us: at(0.9),
            p99_us: at(0.99),
            p999_us: at(0.999),
            max_us: at(1.0),
        })
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct ChurnReport {
    pub operation: Operation,
    pub rate: f64,
    /// Whether that is under 99% of what `--churn-rate` asks for.
    pub missed_rate: bool,
    pub latency: Option<Latency>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct GeneratorUsage {
    pub threads: usize,
    /// CPU time over measured time, so 1.0 is one core.
    pub cpu_cores: f64,
    /// The part of that spent polling for the moment of a paced publish.
    pub spinning_cores: f64,
    pub cpu_ns_per_delivery: Option<f64>,
    /// Whether its threads were over 90% busy, so that the broker may be faster than measured.
    pub saturated: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct BrokerUsage {
    pub cpu_cores: f64,
    pub cpu_ns_per_delivery: Option<f64>,
    pub cpu_ns_per_publish: Option<f64>,
    /// Before the first connection.
    pub memory_before: Memory,
    /// With everything declared and connected, before the first message.
    pub memory_ready: Memory,
    /// The highest of ten samples a second.
    pub memory_peak: Memory,
    /// Growth of anonymous memory by the end of the measured time, over the idle connections.
    pub bytes_per_idle_connection: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Memory {
    /// `RssAnon`
    pub anonymous_bytes: u64,
    /// `VmRSS`
    pub resident_bytes: u64,
}
