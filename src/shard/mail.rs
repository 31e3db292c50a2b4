//! Staging envelopes: those for this shard in two queues, those for each other shard in a parcel.

use std::collections::VecDeque;
use std::sync::Arc;

use ahash::AHashMap;

use super::envelope::{Answer, Asker, Cause, Event, Notice, Op, Parcel, Publish, Request, Slice};
use super::meters::Dealt;
use super::routes::Routes;
use crate::catalog::Request as CatalogRequest;
use crate::ids::{ChannelRef, QueueRef, ShardId};
use crate::message::Batch;
use crate::queue::{ConsumerKey, Hand, Outcome, Outlet, Seqs, Subscriber, Taken};
use crate::store::{PageId, Store};

#[derive(Default)]
struct Staged {
    parcel: Parcel,
    batch_of_page: AHashMap<PageId, u32>,
    /// The latest lookup in that map, which a fan-out repeats.
    latest: Option<(PageId, u32)>,
    listed: bool,
}

pub(super) struct Mail {
    here: ShardId,
    requests: VecDeque<Request>,
    events: VecDeque<Event>,
    staged: Vec<Staged>,
    destinations: Vec<ShardId>,
    pub for_catalog: VecDeque<CatalogRequest<Asker>>,
    pub for_keeper: Vec<(ChannelRef, super::keeping::Ask)>,
    /// What the queue that is dispatching has handed out.
    pub dealt: Dealt,
}

impl Mail {
    pub fn new(here: ShardId, shard_count: usize) -> Self {
        Self {
            here,
            requests: VecDeque::new(),
            events: VecDeque::new(),
            staged: std::iter::repeat_with(Staged::default).take(shard_count).collect(),
            destinations: Vec::new(),
            for_catalog: VecDeque::new(),
            for_keeper: Vec::new(),
            dealt: Dealt::default(),
        }
    }

    #[inline]
    pub fn here(&self) -> ShardId {
        self.here
    }

    pub fn has_local(&self) -> bool {
        !self.requests.is_empty() || !self.events.is_empty()
    }

    #[inline]
    pub fn next_request(&mut self) -> Option<Request> {
        self.requests.pop_front()
    }

    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    #[inline]
    fn staged_for(&mut self, shard: ShardId) -> &mut Staged {
        let staged = &mut self.staged[shard.index()];
        if !std::mem::replace(&mut staged.listed, true) {
            self.destinations.push(shard);
        }
        staged
    }

    #[inline]
    pub fn request(&mut self, to: ShardId, request: Request) {
        if to == self.here {
            self.requests.push_back(request);
        } else {
            self.staged_for(to).parcel.requests.push(request);
        }
    }

    #[inline]
    pub fn operate(&mut self, queue: QueueRef, op: Op) {
        self.request(queue.shard(), Request::Queue(queue.id(), op));
    }

    /// Sends a batch once to each shard that wants it, and returns how many will answer.
    pub fn publish(
        &mut self,
        from: ChannelRef,
        ticket: u64,
        batch: Batch,
        routes: Routes,
    ) -> usize {
        let (batch, parts) = (Arc::new(batch), routes.split(self.staged.len()));
        let shards = parts.len();
        for (to, routes) in parts {
            let publish = Publish { from, ticket, batch: batch.clone(), routes };
            self.request(to, Request::Publish(publish.into()));
        }
        shards
    }

    /// Acknowledgements of consecutive messages travel as one range.
    #[inline]
    pub fn settle(
        &mut self,
        queue: QueueRef,
        consumer: Option<ConsumerKey>,
        seqs: Seqs,
        outcome: Outcome,
    ) {
        let last = match queue.shard() {
            shard if shard == self.here => self.requests.back_mut(),
            shard => self.staged[shard.index()].parcel.requests.last_mut(),
        };
        if let Some(Request::Queue(id, Op::Settle { consumer: by, seqs: earlier, outcome: how })) =
            last
            && (*id, *by, *how) == (queue.id(), consumer, outcome)
            && earlier.absorb(seqs)
        {
            return;
        }
        self.operate(queue, Op::Settle { consumer, seqs, outcome });
    }

    /// Sends a notice that holds no messages.
    pub fn notify(&mut self, to: ChannelRef, notice: Notice) {
        let event = Event { to, notice };
        if to.shard == self.here {
            self.events.push_back(event);
        } else {
            let event = event.map(|_| unreachable!("messages are handed over"));
            self.staged_for(to.shard).parcel.events.push(event);
        }
    }

    pub fn answer(&mut self, to: ChannelRef, answer: Answer) {
        self.notify(to, Notice::Answer(answer));
    }

    #[inline]
    pub fn hand_over(&mut self, queue: QueueRef, to: ChannelRef, taken: Taken, cause: Cause) {
        let Taken { hand, batch, redelivered, .. } = taken;
        if to.shard == self.here {
            let notice = Notice::Messages { queue, hand, redelivered, cause };
            return self.events.push_back(Event { to, notice });
        }
        let Staged { parcel, batch_of_page, latest, .. } = self.staged_for(to.shard);
        let page = hand.page.id();
        let batch = match *latest {
            Some((known, index)) if known == page => index,
            _ => *batch_of_page.entry(page).or_insert_with(|| {
                parcel.batches.push(batch.shared().clone());
                parcel.batches.len() as u32 - 1
            }),
        };
        *latest = Some((page, batch));
        let hand = Slice { batch, start: hand.start, seqs: hand.seqs };
        let notice = Notice::Messages { queue, hand, redelivered, cause };
        parcel.events.push(Event { to, notice });
    }

    pub fn unpack(&mut self, parcel: Parcel, store: &mut Store) {
        self.requests.extend(parcel.requests);
        let pages: Vec<_> = parcel.batches.into_iter().map(|b| store.admit(b, false)).collect();
        self.events.extend(parcel.events.into_iter().map(|event| {
            event.map(|Slice { batch, start, seqs }| Hand {
                page: pages[batch as usize].clone(),
                start,
                seqs,
            })
        }));
    }

    pub fn send_parcels(
        &mut self,
        mut send: impl FnMut(ShardId, Parcel) -> Result<(), Parcel>,
    ) -> bool {
        self.destinations.retain(|&shard| {
            let staged = &mut self.staged[shard.index()];
            match send(shard, std::mem::take(&mut staged.parcel)) {
                Ok(()) => {
                    staged.batch_of_page.clear();
                    (staged.latest, staged.listed) = (None, false);
                }
                Err(parcel) => staged.parcel = parcel,
            }
            staged.listed
        });
        self.destinations.is_empty()
    }
}

impl Outlet for Mail {
    #[inline]
    fn deliver(&mut self, queue: QueueRef, to: Subscriber, taken: Taken, claimed: bool) {
        self.dealt.add(taken.hand.count(), to.no_ack, taken.redelivered);
        let cause = Cause::Consumer { subscription: to.subscription, claimed };
        self.hand_over(queue, to.channel, taken, cause);
    }

    fn starved(&mut self, to: Subscriber) {
        self.notify(to.channel, Notice::Starved { subscription: to.subscription });
    }
}
