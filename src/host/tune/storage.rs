//! The file system under the data folder.

use std::path::Path;

use super::{Finding, Host};

pub(super) fn file_system(host: &Host, data_dir: &Path) -> Option<Finding> {
    let mounts = host.read("/proc/self/mounts")?;
    let mounts = mounts.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, point, kind, options, ..] => Some((point.replace("\\040", " "), kind, options)),
        _ => None,
    });
    // Of several mounts on one point the last is on top, and `max_by_key` takes the last.
    let (point, kind, options) = mounts
        .filter(|(point, ..)| data_dir.starts_with(point))
        .max_by_key(|(point, ..)| point.len())?;
    let folder = data_dir.display();
    if let Some(option) = options.split(',').find(|name| ["nobarrier", "barrier=0"].contains(name))
    {
        return Some(Finding {
            problem: format!(
                "{folder} is mounted with {option}: a power cut can lose confirmed messages."
            ),
            fix: format!("mount -o remount,barrier {point}, and take {option} out of /etc/fstab"),
        });
    }
    let harm = match kind {
        "tmpfs" | "ramfs" => "a reboot loses every message, and paging out frees no memory",
        "overlay" => "the data goes when the container is removed",
        "btrfs" | "zfs" => "copy-on-write adds work to the sync that each confirm waits for",
        "nfs" | "nfs4" | "cifs" | "smb3" | "9p" | "virtiofs" | "ceph" => {
            "each confirm waits for another system, and is only as safe as its sync"
        }
        _ if kind.starts_with("fuse") => "a confirm is only as safe as that driver's sync",
        _ => return None,
    };
    Some(Finding {
        problem: format!("{folder} is on {kind}: {harm}."),
        fix: "point --data-dir at a local ext4 or XFS volume".into(),
    })
}
