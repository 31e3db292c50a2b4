//! Putting a published batch into this shard's queues.

use std::rc::Rc;
use std::sync::Arc;

use ahash::AHashMap;

use super::Shard;
use super::envelope::{Notice, Placement, Publish, Routes};
use super::owner::find;
use crate::message::Batch;
use crate::store::{Page, Store};

/// Fewer than this are not worth sorting.
const GROUP_FROM_PLACEMENTS: usize = 16;

/// The page for some of a batch's placements, and how far through it they have got.
struct Selection {
    page: Rc<Page>,
    batch: Arc<Batch>,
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
        let whole = count == batch.len() as usize
            && placements.clone().is_sorted_by_key(|p| p.messages.start);
        let wanted = match whole {
            true => batch.clone(),
            false => Arc::new(batch.select(placements.flat_map(|p| p.messages.clone()), count)),
        };
        Some(Self { page: store.admit(wanted.clone(), durable), batch: wanted, next: 0 })
    }
}

/// Brings together the messages for each queue, so that it gets one run of them and not many. That
/// keeps every queue's order only if no message is for more than one.
fn group_by_queue(Routes { placements, targets }: &mut Routes) {
    if placements.len() >= GROUP_FROM_PLACEMENTS && targets.len() == placements.len() {
        let mut groups = AHashMap::new();
        let mut ends = Vec::new();
        let group_of: Vec<usize> = (targets.iter())
            .map(|target| {
                let group = *groups.entry(*target).or_insert(ends.len());
                ends.resize(groups.len(), 0);
                ends[group] += 1;
                group
            })
            .collect();
        // A counting sort: each group's size becomes the index at which its next member goes.
        let mut next = ends;
        next.iter_mut().fold(0, |start, size| start + std::mem::replace(size, start));
        for (placement, group) in placements.clone().into_iter().zip(group_of) {
            placements[next[group]] = placement;
            next[group] += 1;
        }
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
        group_by_queue(&mut routes);
        let mut selections = [false, true].map(|durable| {
            let placements = routes.placements.iter().filter(|p| p.persistent == durable);
            Selection::new(&batch, placements, durable, &mut works.store)
        });

        let mut paging = false;
        let alike = |one: &Placement, other: &Placement| {
            one.persistent == other.persistent && routes.targets_of(one) == routes.targets_of(other)
        };
        for placements in routes.placements.chunk_by(alike) {
            let placement = &placements[0];
            let selection = selections[usize::from(placement.persistent)].as_mut();
            let Selection { page, batch, next } = selection.expect("every placement was selected");
            let count: usize = placements.iter().map(|placement| placement.messages.len()).sum();
            let range = *next..*next + count as u32;
            *next = range.end;
            let weight = batch.weight(range.clone());
            works.spend(placement.targets.len());
            for target in routes.targets_of(placement) {
                let Some(owned) = find(queues, target.id(), catalog, works) else { continue };
                owned.queue.push(page, range.clone(), weight, &mut works.store);
                works.dispatch(owned);
                paging |= owned.queue.shelve(&mut works.packer, &mut works.store);
                works.changed(owned);
            }
        }
        works.spend(routes.placements.len() / 8);

        let stored = Notice::Stored { ticket, ok: true };
        match selections[1].is_some() {
            false if works.is_behind(paging) => works.upkeep.withheld.push((from, stored)),
            sync => works.answer_when(sync, from, stored),
        }
    }
}
