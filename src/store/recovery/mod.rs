//! Turns a data folder, however its broker stopped, into a starting state for any number of shards.

mod index;
mod install;
mod replay;
mod scan;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::{fmt, io};

use self::index::Index;
pub(super) use self::index::IndexedLane;
use self::replay::{Replay, Stream};
use super::folder::FileSystem;
use super::format::manifest::{Head, Manifest};
use super::format::{BLOCK_BYTES, block};
use super::io::FileName;
use super::log::Identity;
use super::segment::{Place, SegmentId};
use crate::ids::{QueueId, ShardId};
use crate::message::Batch;

/// How many queues a message about damage names.
const QUEUES_SHOWN: usize = 20;
const EIO: i32 = rustix::io::Errno::IO.raw_os_error();

/// What [`Store::open`](super::Store::open) needs for one shard.
#[derive(Debug)]
pub struct Recovered {
    pub(super) identity: Identity,
    pub(super) head: Head,
    pub(super) index: Index,
    /// Each segment's size, and a share in it: the shard that drops the last one deletes it.
    pub(super) files: Vec<(SegmentId, u32, Arc<()>)>,
    losses: Vec<Damage>,
}

impl Recovered {
    /// The damage that a salvage went past. The first shard has that of the whole folder.
    pub fn losses(&self) -> &[Damage] {
        &self.losses
    }
}

#[derive(Clone, Debug)]
pub struct Damage {
    pub file: FileName,
    pub problem: String,
    /// The queues with messages in a damaged page. For damaged records, every queue that the rest
    /// of that journal names.
    pub queues: Vec<QueueId>,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.file, self.problem)?;
        let ids: Vec<_> =
            self.queues.iter().take(QUEUES_SHOWN).map(|id| id.0.to_string()).collect();
        match self.queues.len() - ids.len() {
            _ if ids.is_empty() => Ok(()),
            0 => write!(f, " (queue ids {})", ids.join(", ")),
            more => write!(f, " (queue ids {} and {more} more)", ids.join(", ")),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    /// Nothing in the folder has been changed.
    #[error("the data folder is damaged: {}", describe(.0))]
    Damaged(Vec<Damage>),
    #[error("recovery failed on {subject}: {source}")]
    Io { subject: String, source: io::Error },
}

fn describe(damage: &[Damage]) -> String {
    damage.iter().map(Damage::to_string).collect::<Vec<_>>().join("; ")
}

fn failed(subject: impl fmt::Display) -> impl FnOnce(io::Error) -> RecoveryError {
    move |source| RecoveryError::Io { subject: subject.to_string(), source }
}

/// Reads the folder and leaves it ready for `shard_count` shards, whose states it returns in order.
///
/// `owner` gives the shard of each queue that still exists. Damage is an error, unless `salvage`
/// asks to check every page and go on without what is lost. `progress` is told the bytes read and
/// their total, which can grow.
pub fn recover(
    folder: &impl FileSystem,
    shard_count: usize,
    owner: impl Fn(QueueId) -> Option<ShardId>,
    salvage: bool,
    progress: impl FnMut(u64, u64),
) -> Result<Vec<Recovered>, RecoveryError> {
    examine(folder, shard_count, owner, salvage, progress)?.install(folder)
}

/// A folder that has been read, and not yet changed.
pub struct Examined {
    files: BTreeMap<FileName, u64>,
    replay: Replay,
    generation: u64,
    indexes: Vec<Index>,
    damage: Vec<Damage>,
}

impl Examined {
    /// The second half of [`recover`], which drops the messages of queues that have no owner.
    pub fn install(self, folder: &impl FileSystem) -> Result<Vec<Recovered>, RecoveryError> {
        let Self { files, replay, generation, indexes, damage } = self;
        let mut shards = install::install(folder, files, &replay, generation, indexes)?;
        if let Some(first) = shards.first_mut() {
            first.losses = damage;
        }
        Ok(shards)
    }
}

