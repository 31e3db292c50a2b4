//! Replays the journals of the last start into what each queue holds.

use std::collections::{BTreeMap, BTreeSet};

use ahash::AHashMap;

use super::scan::{Bounds, Scan, scan};
use super::{Damage, Reading, RecoveryError};
use crate::ids::{QueueId, lane_of};
use crate::store::format::Position;
use crate::store::format::manifest::Head;
use crate::store::format::record::{self, Record};
use crate::store::io::FileName;
use crate::store::page::Shape;
use crate::store::ranges::RangeMap;
use crate::store::segment::{Place, SegmentId};

#[derive(Clone, Copy, PartialEq)]
pub struct Source {
    pub place: Place,
    pub shape: Shape,
    /// The sequence number that the page's first message would have.
    pub origin: u64,
}

/// One shard's journal.
pub struct Stream {
    pub generation: u64,
    pub shard: u16,
    pub salt: Option<u64>,
    /// Without it, all the segments that are left are replayed.
    pub head: Option<Head>,
}

impl Stream {
    fn segment(&self, number: u64) -> SegmentId {
        SegmentId { generation: self.generation, shard: self.shard, number }
    }

    /// The segments that may be part of the replay, with their lengths.
    pub fn files(&self, files: &BTreeMap<FileName, u64>) -> BTreeMap<u64, u64> {
        let first = self.head.unwrap_or_default().start.number;
        let [first, last] = [first, u64::MAX].map(|number| FileName::Journal(self.segment(number)));
        let number = |(file, len): (&FileName, &u64)| match file {
            FileName::Journal(id) => Some((id.number, *len)),
            _ => None,
        };
        files.range(first..=last).filter_map(number).collect()
    }
}

#[derive(Default)]
pub struct Replay {
    pub runs: RangeMap<Source>,
    /// These may cover messages that no run has.
    pub deliveries: RangeMap<u32>,
    /// For each lane, and only from journals that were closed cleanly.
    pub delivered_below: AHashMap<(QueueId, u16), u64>,
    pub segments: BTreeSet<SegmentId>,
    /// The last segment of each journal, and where the journal ends in it.
    pub tails: Vec<(SegmentId, u32)>,
    pub with_damaged_pages: BTreeSet<SegmentId>,
}

impl Replay {
    pub fn add(
        &mut self,
        stream: &Stream,
        reading: &mut Reading<'_>,
        exists: &impl Fn(QueueId) -> bool,
    ) -> Result<(), RecoveryError> {
        let chain = read_chain(stream, reading)?;
        self.tails.extend(chain.first().map(|(id, scan)| (*id, scan.end)));
        let (mut queues, mut faults) = (BTreeSet::new(), Vec::new());
        let clean = stream.head.is_some_and(|head| head.clean);
        for (id, mut scan) in chain.into_iter().rev() {
            for commit in scan.commits {
                let result = record::read(&commit.bytes, id, commit.blocks_at, |queue, record| {
                    if queues.contains(&queue) || (exists(queue) && queues.insert(queue)) {
                        self.apply(queue, record, clean);
                    }
                });
                if result.is_none() {
                    scan.fault.get_or_insert_with(|| "a commit has malformed records".into());
                }
            }
            self.segments.insert(id);
            self.with_damaged_pages.extend(scan.has_damaged_pages.then_some(id));
            faults.extend(scan.fault.map(|problem| (FileName::Journal(id), problem)));
        }
        for (file, problem) in faults {
            reading.damage.push(Damage { file, problem, queues: queues.iter().copied().collect() });
        }
        Ok(())
    }

    fn apply(&mut self, queue: QueueId, record: Record, clean: bool) {
        match record {
            Record::Run { seqs, start, place, shape } => {
                let origin = seqs.start.wrapping_sub(start.into());
                self.runs.insert(queue, seqs, Source { place, shape, origin });
            }
            Record::Removed(seqs) => {
                self.runs.remove(queue, seqs.clone());
                self.deliveries.remove(queue, seqs);
            }
            Record::Deliveries { seqs, count } => self.deliveries.insert(queue, seqs, count),
            Record::Delivered { below } if clean => {
                self.delivered_below.insert((queue, lane_of(below)), below);
            }
            Record::Delivered { .. } => {}
        }
    }
}

/// Follows the links back from the newest segment that has a commit. A segment that no link names
/// was abandoned before anything in it was synced.
fn read_chain(
    stream: &Stream,
    reading: &mut Reading<'_>,
) -> Result<Vec<(SegmentId, Scan)>, RecoveryError> {
    let head = stream.head.unwrap_or_default();
    let files = stream.files(reading.files);
    // The next segment to try when there is no link to follow.
    let newest_below = |limit: u64| {
        let known = [head.start.number, head.synced.number].into_iter().filter(|n| *n < limit);
        files.range(..limit).next_back().map(|(number, _)| *number).into_iter().chain(known).max()
    };
    let mut chain = Vec::new();
    let (mut next, mut link) = (newest_below(u64::MAX), None::<Position>);
    while let Some(number) = next.filter(|number| *number >= head.start.number.max(1)) {
        let id = stream.segment(number);
        let within = |at: &Position| if at.number == number { at.offset } else { 0 };
        let start = within(&head.start);
        let synced = link.iter().chain([&head.synced]).map(within).fold(0, u32::max);
        let bounds = Bounds { start, synced, sealed: link.is_some(), salt: stream.salt };
        let scan = match files.get(&number) {
            Some(len) => scan(&reading.segment(id, *len)?, id, bounds),
            None if stream.head.is_none() => Scan::default(),
            None => Scan { fault: Some("it is missing".into()), ..Scan::default() },
        };
        link = scan.previous.filter(|previous| previous.number < number);
        next = link.map(|link| link.number).or_else(|| newest_below(number));
        if scan.previous.is_some() || scan.fault.is_some() {
            chain.push((id, scan));
        }
    }
    Ok(chain)
}
