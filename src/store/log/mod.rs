//! An append-only log in segments, with one write in flight, or two under load. The journal and the
//! scratch log are both one of these, and differ in what they do when it needs room or fails.

mod batching;
mod segments;

use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::Duration;

pub(super) use self::batching::Entry;
use self::batching::{Gathered, NewBlock};
pub(super) use self::segments::{Kept, Segments};
use super::format::Position;
use super::format::commit::Frame;
use super::io::{Action, Content, FileName, Ops, Payload, Purpose};
use super::options::Options;
use super::page::{PageId, Run};
use super::segment::{Segment, SegmentId};

/// How long entries that nobody waits for are left to ride with a commit that somebody does.
const LINGER: Duration = Duration::from_millis(20);
const LINGERING_ENTRIES: usize = 16 << 10;

/// New pages of this share of a full commit are written while another commit is still in flight, so
/// that the disk does not stand idle while the next is laid out. Less is better left to grow.
const OVERLAP_FROM_SHARE: u32 = 16;

/// Whose log it is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Identity {
    pub generation: u64,
    pub shard: u16,
    pub salt: u64,
}

impl Identity {
    pub fn segment(self, number: u64) -> SegmentId {
        SegmentId { generation: self.generation, shard: self.shard, number }
    }
}

/// The segment that takes the next commit.
pub(super) struct Active {
    pub segment: Rc<Segment>,
    pub capacity: u32,
    pub written: u32,
    previous: Position,
}

struct Creating {
    id: SegmentId,
    capacity: u32,
    from: Option<FileName>,
    result: Option<io::Result<()>>,
}

struct Writing {
    entries: Vec<Entry>,
    blocks: Vec<NewBlock>,
    offset: u32,
    blocks_at: u32,
    len: u32,
    effort: u32,
    /// Whether its completion leaves every segment as alive as it was, and starts no checkpoint.
    /// Only then can the places that a later commit names be known beforehand.
    plain: bool,
    result: Option<io::Result<()>>,
}

pub(super) enum Step {
    /// Nothing to do until an entry, a completion or the deadline comes.
    Wait,
    /// Everything before this barrier is written.
    Reached(u64),
    /// The next commit needs a new segment of at least this size.
    NeedsSegment(u32),
}

/// A finished commit, whose pages have their new places. Until it is dropped, no segment that its
/// records name is dead.
pub(super) struct Written {
    pub entries: Vec<Entry>,
    pub at: Position,
    pub len: u32,
    pub effort: u32,
    /// A run can name the old place of a page that the same commit then moves.
    _vacated: Vec<Rc<Segment>>,
}

pub(super) enum Outcome {
    Created,
    Written(Written),
    NotCreated {
        error: io::Error,
        capacity: u32,
    },
    /// The segment is abandoned, and the entries are pending again.
    NotWritten(io::Error),
}

pub(super) struct Log {
    pub identity: Identity,
    pub segments: Segments,
    durable: bool,
    commit_bytes: u32,
    pending: VecDeque<Entry>,
    urgent: bool,
    linger_until: Option<Duration>,
    /// About the weight of the unwritten pages among `pending`, and the last that was counted.
    new_weight: (usize, Option<PageId>),
    creating: Option<Creating>,
    /// In log order, which is also the order of their outcomes.
    writing: VecDeque<Writing>,
    active: Option<Active>,
    retiring: bool,
    end: Position,
    last_number: u64,
}

impl Log {
    pub fn new(identity: Identity, durable: bool, end: Position, options: &Options) -> Self {
        Self {
            identity,
            segments: Segments::default(),
            durable,
            commit_bytes: options.commit_bytes,
            pending: VecDeque::new(),
            urgent: false,
            linger_until: None,
            new_weight: (0, None),
            creating: None,
            writing: VecDeque::new(),
            active: None,
            retiring: false,
            end,
            last_number: end.number,
        }
    }

    pub fn file(&self, id: SegmentId) -> FileName {
        if self.durable { FileName::Journal(id) } else { FileName::Scratch(id) }
    }

    pub fn active(&self) -> Option<&Active> {
        self.active.as_ref()
    }

