//! When messages expire. As in RabbitMQ, only the one that is next in line is looked at.

use std::ops::Range;

use super::messages::Head;
use crate::amqp::Properties;
use crate::message::Message;
use crate::store::Page;

/// How far one look goes past the head.
const LOOKAHEAD: u32 = 128;

pub(super) const NEVER: u64 = u64::MAX;

/// What is known without looking again, which could mean reading a page back.
#[derive(Default)]
pub(super) struct Expiry {
    /// None of these expires before `live_until_ms`.
    live: Range<u64>,
    live_until_ms: u64,
    /// These have just entered an empty queue, and a waiting consumer gets them whatever their TTL.
    pub arriving: Range<u64>,
    /// Whether any message has had a time to live of its own.
    pub is_uneven: bool,
}

/// How many messages at the head are one or the other.
pub(super) enum Verdict {
    Live(u32),
    Expired(u32),
}

/// The first millisecond in which the message has expired. Its publish time was rounded down.
pub(super) fn deadline_ms(message: &Message<'_>, queue_ttl_ms: Option<u64>) -> u64 {
    let own = message.may_expire().then(|| Properties::try_parse(message.properties)?.ttl_ms());
    match own.flatten().unwrap_or(NEVER).min(queue_ttl_ms.unwrap_or(NEVER)) {
        0 => 0,
        ttl_ms => message.published_ms.saturating_add(ttl_ms).saturating_add(1),
    }
}

impl Expiry {
    pub fn judge(&mut self, head: &Head, ttl_ms: Option<u64>, now_ms: u64) -> Verdict {
        let Head { run, batch, .. } = head;
        let through = |end: u64| Verdict::Live((end - run.seq).min(run.count.into()) as u32);
        if ttl_ms.is_none() && !run.page.may_expire() {
            return Verdict::Live(run.count);
        } else if self.arriving.contains(&run.seq) {
            return through(self.arriving.end);
        } else if self.live.contains(&run.seq) && now_ms < self.live_until_ms {
            return through(self.live.end);
        }
        let mut deadlines = batch.messages(run.range()).map(|m| deadline_ms(&m, ttl_ms));
        let first = deadlines.next().expect("a head has a message");
        if first <= now_ms {
            return Verdict::Expired(1 + deadlines.take_while(|at| *at <= now_ms).count() as u32);
        }
        let more = deadlines.take(LOOKAHEAD as usize - 1).take_while(|at| *at >= first).count();
        (self.live, self.live_until_ms) = (run.seq..run.seq + 1 + more as u64, first);
        through(self.live.end)
    }

    /// Lets these live for as long as they are next in line.
    pub fn spare(&mut self, seqs: Range<u64>) {
        (self.live, self.live_until_ms) = (seqs, NEVER);
    }

    /// When the message that is next in line should be looked at.
    pub fn next_look_ms(&self, seq: u64, page: &Page, ttl_ms: Option<u64>) -> u64 {
        if ttl_ms.is_none() && !page.may_expire() {
            NEVER
        } else if self.live.contains(&seq) {
            self.live_until_ms
        } else {
            0
        }
    }
}
