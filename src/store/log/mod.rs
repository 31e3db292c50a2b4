//! An append-only log in segments, with one write in flight. The journal and the scratch log are
//! both one of these, and differ in what they do when it needs room or fails.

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
use super::segment::{Segment, SegmentId};

/// How long entries that nobody waits for are left to ride with a commit that somebody does.
const LINGER: Duration = Duration::from_millis(20);
const LINGERING_ENTRIES: usize = 16 << 10;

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

enum State {
    Idle,
    Creating { id: SegmentId, capacity: u32, from: Option<FileName> },
    Writing { entries: Vec<Entry>, blocks: Vec<NewBlock>, blocks_at: u32, len: u32, effort: u32 },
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
    state: State,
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
            state: State::Idle,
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
        matches!(self.state, State::Idle) && self.pending.is_empty()
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.linger_until.filter(|_| matches!(self.state, State::Idle))
    }

    #[inline]
    pub fn push(&mut self, entry: Entry) {
        self.urgent |= !matches!(entry, Entry::Removed(..) | Entry::Move(..));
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
        if !matches!(self.state, State::Idle) {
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
        (self.urgent, self.linger_until) = (!self.pending.is_empty(), None);
        if self.pending.is_empty() {
            self.pending.shrink_to(LINGERING_ENTRIES);
        }
        step
    }

    fn write(&mut self, Gathered { draft, entries, blocks }: Gathered, ops: &mut Ops) {
        let active = self.active.as_ref().expect("a commit fits only in an active segment");
        let Active { written: offset, capacity, previous, .. } = *active;
        let frame = Frame { salt: self.identity.salt, offset, synced: offset, capacity, previous };
        let effort = draft.effort();
        let commit = draft.seal(active.segment.id, frame);
        let (blocks_at, len) = (commit.header.blocks().start, commit.len());
        let data = Payload(Content::Commit(commit));
        ops.push(self.purpose(), self.file(active.segment.id), Action::Write { offset, data });
        self.state = State::Writing { entries, blocks, blocks_at, len, effort };
    }

    /// Starts a new segment, in a file that is new or was `from`. Only while nothing is in flight.
    pub fn create(&mut self, capacity: u32, from: Option<FileName>, ops: &mut Ops) {
        debug_assert!(matches!(self.state, State::Idle));
        self.last_number += 1;
        let id = self.newest_segment();
        let len = if self.durable { capacity } else { 0 };
        ops.push(self.purpose(), self.file(id), Action::Create { len, from });
        self.state = State::Creating { id, capacity, from };
    }

    pub fn complete(&mut self, result: io::Result<()>, ops: &mut Ops) -> Outcome {
        match (std::mem::replace(&mut self.state, State::Idle), result) {
            (State::Idle, _) => unreachable!("a completion for a log with nothing in flight"),
            (State::Creating { id, capacity, .. }, Ok(())) => {
                self.seal_active(ops);
                let segment = Segment::new(id);
                self.active = Some(Active { segment, capacity, written: 0, previous: self.end });
                Outcome::Created
            }
            (State::Creating { id, capacity, from }, Err(error)) => {
                from.into_iter().chain([self.file(id)]).for_each(|file| ops.remove(file));
                Outcome::NotCreated { error, capacity }
            }
            (State::Writing { entries, blocks, blocks_at, len, effort }, Ok(())) => {
                let active = self.active.as_mut().expect("a write has an active segment");
                let mut vacated = Vec::new();
                for block in blocks {
                    vacated.extend(block.page.location().map(|(segment, _)| segment));
                    block.page.settle(&active.segment, blocks_at + block.offset, block.len);
                }
                let at = Position { number: active.segment.id.number, offset: active.written };
                active.written += len;
                self.end = Position { offset: active.written, ..at };
                Outcome::Written(Written { entries, at, len, effort, _vacated: vacated })
            }
            (State::Writing { entries, .. }, Err(error)) => {
                // What a failed sync left in the file is unknown, so nothing may follow it there.
                self.seal_active(ops);
                entries.into_iter().rev().for_each(|entry| self.pending.push_front(entry));
                self.urgent = true;
                Outcome::NotWritten(error)
            }
        }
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

    fn purpose(&self) -> Purpose {
        if self.durable { Purpose::Journal } else { Purpose::Scratch }
    }
}
