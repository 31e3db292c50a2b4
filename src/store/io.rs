//! What a store asks of a disk.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::VecDeque;
use std::{fmt, io};

use bytes::{BufMut, Bytes};

use super::format::commit::Commit;
use super::format::has_headroom;
use super::page::PageId;
use super::segment::SegmentId;

/// A file of the store, in the data folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FileName {
    Manifest,
    NewManifest,
    Journal(SegmentId),
    Scratch(SegmentId),
    Reserve(SegmentId),
}

impl FileName {
    /// Whether creating and writing it must survive a power cut before they are reported done.
    pub fn is_synced(self) -> bool {
        !matches!(self, FileName::Scratch(_))
    }

    pub(super) fn parse(name: &str) -> Option<FileName> {
        let segment = || {
            let mut parts = name.split(['-', '.']);
            let generation = parts.next()?.parse().ok().filter(|it| has_headroom(*it))?;
            let shard = parts.next()?.parse().ok()?;
            Some(SegmentId { generation, shard, number: parts.next()?.parse().ok()? })
        };
        let segments =
            segment().map(|id| [Self::Journal(id), Self::Scratch(id), Self::Reserve(id)]);
        let mut all = segments.into_iter().flatten().chain([Self::Manifest, Self::NewManifest]);
        all.find(|file| file.to_string() == name)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (id, kind) = match self {
            FileName::Manifest => return f.write_str("manifest"),
            FileName::NewManifest => return f.write_str("manifest.new"),
            FileName::Journal(id) => (id, "journal"),
            FileName::Scratch(id) => (id, "scratch"),
            FileName::Reserve(id) => (id, "reserve"),
        };
        write!(f, "{}-{}-{:06}.{kind}", id.generation, id.shard, id.number)
    }
}

/// Operations in flight together may be done in any order.
pub struct DiskOp {
    pub ticket: Ticket,
    pub file: FileName,
    pub action: Action,
}

pub enum Action {
    /// Makes the file with `len` bytes allocated, or by renaming `from` and cutting it to `len`.
    /// If the file [is synced](FileName::is_synced), so are its length and its name.
    Create { len: u32, from: Option<FileName> },
    /// Writes whole blocks, all of them, and syncs them if the file is synced.
    Write { offset: u32, data: Payload },
    /// Reads `len` bytes, or as many as there are.
    Read { offset: u32, len: u32 },
    /// Removes the file, if it exists.
    Remove,
    /// Closes the file, if it is open: its space comes back only then, whichever shard removes it.
    Close,
}

pub struct DiskDone {
    pub ticket: Ticket,
    /// Empty unless the action was a read.
    pub result: io::Result<Bytes>,
}

/// Ties a completion to its operation.
#[derive(Clone, Copy, Debug)]
pub struct Ticket(pub(super) Purpose);

#[derive(Clone, Copy, Debug)]
pub(super) enum Purpose {
    Journal { offset: u32 },
    Scratch { offset: u32 },
    Head,
    Reserve,
    Read(PageId),
    Remove(FileName),
    Close,
}

/// Bytes that are not yet laid out, so that messages are copied once, into the disk's own buffer.
pub struct Payload(pub(super) Content);

pub(super) enum Content {
    Commit(Commit),
    Bytes(Vec<u8>),
}

impl Payload {
    pub fn size(&self) -> usize {
        match &self.0 {
            Content::Commit(commit) => commit.len() as usize,
            Content::Bytes(bytes) => bytes.len(),
        }
    }

    /// Sets every byte of a buffer of [`size`](Self::size) bytes.
    pub fn fill(&self, buffer: &mut [u8]) {
        match &self.0 {
            Content::Commit(commit) => commit.fill(buffer),
            Content::Bytes(bytes) => buffer.copy_from_slice(bytes),
        }
    }

    /// For a write in parts: a function that fills a buffer with the bytes from an offset on.
    pub fn parts(&self) -> impl Fn(usize, &mut [u8]) {
        let slices = LazyCell::new(|| match &self.0 {
            Content::Commit(commit) => commit.slices(),
            Content::Bytes(bytes) => vec![Cow::from(bytes)],
        });
        move |mut skip: usize, mut buffer: &mut [u8]| {
            if buffer.len() == self.size() {
                return self.fill(buffer);
            }
            for slice in slices.iter() {
                let rest = slice.get(skip..).unwrap_or_default();
                skip -= slice.len() - rest.len();
                let len = rest.len().min(buffer.len());
                buffer.put_slice(&rest[..len]);
            }
        }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut buffer = vec![0; self.size()];
        self.fill(&mut buffer);
        buffer
    }
}

/// The operations that the disk has yet to take or to finish.
#[derive(Default)]
pub(super) struct Ops {
    ready: VecDeque<DiskOp>,
    unfinished: usize,
    /// Removals go one at a time, so that a drained backlog does not hold up a new segment.
    removals: VecDeque<FileName>,
    removing: bool,
}

impl Ops {
    pub fn push(&mut self, purpose: Purpose, file: FileName, action: Action) {
        self.unfinished += 1;
        self.ready.push_back(DiskOp { ticket: Ticket(purpose), file, action });
    }

    pub fn remove(&mut self, file: FileName) {
        self.removals.push_back(file);
    }

    pub fn pop(&mut self) -> Option<DiskOp> {
        if !self.removing
            && let Some(file) = self.removals.pop_front()
        {
            self.removing = true;
            self.push(Purpose::Remove(file), file, Action::Remove);
        }
        self.ready.pop_front()
    }

    pub fn finish(&mut self, purpose: Purpose) {
        self.unfinished -= 1;
        self.removing &= !matches!(purpose, Purpose::Remove(_));
    }

    pub fn is_idle(&self) -> bool {
        self.unfinished == 0 && self.removals.is_empty()
    }
}
