//! Checks and measures the pages that the replay left alive, and deals the runs out to the shards.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ahash::AHashMap;

use super::replay::Replay;
use super::{Damage, Reading, RecoveryError};
use crate::ids::{QueueId, ShardId, lane_of};
use crate::message::Batch;
use crate::store::io::FileName;
use crate::store::page::Shape;
use crate::store::segment::Place;

/// What one shard starts with.
#[derive(Debug, Default)]
pub struct Index {
    pub pages: Vec<(Place, Shape)>,
    pub queues: Vec<IndexedQueue>,
}

#[derive(Debug)]
pub struct IndexedQueue {
    pub id: QueueId,
    pub lanes: Vec<IndexedLane>,
}

#[derive(Debug)]
pub struct IndexedLane {
    pub runs: Vec<IndexedRun>,
    pub body_bytes: u64,
    pub delivered_below: u64,
    pub deliveries: Vec<(Range<u64>, u32)>,
}

#[derive(Debug)]
pub struct IndexedRun {
    /// A position in [`Index::pages`].
    pub page: usize,
    pub start: u32,
    pub count: u32,
    pub seq: u64,
}

struct Piece {
    queue: QueueId,
    seq: u64,
    place: Place,
    shape: Shape,
    /// Empty once the piece is lost, or has turned out to be all transient.
    messages: Range<u32>,
    body_bytes: u64,
}

pub fn build(
    replay: &Replay,
    reading: &mut Reading<'_>,
    shard_count: usize,
    owner: &impl Fn(QueueId) -> Option<ShardId>,
) -> Result<Vec<Index>, RecoveryError> {
    let mut pieces = pieces(replay);
    pieces.sort_unstable_by_key(|piece| piece.place);
    check_pages(&mut pieces, replay, reading)?;
    pieces.retain(|piece| !piece.messages.is_empty());
    pieces.sort_unstable_by_key(|piece| (piece.queue, piece.seq));

    let mut shards: Vec<(Index, AHashMap<Place, usize>)> = Vec::new();
    shards.resize_with(shard_count, Default::default);
    for pieces in pieces.chunk_by(|a, b| a.queue == b.queue) {
        let id = pieces[0].queue;
        let Some(shard) = owner(id) else { continue };
        let (index, positions) = &mut shards[shard.index()];
        let mut position = |piece: &Piece| {
            *positions.entry(piece.place).or_insert_with(|| {
                index.pages.push((piece.place, piece.shape));
                index.pages.len() - 1
            })
        };
        let lanes = pieces.chunk_by(|a, b| lane_of(a.seq) == lane_of(b.seq));
        let lanes = lanes.map(|pieces| lane(pieces, replay, &mut position)).collect();
        index.queues.push(IndexedQueue { id, lanes });
    }
    Ok(shards.into_iter().map(|(index, _)| index).collect())
}

/// `pieces` are all that one lane holds, in order. `position` finds a page in the shard's index.
fn lane(
    pieces: &[Piece],
    replay: &Replay,
    mut position: impl FnMut(&Piece) -> usize,
) -> IndexedLane {
    let queue = pieces[0].queue;
    let (mut runs, mut deliveries, mut end) = (Vec::with_capacity(pieces.len()), Vec::new(), 0);
    for piece in pieces {
        let (seq, start, count) = (piece.seq, piece.messages.start, piece.messages.len() as u32);
        runs.push(IndexedRun { page: position(piece), start, count, seq });
        end = seq + u64::from(count);
        let counts = replay.deliveries.within(queue, seq..end).filter(|(_, count)| **count > 0);
        deliveries.extend(counts.map(|(seqs, count)| (seqs, *count)));
    }
    let mark = replay.delivered_below.get(&(queue, lane_of(pieces[0].seq)));
    let delivered_below = mark.map_or(end, |below| end.min(*below));
    let body_bytes = pieces.iter().map(|piece| piece.body_bytes).sum();
    IndexedLane { runs, body_bytes, delivered_below, deliveries }
}

