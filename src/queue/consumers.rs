//! A queue's consumers, and whose turn it is.

use std::collections::VecDeque;
use std::sync::Arc;

use slotmap::SlotMap;
use smallvec::SmallVec;

use super::ranks::{Ranks, Succession};
use super::stream::Cursor;
use super::{Queue, SharedPrefetch, Subscriber, threshold};
use crate::amqp::{Fault, ReplyCode, TableBuf};
use crate::catalog::{QueueKind, QueueSettings};

/// The weight that may be on its way to one consumer and not yet written to its socket.
pub const WINDOW_BYTES: usize = threshold(1 << 20);

slotmap::new_key_type! {
    /// A consumer, as its queue's shard knows it. Carries a generation.
    pub struct ConsumerKey;
}

#[derive(Debug)]
pub struct ConsumerSpec {
    pub subscriber: Subscriber,
    /// `None` is unlimited.
    pub prefetch: Option<u16>,
    pub shared: Option<Arc<SharedPrefetch>>,
    pub exclusive: bool,
    pub priority: i64,
    /// Only for a stream, which takes from them where to start.
    pub arguments: TableBuf,
}

pub(super) struct Consumer {
    pub subscriber: Subscriber,
    /// Messages that it may still take. Practically endless without a prefetch limit.
    pub credit: i64,
    /// Weight that it may still take. The last message may overdraw it.
    pub window: i64,
    pub shared: Option<Arc<SharedPrefetch>>,
    /// Refused by `shared`, and waiting for its channel to wake it.
    pub starved: bool,
    /// Not its queue's single active consumer, or waiting for a page of its stream.
    pub standby: bool,
    /// Whether it is in the turns, or in reserve for them.
    pub in_turns: bool,
    pub priority: i64,
    pub cursor: Option<Box<Cursor>>,
    /// Zero is unlimited, and `None` for one that never settles.
    prefetch: Option<u16>,
    /// Its index in [`Consumers::all`].
    position: u32,
}

impl Consumer {
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.credit > 0 && self.window > 0 && !self.starved && !self.standby
    }

    pub fn holds_messages(&self) -> bool {
        self.prefetch.is_some_and(|prefetch| self.credit < full_credit(prefetch))
    }
}

fn full_credit(prefetch: u16) -> i64 {
    if prefetch == 0 { i64::MAX } else { prefetch.into() }
}

/// The consumers of all of a shard's queues.
#[derive(Default)]
pub struct ConsumerTable(pub(super) SlotMap<ConsumerKey, Consumer>);

impl ConsumerTable {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Consumers {
    pub all: SmallVec<[ConsumerKey; 2]>,
    /// Next first. Those that are cancelled or full are dropped when they come up.
    pub turns: VecDeque<ConsumerKey>,
    pub ranks: Option<Box<Ranks>>,
    pub succession: Option<Box<Succession>>,
    pub exclusive: bool,
}

impl Consumers {
    pub fn new(settings: &QueueSettings) -> Self {
        let preemptive = settings.kind == QueueKind::Quorum;
        let succession = settings.single_active_consumer.then(|| Succession::new(preemptive));
        Self { succession, ..Self::default() }
    }

    /// Gives a consumer its turn if it can take a message.
    #[inline]
    fn enlist(&mut self, key: ConsumerKey, table: &mut ConsumerTable) {
        if self.succession.is_some() {
            return self.review_succession(table);
        }
        let consumer = &mut table.0[key];
        if !consumer.in_turns && consumer.is_ready() {
            consumer.in_turns = true;
            match (consumer.priority, &self.ranks) {
                (0, None) => self.turns.push_back(key),
                (priority, _) => self.enlist_by_rank(key, priority),
            }
        }
    }
}

/// Whether a queue could use messages from elsewhere.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Appetite {
    #[default]
    NoConsumer,
    Busy,
    /// It is empty, and a consumer has room.
    Idle,
}

impl Queue {
    pub fn consumer_count(&self) -> u32 {
        self.consumers.all.len() as u32
    }

    /// A consumer of a negative priority does not count, which is how a federation link keeps from
    /// drawing messages through another.
    pub fn appetite(&self, table: &ConsumerTable) -> Appetite {
        let consumers = self.consumers.all.iter().map(|key| &table.0[*key]);
        let mut consumers = consumers.filter(|it| it.priority >= 0).peekable();
        if consumers.peek().is_none() {
            Appetite::NoConsumer
        } else if self.ready_count() == 0 && consumers.any(|it| it.is_ready()) {
            Appetite::Idle
        } else {
            Appetite::Busy
        }
    }

