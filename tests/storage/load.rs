//! Traffic that goes on until the broker is gone, for the tests that end it abruptly.

use std::io::Write;
use std::thread;

use fastrand::Rng;

use crate::KIB;
use crate::ledger::Ledger;
use crate::publisher::Publisher;
use crate::support::frames::{self, DURABLE, PERSISTENT, PLAIN, TRANSIENT};
use crate::support::{Broker, Client};

/// The queues that have a consumer.
const CONSUMED: [&str; 3] = ["work", "left", "right"];
const WINDOW: usize = 200;

/// Adds `backlog` and `aside`, which nobody consumes. They keep a little of every segment alive.
pub fn declare(broker: &Broker, ledger: &Ledger) {
    let mut client = broker.client();
    ledger.declare(&mut client, "work", DURABLE);
    ledger.declare(&mut client, "backlog", DURABLE);
    ledger.declare_fanout(&mut client, "both", &["left", "right"]);
    ledger.declare_fanout(&mut client, "all", &["left", "right", "aside"]);
}

/// Runs the traffic while `end` runs, which must leave the broker dead.
pub fn under_load(broker: &mut Broker, ledger: &Ledger, seed: u64, end: impl FnOnce(&mut Broker)) {
    let routes = [["work", "backlog"], ["both", "all"]];
    let publishers = routes.map(|routes| (Publisher::new(broker, ledger), routes));
    let consumers = CONSUMED.map(|queue| {
        let mut client = broker.client();
        client.call(1, frames::qos(2000, false));
        client.call(1, frames::consume(queue, "", PLAIN));
        (client, queue)
    });
    let mut rng = Rng::with_seed(seed);
    thread::scope(|scope| {
        let broker = KillOnPanic(broker);
        for (publisher, routes) in publishers {
            let rng = rng.fork();
            scope.spawn(move || publish(publisher, routes, rng));
        }
        for (client, queue) in consumers {
            let rng = rng.fork();
            scope.spawn(move || consume(client, queue, ledger, rng));
        }
        end(&mut *broker.0);
    });
    ledger.strike_transient();
}

/// The traffic's threads end only with the broker, and a failing test has to wait for them.
pub struct KillOnPanic<'a>(pub &'a mut Broker);

impl Drop for KillOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.kill();
        }
    }
}

fn publish(mut publisher: Publisher<'_>, [usual, rare]: [&str; 2], mut rng: Rng) {
    loop {
        let to = if rng.usize(..40) == 0 { rare } else { usual };
        let properties = if rng.usize(..5) == 0 { TRANSIENT } else { PERSISTENT };
        let (count, len) = match rng.usize(..50) {
            0 => (1, rng.usize(100 * KIB..300 * KIB)),
            1..10 => (rng.usize(1..4), rng.usize(KIB..10 * KIB)),
            _ => (rng.usize(1..20), rng.usize(8..200)),
        };
        // After a failed write there may still be confirms to read.
        let sent = publisher.send(to, properties, count, len);
        while !sent || publisher.unanswered() > WINDOW {
            if publisher.hear().is_none() {
                return;
            }
        }
    }
}

/// Leaves a few messages unacknowledged, as holes among the acks.
fn consume(mut client: Client, queue: &str, ledger: &Ledger, mut rng: Rng) {
    let mut last = None;
    while let Some(delivery) = client.find(|received| received.name() == "basic.deliver") {
        let number = ledger.identify(queue, &delivery);
        assert!(last.replace(number) < Some(number), "{queue} is out of order at {number}");
        if rng.usize(..100) > 0 {
            ledger.waive(queue, number);
            _ = client.socket().write_all(&frames::method(1, frames::ack(delivery.tag(), false)));
        }
    }
}
