//! The series of the process and its shards.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

use super::text::{Labels, heading};
use crate::config::Config;
use crate::host::{self, memory};
use crate::management::about::node_name;
use crate::metrics::{Kind, Latencies, LdapMetrics, Metrics, SHARD_SERIES};

/// The upper bounds of the latency buckets.
const BUCKETS_MICROS: [u64; 17] = [
    100,
    250,
    500,
    1_000,
    2_500,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    1_000_000,
    2_500_000,
    10_000_000,
    60_000_000,
    600_000_000,
    3_600_000_000,
];

pub(super) struct Page<'a> {
    pub metrics: &'a Metrics,
    pub ldap: Option<&'a LdapMetrics>,
    pub config: &'a Config,
    pub uptime: Duration,
    /// Each shard's, or none if one of them did not answer.
    pub latencies: &'a [Latencies],
    /// Whether to give the `rabbitmq_queue_*` series, as sums over all queues.
    pub queue_sums: bool,
}

impl Display for Page<'_> {
    fn fmt(&self, page: &mut Formatter) -> fmt::Result {
        self.process(page)?;
        self.ldap(page)?;
        self.shards(page)?;
        self.latencies(page)
    }
}

impl Page<'_> {
    fn single(
        &self,
        page: &mut Formatter,
        name: &str,
        kind: Kind,
        help: &str,
        value: u64,
    ) -> fmt::Result {
        if !self.queue_sums && name.starts_with("rabbitmq_queue_") {
            return Ok(());
        }
        writeln!(page, "{}{name} {value}", heading(name, kind, help))
    }

    fn process(&self, page: &mut Formatter) -> fmt::Result {
        let Self { metrics, config, .. } = self;
        let messages = metrics.total(|shard| &shard.messages_ready)
            + metrics.total(|shard| &shard.messages_unacked);
        let consumers = metrics.total(|shard| &shard.consumers);
        #[rustfmt::skip]
        let gauges = [
            ("rabbitmq_queue_messages", "Messages ready or unacknowledged", Some(messages)),
            ("rabbitmq_queue_consumers", "Active consumers", Some(consumers)),
            ("rabbitmq_global_consumers", "Active consumers", Some(consumers)),
            ("rabbitmq_erlang_uptime_seconds", "Time since the broker started", Some(self.uptime.as_secs())),
            ("shardmq_allocated_bytes", "Memory that the broker has allocated", Some(memory::allocated_bytes())),
            ("rabbitmq_process_resident_memory_bytes", "Memory that the process has resident", memory::resident_bytes()),
            ("rabbitmq_resident_memory_limit_bytes", "The memory limit", Some(metrics.memory_limit.get())),
            ("rabbitmq_alarms_memory_used_watermark", "1 while the memory alarm is raised", Some(metrics.memory_alarm.get())),
            ("rabbitmq_disk_space_available_bytes", "Free space on the data folder's disk", Some(metrics.disk_free.get())),
            ("rabbitmq_disk_space_available_limit_bytes", "The free space below which publishers wait", Some(config.disk_free_limit)),
            ("rabbitmq_alarms_free_disk_space_watermark", "1 while the disk alarm is raised", Some(metrics.disk_alarm.get())),
            ("rabbitmq_process_open_fds", "Open files and sockets", host::open_descriptors()),
            ("rabbitmq_process_max_fds", "The open-file limit", getrlimit(Resource::Nofile).current),
        ];
        gauges.into_iter().try_for_each(|(name, help, value)| {
            value.map_or(Ok(()), |value| self.single(page, name, Kind::Gauge, help, value))
        })
    }

    fn ldap(&self, page: &mut Formatter) -> fmt::Result {
        let Some(ldap) = self.ldap else { return Ok(()) };
        for (name, help, counter) in [
            ("logins_accepted", "Logins that the directory vouched for", &ldap.accepted),
            ("logins_cached", "Those of them that the cache answered", &ldap.cached),
            ("logins_refused", "Logins with a wrong name or password", &ldap.refused),
            ("logins_failed", "Logins refused because no server gave an answer", &ldap.failed),
            ("users_withdrawn", "Users who lost rights while logged in", &ldap.withdrawn),
        ] {
            let name = format!("shardmq_ldap_{name}_total");
            self.single(page, &name, Kind::Counter, help, counter.get())?;
        }
        Ok(())
    }

    fn shards(&self, page: &mut Formatter) -> fmt::Result {
        for series in SHARD_SERIES {
            if let Some(name) = series.rabbitmq_name {
                self.single(page, name, series.kind, series.help, self.metrics.total(series.of))?;
            }
            let suffix = if series.kind == Kind::Counter { "_total" } else { "" };
            let name = format!("shardmq_{}{suffix}", series.name);
            page.write_str(&heading(&name, series.kind, series.help))?;
            for (index, shard) in self.metrics.shards.iter().enumerate() {
                // Signed, because one shard may count out what another counted in.
                let value = (series.of)(shard).get().cast_signed();
                writeln!(page, "{name}{{shard=\"{index}\"}} {value}")?;
            }
        }
        Ok(())
    }

    fn latencies(&self, page: &mut Formatter) -> fmt::Result {
        let Some((first, others)) = self.latencies.split_first() else { return Ok(()) };
        for (index, (name, help, latency)) in first.named().into_iter().enumerate() {
            let (name, mut all) = (format!("shardmq_{name}_seconds"), latency.clone());
            others.iter().for_each(|other| all.merge(other.named()[index].2));
            writeln!(page, "# HELP {name} {help}\n# TYPE {name} histogram")?;
            for bound in BUCKETS_MICROS.map(Duration::from_micros) {
                let (secs, count) = (bound.as_secs_f64(), all.count_within(bound));
                writeln!(page, "{name}_bucket{{le=\"{secs}\"}} {count}")?;
            }
            writeln!(page, "{name}_bucket{{le=\"+Inf\"}} {}", all.count())?;
            writeln!(page, "{name}_sum {}\n{name}_count {}", all.sum_secs(), all.count())?;
        }
        Ok(())
    }
}

