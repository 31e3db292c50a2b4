//! Opening a data folder: its lock, its definitions, and the recovery of its messages.

use std::time::{Duration, Instant};

use super::ServerError;
use crate::auth::Seed;
use crate::catalog::{Reader, Snapshot};
use crate::config::Config;
use crate::services::CatalogService;
use crate::shard::Asker;
use crate::store::{self, Damage, Folder, Recovered, RecoveryError};

const CATALOG_FILE: &str = "catalog.db";
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const QUEUES_NAMED: usize = 50;

pub(super) struct Opened {
    pub folder: Folder,
    pub catalog: CatalogService<Asker>,
    pub reader: Reader,
    /// One for each shard.
    pub recovered: Vec<Recovered>,
}

impl Opened {
    pub fn new(config: &Config, shard_count: usize, salvage: bool) -> Result<Self, ServerError> {
        let folder = Folder::open(&config.data_dir)?;
        let seed = Seed {
            user: config.default_user.clone(),
            password: config.default_pass.expose().to_owned(),
            vhost: config.default_vhost.clone(),
        };
        let database = folder.path().join(CATALOG_FILE);
        let (catalog, reader) = CatalogService::start(&database, shard_count, seed)?;
        let recovered = recover(&folder, shard_count, &reader.enter(), salvage)?;
        Ok(Self { folder, catalog, reader, recovered })
    }
}

fn recover(
    folder: &Folder,
    shard_count: usize,
    catalog: &Snapshot,
    salvage: bool,
) -> Result<Vec<Recovered>, ServerError> {
    let mut reported = Instant::now();
    let progress = |done_bytes: u64, total_bytes: u64| {
        if reported.elapsed() >= PROGRESS_INTERVAL {
            reported = Instant::now();
            let percent = done_bytes * 100 / total_bytes.max(1);
            tracing::info!(percent, total_bytes, "recovering messages");
        }
    };
    let owner = |id| catalog.queue(id).map(|queue| queue.shard);
    store::recover(folder, shard_count, owner, salvage, progress).map_err(|error| match error {
        RecoveryError::Damaged(damage) => ServerError::Damaged(describe(&damage, catalog)),
        other => ServerError::Recovery(other),
    })
}

/// A line for each piece of damage, and one for each queue that it touches.
fn describe(damage: &[Damage], catalog: &Snapshot) -> String {
    let mut lines = String::new();
    for Damage { file, problem, queues } in damage {
        lines += &format!("  {file}: {problem}\n");
        let mut queues = queues.iter().filter_map(|id| catalog.queue(*id));
        for queue in queues.by_ref().take(QUEUES_NAMED) {
            lines += &format!("    queue {:?} in vhost {:?}\n", queue.name, queue.vhost);
        }
        if let more @ 1.. = queues.count() {
            lines += &format!("    and {more} more queues\n");
        }
    }
    lines
}

/// Checks every stored message, keeps those that are intact, and says what was lost.
pub fn salvage(config: &Config) -> Result<String, ServerError> {
    if !config.data_dir.is_dir() {
        return Err(ServerError::NoFolder(config.data_dir.clone()));
    }
    let Opened { reader, recovered, .. } = Opened::new(config, 1, true)?;
    let losses: Vec<_> = recovered.iter().flat_map(Recovered::losses).cloned().collect();
    if losses.is_empty() {
        return Ok("No damage was found.".into());
    }
    let lines = describe(&losses, &reader.enter());
    Ok(format!("These queues may have lost messages:\n{lines}All that was intact has been kept."))
}
