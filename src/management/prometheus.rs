//! The metrics in Prometheus's text format, under RabbitMQ's names where the meaning is the same.

use std::fmt::{self, Display, Formatter};

use rustix::process::{Resource, getrlimit};

use crate::host::memory;
use crate::metrics::{Kind, Metrics, SHARD_SERIES};

pub(super) const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) struct Page<'a>(pub &'a Metrics);

impl Display for Page<'_> {
    fn fmt(&self, page: &mut Formatter) -> fmt::Result {
        identity(page)?;
        self.process(page)?;
        self.shards(page)
    }
}

impl Page<'_> {
    fn process(&self, page: &mut Formatter) -> fmt::Result {
        let metrics = self.0;
        let messages = metrics.total(|shard| &shard.messages_ready)
            + metrics.total(|shard| &shard.messages_unacked);
        let mut gauge = |name: &str, help: &str, value: Option<u64>| {
            let Some(value) = value else { return Ok(()) };
            describe(page, name, Kind::Gauge, help)?;
            writeln!(page, "{name} {value}")
        };
        gauge("rabbitmq_queue_messages", "Messages ready or unacknowledged", Some(messages))?;
        gauge(
            "shardmq_allocated_bytes",
            "Memory that counts against the limit",
            Some(memory::allocated_bytes()),
        )?;
        gauge(
            "rabbitmq_process_resident_memory_bytes",
            "Memory that the process has resident",
            memory::resident_bytes(),
        )?;
        gauge(
            "rabbitmq_resident_memory_limit_bytes",
            "The memory limit",
            Some(metrics.memory_limit.get()),
        )?;
        gauge(
            "rabbitmq_alarms_memory_used_watermark",
            "1 while the memory alarm is raised",
            Some(metrics.memory_alarm.get()),
        )?;
        gauge(
            "rabbitmq_disk_space_available_bytes",
            "Free space on the data folder's disk",
            Some(metrics.disk_free.get()),
        )?;
        gauge(
            "rabbitmq_alarms_free_disk_space_watermark",
            "1 while the disk alarm is raised",
            Some(metrics.disk_alarm.get()),
        )?;
        gauge(
            "rabbitmq_process_max_fds",
            "The open-file limit",
            getrlimit(Resource::Nofile).current,
        )
    }

    fn shards(&self, page: &mut Formatter) -> fmt::Result {
        for series in SHARD_SERIES {
            if let Some(name) = series.rabbitmq_name {
                describe(page, name, series.kind, series.help)?;
                writeln!(page, "{name} {}", self.0.total(series.of))?;
            }
            let suffix = if series.kind == Kind::Counter { "_total" } else { "" };
            let name = format!("shardmq_{}{suffix}", series.name);
            describe(page, &name, series.kind, series.help)?;
            for (index, shard) in self.0.shards.iter().enumerate() {
                // Signed, because one shard may count out what another counted in.
                let value = (series.of)(shard).get().cast_signed();
                writeln!(page, "{name}{{shard=\"{index}\"}} {value}")?;
            }
        }
        Ok(())
    }
}

/// RabbitMQ's dashboards join every other series with `rabbitmq_identity_info`.
fn identity(page: &mut Formatter) -> fmt::Result {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    let node = format!("shardmq@{}", host.replace(['\\', '"', '\n'], "_"));
    describe(page, "rabbitmq_identity_info", Kind::Gauge, "Which broker this is")?;
    writeln!(
        page,
        "rabbitmq_identity_info{{rabbitmq_node=\"{node}\",rabbitmq_cluster=\"{node}\",\
         rabbitmq_endpoint=\"aggregated\"}} 1"
    )?;
    describe(page, "shardmq_build_info", Kind::Gauge, "The running version")?;
    writeln!(page, "shardmq_build_info{{version=\"{}\"}} 1", env!("CARGO_PKG_VERSION"))
}

fn describe(page: &mut Formatter, name: &str, kind: Kind, help: &str) -> fmt::Result {
    let kind = match kind {
        Kind::Gauge => "gauge",
        Kind::Counter => "counter",
    };
    writeln!(page, "# HELP {name} {help}\n# TYPE {name} {kind}")
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn rabbitmqs_series_sum_the_shards_and_ours_keep_them_apart() {
        let metrics = Metrics::new(2);
        metrics.shards[0].published.add(3);
        metrics.shards[1].published.add(4);
        metrics.shards[0].messages_ready.add(5);
        metrics.shards[1].messages_unacked.add(1);
        metrics.disk_alarm.set(1);
        let page = Page(&metrics).to_string();
        for line in [
            "# TYPE rabbitmq_global_messages_received_total counter",
            "rabbitmq_global_messages_received_total 7",
            "shardmq_published_total{shard=\"1\"} 4",
            "shardmq_messages_ready{shard=\"0\"} 5",
            "rabbitmq_queue_messages 6",
            "rabbitmq_alarms_free_disk_space_watermark 1",
        ] {
            assert!(page.lines().any(|found| found == line), "{line} is not in\n{page}");
        }
    }

    #[test]
    fn each_series_is_declared_once_just_before_its_samples() {
        let page = Page(&Metrics::new(2)).to_string();
        let (mut declared, mut current) = (HashSet::new(), "");
        for line in page.lines().filter(|line| !line.starts_with("# HELP ")) {
            if let Some(declaration) = line.strip_prefix("# TYPE ") {
                current = declaration.split(' ').next().unwrap();
                assert!(declared.insert(current), "{line}");
            } else {
                assert_eq!(line.split([' ', '{']).next(), Some(current));
            }
        }
    }
}
