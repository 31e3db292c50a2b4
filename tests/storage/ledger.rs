//! What the broker owes: all that was confirmed and not acknowledged, intact and in order, and
//! nothing that was never sent or is known to be gone.

use std::collections::{BTreeMap, HashMap};
use std::sync::{LazyLock, Mutex, MutexGuard};

use crate::MIB;
use crate::support::frames::{self, CLOSE_CHANNEL, DURABLE, Flags, PERSISTENT, PLAIN, TRANSIENT};
use crate::support::{Broker, Client, Received, noise};

const NUMBER_BYTES: usize = 8;
const OFFSETS: usize = 65_521;

/// A message's number, then noise that depends on it.
pub fn body(number: usize, len: usize) -> Vec<u8> {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| noise(1, 16 * MIB + OFFSETS));
    [&(number as u64).to_be_bytes(), &NOISE[number * 31 % OFFSETS..][..len - NUMBER_BYTES]].concat()
}

struct Sent {
    len: usize,
    properties: &'static [u8],
    confirmed: bool,
}

/// A message in one queue.
#[derive(Clone, Copy, PartialEq)]
enum Claim {
    /// Owed once it is confirmed.
    Routed,
    /// A check found it there, so it is owed whether or not its confirm ever arrived.
    Seen,
    /// It may be there or not: its ack may not have been synced.
    Waived,
}

#[derive(Default)]
struct Books {
    sent: Vec<Sent>,
    confirmed: usize,
    queues: BTreeMap<String, BTreeMap<usize, Claim>>,
    fanouts: HashMap<String, Vec<String>>,
}

/// Each queue takes one publisher at a time, so that its order is that of the numbers.
#[derive(Default)]
pub struct Ledger(Mutex<Books>);