/// The first half of [`recover`]. It asks `owner` about every queue that the journals name.
pub fn examine(
    folder: &impl FileSystem,
    shard_count: usize,
    owner: impl Fn(QueueId) -> Option<ShardId>,
    salvage: bool,
    mut progress: impl FnMut(u64, u64),
) -> Result<Examined, RecoveryError> {
    let files: BTreeMap<_, _> =
        folder.list().map_err(failed("the data folder"))?.into_iter().collect();
    let mut reading = Reading {
        folder,
        files: &files,
        salvage,
        progress: &mut progress,
        done_bytes: 0,
        total_bytes: 0,
        damage: Vec::new(),
    };
    let streams = reading.streams()?;
    reading.total_bytes =
        streams.iter().flat_map(|stream| stream.files(&files).into_values()).sum();
    let mut replay = Replay::default();
    for stream in &streams {
        replay.add(stream, &mut reading, &|queue| owner(queue).is_some())?;
    }
    let indexes = index::build(&replay, &mut reading, shard_count, &owner)?;
    reading.advance(reading.total_bytes - reading.done_bytes);
    let damage = reading.damage;
    if !damage.is_empty() && !salvage {
        return Err(RecoveryError::Damaged(damage));
    }

    let generations = journals(&files).map(|id| id.generation);
    let last = generations.chain(streams.iter().map(|stream| stream.generation)).max();
    Ok(Examined { files, replay, generation: last.unwrap_or(0) + 1, indexes, damage })
}

fn journals(files: &BTreeMap<FileName, u64>) -> impl Iterator<Item = SegmentId> {
    files.keys().filter_map(|file| match file {
        FileName::Journal(id) => Some(*id),
        _ => None,
    })
}

/// The half of recovery that changes nothing.
struct Reading<'a> {
    folder: &'a dyn FileSystem,
    files: &'a BTreeMap<FileName, u64>,
    salvage: bool,
    progress: &'a mut dyn FnMut(u64, u64),
    done_bytes: u64,
    total_bytes: u64,
    damage: Vec<Damage>,
}

impl Reading<'_> {
    /// The journals that the manifest names or, if it is lost, the newest ones.
    fn streams(&mut self) -> Result<Vec<Stream>, RecoveryError> {
        let file = FileName::Manifest;
        let bytes = self.files.get(&file).map(|len| self.read(file, 0, *len)).transpose()?;
        let streams: Vec<_> = match bytes.as_deref().and_then(Manifest::decode) {
            Some(Manifest { generation, salt, heads }) => {
                let stream = |(shard, head)| Stream { generation, shard, salt: Some(salt), head };
                (0..).zip(heads).map(stream).collect()
            }
            None => {
                let generation = journals(self.files).map(|id| id.generation).max().unwrap_or(0);
                let newest = journals(self.files).filter(|id| id.generation == generation);
                let shards: BTreeSet<_> = newest.map(|id| id.shard).collect();
                let stream = |shard| Stream { generation, shard, salt: None, head: None };
                shards.into_iter().map(stream).collect()
            }
        };
        if streams.iter().any(|stream| stream.head.is_none()) {
            let state = if bytes.is_some() { "damaged" } else { "missing" };
            let problem = format!("it is {state}, so acknowledged messages may come back");
            self.damage.push(Damage { file, problem, queues: Vec::new() });
        }
        Ok(streams)
    }

    fn segment(&mut self, id: SegmentId, len: u64) -> Result<Vec<u8>, RecoveryError> {
        self.advance(len);
        self.read(FileName::Journal(id), 0, len)
    }

    /// All the messages in a page's block, if it is intact.
    fn page(&mut self, place: Place) -> Result<Option<Batch>, RecoveryError> {
        let len = place.len.into();
        self.advance(len);
        let bytes = self.read(FileName::Journal(place.segment), place.offset.into(), len)?;
        Ok(block::decode(&bytes.into(), place, 0))
    }

    /// In a salvage, blocks that the disk cannot read are zeros, which the checksums then reject.
    fn read(&self, file: FileName, offset: u64, len: u64) -> Result<Vec<u8>, RecoveryError> {
        match self.folder.read(file, offset, len as usize) {
            Err(error) if self.salvage && error.raw_os_error() == Some(EIO) => {
                let blocks = (0..len).step_by(BLOCK_BYTES as usize).flat_map(|at| {
                    let len = (len - at).min(BLOCK_BYTES.into()) as usize;
                    self.folder.read(file, offset + at, len).unwrap_or_else(|_| vec![0; len])
                });
                Ok(blocks.collect())
            }
            result => result.map_err(failed(file)),
        }
    }

    fn advance(&mut self, bytes: u64) {
        self.done_bytes += bytes;
        (self.progress)(self.done_bytes, self.total_bytes);
    }
}
