//! Where the paths of plain and ruled queues part.

use std::sync::Arc;

use super::lanes::Lanes;
use super::messages::Head;
use super::rules::{Ruled, Rules};
use super::{PagedOut, Taken};
use crate::catalog::QueueDef;
use crate::store::Store;

/// A queue without its consumers.
pub(super) struct Content {
    pub lanes: Lanes,
    /// Without them, only the first lane is used.
    pub rules: Option<Box<Rules>>,
}

impl Content {
    #[inline]
    pub fn ruled(&mut self) -> Option<Ruled<'_>> {
        Some(Ruled { rules: self.rules.as_mut()?, lanes: &mut self.lanes })
    }

    /// A plain queue gets rules with its first message that can expire.
    pub fn make_ruled(&mut self, def: &Arc<QueueDef>) -> Ruled<'_> {
        Ruled { rules: self.rules.get_or_insert_with(|| Rules::new(def)), lanes: &mut self.lanes }
    }

    #[inline]
    pub fn head(
        &mut self,
        now_ms: u64,
        store: &mut Store,
        budget: &mut usize,
    ) -> Result<Option<Head>, PagedOut> {
        match self.ruled() {
            None => self.lanes.first.head(store),
            Some(mut ruled) => ruled.head(now_ms, store, budget),
        }
    }

    #[inline]
    pub fn hand_out(&mut self, head: Head, count: u32, store: &mut Store) -> Taken {
        match self.ruled() {
            None => self.lanes.first.take(head, count, store),
            Some(mut ruled) => ruled.hand_out(head, count, store),
        }
    }
}
