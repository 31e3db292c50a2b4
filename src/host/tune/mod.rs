//! Reads `/proc` and `/sys` for what would slow the broker or put its data at risk, and changes
//! nothing. What a host does not expose gives no finding. `docs/tuning.md` has the reasoning.

mod hardware;
mod kernel;
mod storage;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};

#[derive(Debug, PartialEq, Eq)]
pub struct Finding {
    pub problem: String,
    pub fix: String,
}

/// Inspects the host under `root`, which is `/` except in tests, for a broker with a shard on each
/// of `cores`. `data_dir` is absolute, with its links resolved.
pub fn inspect(root: &Path, cores: &[usize], data_dir: &Path) -> Vec<Finding> {
    let host = Host(root);
    let mut findings = Vec::new();
    findings.extend(storage::file_system(&host, data_dir));
    findings.extend(kernel::limits(&host, cores.len()));
    findings.extend(kernel::sysctls(&host));
    findings.extend(kernel::clock(&host));
    findings.extend(hardware::governor(&host, cores));
    findings.extend(hardware::numa(&host, cores));
    findings.extend(hardware::network(&host, cores));
    findings
}

struct Host<'a>(&'a Path);

impl Host<'_> {
    fn path(&self, path: &str) -> PathBuf {
        self.0.join(path.trim_start_matches('/'))
    }

    fn read(&self, path: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.path(path)).ok()?).trim().to_owned())
    }

    fn read_cores(&self, path: &str) -> Vec<usize> {
        self.read(path).and_then(|list| crate::config::core_list(&list).ok()).unwrap_or_default()
    }

    /// The names in a folder that start with `prefix`, sorted.
    fn list(&self, folder: &str, prefix: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let mut names: Vec<_> = names.filter(|name| name.starts_with(prefix)).collect();
        names.sort();
        names
    }
}
