//! Opening a data folder: its lock, its definitions, and the recovery of its messages.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use super::ServerError;
use crate::auth::Seed;
use crate::catalog::{Reader, Snapshot};
use crate::config::Config;
use crate::services::CatalogService;
use crate::shard::Asker;
use crate::store::{self, Damage, FileName, Folder, Recovered, RecoveryError};

pub(super) const CATALOG_FILE: &str = "catalog.db";
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const QUEUES_NAMED: usize = 50;

pub(super) struct Opened {
    pub folder: Folder,
    pub catalog: CatalogService<Asker>,
    pub reader: Reader,
    /// One for each shard.
    pub recovered: Vec<Recovered>,
    /// The damage that a salvage went past, in lines.
    losses: String,
}

impl Opened {
    pub fn new(config: &Config, shard_count: usize, salvage: bool) -> Result<Self, ServerError> {
        let folder = Folder::open(&config.data_dir)?;
        let database = folder.path().join(CATALOG_FILE);
        let is_new = !may_exist(&database);
        // A new catalog would have no queues, and recovery would then drop every message.
        if is_new && has_data(folder.path()) {
            return Err(ServerError::NoCatalog(database));
        }
        let seed = (is_new && config.definitions.is_none()).then(|| seed(config)).transpose()?;
        let (catalog, reader) = CatalogService::start(&database, shard_count, seed)?;

        let snapshot = reader.enter();
        let unknown = RefCell::new(BTreeSet::new());
        let owner = |id| {
            if id >= catalog.next_queue_id() {
                unknown.borrow_mut().insert(id);
            }
            snapshot.queue(id).map(|queue| queue.shard)
        };
        let refusal = |error| match error {
            RecoveryError::Damaged(damage) => ServerError::Damaged(describe(&damage, &snapshot)),
            other => ServerError::Recovery(other),
        };
        let examined = store::examine(&folder, shard_count, owner, salvage, progress_log());
        let examined = examined.map_err(refusal)?;
        let mut losses = describe_unknown(unknown.take().len());
        if !losses.is_empty() && !salvage {
            return Err(ServerError::Damaged(losses));
        }
        let recovered = examined.install(&folder).map_err(refusal)?;
        losses.extend(recovered.iter().map(|shard| describe(shard.losses(), &snapshot)));
        if !salvage {
            announce(config, folder.path(), is_new, &snapshot);
        }
        drop(snapshot);
        Ok(Self { folder, catalog, reader, recovered, losses })
    }
}

/// What cannot be looked at counts as there, so that opening it reports the cause.
pub(super) fn may_exist(path: &Path) -> bool {
    path.try_exists().unwrap_or(true)
}

/// Whether a broker has run in this folder.
fn has_data(folder: &Path) -> bool {
    may_exist(&folder.join(CATALOG_FILE)) || may_exist(&folder.join(FileName::Manifest.to_string()))
}

/// Only `guest` is kept to loopback, so no other user may start with its password.
fn seed(config: &Config) -> Result<Seed, ServerError> {
    let (user, password) = (config.default_user.clone(), config.default_pass.expose().to_owned());
    let guest = Seed::default();
    if user != guest.user && password == guest.password {
        return Err(ServerError::Unprepared(format!(
            "the administrator {user:?} would have the password that everybody knows, guest\n\
             Give it its own in SHARDMQ_DEFAULT_PASS."
        )));
    }
    Ok(Seed { user, password, vhost: config.default_vhost.clone() })
}

fn announce(config: &Config, folder: &Path, is_new: bool, catalog: &Snapshot) {
    let path = folder.display();
    if is_new {
        tracing::info!(%path, "made a new data folder");
        return;
    }
    tracing::info!(%path, queues = catalog.queues().len(), "opened the data folder");
    let user = config.default_user.as_str();
    if user != Seed::default().user && catalog.user(user).is_none() {
        tracing::warn!(
            user,
            "default_user is made only in a new data folder; `shardmq reset-password` adds it"
        );
    }
}

fn progress_log() -> impl FnMut(u64, u64) {
    let mut reported = Instant::now();
    move |done_bytes, total_bytes| {
        if reported.elapsed() >= PROGRESS_INTERVAL {
            reported = Instant::now();
            let percent = done_bytes * 100 / total_bytes.max(1);
            tracing::info!(percent, total_bytes, "recovering messages");
        }
    }
}

/// A queue is committed before it can take a message, so the journals never know of one first.
fn describe_unknown(queues: usize) -> String {
    if queues == 0 {
        return String::new();
    }
    format!(
        "  {CATALOG_FILE}: it is older than the journal, or {CATALOG_FILE}-wal is lost or damaged\n    \
         queues that it has no record of, and whose messages cannot be kept: {queues}\n"
    )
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
    if !has_data(&config.data_dir) {
        return Err(ServerError::NoFolder(config.data_dir.clone()));
    }
    let Opened { losses, .. } = Opened::new(config, 1, true)?;
    if losses.is_empty() {
        return Ok("No damage was found.".into());
    }
    Ok(format!("These queues may have lost messages:\n{losses}All that was intact has been kept."))
}
