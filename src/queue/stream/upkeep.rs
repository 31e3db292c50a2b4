//! What a stream does by the clock, in place of grooming.

use super::merging::Merging;
use crate::queue::{Packer, Queue};
use crate::store::Store;

impl Queue {
    pub(in crate::queue) fn next_trim_ms(&self) -> Option<u64> {
        let stream = self.stream.as_ref()?;
        let moments = [
            stream.next_drop_ms(&self.content.lanes.first, self.def.settings()),
            stream.cache.next_review_ms(),
            stream.merging.as_ref().map(Merging::next_step_ms),
        ];
        moments.into_iter().flatten().min()
    }

    /// Does what is due, until `budget` is spent. Returns how many messages retention dropped.
    pub fn tend_stream(
        &mut self,
        now_ms: u64,
        packer: &mut Packer,
        store: &mut Store,
        budget: &mut usize,
    ) -> u64 {
        let dropped = self.trim(now_ms, store, budget);
        if let Some(stream) = &mut self.stream {
            stream.cache.review(now_ms, store, budget);
            let log = &mut self.content.lanes.first;
            stream.merging.take_if(|merging| !merging.advance(log, now_ms, packer, store, budget));
        }
        dropped
    }
}
