use super::*;
use crate::host::fake_root;

/// Two nodes of two cores, set up for shards on cores 0 and 1.
const TUNED: &[(&str, &str)] = &[
    ("proc/self/mounts", "overlay / overlay rw 0 0\n/dev/b /srv/my\\040disk xfs rw 0 0\n"),
    (
        "proc/self/limits",
        "Max open files  1024  524288  files\nMax locked memory  65536  unlimited  bytes\n",
    ),
    ("proc/sys/net/ipv4/tcp_rmem", "4096\t131072\t67108864\n"),
    ("proc/irq/40/smp_affinity_list", "2\n"),
    ("proc/irq/41/smp_affinity_list", "3\n"),
    ("sys/devices/system/clocksource/clocksource0/current_clocksource", "tsc\n"),
    ("sys/devices/system/clocksource/clocksource0/available_clocksource", "tsc hpet \n"),
    ("sys/devices/system/cpu/online", "0-3\n"),
    ("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", "performance\n"),
    ("sys/devices/system/cpu/cpu3/cpufreq/scaling_governor", "powersave\n"),
    ("sys/devices/system/node/node0/cpulist", "0-1\n"),
    ("sys/devices/system/node/node1/cpulist", "2-3\n"),
    ("sys/class/net/lo/operstate", "up\n"),
    ("sys/class/net/lo/queues/rx-0/rps_cpus", "0\n"),
    ("sys/class/net/eth0/operstate", "up\n"),
    ("sys/class/net/eth0/queues/rx-0/rps_cpus", "00000000,0000000c\n"),
    ("sys/class/net/eth0/device/msi_irqs/40", "msix\n"),
    ("sys/class/net/eth0/device/msi_irqs/41", "msix\n"),
];

fn findings(changes: &[(&str, &str)], cores: &[usize]) -> Vec<String> {
    let root = fake_root(&[TUNED, changes].concat());
    let findings = inspect(root.path(), cores, Path::new("/srv/my disk/data"));
    findings.iter().map(|finding| format!("{} {}", finding.problem, finding.fix)).collect()
}

#[test]
fn a_tuned_host_and_one_that_shows_nothing_have_no_findings() {
    assert_eq!(findings(&[], &[0, 1]), [""; 0]);
    assert_eq!(inspect(fake_root(&[]).path(), &[0], Path::new("/data")), []);
}

#[test]
fn each_fault_gives_one_finding() {
    for (path, text, expected) in [
        ("proc/self/mounts", "o / overlay rw 0 0\nb /srv/my xfs rw 0 0", "is on overlay"),
        ("proc/self/mounts", "b /srv xfs rw 0 0\nt /srv tmpfs rw 0 0", "is on tmpfs"),
        ("proc/self/mounts", "b /srv ext4 rw,nobarrier 0 0", "remount,barrier /srv"),
        ("proc/self/limits", "Max open files  1024  4096  files", "limit is 4096"),
        ("proc/self/limits", "Max locked memory  65536  65536  bytes", "have 512.0 KiB"),
        ("proc/sys/kernel/io_uring_disabled", "2\n", "-w kernel.io_uring_disabled='0'"),
        ("proc/sys/net/ipv4/tcp_rmem", "4096\t131072\t6291456\n", "is 4096 131072 6291456"),
        ("proc/irq/41/smp_affinity_list", "0-3\n", "for irq in 41; do echo 2-3 >"),
        ("sys/devices/system/clocksource/clocksource0/current_clocksource", "hpet\n", "echo tsc"),
        ("sys/devices/system/cpu/cpu1/cpufreq/scaling_governor", "ondemand\n", "cpupower -c 1 "),
        ("sys/class/net/eth0/queues/rx-0/rps_cpus", "00000000,00000000\n", "ethtool -L eth0"),
    ] {
        let found = findings(&[(path, text)], &[0, 1]);
        assert!(matches!(&found[..], [only] if only.contains(expected)), "{path}: {found:?}");
    }
}

#[test]
fn shards_on_every_core_span_the_nodes_and_leave_interrupts_nowhere_to_go() {
    let governor = ("sys/devices/system/cpu/cpu3/cpufreq/scaling_governor", "performance");
    let found = findings(&[governor], &[0, 1, 2, 3, 0]);
    assert!(matches!(&found[..], [only] if only.ends_with("--cores 0-1 or --cores 2-3")));
}

#[test]
fn the_sysctl_file_sets_what_is_checked_to_values_that_pass() {
    let file = include_str!("../../../tuning/sysctl.conf");
    let set: Vec<_> = file
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.trim_start_matches('-').split_once(" = "))
        .collect();
    assert_eq!(set, Vec::from_iter(kernel::SYSCTLS.iter().map(|row| (row.key, row.value))));
    for (key, value) in set {
        let path = format!("proc/sys/{}", key.replace('.', "/"));
        assert_eq!(findings(&[(&path, value)], &[0, 1]), [""; 0]);
    }
}
