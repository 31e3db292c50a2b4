//! The shards' cores: their speed, their memory, and the network work that shares them.

use std::collections::BTreeSet;

use super::{Finding, Host};
use crate::host::resources::format_cores;

pub(super) fn governor(host: &Host, cores: &[usize]) -> Option<Finding> {
    let slowed = cores_where(cores, |core| {
        host.read(&format!("/sys/devices/system/cpu/cpu{core}/cpufreq/scaling_governor"))
            .is_some_and(|governor| governor != "performance")
    })?;
    Some(Finding {
        problem: format!("The governor slows cores {slowed} when idle, which delays a burst."),
        fix: format!("cpupower -c {slowed} frequency-set -g performance"),
    })
}

pub(super) fn numa(host: &Host, cores: &[usize]) -> Option<Finding> {
    let folder = "/sys/devices/system/node";
    let on_node = |node: &String| {
        let members = host.read_cores(&format!("{folder}/{node}/cpulist"));
        cores_where(cores, |core| members.contains(&core))
    };
    let groups: Vec<_> = host.list(folder, "node").iter().filter_map(on_node).collect();
    (groups.len() > 1).then(|| Finding {
        problem: format!(
            "The shards span {} NUMA nodes, and a message that crosses is read from far memory.",
            groups.len()
        ),
        fix: format!(
            "if one node is enough, keep to the network card's: --cores {}",
            groups.join(" or --cores ")
        ),
    })
}

pub(super) fn network(host: &Host, cores: &[usize]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for card in host.list("/sys/class/net", "") {
        let folder = format!("/sys/class/net/{card}");
        let is_up = host.read(&format!("{folder}/operstate")).is_some_and(|state| state == "up");
        if is_up && host.path(&format!("{folder}/device")).exists() {
            findings.extend(receive_queues(host, &card, cores));
            findings.extend(interrupts(host, &card, cores));
        }
    }
    findings
}

fn receive_queues(host: &Host, card: &str, cores: &[usize]) -> Option<Finding> {
    let folder = format!("/sys/class/net/{card}/queues");
    let mask = format!("{folder}/rx-0/rps_cpus");
    let steered = host.read(&mask).is_some_and(|mask| mask.contains(|c| c != '0' && c != ','));
    let several_cores = cores.iter().any(|core| *core != cores[0]);
    (host.list(&folder, "rx-").len() == 1 && !steered && several_cores).then(|| Finding {
        problem: format!("{card} has one receive queue, so one core handles all incoming packets."),
        fix: format!("ethtool -L {card} combined N; if it has no more, write a CPU mask to {mask}"),
    })
}

/// Interrupts on a shard's core are worth moving only when some core has no shard.
fn interrupts(host: &Host, card: &str, cores: &[usize]) -> Option<Finding> {
    let online = host.read_cores("/sys/devices/system/cpu/online");
    let spare = cores_where(&online, |core| !cores.contains(&core))?;
    // A virtio card's interrupts belong to the PCI device above it.
    let mut irqs = ["device", "device/.."]
        .map(|device| host.list(&format!("/sys/class/net/{card}/{device}/msi_irqs"), ""))
        .into_iter()
        .find(|irqs| !irqs.is_empty())?;
    irqs.retain(|irq| {
        let targets = host.read_cores(&format!("/proc/irq/{irq}/smp_affinity_list"));
        targets.iter().any(|core| cores.contains(core))
    });
    (!irqs.is_empty()).then(|| Finding {
        problem: format!("{card} may interrupt the shards, though cores {spare} have none."),
        fix: format!(
            "stop irqbalance, then: for irq in {}; do echo {spare} > \
             /proc/irq/$irq/smp_affinity_list; done",
            irqs.join(" ")
        ),
    })
}

/// The cores that pass `test`, as a list such as `0-3,6`, if there are any.
fn cores_where(cores: &[usize], test: impl Fn(usize) -> bool) -> Option<String> {
    let passed: BTreeSet<_> = cores.iter().copied().filter(|core| test(*core)).collect();
    (!passed.is_empty()).then(|| format_cores(&Vec::from_iter(passed)))
}
