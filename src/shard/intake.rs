//! Putting a published batch into this shard's queues.

use std::rc::Rc;
use std::sync::Arc;

use super::Shard;
use super::envelope::{Notice, Placement, Publish};
use super::owner::find;
use crate::message::{Batch, BatchBuilder};
use crate::store::{Page, Store};

/// The page for some of a batch's placements, and how far through it they have got.
struct Selection {
    page: Rc<Page>,
    next: u32,
}

impl Selection {
    /// Shares the batch if all of it is wanted. Otherwise the page lists just the wanted messages,
    /// still without copying them, so that the others are not written to this shard's disk.
    fn new<'p>(
        batch: &Arc<Batch>,
        placements: impl Iterator<Item = &'p Placement> + Clone,
        durable: bool,
        store: &mut Store,
    ) -> Option<Self> {
        let count: usize = placements.clone().map(|placement| placement.messages.len()).sum();
        if count == 0 {
            return None;
        }
        let mut wanted = batch.clone();
        if count < batch.len() as usize {
            let mut builder = BatchBuilder::default();
            builder.reserve(count);
            for index in placements.flat_map(|placement| placement.messages.clone()) {
                builder.push_from(batch, index);
            }
            wanted = Arc::new(builder.finish());
        }
        Some(Self { page: store.admit(wanted, durable), next: 0 })
    }
}

impl Shard {
    pub(super) fn take_in(&mut self, Publish { from, ticket, batch, mut routes }: Publish) {
        let Self { queues, catalog, works, .. } = self;
        // From here on, a placement is persistent only if one of its queues will store it.
        if batch.persistent_count() > 0 {
            for index in 0..routes.placements.len() {
                let placement = &routes.placements[index];
                routes.placements[index].persistent = placement.persistent
                    && routes.targets_of(placement).iter().any(|target| {
                        find(queues, target.id(), catalog, works)
                            .is_some_and(|o| o.queue.is_stored())
                    });
            }
        }
        let mut selections = [false, true].map(|durable| {
            let placements = routes.placements.iter().filter(|p| p.persistent == durable);
            Selection::new(&batch, placements, durable, &mut works.store)
        });

        let mut paging = false;
        for placement in &routes.placements {
            let selection = selections[usize::from(placement.persistent)].as_mut();
            let Selection { page, next } = selection.expect("every placement was selected");
            let range = *next..*next + placement.messages.len() as u32;
            *next = range.end;
            let weight = batch.weight(placement.messages.clone());
            for target in routes.targets_of(placement) {
                let Some(owned) = find(queues, target.id(), catalog, works) else { continue };
                owned.queue.push(page, range.clone(), weight, &mut works.store);
                works.dispatch(owned);
                paging |= owned.queue.shelve(&mut works.packer, &mut works.store);
                works.changed(owned);
            }
        }
        works.spend(routes.targets.len());

        let stored = Notice::Stored { ticket, ok: true };
        match selections[1].is_some() {
            false if works.is_behind(paging) => works.upkeep.withheld.push((from, stored)),
            sync => works.answer_when(sync, from, stored),
        }
    }
}