/// RabbitMQ's dashboards join every other series with `rabbitmq_identity_info`.
pub(super) fn identity(cluster: &str, endpoint: &str, config: &Config) -> String {
    let info = |name: &str, help: &str, labels: &[(&str, &str)]| {
        format!("{}{name}{} 1\n", heading(name, Kind::Gauge, help), Labels(labels))
    };
    let node = node_name();
    let who =
        [("rabbitmq_node", node), ("rabbitmq_cluster", cluster), ("rabbitmq_endpoint", endpoint)];
    let claimed = [("rabbitmq_version", &*config.product_version)];
    info("rabbitmq_identity_info", "Which broker this is", &who)
        + &info("rabbitmq_build_info", "The version that clients are told", &claimed)
        + &info(
            "shardmq_build_info",
            "The running version",
            &[("version", env!("CARGO_PKG_VERSION"))],
        )
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn page_of(metrics: &Metrics) -> String {
        let (config, latencies) = (&Config::default(), &[Latencies::default()]);
        Page { metrics, ldap: None, config, uptime: Duration::ZERO, latencies, queue_sums: true }
            .to_string()
    }

    #[test]
    fn rabbitmqs_series_sum_the_shards_and_ours_keep_them_apart() {
        let metrics = Metrics::new(2);
        metrics.shards[0].published.add(3);
        metrics.shards[1].published.add(4);
        metrics.shards[0].messages_ready.add(5);
        metrics.shards[1].messages_unacked.add(1);
        metrics.disk_alarm.set(1);
        let page = page_of(&metrics);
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
        let page = page_of(&Metrics::new(2));
        let (mut declared, mut current) = (HashSet::new(), "");
        for line in page.lines().filter(|line| !line.starts_with("# HELP ")) {
            if let Some(declaration) = line.strip_prefix("# TYPE ") {
                current = declaration.split(' ').next().unwrap();
                assert!(declared.insert(current), "{line}");
            } else {
                let suffix = line.split([' ', '{']).next().unwrap().strip_prefix(current);
                assert!(matches!(suffix, Some("" | "_bucket" | "_sum" | "_count")), "{line}");
            }
        }
    }
}
