//! The log of evicted transient pages. It is never synced, and a restart deletes it.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use super::backoff::Backoff;
use super::format::Position;
use super::io::{FileName, Ops};
use super::log::{Entry, Identity, Log, Outcome, Step};
use super::options::Options;
use super::page::{Page, Resident};
use super::reader::Reader;
use super::relocation::Relocation;

pub(super) struct Scratch {
    log: Log,
    relocation: Relocation,
    backoff: Backoff,
    options: Options,
}

impl Scratch {
    pub fn new(identity: Identity, options: Options) -> Self {
        let log = Log::new(identity, false, Position::default(), &options);
        Self { log, relocation: Relocation::default(), backoff: Backoff::default(), options }
    }

    pub fn write(&mut self, page: &Rc<Page>) {
        self.log.push(Entry::Page(Rc::downgrade(page)));
    }

    pub fn is_failing(&self) -> bool {
        self.backoff.is_failing()
    }

    pub fn deadline(&self, now: Duration) -> Option<Duration> {
        self.backoff.deadline(now).or(self.log.deadline())
    }

    pub fn poll(&mut self, now: Duration, reader: &mut Reader, ops: &mut Ops) {
        if !self.backoff.is_due(now) {
            return;
        }
        self.relocation.poll(&mut self.log, reader, &self.options);
        if let Step::NeedsSegment(needed) = self.log.step(now, ops) {
            self.log.create(needed.max(self.options.max_segment_bytes), None, ops);
        } else if self.log.is_idle() {
            self.backoff.reset();
        }
    }

    pub fn complete(&mut self, offset: u32, result: io::Result<()>, now: Duration, ops: &mut Ops) {
        self.log.complete(offset, result);
        while let Some(outcome) = self.log.next_outcome(ops) {
            self.take(outcome, now);
        }
    }

    fn take(&mut self, outcome: Outcome, now: Duration) {
        match outcome {
            Outcome::Created => {}
            Outcome::Written(_) => self.backoff.reset(),
            Outcome::NotCreated { error, .. } | Outcome::NotWritten(error) => {
                if !self.is_failing() {
                    tracing::error!(%error, "cannot page messages out; they stay in memory");
                }
                self.backoff.fail(now);
                self.relocation.cancel(&mut self.log);
                for entry in self.log.take_pending() {
                    if matches!(&entry, Entry::Page(page) if page.strong_count() > 0) {
                        self.log.push(entry);
                    }
                }
            }
        }
    }

    pub fn page_read(&mut self, page: &Rc<Page>, messages: Option<Resident>) {
        self.relocation.read(&mut self.log, page, messages);
    }

    /// True if another sweep may find more to do.
    pub fn sweep(&mut self, busy: bool, ops: &mut Ops) -> bool {
        for id in self.log.segments.dead() {
            self.log.segments.remove(id);
            ops.remove(FileName::Scratch(id));
        }
        let again = self.relocation.sweep(&mut self.log, busy, None, &self.options);
        let wasteful = self.log.active().is_some_and(|active| {
            let (live, written) = (active.segment.live_bytes(), u64::from(active.written));
            live == 0 || (live < written / 2 && written >= self.options.tolerated_waste_bytes())
        });
        if wasteful && self.log.is_idle() {
            self.log.retire_active();
        }
        again || wasteful
    }
}
