//! The `x-death` history in a dead letter's headers, as RabbitMQ writes it.

use std::iter::zip;

use crate::amqp::{Array, ArrayBuf, Table, TableBuf, Value};
use crate::message::are_same;
use crate::queue::Reason;

const HISTORY: &[u8] = b"x-death";
const FIRST: [&[u8]; 3] =
    [b"x-first-death-exchange", b"x-first-death-queue", b"x-first-death-reason"];
const LAST: [&[u8]; 3] = [b"x-last-death-exchange", b"x-last-death-queue", b"x-last-death-reason"];

const REJECTED: &[u8] = b"rejected";

/// One more death of a message.
pub(super) struct Death<'a> {
    pub queue: &'a [u8],
    pub reason: Reason,
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub cc: Array<'a>,
    pub ttl_ms: Option<u64>,
    pub unix_ms: u64,
    /// Whether the headers hold a history that the broker wrote. A publisher's own is replaced, so
    /// that it can neither fake a cycle nor hide one.
    pub has_history: bool,
}

/// All that the record of a first death depends on.
struct Cause {
    /// The queue, the exchange, the routing key and the further keys.
    names: [Vec<u8>; 4],
    figures: (Reason, Option<u64>, u64),
}

/// Buffers that are reused from message to message.
#[derive(Default)]
pub(super) struct Scribe {
    headers: TableBuf,
    /// The headers that the last death added.
    added: TableBuf,
    /// That death, if it was a first one. Those of a queue's next messages tend to read the same.
    first: Option<Cause>,
    history: ArrayBuf,
    entry: TableBuf,
    keys: ArrayBuf,
}

fn entries(headers: Table<'_>) -> impl Iterator<Item = Table<'_>> + Clone {
    let history = headers.get(HISTORY).and_then(|value| value.as_array()).unwrap_or_default();
    history.iter().filter_map(|value| value.as_table())
}

fn text<'a>(entry: Table<'a>, name: &[u8]) -> &'a [u8] {
    entry.get(name).and_then(|value| value.as_bytes()).unwrap_or_default()
}

/// The queues that the message has died in since a client last rejected it. Going back to one would
/// close a loop that nothing ends.
pub(super) fn automatic_stops(headers: Table<'_>) -> impl Iterator<Item = &[u8]> {
    let automatic = entries(headers).take_while(|entry| text(*entry, b"reason") != REJECTED);
    automatic.map(|entry| text(entry, b"queue"))
}

/// The queue that a message last died in, and the exchange and routing key that had taken it there.
pub fn last_death(headers: Table<'_>) -> Option<(&[u8], &[u8], &[u8])> {
    let entry = entries(headers).next()?;
    let key = entry.get(b"routing-keys")?.as_array()?.iter().next()?.as_bytes()?;
    Some((text(entry, b"queue"), text(entry, b"exchange"), key))
}

impl Death<'_> {
    fn names(&self) -> [&[u8]; 4] {
        [self.queue, self.exchange, self.routing_key, self.cc.as_bytes()]
    }

    fn figures(&self) -> (Reason, Option<u64>, u64) {
        (self.reason, self.ttl_ms, self.unix_ms / 1000)
    }

    fn reason(&self) -> &'static [u8] {
        match self.reason {
            Reason::Rejected => REJECTED,
            Reason::Expired => b"expired",
            Reason::Overflowed => b"maxlen",
            Reason::DeliveryLimit => b"delivery_limit",
            Reason::Due | Reason::Moved => unreachable!("a delayed message does not die"),
        }
    }
}

