//! Messages on disk: a log-structured page store per shard.
#![allow(dead_code)]

mod page;
mod segment;

pub use page::{Page, PageId, Resident, Run};
