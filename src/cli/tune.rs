//! `shardmq tune`.

use std::fmt::Write;
use std::io;
use std::path::{self, Path, PathBuf};

use super::{Outcome, print};
use crate::config::Config;
use crate::host::Resources;
use crate::host::tune::{Finding, inspect};

pub(super) fn run(config: &Config) -> Outcome {
    let cores = Resources::resolve(config)?.cores;
    let findings = inspect(Path::new("/"), &cores, &resolve(&config.data_dir)?);
    let mut report = String::new();
    for Finding { problem, fix } in &findings {
        writeln!(report, "{problem}\n    Fix: {fix}\n")?;
    }
    let (count, shards) = (findings.len(), cores.len());
    print(format!("{report}{count} finding(s) for {shards} shard(s). Nothing was changed."))
}

/// Follows the links in as much of the path as exists.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = path::absolute(path)?;
    let resolved = path.ancestors().find_map(|known| {
        let rest = path.strip_prefix(known).ok()?;
        Some(known.canonicalize().ok()?.iter().chain(rest).collect())
    });
    Ok(resolved.unwrap_or(path))
}