/// The runs. One that is about to close up over transient messages is first cut where delivery
/// stopped, so that no message moves across that mark.
fn pieces(replay: &Replay) -> Vec<Piece> {
    let mut pieces = Vec::with_capacity(replay.runs.len());
    for (queue, seqs, source) in replay.runs.iter() {
        let (place, shape) = (source.place, source.shape);
        let mark = replay.delivered_below.get(&(queue, lane_of(seqs.start)));
        let mark = mark.filter(|_| shape.has_transient);
        let cut = mark.map_or(seqs.end, |mark| seqs.end.min(*mark).max(seqs.start));
        for seqs in [seqs.start..cut, cut..seqs.end].into_iter().filter(|seqs| !seqs.is_empty()) {
            let index = |seq: u64| seq.wrapping_sub(source.origin) as u32;
            let (messages, body_bytes) =
                (index(seqs.start)..index(seqs.end), shape.body_bytes.into());
            pieces.push(Piece { queue, seq: seqs.start, place, shape, messages, body_bytes });
        }
    }
    pieces
}

#[derive(Default)]
struct Loss {
    problem: String,
    messages: usize,
    queues: BTreeSet<QueueId>,
}

/// `pieces` are in order of place.
fn check_pages(
    pieces: &mut [Piece],
    replay: &Replay,
    reading: &mut Reading<'_>,
) -> Result<(), RecoveryError> {
    let salvage = reading.salvage;
    let must_read = |page: &[Piece]| {
        let inexact =
            |piece: &Piece| piece.shape.has_transient || piece.messages != (0..piece.shape.len);
        salvage
            || replay.with_damaged_pages.contains(&page[0].place.segment)
            || page.iter().any(|piece| inexact(piece) || piece.shape != page[0].shape)
    };
    let same_page = |a: &Piece, b: &Piece| a.place == b.place;
    let to_read = pieces.chunk_by(same_page).filter(|page| must_read(page));
    reading.total_bytes += to_read.map(|page| u64::from(page[0].place.len)).sum::<u64>();

    let mut losses = BTreeMap::<FileName, Loss>::new();
    for page in pieces.chunk_by_mut(same_page) {
        let place = page[0].place;
        let file = FileName::Journal(place.segment);
        let problem = match reading.files.get(&file) {
            None => "it is missing".into(),
            Some(len) if *len < u64::from(place.offset) + u64::from(place.len) => {
                format!("it is cut short at {len} bytes")
            }
            Some(_) if !must_read(page) => continue,
            Some(_) => match reading.page(place)?.and_then(|batch| measure(page, &batch)) {
                Some(()) => continue,
                None => format!("the page at offset {} is damaged", place.offset),
            },
        };
        let loss = losses.entry(file).or_insert_with(|| Loss { problem, ..Loss::default() });
        for piece in page {
            loss.messages += std::mem::take(&mut piece.messages).len();
            loss.queues.insert(piece.queue);
        }
    }
    for id in &replay.with_damaged_pages {
        let file = FileName::Journal(*id);
        if !losses.contains_key(&file) {
            tracing::warn!(%file, "messages that no queue holds any more are damaged");
        }
    }
    reading.damage.extend(losses.into_iter().map(|(file, loss)| {
        let problem = format!("{}, and {} queued messages are lost", loss.problem, loss.messages);
        Damage { file, problem, queues: loss.queues.into_iter().collect() }
    }));
    Ok(())
}

/// Makes the pieces of one block refer to its persistent messages alone. The block stays as it
/// is: a page whose shape has no transient messages is read without them.
fn measure(pieces: &mut [Piece], block: &Batch) -> Option<()> {
    let mut shape = Shape { date_ms: pieces[0].shape.date_ms, ..Shape::default() };
    // For each index in the block, then in the page without them, the totals before it.
    let (mut kept_before, mut body_before) = (vec![0], vec![0]);
    for message in block.messages(0..block.len()) {
        if message.persistent {
            shape.len += 1;
            shape.weight += message.weight() as u32;
            shape.body_bytes += message.body.len() as u32;
            shape.may_expire |= message.may_expire();
            body_before.push(shape.body_bytes);
        }
        kept_before.push(shape.len);
    }
    for piece in pieces {
        if piece.shape.has_transient {
            let kept = |index: u32| kept_before.get(index as usize).copied();
            piece.messages = kept(piece.messages.start)?..kept(piece.messages.end)?;
        }
        let body = |index: u32| body_before.get(index as usize).copied();
        piece.body_bytes = (body(piece.messages.end)? - body(piece.messages.start)?).into();
        piece.shape = shape;
    }
    Some(())
}
