//! Reports and progress, as text for people.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use bytesize::ByteSize;
use indicatif::HumanCount;

use crate::{BrokerUsage, Faults, GeneratorUsage, Latency, Memory, Progress, Report, Stage};

fn per_second(rate: f64) -> String {
    if rate < 100.0 { format!("{rate:.1}/s") } else { format!("{}/s", HumanCount(rate as u64)) }
}

fn time(nanoseconds: f64) -> String {
    format!("{:.1?}", Duration::from_nanos(nanoseconds.round() as u64))
}

fn each(cpu_ns: Option<f64>, what: &str) -> String {
    cpu_ns.map(|ns| format!(", {} per {what}", time(ns))).unwrap_or_default()
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut row = |name: &str, text: &dyn Display| writeln!(f, "{name:<16}{text}");
        row("broker", &format!("{} at {}", self.product, self.url))?;
        self.consume_url.iter().try_for_each(|url| row("consumed at", url))?;
        let (seconds, setup) = (self.seconds, self.setup_seconds);
        row("measured", &format!("{seconds:.2} s, after {setup:.2} s of set-up"))?;
        for (name, rate, total) in [
            ("published", self.publish_rate, self.published),
            ("confirmed", self.confirm_rate, self.confirmed),
            ("delivered", self.delivery_rate, self.delivered),
        ] {
            if total > 0 {
                row(name, &format!("{} ({} in all)", per_second(rate), HumanCount(total)))?;
            }
        }
        if self.refused > 0 {
            let share = self.refused as f64 / self.published as f64 * 100.0;
            row("refused", &format!("{share:.1}% ({} in all)", HumanCount(self.refused)))?;
        }
        if self.missed_rate {
            let asked = per_second(self.workload.rate.into());
            row(
                "MISSED RATE",
                &format!("under 99% of {asked}, so the latency is not of that load"),
            )?;
        }
        if let Some(latency) = &self.latency {
            row(
                if self.workload.features.hold().is_some() { "lateness" } else { "latency" },
                latency,
            )?;
        }
        for churn in &self.churn {
            let latency = churn.latency.map(|it| format!(", {it}")).unwrap_or_default();
            let missed = if churn.missed_rate { " (MISSED RATE)" } else { "" };
            row(&churn.operation.name(), &format!("{}{missed}{latency}", per_second(churn.rate)))?;
        }
        if let Some(broker) = &self.broker {
            row("broker CPU", &broker_cpu(broker))?;
            row("broker RssAnon", &memory(broker, |memory| memory.anonymous_bytes))?;
            row("broker VmRSS", &memory(broker, |memory| memory.resident_bytes))?;
            if let Some(bytes) = broker.bytes_per_idle_connection {
                row(
                    "idle",
                    &format!("{:.1} KiB for each of {}", bytes / 1024.0, self.workload.idle),
                )?;
            }
        }
        row("generator CPU", &self.generator)?;
        if let Some(error) = &self.cleanup_error {
            row("not cleaned up", error)?;
        }
        row("faults", &self.faults)
    }
}

fn broker_cpu(broker: &BrokerUsage) -> String {
    let unit = match broker.cpu_ns_per_delivery {
        None => each(broker.cpu_ns_per_publish, "publish"),
        per_delivery => each(per_delivery, "delivery"),
    };
    format!("{:.0}% of a core{unit}", broker.cpu_cores * 100.0)
}

fn memory(broker: &BrokerUsage, bytes: fn(Memory) -> u64) -> String {
    let [before, ready, peak] = [broker.memory_before, broker.memory_ready, broker.memory_peak]
        .map(|memory| ByteSize(bytes(memory)));
    format!("{before} before, {ready} set up, {peak} at peak")
}

impl Display for Latency {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [p50, p90, p99, p999, max] =
            [self.p50_us, self.p90_us, self.p99_us, self.p999_us, self.max_us]
                .map(|us| time(us * 1e3));
        write!(f, "p50 {p50}, p90 {p90}, p99 {p99}, p99.9 {p999}, max {max}")
    }
}

impl Display for GeneratorUsage {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}% of a core", self.cpu_cores * 100.0)?;
        match self.spinning_cores * 100.0 {
            spinning @ 0.5.. => write!(f, " ({spinning:.0}% waiting for send times)")?,
            _ => f.write_str(&each(self.cpu_ns_per_delivery, "delivery"))?,
        }
        if self.saturated {
            f.write_str("; SATURATED, so the broker may be faster than this")?;
        }
        Ok(())
    }
}

impl Display for Faults {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("none");
        }
        let Self {
            lost,
            duplicated,
            reordered,
            corrupted,
            early,
            nacked,
            leftover,
            errors,
            examples,
        } = self;
        write!(f, "{lost} lost, {duplicated} duplicated, {reordered} reordered, ")?;
        write!(f, "{corrupted} corrupted, {early} early, {nacked} nacked, ")?;
        write!(f, "{leftover} left over, {errors} errors")?;
        examples.iter().try_for_each(|example| write!(f, "\n  {example}"))
    }
}

impl Display for Progress {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let stage = match self.stage {
            Stage::SettingUp => return f.write_str("setting up"),
            Stage::WarmingUp => "warming up",
            Stage::Measuring => "measuring",
            Stage::Draining => "draining",
            Stage::Closing => return f.write_str("closing"),
        };
        write!(f, "{stage} {:.1} s", self.elapsed.as_secs_f64())?;
        let rates = [
            ("published", self.publish_rate),
            ("delivered", self.delivery_rate),
            ("churn", self.churn_rate),
        ];
        let mut moving = rates.into_iter().filter(|(_, rate)| *rate > 0.0);
        moving.try_for_each(|(name, rate)| write!(f, ", {name} {}", per_second(rate)))
    }
}
