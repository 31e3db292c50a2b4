//! Kernel settings and process limits.

use std::ops::RangeInclusive;

use bytesize::ByteSize;

use super::{Finding, Host};
use crate::host::preflight::memlock_wanted;

/// Room for tens of thousands of connections.
const OPEN_FILES: u64 = 65_536;

pub(super) struct Sysctl {
    pub key: &'static str,
    /// As `tuning/sysctl.conf` sets it.
    pub value: &'static str,
    /// What passes, for the last number of the value.
    good: RangeInclusive<u64>,
    harm: &'static str,
}

pub(super) const SYSCTLS: &[Sysctl] = &[
    Sysctl {
        key: "kernel.io_uring_disabled",
        value: "0",
        good: 0..=0,
        harm: "io_uring is off or restricted, and the broker cannot start without it",
    },
    Sysctl {
        key: "net.core.somaxconn",
        value: "65535",
        good: 16_384..=u64::MAX,
        harm: "clients that all reconnect at once can overflow the accept queue",
    },
    Sysctl {
        key: "net.ipv4.tcp_max_syn_backlog",
        value: "65535",
        good: 16_384..=u64::MAX,
        harm: "clients that all reconnect at once can overflow the handshake queue",
    },
    Sysctl {
        key: "net.core.netdev_max_backlog",
        value: "16384",
        good: 16_384..=u64::MAX,
        harm: "a burst of packets can be dropped before TCP sees it",
    },
    Sysctl {
        key: "net.ipv4.tcp_rmem",
        value: "4096 131072 33554432",
        good: 16 << 20..=u64::MAX,
        harm: "the receive buffer caps a distant publisher's rate",
    },
    Sysctl {
        key: "net.ipv4.tcp_wmem",
        value: "4096 16384 16777216",
        good: 16 << 20..=u64::MAX,
        harm: "the send buffer caps a distant consumer's rate",
    },
    Sysctl {
        key: "net.ipv4.tcp_slow_start_after_idle",
        value: "0",
        good: 0..=0,
        harm: "a burst after a pause starts slowly",
    },
    Sysctl {
        key: "vm.swappiness",
        value: "1",
        good: 0..=10,
        harm: "with swap on, one swapped page stalls every connection on its shard",
    },
    Sysctl {
        key: "kernel.numa_balancing",
        value: "0",
        good: 0..=0,
        harm: "scanning for pages to move costs pinned shards page faults",
    },
];

pub(super) fn sysctls(host: &Host) -> impl Iterator<Item = Finding> {
    SYSCTLS.iter().filter_map(|Sysctl { key, value, good, harm }| {
        let found = host.read(&format!("/proc/sys/{}", key.replace('.', "/")))?.replace('\t', " ");
        let last = found.rsplit(' ').next()?.parse().ok()?;
        (!good.contains(&last)).then(|| Finding {
            problem: format!("{key} is {found}: {harm}."),
            fix: format!("sysctl -w {key}='{value}' (tuning/sysctl.conf keeps it across restarts)"),
        })
    })
}

/// Only hard limits matter, because the broker raises its soft ones.
pub(super) fn limits(host: &Host, shards: usize) -> impl Iterator<Item = Finding> {
    let limits = host.read("/proc/self/limits").unwrap_or_default();
    let hard_below = |name: &str, wanted: u64| {
        let columns = limits.lines().find_map(|line| line.strip_prefix(name))?;
        columns.split_whitespace().nth(1)?.parse::<u64>().ok().filter(|hard| *hard < wanted)
    };
    let files = hard_below("Max open files", OPEN_FILES).map(|hard| Finding {
        problem: format!("The open-file limit is {hard}, and each connection takes one."),
        fix: "LimitNOFILE=1048576 in systemd, or `--ulimit nofile=1048576` in Docker".into(),
    });
    let wanted = memlock_wanted(shards);
    let memlock = hard_below("Max locked memory", wanted).map(|hard| Finding {
        problem: format!(
            "The locked-memory limit is {}, and io_uring should have {} for {shards} shard(s).",
            ByteSize(hard),
            ByteSize(wanted)
        ),
        fix: "LimitMEMLOCK=infinity in systemd, or `--ulimit memlock=-1` in Docker".into(),
    });
    files.into_iter().chain(memlock)
}

pub(super) fn clock(host: &Host) -> Option<Finding> {
    let folder = "/sys/devices/system/clocksource/clocksource0";
    let source = host.read(&format!("{folder}/current_clocksource"))?;
    let available = host.read(&format!("{folder}/available_clocksource"))?;
    let slow = ["hpet", "acpi_pm", "xen"].contains(&source.as_str());
    (slow && available.split(' ').any(|name| name == "tsc")).then(|| Finding {
        problem: format!("The clock source is {source}, which makes reading the time slow."),
        fix: format!("echo tsc > {folder}/current_clocksource"),
    })
}
