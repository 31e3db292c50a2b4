//! The memory limit that control groups put on this process.

use std::fs;
use std::path::Path;

/// The tightest limit on the process's group and its ancestors, in cgroup v1 or v2. `root` is `/`
/// except in tests.
///
/// A container may have only its own group mounted, under a path that names the host's
/// hierarchy. The folders on that path are then missing, and the walk ends at the right one.
pub(super) fn memory_limit(root: &Path) -> Option<u64> {
    let groups = fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, files): (_, &[_]) = match controllers {
            "" => ("sys/fs/cgroup", &["memory.max", "memory.high"]),
            "memory" => ("sys/fs/cgroup/memory", &["memory.limit_in_bytes"]),
            _ => return None,
        };
        Path::new(group.trim_start_matches('/'))
            .ancestors()
            .flat_map(|group| files.iter().map(move |file| group.join(file)))
            .filter_map(|file| fs::read_to_string(root.join(mount).join(file)).ok())
            .filter_map(|limit| limit.trim().parse::<u64>().ok())
            .min()
    };
    groups.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fake_root;

    #[test]
    fn the_tightest_ancestor_sets_the_limit() {
        let root = fake_root(&[
            ("proc/self/cgroup", "0::/pod/broker\n"),
            ("sys/fs/cgroup/pod/broker/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/broker/memory.high", "3000\n"),
            ("sys/fs/cgroup/pod/memory.max", "2000\n"),
        ]);
        assert_eq!(memory_limit(root.path()), Some(2000));
    }

    #[test]
    fn a_version_1_container_sees_its_group_at_the_mount() {
        let root = fake_root(&[
            ("proc/self/cgroup", "5:cpu:/docker/1\n4:memory:/docker/1\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"),
        ]);
        assert_eq!(memory_limit(root.path()), Some(1000));
    }

    #[test]
    fn an_unlimited_group_sets_no_limit() {
        let root =
            fake_root(&[("proc/self/cgroup", "0::/\n"), ("sys/fs/cgroup/memory.max", "max\n")]);
        assert_eq!(memory_limit(root.path()), None);
    }
}
