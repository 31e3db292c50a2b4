//! The synced log of durable pages and of what queues hold: barriers, checkpoints, the size and
//! reuse of its segments, and carrying on when the disk fails or is full.

mod checkpoint;
mod head;
mod parked;
mod space;
mod spares;
mod trouble;

use std::io;
use std::rc::Rc;
use std::time::Duration;

use self::checkpoint::{Checkpoints, Recording};
use self::head::HeadWriter;
use self::space::Usage;
use self::spares::Spares;
use self::trouble::Trouble;
use super::backoff::Backoff;
use super::format::manifest::Head;
use super::io::Ops;
use super::log::{Entry, Identity, Log, Outcome, Segments, Step, Written};
use super::options::Options;
use super::page::{Page, Resident};
use super::reader::Reader;
use super::relocation::Relocation;
use super::shard_store::RecoveredQueue;

/// Everything recorded before some moment. Later ones are greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Barrier(u64);

pub(super) struct Journal {
    log: Log,
    head: HeadWriter,
    checkpoints: Checkpoints,
    relocation: Relocation,
    spares: Spares,
    usage: Usage,
    trouble: Option<Trouble>,
    backoff: Backoff,
    last_barrier: u64,
    last_answered: u64,
    /// Barriers, and whether each is safe, for the store to pass on.
    pub answers: Vec<(Barrier, bool)>,
    closing: bool,
    /// A failing disk gets one more chance once the journal is closing.
    last_probe_made: bool,
    options: Options,
}

impl Journal {
    /// Continues a journal whose base checkpoint holds these queues.
    pub fn new(
        identity: Identity,
        head: Head,
        segments: Segments,
        queues: &[RecoveredQueue],
        options: Options,
        ops: &mut Ops,
    ) -> Self {
        let mut journal = Self {
            log: Log::new(identity, true, head.synced, &options),
            head: HeadWriter::new(identity.shard, head),
            checkpoints: Checkpoints::default(),
            relocation: Relocation::default(),
            spares: Spares::new(identity, options.min_segment_bytes),
            usage: Usage::new(segments.live_bytes()),
            trouble: None,
            backoff: Backoff::default(),
            last_barrier: 0,
            last_answered: 0,
            answers: Vec::new(),
            closing: false,
            last_probe_made: false,
            options,
        };
        journal.log.segments = segments;
        for queue in queues {
            for lane in &queue.lanes {
                lane.runs.iter().for_each(|run| journal.checkpoints.run_synced(queue.id, run));
                journal.checkpoints.deliveries_synced(lane.deliveries.len());
            }
        }
        journal.checkpoints.count_as_index();
        journal.fit_reserve(ops);
        journal
    }

    #[inline]
    pub fn push(&mut self, entry: Entry) {
        match &mut self.trouble {
            None => self.log.push(entry),
            Some(trouble) => trouble.parked.add(entry),
        }
    }

    pub fn barrier(&mut self) -> Barrier {
        let logged = self.trouble.is_none() || self.log_all_that_is_parked();
        self.end_with_barrier(logged)
    }

    pub fn removal_barrier(&mut self) -> Barrier {
        let logged = self.trouble.is_none() || self.is_full() && self.log_removals();
        if logged { self.end_with_barrier(true) } else { self.barrier() }
    }

