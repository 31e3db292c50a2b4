//! What a restart keeps, and what it does not.

use shardmq::amqp::Method;

use crate::ledger::Ledger;
use crate::publisher::Publisher;
use crate::support::Broker;
use crate::support::frames::{self, DURABLE, EXCLUSIVE, PASSIVE, PERSISTENT, PLAIN, TRANSIENT};
use crate::{KIB, MIB};

const ENDINGS: [fn(&mut Broker); 2] = [Broker::stop, Broker::kill];

#[test]
fn durable_definitions_are_kept_and_transient_ones_are_not() {
    for end in ENDINGS {
        let (mut broker, ledger) = (Broker::start(2, &[]), Ledger::default());
        let mut client = broker.client();
        ledger.declare_fanout(&mut client, "kept", &["one", "two"]);
        client.call(1, frames::declare_exchange("fleeting", "fanout", PLAIN));
        client.call(1, frames::bind("one", "fleeting", "", PLAIN));
        let fleeting = [("transient", PLAIN), ("exclusive", DURABLE | EXCLUSIVE)];
        for (queue, flags) in fleeting {
            client.declare(queue, flags);
            client.call(1, frames::bind(queue, "kept", "", PLAIN));
        }
        Publisher::new(&broker, &ledger).publish("kept", PERSISTENT, 3, 100);
        end(&mut broker);

        broker.restart(3, &[]);
        let mut client = broker.client();
        assert_eq!(client.refused(frames::declare_exchange("fleeting", "", PASSIVE)).code, 404);
        for (queue, _) in fleeting {
            assert_eq!(client.refused(frames::declare(queue, PASSIVE)).code, 404);
            client.declare(queue, DURABLE);
        }
        Publisher::new(&broker, &ledger).publish("kept", PERSISTENT, 2, 100);
        ledger.audit_all(&broker);
        assert_eq!(fleeting.map(|(queue, _)| client.depth(queue)), [0, 0]);
    }
}

#[test]
fn a_queue_of_mixed_messages_keeps_the_persistent_ones() {
    for end in ENDINGS {
        let (mut broker, ledger) = (Broker::start(2, &[]), Ledger::default());
        let mut publisher = Publisher::new(&broker, &ledger);
        ledger.declare_fanout(&mut publisher.client, "both", &["one", "two"]);
        let mut rng = fastrand::Rng::with_seed(1);
        // Enough to be copied together and paged out, with both kinds on each page.
        for _ in 0..120 {
            let mut message = |_| {
                let properties = if rng.bool() { PERSISTENT } else { TRANSIENT };
                publisher.enter("both", properties, rng.usize(8..10 * KIB))
            };
            let frames: Vec<_> = (0..20).map(&mut message).collect();
            publisher.client.write(&frames.concat());
            publisher.await_confirms();
        }
        ledger.audit(&broker, "one");
        for shards in [1, 3] {
            end(&mut broker);
            ledger.strike_transient();
            broker.restart(shards, &[]);
            ledger.audit_all(&broker);
        }
    }
}

#[test]
fn the_largest_bodies_are_kept() {
    let (mut broker, ledger) = (Broker::start(2, &[]), Ledger::default());
    let mut publisher = Publisher::new(&broker, &ledger);
    ledger.declare(&mut publisher.client, "large", DURABLE);
    for (properties, len) in [(PERSISTENT, 16 * MIB), (TRANSIENT, 16 * MIB), (PERSISTENT, 8)] {
        publisher.publish("large", properties, 1, len);
    }
    broker.kill();
    ledger.strike_transient();
    broker.restart(1, &[]);
    assert_eq!(ledger.audit(&broker, "large").len(), 2);
}

/// Stops a broker that has delivered four of ten messages, and returns the marks that they get.
fn marks_after(end: fn(&mut Broker), restarts: usize) -> Vec<bool> {
    let (mut broker, ledger) = (Broker::start(2, &[]), Ledger::default());
    let mut publisher = Publisher::new(&broker, &ledger);
    ledger.declare(&mut publisher.client, "jobs", DURABLE);
    publisher.publish("jobs", PERSISTENT, 10, 100);
    let mut worker = broker.client();
    worker.call(1, frames::qos(4, false));
    worker.call(1, frames::consume("jobs", "", PLAIN));
    assert!(worker.deliveries(4).iter().all(|delivery| !delivery.redelivered()));
    for shards in 1..=restarts {
        end(&mut broker);
        broker.restart(shards, &[]);
    }
    ledger.audit(&broker, "jobs").into_iter().map(|(_, redelivered)| redelivered).collect()
}

