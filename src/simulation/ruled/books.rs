//! What is known of each message, and what a delivery must be like.

use std::collections::BTreeSet;

use super::stage::Stage;
use super::topology::WATCHED;
use crate::amqp::client::Content;
use crate::amqp::{Properties, Table};
use crate::catalog::Overflow;
use crate::metrics::Metrics;

/// A millisecond of rounding, and what a lane of delayed messages tolerates.
const LATENESS_MS: u64 = 4;

#[derive(Clone, Copy, Debug, Default)]
pub struct Sent {
    pub queue: usize,
    pub len: usize,
    pub persistent: bool,
    pub priority: u8,
    pub ttl_ms: Option<u64>,
    pub delay_ms: Option<u64>,
    pub at_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Confirmed,
    Refused,
}

#[derive(Debug, Default)]
pub struct Message {
    pub sent: Sent,
    pub answer: Option<(Answer, u64)>,
    /// How many clients hold it.
    held: u32,
    acknowledged: bool,
    /// How often it had died at its latest delivery, and been delivered since that death.
    deaths: u64,
    deliveries: u64,
}

/// What a delivery says of itself.
#[derive(Clone, Debug)]
pub struct Seen {
    pub id: usize,
    pub len: usize,
    delivery_count: u64,
    /// The latest first.
    pub deaths: Vec<Death>,
}

#[derive(Clone, Debug)]
pub struct Death {
    queue: usize,
    expired: bool,
    count: u64,
    had_own_ttl: bool,
}

impl Seen {
    pub fn of(content: &Content<'_>) -> Self {
        let properties = Properties::parse(content.properties).unwrap();
        let headers = properties.headers.unwrap_or(Table::EMPTY);
        let number = |table: Table<'_>, name: &[u8]| {
            table.get(name).map_or(0, |value| value.as_i64().unwrap() as u64)
        };
        let history = headers.get(b"x-death").map(|value| value.as_array().unwrap());
        let deaths = history.unwrap_or_default().iter().map(|entry| {
            let entry = entry.as_table().unwrap();
            let text = |name: &[u8]| entry.get(name).unwrap().as_bytes().unwrap();
            Death {
                queue: usize::from(text(b"queue")[1] - b'0'),
                expired: text(b"reason") == b"expired",
                count: number(entry, b"count"),
                had_own_ttl: entry.get(b"original-expiration").is_some(),
            }
        });
        Self {
            id: properties.timestamp.unwrap() as usize,
            len: content.body_size as usize,
            delivery_count: number(headers, b"x-delivery-count"),
            deaths: deaths.collect(),
        }
    }
}

#[derive(Default)]
pub struct Books {
    pub messages: Vec<Message>,
    /// Every delivery since this was last emptied, with the peer that got it.
    pub log: Vec<(usize, Seen)>,
    /// There has been no crash and no failing disk, so nothing is repeated or in doubt.
    pub exact: bool,
    /// Time passes only while the broker is idle.
    pub punctual: bool,
    pub excused_until_ms: u64,
    pub lease_renewed_ms: Option<u64>,
    pub restarted: bool,
    /// The queues that have ever had a consumer.
    pub consumed: BTreeSet<usize>,
    /// What earlier lives of the broker counted as dropped.
    dropped: u64,
    /// The messages before this one were published to an earlier life.
    lived_from: usize,
    /// For each queue, the peer that got its latest delivery.
    served: Vec<Option<usize>>,
}

impl Books {
    pub fn new(queues: usize) -> Self {
        Self { exact: true, punctual: true, served: vec![None; queues], ..Self::default() }
    }

    pub fn enter(&mut self, sent: Sent) {
        self.messages.push(Message { sent, ..Message::default() });
    }

    pub fn let_go(&mut self, id: usize, acknowledged: bool) {
        self.messages[id].held -= 1;
        self.messages[id].acknowledged |= acknowledged;
    }

    pub fn close_life(&mut self, metrics: &Metrics) {
        self.dropped += dropped(metrics);
        (self.restarted, self.lived_from) = (true, self.messages.len());
        self.served.fill(None);
    }
}

fn dropped(metrics: &Metrics) -> u64 {
    let counters = metrics.shards.iter().flat_map(|shard| {
        [
            &shard.unroutable_dropped,
            &shard.rejected_dropped,
            &shard.expired_dropped,
            &shard.overflowed_dropped,
            &shard.poisoned_dropped,
            &shard.dead_letter_unroutable_dropped,
            &shard.dead_letter_loop_dropped,
            &shard.dead_letter_refused_dropped,
            &shard.deleted,
            &shard.purged,
        ]
    });
    counters.map(|counter| counter.get()).sum()
}

