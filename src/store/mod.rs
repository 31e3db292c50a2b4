//! Messages on disk: a log-structured page store per shard. `docs/storage.md` is the guide.
//!
//! A [`Store`] holds no file and reads no clock. It emits [`DiskOp`]s and is handed their
//! completions. Only [`Folder`] and [`recover`], which run before the shards do, block.

mod backoff;
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(test), allow(dead_code, reason = "fuzzing uses only part of it"))]
pub(crate) mod fake;
mod folder;
mod format;
mod io;
mod journal;
mod log;
mod options;
mod page;
mod ranges;
mod reader;
mod recovery;
mod relocation;
mod scratch;
mod segment;
mod shard_store;
#[cfg(test)]
mod tests;

pub use folder::{FileSystem, Folder, FolderError};
#[cfg(any(test, fuzzing))]
pub(crate) use format::BLIND_CHECKSUMS;
pub use format::BLOCK_BYTES;
pub use io::{Action, DiskDone, DiskOp, FileName, Payload, Ticket};
pub use journal::Barrier;
pub use options::Options;
pub use page::{Page, PageId, Resident, Run};
pub(crate) use ranges::RangeMap;
pub use reader::ReadError;
pub use recovery::{Damage, Examined, Recovered, RecoveryError, examine, recover};
pub use segment::SegmentId;
pub use shard_store::{Event, RecoveredLane, RecoveredQueue, Store};
