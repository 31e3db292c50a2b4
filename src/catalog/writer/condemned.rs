//! Deletions that the disk has recorded and that memory has yet to finish.

use ahash::AHashMap;

use crate::catalog::{Change, Definition, Endpoint};

#[derive(Default)]
pub struct Condemned {
    /// By their addresses, which they keep from being reused.
    endpoints: AHashMap<usize, Endpoint>,
    /// Removals that were published without a commit, because the disk had failed.
    pub unstored: Vec<Change>,
}

impl Condemned {
    pub fn contains(&self, endpoint: &Endpoint) -> bool {
        self.endpoints.contains_key(&endpoint.address())
    }

    /// Takes note of a settled batch: the deletions that it began, and those that it ended.
    pub fn settle(&mut self, begun: Vec<Endpoint>, changes: &[Change]) {
        self.endpoints.extend(begun.into_iter().map(|endpoint| (endpoint.address(), endpoint)));
        if self.endpoints.is_empty() {
            return;
        }
        for change in changes {
            let ended = match change {
                Change::Remove(Definition::Queue(def)) => Endpoint::Queue(def.clone()),
                Change::Remove(Definition::Exchange(def)) => Endpoint::Exchange(def.clone()),
                _ => continue,
            };
            self.endpoints.remove(&ended.address());
        }
    }
}