#[test]
fn after_clean_stops_only_what_was_delivered_is_marked_redelivered() {
    assert_eq!(marks_after(Broker::stop, 2), [[true; 4].as_slice(), &[false; 6]].concat());
}

#[test]
fn after_a_crash_all_that_may_have_been_delivered_is_marked_redelivered() {
    assert_eq!(marks_after(Broker::kill, 1), [true; 10]);
}

#[test]
fn acks_rejects_purges_and_deletes_stay_done() {
    for end in ENDINGS {
        let (mut broker, ledger) = (Broker::start(3, &[]), Ledger::default());
        let mut client = broker.client();
        let queues = ["acked", "purged", "deleted", "untouched"];
        ledger.declare_fanout(&mut client, "all", &queues);
        let mut publisher = Publisher::new(&broker, &ledger);
        publisher.publish("all", PERSISTENT, 100, 500);

        let mut worker = broker.client();
        ledger.receive_all(&mut worker, "acked");
        worker.send(1, frames::ack(10, true));
        (20..=100).step_by(2).for_each(|tag| worker.send(1, frames::ack(tag, false)));
        worker.send(1, Method::BasicReject { delivery_tag: 15, requeue: false });
        worker.close();
        ledger.strike("acked", |n| n < 10 || n == 14 || (n >= 19 && n % 2 == 1));

        client.call(1, frames::delete("deleted"));
        ledger.strike("deleted", |_| true);
        ledger.declare(&mut client, "deleted", DURABLE);
        publisher.publish("deleted", PERSISTENT, 2, 500);

        // A purge leaves what is unacknowledged.
        client.get("purged", false).unwrap();
        client.call(1, frames::purge("purged"));
        ledger.strike("purged", |number| number > 0);
        end(&mut broker);

        broker.restart(2, &[]);
        assert_eq!(queues.map(|queue| ledger.audit(&broker, queue).len()), [48, 1, 2, 100]);
    }
}

#[test]
fn a_committed_transaction_is_kept_and_an_open_one_is_not() {
    let (mut broker, ledger) = (Broker::start(2, &[]), Ledger::default());
    let mut client = broker.client();
    ledger.declare(&mut client, "jobs", DURABLE);
    client.call(1, Method::TxSelect {});
    (0..3).for_each(|_| client.write(&ledger.enter("jobs", PERSISTENT, 100).1));
    client.call(1, Method::TxCommit {});
    (0..3).for_each(|number| ledger.confirm(number));
    let tags = [(); 2].map(|()| client.get("jobs", false).unwrap().tag());
    client.send(1, frames::ack(tags[0], false));
    client.call(1, Method::TxCommit {});
    client.send(1, frames::ack(tags[1], false));
    client.write(&ledger.enter("jobs", PERSISTENT, 100).1);
    assert_eq!(client.depth("jobs"), 1);
    broker.kill();
    ledger.strike("jobs", |number| number == 0 || number == 3);
    broker.restart(1, &[]);
    assert_eq!(ledger.audit(&broker, "jobs").len(), 2);
}

#[test]
fn any_shard_count_opens_any_folder() {
    let (mut broker, ledger) = (Broker::start(4, &[]), Ledger::default());
    let queues: Vec<_> = (0..12).map(|index| format!("queue-{index}")).collect();
    let queues: Vec<_> = queues.iter().map(String::as_str).collect();
    ledger.declare_fanout(&mut broker.client(), "all", &queues);
    for (shards, drained) in [1, 7, 2, 16, 3].into_iter().zip(&queues) {
        Publisher::new(&broker, &ledger).publish("all", PERSISTENT, 20, 2 * KIB);
        ledger.drain(&mut broker.client(), drained);
        broker.stop();
        broker.restart(shards, &[]);
        ledger.audit_all(&broker);
    }
}