impl Scribe {
    /// The headers, with the death recorded.
    pub fn record(&mut self, headers: Table<'_>, death: &Death<'_>) -> Table<'_> {
        let written = if death.has_history { &[LAST][..] } else { &[FIRST, LAST] };
        if !self.repeats(death) {
            self.write_history(if death.has_history { headers } else { Table::EMPTY }, death);
            self.added.clear();
            self.added.push(HISTORY, Value::Array(self.history.as_array()));
            let values = [death.exchange, death.queue, death.reason()];
            for (name, value) in written.iter().flat_map(|names| names.iter().zip(values)) {
                self.added.push(name, Value::LongStr(value));
            }
        }
        self.headers.clear();
        for (name, value) in headers.iter() {
            if name != HISTORY && !written.as_flattened().contains(&name) {
                self.headers.push(name, value);
            }
        }
        self.headers.append(self.added.as_table());
        self.headers.as_table()
    }

    /// Whether this death adds the same headers as the one before. It then stands for that one.
    fn repeats(&mut self, death: &Death<'_>) -> bool {
        let (names, figures) = (death.names(), death.figures());
        let is_named_alike = |first: &Cause| zip(&first.names, names).all(|(a, b)| are_same(a, b));
        match &mut self.first {
            _ if death.has_history => self.first = None,
            Some(first) if first.figures == figures && is_named_alike(first) => return true,
            Some(first) => {
                first.figures = figures;
                first.names.iter_mut().zip(names).for_each(|(kept, name)| name.clone_into(kept));
            }
            None => self.first = Some(Cause { names: names.map(Vec::from), figures }),
        }
        false
    }

    /// There is one entry for each queue and reason, the latest first.
    fn write_history(&mut self, headers: Table<'_>, death: &Death<'_>) {
        let is_same = |entry: &Table<'_>| {
            text(*entry, b"queue") == death.queue && text(*entry, b"reason") == death.reason()
        };
        self.entry.clear();
        match entries(headers).find(is_same) {
            Some(entry) => entry.iter().for_each(|(name, value)| match (name, value) {
                (b"count", Value::I64(count)) => self.entry.push(name, Value::I64(count + 1)),
                _ => self.entry.push(name, value),
            }),
            None => self.write_new_entry(death),
        }
        self.history.clear();
        self.history.push(Value::Table(self.entry.as_table()));
        for other in entries(headers).filter(|entry| !is_same(entry)) {
            self.history.push(Value::Table(other));
        }
    }

    fn write_new_entry(&mut self, death: &Death<'_>) {
        self.keys.clear();
        self.keys.push(Value::LongStr(death.routing_key));
        death.cc.iter().filter(|key| key.as_bytes().is_some()).for_each(|key| self.keys.push(key));
        let entry = &mut self.entry;
        if let Some(ttl_ms) = death.ttl_ms {
            entry.push("original-expiration", ttl_ms.to_string().as_str().into());
        }
        entry.push("count", Value::I64(1));
        entry.push("reason", Value::LongStr(death.reason()));
        entry.push("queue", Value::LongStr(death.queue));
        entry.push("time", Value::Timestamp(death.unix_ms / 1000));
        entry.push("exchange", Value::LongStr(death.exchange));
        entry.push("routing-keys", Value::Array(self.keys.as_array()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_death_is_recorded_the_same_whatever_died_before_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut scribe, mut headers) = (Scribe::default(), TableBuf::new());
        let mut cc = ArrayBuf::default();
        cc.push("audit".into());
        for _ in 0..5000 {
            let mut rarely = || rng.u8(..8) == 0;
            let mut name = || if rarely() { &b"a"[..] } else { b"b" };
            let (queue, exchange, routing_key) = (name(), name(), name());
            let death = Death {
                queue,
                exchange,
                routing_key,
                reason: if rarely() { Reason::Expired } else { Reason::Rejected },
                cc: if rarely() { cc.as_array() } else { Array::default() },
                ttl_ms: rarely().then_some(5),
                unix_ms: if rarely() { 2000 } else { 1999 },
                has_history: rarely(),
            };
            let mut fresh = Scribe::default();
            let recorded = scribe.record(headers.as_table(), &death);
            assert_eq!(recorded, fresh.record(headers.as_table(), &death));
            headers = recorded.iter().collect();
        }
    }
}
