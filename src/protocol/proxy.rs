//! A channel that another thread drives, one step at a time. The management API publishes, gets,
//! browses and moves messages through one, and so has the same guarantees as a client.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ahash::AHashMap;

use crate::amqp::{Fault, ReplyCode};
use crate::catalog::QueueDef;
use crate::ids::{ChannelRef, PROXY_SESSION, QueueId};
use crate::message::{Batch, Message};
use crate::shard::channel::{Item, Kind, Update};
use crate::shard::{Answer, Channel, Event, Shard};

/// A step ends once it has gathered this much.
const STEP_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug)]
pub struct ProxyId(u64);

impl ProxyId {
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// Consecutive messages that a step got or was shown.
pub struct Fetched {
    batch: Arc<Batch>,
    range: Range<u32>,
    pub redelivered: bool,
    /// The delivery tag of the first, if they were got.
    pub first_tag: u64,
    /// How many the queue had left after the last, if they were got.
    pub remaining: u32,
}

impl Fetched {
    pub fn messages(&self) -> impl ExactSizeIterator<Item = Message<'_>> {
        self.batch.messages(self.range.clone())
    }
}

/// What came of a step.
#[derive(Default)]
pub struct Heard {
    pub fetched: Vec<Fetched>,
    /// The verdict on each publish, in order.
    pub confirms: Vec<bool>,
    /// Whether a mandatory publish matched no queue.
    pub returned: bool,
    /// What a browsed queue had ready.
    pub ready_count: u64,
    /// Whether it ended early for its size. Another step carries on.
    pub unfinished: bool,
    weight: usize,
}

pub type Report = Box<dyn FnOnce(Result<Heard, Fault>) + Send>;

pub struct Proxy {
    pub channel: Channel,
    /// Where gets are still to come from, and for how many messages.
    wanted: Option<(Arc<QueueDef>, u32)>,
    heard: Heard,
    fault: Option<Fault>,
    report: Option<Report>,
}

impl Proxy {
    /// Gets up to `count` messages, which are then the channel's to settle.
    pub fn fetch(&mut self, queue: Arc<QueueDef>, count: u32) {
        self.wanted = Some((queue, count));
    }

    pub fn stop_fetching(&mut self) {
        self.wanted = None;
    }

    /// Shows some ready messages of a queue on this shard.
    pub fn browse(&mut self, shard: &Shard, queue: QueueId, skip: u64, count: u64) {
        self.heard.ready_count = self.channel.browse(shard, queue, skip, count);
    }

    fn new(id: ProxyId, shard: &Shard) -> Self {
        let address =
            ChannelRef { shard: shard.id(), session: PROXY_SESSION, number: 0, serial: id.0 };
        let mut channel = Channel::new(address);
        channel.select_confirms().expect("a new channel has no transaction");
        Self { channel, wanted: None, heard: Heard::default(), fault: None, report: None }
    }

    fn advance(&mut self, shard: &mut Shard) {
        while self.heard.weight < STEP_BYTES && self.take_item(shard) {}
        let (quiet, full) = (self.channel.is_quiet(), self.heard.weight >= STEP_BYTES);
        self.wanted.take_if(|(_, count)| *count == 0 || self.fault.is_some());
        if !quiet || !(full || self.channel.is_drained() || self.fault.is_some()) {
            return;
        }
        if let Some((queue, count)) = self.wanted.as_ref().filter(|_| !full) {
            return self.channel.get_many(shard, queue, *count);
        }
        if let Some(report) = self.report.take() {
            let unfinished = self.wanted.is_some() || !self.channel.is_drained();
            let heard = Heard { unfinished, ..std::mem::take(&mut self.heard) };
            report(self.fault.take().map_or(Ok(heard), Err));
        }
    }

    /// Takes the first item of the outbox, unless there is none or it is on disk.
    fn take_item(&mut self, shard: &mut Shard) -> bool {
        let batch = self.channel.front_batch(shard);
        match (self.channel.front(), batch) {
            (None, _) | (Some(Item::Messages(..)), None) => return false,
            (Some(Item::Messages(hand, kind)), Some(batch)) => {
                let (count, weight) = (hand.count(), hand.weight(hand.count(), &batch));
                let (redelivered, remaining) = match *kind {
                    Kind::Got { redelivered, remaining, .. } => (redelivered, remaining),
                    Kind::Shown { redelivered } => (redelivered, 0),
                    _ => {
                        self.heard.returned = true;
                        self.channel.wrote_messages(count, weight, shard);
                        return true;
                    }
                };
                let (range, first_tag) = (hand.start..hand.start + count, self.channel.next_tag());
                // The whole page stays in memory for as long as any of it is held.
                self.heard.weight += hand.page.weight().min(4 * weight);
                let batch = batch.shared().clone();
                self.heard.fetched.push(Fetched {
                    batch,
                    range,
                    redelivered,
                    first_tag,
                    remaining,
                });
                self.wanted.iter_mut().for_each(|(_, wanted)| *wanted -= count);
                self.channel.wrote_messages(count, weight, shard);
            }
            (Some(item), _) => {
                if let &Item::Confirms { count, ok, .. } = item {
                    self.heard.confirms.extend((0..count).map(|_| ok));
                }
                self.channel.wrote_item();
            }
        }
        true
    }
}

/// A shard's proxies.
#[derive(Default)]
pub struct Proxies {
    open: AHashMap<u64, Proxy>,
    stopping: bool,
}

impl Proxies {
    /// Lets `act` work on the proxy, which its first step makes, and reports once all that it began has taken effect.
    pub fn step(
        &mut self,
        id: ProxyId,
        shard: &mut Shard,
        act: impl FnOnce(&mut Proxy, &mut Shard) -> Result<(), Fault>,
        report: Report,
    ) {
        if self.stopping {
            return report(Err(Fault::new(ReplyCode::ConnectionForced, "the broker is stopping")));
        }
        let proxy = self.open.entry(id.0).or_insert_with(|| Proxy::new(id, shard));
        proxy.fault = act(proxy, shard).err();
        proxy.report = Some(report);
        proxy.channel.flush(shard);
        proxy.advance(shard);
    }

    /// Gives back whatever it has not settled. Late events bounce.
    pub fn close(&mut self, id: ProxyId, shard: &mut Shard) {
        if let Some(mut proxy) = self.open.remove(&id.0) {
            proxy.channel.close(shard);
        }
    }

    pub(super) fn close_all(&mut self, shard: &mut Shard) {
        self.stopping = true;
        self.open.drain().for_each(|(_, mut proxy)| proxy.channel.close(shard));
    }

    #[cold]
    pub(super) fn handle(&mut self, event: Event, shard: &mut Shard) {
        let ChannelRef { session, serial, .. } = event.to;
        let Some(proxy) = self.open.get_mut(&serial).filter(|_| session == PROXY_SESSION) else {
            return shard.bounce(event);
        };
        match proxy.channel.handle(event.notice, shard) {
            Update::Answer(Answer::Empty) => proxy.wanted = None,
            Update::Answer(Answer::Gone) => {
                proxy.fault = Some(Fault::new(ReplyCode::NotFound, "the queue was deleted"));
            }
            Update::Answer(Answer::Refused(fault)) | Update::Failed(fault) => {
                proxy.fault = Some(*fault);
            }
            _ => {}
        }
        proxy.advance(shard);
    }
}
