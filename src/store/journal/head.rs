//! Keeps a shard's two slots in the manifest up to date.

use std::io;
use std::time::Duration;

use crate::store::backoff::Backoff;
use crate::store::format::manifest::Head;
use crate::store::io::{Action, Content, FileName, Ops, Payload, Purpose};

pub struct HeadWriter {
    shard: u16,
    head: Head,
    /// It changes only after a success, so the other slot is intact whatever happens to this one.
    slot: u32,
    /// Each version goes to both slots, so that damage to one loses nothing.
    copies_left: u8,
    writing: Option<u64>,
    backoff: Backoff,
}

impl HeadWriter {
    pub fn new(shard: u16, head: Head) -> Self {
        Self { shard, head, slot: 0, copies_left: 0, writing: None, backoff: Backoff::default() }
    }

    pub fn head(&self) -> &Head {
        &self.head
    }

    /// Returns the version that has the change.
    pub fn update(&mut self, change: impl FnOnce(&mut Head)) -> u64 {
        let before = self.head;
        change(&mut self.head);
        if self.head != before {
            self.head.version += 1;
            self.copies_left = 2;
        }
        self.head.version
    }

    pub fn is_written(&self) -> bool {
        self.copies_left == 0
    }

    pub fn is_failing(&self) -> bool {
        self.backoff.is_failing()
    }

    pub fn deadline(&self, now: Duration) -> Option<Duration> {
        self.backoff.deadline(now)
    }

    pub fn poll(&mut self, now: Duration, ops: &mut Ops) {
        if self.copies_left > 0 && self.writing.is_none() && self.backoff.is_due(now) {
            self.writing = Some(self.head.version);
            let (offset, bytes) = (Head::offset(self.shard, self.slot), self.head.encode());
            let data = Payload(Content::Bytes(bytes));
            ops.push(Purpose::Head, FileName::Manifest, Action::Write { offset, data });
        }
    }

    /// Returns the version that is now safe.
    pub fn complete(&mut self, result: io::Result<()>, now: Duration) -> Option<u64> {
        let version = self.writing.take()?;
        if let Err(error) = result {
            if !self.is_failing() {
                tracing::error!(%error, "cannot write the manifest; no disk space is freed");
            }
            self.backoff.fail(now);
            return None;
        }
        self.backoff.reset();
        self.slot ^= 1;
        self.copies_left -= u8::from(version == self.head.version);
        Some(version)
    }
}