    fn is_full(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.full)
    }

    fn end_with_barrier(&mut self, logged: bool) -> Barrier {
        self.last_barrier += 1;
        if logged {
            self.log.push(Entry::Barrier(self.last_barrier));
        } else {
            self.answer(self.last_barrier, false);
        }
        Barrier(self.last_barrier)
    }

    fn answer(&mut self, barrier: u64, safe: bool) {
        if barrier > self.last_answered {
            self.last_answered = barrier;
            self.answers.pop_if(|(_, last_safe)| *last_safe == safe);
            self.answers.push((Barrier(barrier), safe));
        }
    }

    pub fn pending_entries(&self) -> usize {
        self.log.pending_len()
    }

    pub fn is_failing(&self) -> bool {
        self.backoff.is_failing()
    }

    pub fn is_recording_checkpoint(&self) -> bool {
        self.checkpoints.recording != Recording::No
    }

    pub fn wants_checkpoint(&self) -> bool {
        !self.closing && self.checkpoints.is_wanted(self.is_failing(), &self.options)
    }

    pub fn begin_checkpoint(&mut self) {
        if self.trouble.is_some() {
            return self.checkpoints.begin(Recording::Parked);
        }
        self.checkpoints.begin(Recording::Logged);
        self.retire_if_wasteful();
        self.log.push(Entry::BeginCheckpoint);
    }

    pub fn end_checkpoint(&mut self) {
        match std::mem::take(&mut self.checkpoints.recording) {
            Recording::Logged => self.log.push(Entry::EndCheckpoint),
            Recording::Parked => self.log_parked_checkpoint(),
            Recording::No | Recording::Abandoned => {}
        }
    }

    pub fn deadline(&self, now: Duration) -> Option<Duration> {
        let flush = self.trouble.as_ref().and_then(|trouble| trouble.flush_at(now));
        let retry = self.backoff.deadline(now);
        [self.log.deadline(), self.head.deadline(now), flush, retry].into_iter().flatten().min()
    }

    pub fn poll(&mut self, now: Duration, reader: &mut Reader, ops: &mut Ops) {
        self.relocation.poll(&mut self.log, reader, &self.options);
        if self.trouble.is_some() {
            self.flush_removals_if_due(now);
        }
        loop {
            match self.log.step(now, ops) {
                Step::Wait => break,
                Step::Reached(barrier) => self.answer(barrier, true),
                Step::NeedsSegment(needed) if self.trouble.is_none() => self.grow(needed, ops),
                Step::NeedsSegment(_) if self.spares.is_making_reserve() => break,
                Step::NeedsSegment(needed) => self.grow_into_reserve(needed, now, ops),
            }
        }
        if self.log.is_idle() && self.trouble.is_some() {
            self.probe_if_due(now, ops);
        } else if self.log.is_idle() {
            self.backoff.reset();
            if self.closing {
                let end = self.log.end();
                self.head.update(|head| (head.synced, head.clean) = (end, true));
            }
        }
        self.head.poll(now, ops);
    }

    pub fn complete(&mut self, offset: u32, result: io::Result<()>, now: Duration, ops: &mut Ops) {
        self.log.complete(offset, result);
        while let Some(outcome) = self.log.next_outcome(ops) {
            self.take(outcome, now, ops);
        }
    }

    fn take(&mut self, outcome: Outcome, now: Duration, ops: &mut Ops) {
        match outcome {
            Outcome::Created => {
                self.segment_created();
                if self.trouble.is_none() {
                    self.fit_reserve(ops);
                }
            }
            Outcome::Written(commit) => self.synced(&commit),
            Outcome::NotCreated { error, capacity } => {
                if self.trouble.is_some() || !self.usage.try_smaller(&error, capacity) {
                    self.fail(&error, now, ops);
                }
            }
            Outcome::NotWritten(error) => self.fail(&error, now, ops),
        }
    }

    fn synced(&mut self, &Written { ref entries, at, len, effort, .. }: &Written) {
        self.usage.wrote(len);
        self.checkpoints.commit_synced(len.max(effort));
        let end = self.log.end();
        for entry in entries {
            match entry {
                Entry::Run(queue, run) => self.checkpoints.run_synced(*queue, run),
                Entry::Deliveries(..) => self.checkpoints.deliveries_synced(1),
                Entry::Barrier(barrier) => self.answer(*barrier, true),
                Entry::Move(..) => self.checkpoints.changed = true,
                Entry::BeginCheckpoint => self.checkpoints.beginning_synced(at, &self.log.segments),
                Entry::EndCheckpoint => self.checkpoints.end_synced(|start| {
                    self.head.update(|head| (head.start, head.synced) = (start, end))
                }),
                Entry::Removed(..) | Entry::Delivered(..) | Entry::Page(_) => {}
            }
        }
        if at.offset == 0 {
            // From here on recovery notices if this segment is missing.
            self.head.update(|head| head.synced = end);
        }
        if self.trouble.is_none() && self.is_failing() {
            tracing::info!("the journal can be written again");
            self.backoff.reset();
        }
    }

    pub fn complete_head(&mut self, result: io::Result<()>, now: Duration, ops: &mut Ops) {
        if let Some(version) = self.head.complete(result, now) {
            let dead = self.checkpoints.head_written(version);
            self.let_go(dead, ops);
        }
    }

    pub fn complete_reserve(&mut self, result: io::Result<()>, ops: &mut Ops) {
        self.spares.complete(result, ops);
    }

    pub fn page_read(&mut self, page: &Rc<Page>, messages: Option<Resident>) {
        self.relocation.read(&mut self.log, page, messages);
    }

    pub fn shut_down(&mut self, ops: &mut Ops) {
        self.closing = true;
        self.relocation.cancel(&mut self.log);
        for entry in self.log.take_pending() {
            if !matches!(entry, Entry::Page(_) | Entry::Move(..)) {
                self.log.push(entry);
            }
        }
        self.log.hurry();
        self.trim_spares(ops);
    }

    /// Whether it has stopped cleanly, or has tried and cannot.
    pub fn is_closed(&self) -> bool {
        let finished = match &self.trouble {
            None => self.head.head().clean,
            Some(_) => self.last_probe_made,
        };
        finished && self.log.is_idle() && (self.head.is_written() || self.head.is_failing())
    }
}