impl Stage {
    pub fn check_delivery(&mut self, peer: usize, tag: u64, seen: Seen) {
        let queue = self.peers[peer].consumer.expect("it consumes").queue;
        self.check_time(queue, &seen);
        self.check_count(queue, &seen);
        let message = &mut self.books.messages[seen.id];
        assert_eq!(seen.len, message.sent.len);
        // What is written to a connection that is closing has been given back already.
        if !self.peers[peer].closing {
            let is_repeat = message.held > 0 || message.acknowledged;
            assert!(!(is_repeat && self.books.exact), "{seen:?} is repeated: {message:?}");
            message.held += 1;
            self.peers[peer].held.insert(tag, seen.id);
            self.check_succession(queue, peer);
            self.books.log.push((peer, seen));
        }
    }

    fn check_time(&self, queue: usize, seen: &Seen) {
        let (books, now_ms) = (&self.books, self.cluster.unix_ms());
        let message = &books.messages[seen.id];
        let Sent { at_ms, delay_ms, ttl_ms, .. } = message.sent;
        let life_ms = |queue: usize, own: bool| {
            ttl_ms.filter(|_| own).into_iter().chain(self.specs[queue].ttl_ms).min()
        };
        let lived = seen.deaths.iter().filter(|death| death.expired).map(|death| {
            let first = life_ms(death.queue, death.had_own_ttl).expect("it expired without a TTL");
            first + (death.count - 1) * life_ms(death.queue, false).unwrap_or(0)
        });
        let waited_ms = delay_ms.unwrap_or(0) + lived.sum::<u64>();
        assert!(now_ms >= at_ms + waited_ms, "{seen:?} is early at {now_ms}: {message:?}");

        // It was in its first queue by the time that it was confirmed.
        let Some((_, answered_ms)) = message.answer.filter(|_| books.punctual) else { return };
        if seen.deaths.is_empty() && message.deliveries == 0 {
            let due_ms = (answered_ms + delay_ms.unwrap_or(0)).max(books.excused_until_ms);
            let most_ms = if queue == WATCHED { Some(0) } else { life_ms(queue, true) };
            let late = most_ms.is_some_and(|ms| now_ms.saturating_sub(due_ms) > ms + LATENESS_MS);
            assert!(!late, "{seen:?} is late at {now_ms}: {message:?}");
        }
    }

    fn check_count(&mut self, queue: usize, seen: &Seen) {
        let (spec, books) = (&self.specs[queue], &mut self.books);
        let message = &mut books.messages[seen.id];
        let deaths = seen.deaths.iter().map(|death| death.count).sum();
        assert!(deaths > 0 || queue == message.sent.queue, "{seen:?} has strayed");
        // A copy that is written to a closing connection can trail one that has died since.
        if deaths < message.deaths {
            return;
        } else if deaths > std::mem::replace(&mut message.deaths, deaths) {
            message.deliveries = 0;
        }
        // A restart puts letters that had not reached their target back into their queue.
        let is_revived = books.restarted && (spec.insistent || !books.exact);
        let within = seen.delivery_count <= spec.delivery_limit.unwrap_or(0);
        assert!(within || is_revived, "{seen:?} in {spec:?}");
        if spec.quorum && books.exact && !is_revived {
            assert_eq!(seen.delivery_count, message.deliveries, "{seen:?}: {message:?}");
        }
        message.deliveries += 1;
    }

    fn check_succession(&mut self, queue: usize, peer: usize) {
        let spec = &self.specs[queue];
        let before = self.books.served[queue].replace(peer).filter(|before| *before != peer);
        if let Some(before) = before.filter(|_| spec.single_active && !self.faulty) {
            let before = &self.peers[before];
            let yielded = !before.is_live() || (spec.quorum && before.held.is_empty());
            assert!(yielded, "{spec:?} has two active consumers");
        }
    }

    /// Call when the broker holds nothing. Each message that no client acknowledged was counted.
    pub fn balance(&self) {
        let books = &self.books;
        let dropped = books.dropped + dropped(&self.cluster.common.metrics);
        let (mut missing, mut doubtful) = (Vec::new(), 0);
        for (id, message) in books.messages.iter().enumerate() {
            let spec = &self.specs[message.sent.queue];
            let forwards =
                spec.overflow == Overflow::RejectPublishDlx && spec.dead_letter.is_some();
            let safe = message.sent.persistent || id >= books.lived_from;
            match message.answer {
                Some((Answer::Refused, _)) if books.exact && !forwards => {
                    assert!(!message.acknowledged, "{message:?} was refused");
                }
                _ if message.acknowledged => {}
                Some((answer, _)) if safe && (answer == Answer::Confirmed || books.exact) => {
                    missing.push((id, message));
                }
                _ => doubtful += 1,
            }
        }
        let (count, first) = (missing.len() as u64, missing.first());
        assert!(
            count <= dropped,
            "{count} are gone, {dropped} counted: {first:?} {:?}",
            self.specs
        );
        assert!(!books.exact || dropped <= count + doubtful, "{dropped} counted, {count} gone");
    }
}