    /// Where the last successful commit ends.
    pub fn end(&self) -> Position {
        self.end
    }

    pub fn newest_segment(&self) -> SegmentId {
        self.identity.segment(self.last_number)
    }

    pub fn pending_len(&self) -> usize {
        self.pending.len()
    }

    pub fn is_idle(&self) -> bool {
        !self.is_in_flight() && self.pending.is_empty()
    }

    fn is_in_flight(&self) -> bool {
        self.creating.is_some() || !self.writing.is_empty()
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.linger_until.filter(|_| !self.is_in_flight())
    }

    #[inline]
    pub fn push(&mut self, entry: Entry) {
        self.urgent |=
            !matches!(entry, Entry::Removed(..) | Entry::Deliveries(..) | Entry::Move(..));
        if let Entry::Run(_, Run { page, .. }) = &entry
            && !page.is_on_disk()
            && self.new_weight.1.replace(page.id()) != Some(page.id())
        {
            self.new_weight.0 += page.weight();
        }
        if !self.pending.back_mut().is_some_and(|last| last.absorb(&entry)) {
            self.pending.push_back(entry);
        }
    }

    /// Makes what is pending go out without lingering.
    pub fn hurry(&mut self) {
        self.urgent = true;
    }

    pub fn take_pending(&mut self) -> VecDeque<Entry> {
        (self.urgent, self.linger_until) = (false, None);
        std::mem::take(&mut self.pending)
    }

    /// Makes the next commit start a new segment.
    pub fn retire_active(&mut self) {
        self.retiring = true;
    }

    /// Starts the next commit, if one is due and fits.
    pub fn step(&mut self, now: Duration, ops: &mut Ops) -> Step {
        if self.is_in_flight() {
            self.overlap(ops);
            return Step::Wait;
        }
        if self.retiring {
            self.seal_active(ops);
        }
        if !self.pending.is_empty() && !self.urgent {
            let until = *self.linger_until.get_or_insert(now + LINGER);
            if now < until && self.pending.len() < LINGERING_ENTRIES {
                return Step::Wait;
            }
        }
        let room = self.active.as_ref().map_or(0, |active| active.capacity - active.written);
        let step = match batching::gather(&mut self.pending, room, self.commit_bytes) {
            Ok(gathered) => {
                self.write(gathered, ops);
                Step::Wait
            }
            Err(step) => step,
        };
        self.gathered();
        step
    }

    /// Starts a second commit behind the one in flight, if that is safe and worth it.
    fn overlap(&mut self, ops: &mut Ops) {
        let worthwhile = self.new_weight.0 >= (self.commit_bytes / OVERLAP_FROM_SHARE) as usize;
        if self.writing.len() != 1 || !worthwhile || self.retiring {
            return;
        }
        let (Some(active), ahead) = (&self.active, &mut self.writing[0]) else { return };
        if !ahead.plain || ahead.result.is_some() {
            return;
        }
        let room = active.capacity - (ahead.offset + ahead.len);
        loop {
            match batching::gather(&mut self.pending, room, self.commit_bytes) {
                Ok(gathered) => break self.write(gathered, ops),
                Err(Step::Reached(barrier)) => ahead.entries.push(Entry::Barrier(barrier)),
                Err(Step::Wait | Step::NeedsSegment(_)) => break,
            }
        }
        self.gathered();
    }

    fn gathered(&mut self) {
        (self.urgent, self.linger_until) = (!self.pending.is_empty(), None);
        if self.pending.is_empty() {
            self.new_weight = (0, None);
            self.pending.shrink_to(LINGERING_ENTRIES);
        }
    }