    pub fn add_consumer(
        &mut self,
        spec: ConsumerSpec,
        now_ms: u64,
        table: &mut ConsumerTable,
    ) -> Result<ConsumerKey, Fault> {
        let cursor = self.open_cursor(&spec, now_ms, table)?;
        let consumers = &mut self.consumers;
        // RabbitMQ's quorum queues and streams pay no heed to the flag.
        let exclusive = spec.exclusive && self.def.settings().kind == QueueKind::Classic;
        let is_shared = !consumers.all.is_empty() || consumers.succession.is_some();
        if is_shared && (exclusive || consumers.exclusive) {
            let text = format!("{} in exclusive use", self.def.describe());
            return Err(Fault::new(ReplyCode::AccessRefused, text));
        }
        let prefetch = spec.prefetch.unwrap_or(0);
        let key = table.0.insert(Consumer {
            subscriber: spec.subscriber,
            credit: full_credit(prefetch),
            window: WINDOW_BYTES as i64,
            shared: spec.shared,
            starved: false,
            standby: consumers.succession.is_some(),
            in_turns: false,
            priority: if cursor.is_some() { 0 } else { spec.priority },
            cursor,
            prefetch: (!spec.subscriber.no_ack).then_some(prefetch),
            position: consumers.all.len() as u32,
        });
        consumers.exclusive = exclusive;
        consumers.all.push(key);
        if let Some(succession) = &mut consumers.succession {
            succession.join(key, table);
        }
        consumers.enlist(key, table);
        Ok(key)
    }

    /// Returns whether the consumer was still there. If it is `abandoned`, its channel is about to
    /// give back what it holds.
    pub fn remove_consumer(
        &mut self,
        key: ConsumerKey,
        abandoned: bool,
        table: &mut ConsumerTable,
    ) -> bool {
        let Some(consumer) = table.0.remove(key) else { return false };
        let consumers = &mut self.consumers;
        consumers.all.swap_remove(consumer.position as usize);
        if let Some(&moved) = consumers.all.get(consumer.position as usize) {
            table.0[moved].position = consumer.position;
        }
        if consumers.turns.len() > 2 * consumers.all.len() {
            consumers.turns.retain(|&key| table.0.contains_key(key));
        }
        consumers.exclusive = false;
        consumers.leave_reserve(key, consumer.priority);
        consumers.call_reserve();
        if let Some(succession) = &mut consumers.succession {
            succession.leave(key, abandoned);
            consumers.review_succession(table);
        }
        true
    }

    /// Whether the next single active consumer is waiting for what the last one held, so that it
    /// gets the messages in order.
    #[inline]
    pub fn is_between_consumers(&self) -> bool {
        self.consumers.succession.as_ref().is_some_and(|succession| succession.interregnum)
    }

    pub fn activate_next_consumer(&mut self, table: &mut ConsumerTable) {
        if let Some(succession) = &mut self.consumers.succession {
            succession.interregnum = false;
            self.consumers.review_succession(table);
        }
    }

    /// Removes every consumer, and says who they were.
    pub fn into_subscribers(self, table: &mut ConsumerTable) -> impl Iterator<Item = Subscriber> {
        let keys = self.consumers.all.into_iter();
        keys.filter_map(|key| Some(table.0.remove(key)?.subscriber))
    }

    /// Gives a consumer back credit for `messages` settled and `weight` written.
    #[inline]
    pub fn credit(
        &mut self,
        key: ConsumerKey,
        messages: u32,
        weight: u32,
        table: &mut ConsumerTable,
    ) {
        self.update(key, table, |consumer| {
            consumer.credit += i64::from(messages);
            consumer.window += i64::from(weight);
        });
    }

    /// Lets a starved consumer try its channel's shared prefetch again.
    pub fn wake(&mut self, key: ConsumerKey, table: &mut ConsumerTable) {
        self.update(key, table, |consumer| consumer.starved = false);
    }

    pub fn share_prefetch(
        &mut self,
        key: ConsumerKey,
        shared: Arc<SharedPrefetch>,
        table: &mut ConsumerTable,
    ) {
        if !self.is_stream() {
            self.update(key, table, |consumer| consumer.shared = Some(shared));
        }
    }

    #[inline]
    pub(super) fn update(
        &mut self,
        key: ConsumerKey,
        table: &mut ConsumerTable,
        change: impl FnOnce(&mut Consumer),
    ) {
        let Some(consumer) = table.0.get_mut(key) else { return };
        change(consumer);
        self.consumers.enlist(key, table);
    }
}