impl Ledger {
    fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().unwrap()
    }

    pub fn declare(&self, client: &mut Client, queue: &str, flags: Flags) {
        client.declare(queue, flags);
        self.books().queues.entry(queue.into()).or_default();
    }

    /// Declares a durable fanout exchange and its durable queues.
    pub fn declare_fanout(&self, client: &mut Client, exchange: &str, queues: &[&str]) {
        client.call(1, frames::declare_exchange(exchange, "fanout", DURABLE));
        for queue in queues {
            self.declare(client, queue, DURABLE);
            client.call(1, frames::bind(queue, exchange, "", PLAIN));
        }
        let queues = queues.iter().map(|queue| queue.to_string()).collect();
        self.books().fanouts.insert(exchange.into(), queues);
    }

    /// Enters a message for a queue or a fanout, and returns its number and its frames.
    pub fn enter(&self, to: &str, properties: &'static [u8], len: usize) -> (usize, Vec<u8>) {
        let mut books = self.books();
        let Books { sent, queues, fanouts, .. } = &mut *books;
        let (number, direct) = (sent.len(), [to.to_owned()]);
        sent.push(Sent { len, properties, confirmed: false });
        let (exchange, targets) = fanouts.get(to).map_or(("", &direct[..]), |all| (to, all));
        for queue in targets {
            queues.get_mut(queue).expect("it was declared").insert(number, Claim::Routed);
        }
        drop(books);
        (number, frames::message(1, exchange, to, properties, &body(number, len)))
    }

    pub fn confirm(&self, number: usize) {
        let mut books = self.books();
        books.sent[number].confirmed = true;
        books.confirmed += 1;
    }

    pub fn confirmed(&self) -> usize {
        self.books().confirmed
    }

    /// Checks that a delivery is intact and belongs in the queue, and returns its number.
    #[track_caller]
    pub fn identify(&self, queue: &str, delivery: &Received) -> usize {
        let number = u64::from_be_bytes(*delivery.body.first_chunk().unwrap()) as usize;
        let books = self.books();
        let expected = books.queues[queue].get(&number).map(|_| &books.sent[number]);
        let expected = expected.map(|sent| (sent.len, sent.properties));
        drop(books);
        let Some((len, properties)) = expected else { panic!("{number} is not due in {queue}") };
        assert_eq!(delivery.properties, properties, "the properties of {number} in {queue}");
        assert!(delivery.body == body(number, len), "the body of {number} in {queue} has changed");
        number
    }

    /// From here on the message may come back, but need not.
    pub fn waive(&self, queue: &str, number: usize) {
        self.books().queues.get_mut(queue).unwrap().insert(number, Claim::Waived);
    }

    /// From here on these messages must not come back.
    pub fn strike(&self, queue: &str, gone: impl Fn(usize) -> bool) {
        self.books().queues.get_mut(queue).unwrap().retain(|number, _| !gone(*number));
    }

    /// Strikes what no restart keeps.
    pub fn strike_transient(&self) {
        let Books { sent, queues, .. } = &mut *self.books();
        for claims in queues.values_mut() {
            claims.retain(|number, _| sent[*number].properties != TRANSIENT);
        }
    }

    /// Checks all that a queue held, in the order in which it arrived. A message that is neither
    /// there nor owed stays on the books, as its publisher may be waiting to be read.
    #[track_caller]
    pub fn reconcile(&self, queue: &str, arrived: &[usize]) {
        let disorder = arrived.windows(2).find(|pair| pair[0] >= pair[1]);
        assert_eq!(disorder, None, "{queue} is out of order");
        let mut lost = Vec::new();
        let mut books = self.books();
        let Books { sent, queues, .. } = &mut *books;
        queues.get_mut(queue).unwrap().retain(|number, claim| {
            if arrived.binary_search(number).is_ok() {
                *claim = Claim::Seen;
            } else if *claim == Claim::Seen || (*claim == Claim::Routed && sent[*number].confirmed)
            {
                lost.push(*number);
            }
            *claim != Claim::Waived
        });
        drop(books);
        assert!(lost.is_empty(), "{queue} lost {}: {:?}", lost.len(), &lost[..lost.len().min(20)]);
    }

    /// Receives and checks all of a queue, and leaves it unacknowledged. Returns each message's
    /// number and whether it was marked redelivered.
    #[track_caller]
    pub fn receive_all(&self, client: &mut Client, queue: &str) -> Vec<(usize, bool)> {
        let depth = client.depth(queue);
        client.call(1, frames::consume(queue, "", PLAIN));
        let mut arrived = Vec::new();
        for _ in 0..depth {
            let delivery = client.delivery();
            arrived.push((self.identify(queue, &delivery), delivery.redelivered()));
        }
        self.reconcile(queue, &arrived.iter().map(|(number, _)| *number).collect::<Vec<_>>());
        assert_eq!(client.depth(queue), 0);
        assert!(client.take_skipped().is_empty(), "{queue} held more than it counted");
        arrived
    }

    /// Checks a queue and leaves its messages in it.
    #[track_caller]
    pub fn audit(&self, broker: &Broker, queue: &str) -> Vec<(usize, bool)> {
        let mut client = broker.client();
        let arrived = self.receive_all(&mut client, queue);
        client.close();
        arrived
    }

    #[track_caller]
    pub fn audit_all(&self, broker: &Broker) {
        let queues: Vec<_> = self.books().queues.keys().cloned().collect();
        queues.iter().for_each(|queue| drop(self.audit(broker, queue)));
    }

    /// Checks a queue and empties it for good. Returns how many messages it held.
    #[track_caller]
    pub fn drain(&self, client: &mut Client, queue: &str) -> usize {
        let count = self.receive_all(client, queue).len();
        client.send(1, frames::ack(0, true));
        client.call(1, CLOSE_CHANNEL);
        client.open_channel(1);
        self.strike(queue, |_| true);
        count
    }
}

fn ledger_with_three_confirmed() -> Ledger {
    let ledger = Ledger::default();
    ledger.books().queues.insert("q".into(), BTreeMap::new());
    (0..3).for_each(|_| ledger.confirm(ledger.enter("q", PERSISTENT, 8).0));
    ledger
}

#[test]
#[should_panic(expected = "q lost 1: [1]")]
fn the_ledger_notices_a_loss() {
    ledger_with_three_confirmed().reconcile("q", &[0, 2]);
}

#[test]
#[should_panic(expected = "q is out of order")]
fn the_ledger_notices_a_duplicate() {
    ledger_with_three_confirmed().reconcile("q", &[0, 1, 1, 2]);
}
