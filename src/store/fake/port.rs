//! Does a shard's operations on the fake disk, a step at a time.

use std::collections::VecDeque;

use bytes::Bytes;

use super::{BLOCK, FakeDisk};
use crate::store::{Action, BLOCK_BYTES, DiskDone, DiskOp, FileName, FileSystem, Ticket};

enum Step {
    Create,
    RenameFrom(FileName),
    Resize(usize),
    Write { offset: usize, bytes: Bytes },
    Read { offset: u64, len: usize },
    Sync,
    SyncFolder,
    Remove,
    Close,
}

struct Job {
    ticket: Ticket,
    file: FileName,
    steps: VecDeque<Step>,
}

/// One shard's operations in flight. Dropping it is what killing the process does.
pub struct FakePort {
    disk: FakeDisk,
    jobs: Vec<Job>,
    done: VecDeque<DiskDone>,
}

impl FakePort {
    pub(super) fn new(disk: FakeDisk) -> Self {
        Self { disk, jobs: Vec::new(), done: VecDeque::new() }
    }

    pub fn submit(&mut self, DiskOp { ticket, file, action }: DiskOp) {
        let mut steps = VecDeque::from(match action {
            Action::Create { len, from } => {
                let first = from.map_or(Step::Create, Step::RenameFrom);
                vec![first, Step::Resize(len as usize), Step::Sync, Step::SyncFolder]
            }
            Action::Write { offset, data } => {
                assert!(offset % BLOCK_BYTES == 0 && data.size() % BLOCK == 0);
                vec![
                    Step::Write { offset: offset as usize, bytes: data.to_vec().into() },
                    Step::Sync,
                ]
            }
            Action::Read { offset, len } => {
                vec![Step::Read { offset: offset.into(), len: len as usize }]
            }
            Action::Remove => vec![Step::Remove],
            Action::Close => vec![Step::Close],
        });
        steps.retain(|step| file.is_synced() || !matches!(step, Step::Sync | Step::SyncFolder));
        self.jobs.push(Job { ticket, file, steps });
    }

    /// Takes one step of one operation. False if there is none in flight.
    pub fn step(&mut self) -> bool {
        if self.jobs.is_empty() {
            return false;
        }
        let disk = &self.disk;
        let index = disk.0.borrow_mut().random.usize(..self.jobs.len());
        let Job { ticket, file, ref mut steps } = self.jobs[index];
        let mut read = Bytes::new();
        let result = match steps.pop_front().expect("a job has a step left") {
            Step::Create => disk.create(file),
            Step::RenameFrom(from) => disk.rename(from, file),
            Step::Resize(len) => disk.resize(file, len),
            Step::Write { offset, bytes } => disk.write_at(file, offset, &bytes).map(|len| {
                if len < bytes.len() {
                    steps.push_front(Step::Write {
                        offset: offset + len,
                        bytes: bytes.slice(len..),
                    });
                }
            }),
            Step::Read { offset, len } => {
                disk.read(file, offset, len).map(|bytes| read = bytes.into())
            }
            Step::Sync => disk.sync(file),
            Step::SyncFolder => disk.sync_folder(),
            Step::Remove => disk.remove(file),
            Step::Close => Ok(()),
        };
        if result.is_err() || steps.is_empty() {
            self.jobs.swap_remove(index);
            self.done.push_back(DiskDone { ticket, result: result.map(|()| read) });
        }
        true
    }

    /// Takes every step of every operation in flight.
    pub fn finish(&mut self) {
        while self.step() {}
    }

    pub fn poll_done(&mut self) -> Option<DiskDone> {
        self.done.pop_front()
    }

    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty() && self.done.is_empty()
    }
}
