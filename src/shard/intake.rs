//! Putting a published batch into this shard's queues.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::envelope::{Notice, Publish};
use super::owner::{Owned, find};
use super::relay::Wait;
use super::routes::{Placement, Refused};
use super::{Shard, Works};
use crate::catalog::QueueKind;
use crate::ids::{ChannelRef, QueueId, RELAY_SESSION};
use crate::message::Batch;
use crate::metrics::Stat;
use crate::queue::Size;
use crate::store::{Page, Store};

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

/// Messages that go to the same queues.
struct Arrival<'a> {
    page: &'a Rc<Page>,
    batch: &'a Arc<Batch>,
    range: Range<u32>,
    /// Where they were in the batch as it was published.
    placements: &'a [Placement],
    must_fit: bool,
    /// The same messages, for the queues that store transient ones too.
    made_persistent: Option<(Rc<Page>, Arc<Batch>)>,
}

/// What the answer to a publish says, and waits for.
pub(super) struct Receipt {
    to: ChannelRef,
    ticket: u64,
    sync: bool,
    /// Whether some of the messages are waiting for their turn in a stream.
    appends: bool,
    refused: Vec<Refused>,
    /// A queue whose overflow is leaving more slowly than it comes.
    flooded: Option<QueueId>,
}

impl Works {
    /// `paging` says that the messages fed a queue that pages.
    #[inline]
    pub(super) fn give_receipt(&mut self, receipt: Receipt, paging: bool) {
        let Receipt { to, ticket, sync, refused, flooded, .. } = receipt;
        let notice = Notice::Stored { ticket, ok: true, refused };
        // Dead letters can go round, so the relay must never wait for itself.
        if let Some(queue) = flooded.filter(|_| to.session != RELAY_SESSION) {
            self.wait_for_letters(Wait::Receipt { queue, to, sync, notice });
        } else if !sync && self.is_behind(paging) {
            self.upkeep.withheld.push((to, notice));
        } else {
            self.answer_when(sync, to, notice);
        }
    }

    pub(super) fn refuse_receipt(&mut self, Receipt { to, ticket, refused, .. }: Receipt) {
        self.mail.notify(to, Notice::Stored { ticket, ok: false, refused });
    }

    #[inline(never)]
    fn take_in_by_rules(
        &mut self,
        owned: &mut Owned,
        arrival: &mut Arrival<'_>,
        receipt: &mut Receipt,
    ) {
        let Arrival { mut page, mut batch, placements, .. } = *arrival;
        let (mut range, def) = (arrival.range.clone(), owned.queue.def());
        let (queue, settings) = (def.reference(), def.settings());
        if owned.queue.is_stream() {
            (receipt.sync, receipt.appends) = (true, true);
            return self.announce(owned, batch, range);
        }
        let limited = settings.is_limited();
        if settings.kind == QueueKind::Quorum && !page.is_durable() {
            let stored = arrival.made_persistent.get_or_insert_with(|| {
                let batch = Arc::new(batch.select_persistent(range.clone()));
                (self.store.admit(batch.clone(), true), batch)
            });
            (page, batch, range) = (&stored.0, &stored.1, 0..range.len() as u32);
            receipt.sync = true;
        }
        let mut indexes = (0..).zip(placements.iter().flat_map(|p| p.messages.clone()));
        let mut refuse = |positions: Range<u32>| {
            let from_first = indexes.by_ref().skip_while(|(at, _)| *at < positions.start);
            for (_, index) in from_first.take(positions.len()) {
                match receipt.refused.last_mut() {
                    Some(last) if (last.queue, last.messages.end) == (queue, index) => {
                        last.messages.end += 1;
                    }
                    _ => receipt.refused.push(Refused { queue, messages: index..index + 1 }),
                }
            }
        };
        let offered = range.len() as u32;
        if arrival.must_fit && limited {
            self.groom(owned);
            let mut room = owned.queue.room();
            let fitting = (batch.messages(range.clone()))
                .take_while(|it| room.as_mut().is_none_or(|room| room.claim(it.body.len())));
            range.end = range.start + fitting.count() as u32;
        }
        let unfitting = range.len() as u32..offered;
        self.admit(owned, (page, batch.as_ref()), range, &mut refuse);
        if !unfitting.is_empty() {
            refuse(unfitting);
        }
        if limited && self.relay.is_congested(queue.id()) {
            receipt.flooded = Some(queue.id());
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
        routes.group_by_queue();
        let mut selections = [false, true].map(|durable| {
            let placements = routes.placements.iter().filter(|p| p.persistent == durable);
            Selection::new(&batch, placements, durable, &mut works.store)
        });

        let mut paging = false;
        let (sync, refused) = (selections[1].is_some(), Vec::new());
        let mut receipt =
            Receipt { to: from, ticket, sync, appends: false, refused, flooded: None };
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
            let (size, may_expire) = (Size::of(batch, range.clone()), page.may_expire());
            let (must_fit, made_persistent) = (routes.must_fit, None);
            let mut arrival = Arrival { page, batch, range, placements, must_fit, made_persistent };
            works.spend(placement.targets.len());
            for target in routes.targets_of(placement) {
                let Some(owned) = find(queues, target.id(), catalog, works) else {
                    works.metrics().deleted.add(count as u64);
                    continue;
                };
                owned.meters.count(Stat::Publish, count as u64, works.clock.now);
                if owned.queue.is_plain() && !may_expire {
                    owned.queue.push(page, arrival.range.clone(), size, &mut works.store);
                    works.dispatch(owned);
                } else {
                    works.take_in_by_rules(owned, &mut arrival, &mut receipt);
                }
                paging |= owned.queue.shelve(&mut works.packer, &mut works.store);
                works.changed(owned);
            }
        }
        works.spend(routes.placements.len() / 8);

        if receipt.appends {
            works.appends.hold(receipt);
        } else {
            works.give_receipt(receipt, paging);
        }
    }
}
