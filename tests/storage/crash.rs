//! `kill -9`.

use crate::files::files;
use crate::ledger::Ledger;
use crate::load::{self, under_load};
use crate::support::{Broker, eventually};

#[test]
fn repeated_kills_under_load_lose_nothing_whatever_the_shard_count() {
    let (mut broker, ledger) = (Broker::start(2, &[]), Ledger::default());
    load::declare(&broker, &ledger);
    for (seed, shards) in (0..).zip([3, 1, 4, 2, 5, 1, 3, 2]) {
        let enough = ledger.confirmed() + fastrand::Rng::with_seed(seed).usize(1..3000);
        under_load(&mut broker, &ledger, seed, |broker| {
            eventually("enough is confirmed", || ledger.confirmed() >= enough);
            broker.kill();
        });
        broker.restart(shards, &[]);
        ledger.audit_all(&broker);
    }
}

#[test]
fn kills_while_segments_are_retired_lose_nothing() {
    let (mut broker, ledger) = (Broker::start(2, &[]), Ledger::default());
    load::declare(&broker, &ledger);
    for (seed, shards) in (100..).zip([1, 3, 2]) {
        under_load(&mut broker, &ledger, seed, |broker| {
            let mut seen = Vec::new();
            eventually("a segment is retired", || {
                let before = std::mem::replace(&mut seen, files(broker, ".journal"));
                before.iter().any(|segment| !seen.contains(segment))
            });
            broker.kill();
        });
        broker.restart(shards, &[]);
        ledger.audit_all(&broker);
    }
}

#[test]
fn a_clean_stop_under_load_loses_nothing() {
    let (mut broker, ledger) = (Broker::start(3, &[]), Ledger::default());
    load::declare(&broker, &ledger);
    under_load(&mut broker, &ledger, 200, |broker| {
        eventually("enough is confirmed", || ledger.confirmed() >= 2000);
        broker.stop();
    });
    broker.restart(2, &[]);
    ledger.audit_all(&broker);
}