    fn write(&mut self, Gathered { draft, entries, blocks }: Gathered, ops: &mut Ops) {
        let active = self.active.as_ref().expect("a commit fits only in an active segment");
        let Active { written: synced, capacity, previous, .. } = *active;
        let offset = self.writing.back().map_or(synced, |ahead| ahead.offset + ahead.len);
        let frame = Frame { salt: self.identity.salt, offset, synced, capacity, previous };
        let effort = draft.effort();
        let commit = draft.seal(active.segment.id, frame);
        let (blocks_at, len) = (commit.header.blocks().start, commit.len());
        let data = Payload(Content::Commit(commit));
        ops.push(
            self.purpose(offset),
            self.file(active.segment.id),
            Action::Write { offset, data },
        );
        let special = |entry: &Entry| {
            matches!(entry, Entry::Move(..) | Entry::BeginCheckpoint | Entry::EndCheckpoint)
        };
        let plain = !entries.iter().any(special);
        self.writing.push_back(Writing {
            entries,
            blocks,
            offset,
            blocks_at,
            len,
            effort,
            plain,
            result: None,
        });
    }

    /// Starts a new segment, in a file that is new or was `from`. Only while nothing is in flight.
    pub fn create(&mut self, capacity: u32, from: Option<FileName>, ops: &mut Ops) {
        debug_assert!(!self.is_in_flight());
        self.last_number += 1;
        let id = self.newest_segment();
        let len = if self.durable { capacity } else { 0 };
        ops.push(self.purpose(0), self.file(id), Action::Create { len, from });
        self.creating = Some(Creating { id, capacity, from, result: None });
    }

    /// Notes how the operation at `offset` ended. Call [`next_outcome`](Self::next_outcome) next.
    pub fn complete(&mut self, offset: u32, result: io::Result<()>) {
        let writing = self.writing.iter_mut().find(|writing| writing.offset == offset);
        let slot = writing
            .map(|writing| &mut writing.result)
            .or(self.creating.as_mut().map(|c| &mut c.result));
        *slot.expect("a completion is for something in flight") = Some(result);
    }

    pub fn next_outcome(&mut self, ops: &mut Ops) -> Option<Outcome> {
        if let Some(Creating { id, capacity, from, result: Some(result) }) =
            self.creating.take_if(|c| c.result.is_some())
        {
            if let Err(error) = result {
                from.into_iter().chain([self.file(id)]).for_each(|file| ops.remove(file));
                return Some(Outcome::NotCreated { error, capacity });
            }
            self.seal_active(ops);
            let segment = Segment::new(id);
            self.active = Some(Active { segment, capacity, written: 0, previous: self.end });
            return Some(Outcome::Created);
        }
        if let Some(writing) =
            self.writing.pop_front_if(|writing| matches!(writing.result, Some(Ok(()))))
        {
            return Some(Outcome::Written(self.written(writing)));
        }
        if self.writing.iter().any(|writing| writing.result.is_none()) {
            return None;
        }
        let error = self.writing.front_mut()?.result.take()?.err()?;
        // What a failed sync left in the file is unknown, so nothing that follows it there counts.
        self.seal_active(ops);
        let entries = self.writing.drain(..).flat_map(|writing| writing.entries);
        entries.rev().for_each(|entry| self.pending.push_front(entry));
        self.urgent = true;
        Some(Outcome::NotWritten(error))
    }

    fn written(
        &mut self,
        Writing { entries, blocks, blocks_at, len, effort, .. }: Writing,
    ) -> Written {
        let active = self.active.as_mut().expect("a write has an active segment");
        let mut vacated = Vec::new();
        for block in blocks {
            vacated.extend(block.page.location().map(|(segment, _)| segment));
            block.page.settle(&active.segment, blocks_at + block.offset, block.len);
        }
        let at = Position { number: active.segment.id.number, offset: active.written };
        active.written += len;
        self.end = Position { offset: active.written, ..at };
        Written { entries, at, len, effort, _vacated: vacated }
    }

    fn seal_active(&mut self, ops: &mut Ops) {
        self.retiring = false;
        match self.active.take() {
            Some(Active { segment, written: 0, .. }) => ops.remove(self.file(segment.id)),
            Some(Active { segment, capacity, written, .. }) => {
                self.segments.insert(segment, if self.durable { capacity } else { written }, None);
            }
            None => {}
        }
    }

    fn purpose(&self, offset: u32) -> Purpose {
        if self.durable { Purpose::Journal { offset } } else { Purpose::Scratch { offset } }
    }
}
