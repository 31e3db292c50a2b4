//! Starts a new generation: a base checkpoint for each shard, then the manifest that names them.
//!
//! Until the manifest is renamed the old generation is whole, and after that the new one is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::index::Index;
use super::replay::Replay;
use super::{Recovered, RecoveryError, failed};
use crate::store::folder::FileSystem;
use crate::store::format::Position;
use crate::store::format::commit::{Draft, Frame};
use crate::store::format::manifest::{Head, Manifest};
use crate::store::format::record::Location;
use crate::store::io::FileName;
use crate::store::log::Identity;

const BASE_NUMBER: u64 = 1;
const COMMIT_EFFORT: u32 = 1 << 20;

pub fn install(
    folder: &dyn FileSystem,
    mut files: BTreeMap<FileName, u64>,
    replay: &Replay,
    generation: u64,
    indexes: Vec<Index>,
) -> Result<Vec<Recovered>, RecoveryError> {
    let places = indexes.iter().flat_map(|index| &index.pages);
    let live: BTreeSet<_> = places.map(|(place, _)| place.segment).collect();
    make_room(folder, &mut files, replay, |file| match file {
        FileName::Journal(id) => live.contains(&id) || replay.segments.contains(&id),
        other => other == FileName::Manifest,
    })?;

    let salt = getrandom::u64().map_err(|error| RecoveryError::Io {
        subject: "the source of random numbers".into(),
        source: std::io::Error::other(error.to_string()),
    })?;
    let mut shares = BTreeMap::new();
    let mut shards = Vec::new();
    for (shard, index) in (0..).zip(indexes) {
        let identity = Identity { generation, shard, salt };
        let mut head = Head::default();
        let mut segments: BTreeSet<_> =
            index.pages.iter().map(|(place, _)| place.segment).collect();
        if !index.queues.is_empty() {
            let (id, base) = (identity.segment(BASE_NUMBER), base(identity, &index));
            write_synced(folder, FileName::Journal(id), &base)?;
            head.start = Position { number: BASE_NUMBER, offset: 0 };
            head.synced = Position { number: BASE_NUMBER, offset: base.len() as u32 };
            files.insert(FileName::Journal(id), base.len() as u64);
            segments.insert(id);
        }
        let files = segments.into_iter().map(|id| {
            let share: &Arc<()> = shares.entry(id).or_default();
            (id, files[&FileName::Journal(id)] as u32, share.clone())
        });
        shards.push(Recovered {
            identity,
            head,
            index,
            files: files.collect(),
            losses: Vec::new(),
        });
    }

    let heads: Vec<_> = shards.iter().map(|shard| shard.head).collect();
    write_synced(folder, FileName::NewManifest, &Manifest::encode(generation, salt, &heads))?;
    if !shares.is_empty() {
        sync_folder(folder)?;
    }
    folder.rename(FileName::NewManifest, FileName::Manifest).map_err(failed(FileName::Manifest))?;
    sync_folder(folder)?;
    remove_unless(folder, &mut files, |file| match file {
        FileName::Journal(id) => shares.contains_key(&id),
        _ => true,
    })?;
    Ok(shards)
}

/// Frees what the old generation does not need, so that a broker can start on a full disk.
fn make_room(
    folder: &dyn FileSystem,
    files: &mut BTreeMap<FileName, u64>,
    replay: &Replay,
    is_needed: impl Fn(FileName) -> bool,
) -> Result<(), RecoveryError> {
    if files.is_empty() {
        return Ok(());
    }
    // After a kill, what was just read may not be on the disk yet, and it is about to be relied on.
    let tails = replay.tails.iter().map(|(id, _)| FileName::Journal(*id));
    for file in tails.chain([FileName::Manifest]).filter(|file| files.contains_key(file)) {
        folder.sync(file).map_err(failed(file))?;
    }
    sync_folder(folder)?;
    remove_unless(folder, files, is_needed)?;
    for &(id, end) in &replay.tails {
        let (file, end) = (FileName::Journal(id), u64::from(end));
        if let Some(len) = files.get_mut(&file).filter(|len| **len > end)
            && folder.discard(file, end, *len - end).is_ok()
        {
            *len = end;
        }
    }
    Ok(())
}

fn base(identity: Identity, index: &Index) -> Vec<u8> {
    let mut drafts = Vec::new();
    for queue in &index.queues {
        for lane in &queue.lanes {
            for run in &lane.runs {
                let (place, shape) = index.pages[run.page];
                let (messages, page) = (run.start..run.start + run.count, Location::Earlier(place));
                with_room(&mut drafts).records.run(queue.id, run.seq, messages, (page, shape));
            }
            for (seqs, count) in &lane.deliveries {
                with_room(&mut drafts).records.deliveries(queue.id, seqs, *count);
            }
        }
    }
    let capacity = drafts.iter().map(Draft::len).sum();
    let (mut bytes, mut offset) = (vec![0; capacity as usize], 0);
    for draft in drafts {
        let previous = Position::default();
        let frame = Frame { salt: identity.salt, offset, synced: 0, capacity, previous };
        let commit = draft.seal(identity.segment(BASE_NUMBER), frame);
        commit.fill(&mut bytes[offset as usize..][..commit.len() as usize]);
        offset += commit.len();
    }
    bytes
}

fn with_room(drafts: &mut Vec<Draft>) -> &mut Draft {
    if drafts.last().is_none_or(|draft| draft.effort() >= COMMIT_EFFORT) {
        drafts.push(Draft::default());
    }
    drafts.last_mut().expect("there is one")
}

fn write_synced(
    folder: &dyn FileSystem,
    file: FileName,
    bytes: &[u8],
) -> Result<(), RecoveryError> {
    folder.write(file, bytes).and_then(|()| folder.sync(file)).map_err(failed(file))
}

fn sync_folder(folder: &dyn FileSystem) -> Result<(), RecoveryError> {
    folder.sync_folder().map_err(failed("the data folder"))
}

fn remove_unless(
    folder: &dyn FileSystem,
    files: &mut BTreeMap<FileName, u64>,
    is_needed: impl Fn(FileName) -> bool,
) -> Result<(), RecoveryError> {
    for &file in files.keys().filter(|file| !is_needed(**file)) {
        folder.remove(file).map_err(failed(file))?;
    }
    files.retain(|file, _| is_needed(*file));
    Ok(())
}
