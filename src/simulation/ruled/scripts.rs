//! Particular cases, played step by step under the same checks as the random ones.

use std::time::Duration;

use fastrand::Rng;

use super::books::Sent;
use super::peers::Consumer;
use super::stage::Stage;
use super::topology::{Spec, WATCHED};
use crate::amqp::{Method, Table};
use crate::catalog::Overflow;
use crate::simulation::actions::Verdict;
use crate::store::fake::Faults;

/// The watched queue, and this one.
fn stage(seed: u64, spec: Spec) -> Stage {
    let mut stage = Stage::new(Rng::with_seed(seed), vec![Spec::plain(WATCHED), spec], 2, 16 << 30);
    stage.watch();
    stage
}

fn delayed(delay_ms: u64, len: usize) -> Sent {
    Sent { queue: WATCHED, len, persistent: true, delay_ms: Some(delay_ms), ..Sent::default() }
}

#[test]
fn delayed_messages_that_change_lanes_on_a_full_disk_survive_a_power_cut() {
    for seed in 0..4 {
        let mut stage = stage(seed, Spec::plain(1));
        for _ in 0..300 {
            let delay_ms = stage.rng.u64(270_000..290_000);
            stage.publish(delayed(delay_ms, 1000));
        }
        stage.wait(200_000);
        let capacity_bytes = Some(stage.cluster.disk.used_bytes());
        stage.break_disk(Faults { capacity_bytes, ..Faults::default() });
        stage.wait(60_000);
        stage.crash(true);
        stage.finish();
    }
}

#[test]
fn messages_with_one_delay_keep_their_order_however_they_are_held_up_on_their_way() {
    for (seed, delay_ms) in (0..).zip([1, 7, 16, 130, 1025]) {
        let mut stage = stage(seed, Spec::plain(1));
        stage.books.punctual = false;
        for _ in 0..300 {
            stage.publish(delayed(delay_ms, 10));
            (0..stage.rng.usize(..4)).for_each(|_| stage.step());
            stage.cluster.now += Duration::from_millis(stage.rng.u64(..20) / 16 * 3);
        }
        stage.wait(2000);
        assert!(stage.books.log.iter().map(|(_, seen)| seen.id).eq(0..300), "{delay_ms}");
    }
}

#[test]
fn the_time_that_a_message_takes_to_arrive_is_not_taken_from_its_life() {
    let mut stage = stage(0, Spec { ttl_ms: Some(1000), ..Spec::plain(1) });
    let (frames, publisher) =
        (stage.enter(Sent { queue: 1, len: 5000, ..Sent::default() }), stage.publisher());
    let (most, rest) = frames.split_at(frames.len() - 100);
    stage.write(publisher, most);
    stage.wait(2000);
    stage.write(publisher, rest);
    stage.wait(900);
    stage.browse(1);
    assert_eq!(stage.books.log.len(), 1);
}

#[test]
fn a_clock_that_is_set_back_does_not_hold_new_delays_behind_old_ones() {
    let mut stage = stage(0, Spec::plain(1));
    stage.publish(delayed(1000, 10));
    stage.wait(10);
    stage.cluster.started_ms -= 3_600_000;
    stage.watch();
    stage.publish(delayed(1000, 10));
    stage.wait(1010);
    assert_eq!(stage.books.log.len(), 1);
    stage.finish();
}

#[test]
fn a_clock_that_jumps_ahead_releases_what_is_then_due() {
    let mut stage = stage(0, Spec::plain(1));
    stage.publish(delayed(3_600_000, 10));
    stage.watch();
    stage.wait(5000);
    stage.cluster.started_ms += 3_593_000;
    stage.wait(2100);
    assert_eq!(stage.books.log.len(), 1);
}

#[test]
fn messages_that_are_given_back_to_a_deleted_queue_are_counted() {
    let mut stage = stage(0, Spec::plain(1));
    (0..4).for_each(|_| stage.publish(Sent { queue: 1, ..Sent::default() }));
    let consumer = stage.consume(Consumer { queue: 1, prefetch: 3, priority: 0 });
    stage.run();
    let (queue, if_unused, if_empty, nowait) = (b"q1", false, false, false);
    stage.send(consumer, Method::QueueDelete { queue, if_unused, if_empty, nowait });
    stage.run();
    stage.settle(consumer, 1, false, Verdict::Ack);
    stage.settle(consumer, 2, false, Verdict::Discard);
    stage.close(consumer);
    stage.rest();
    stage.balance();
}

#[test]
fn a_queue_whose_lease_ends_first_dead_letters_what_has_expired() {
    let dead_letter = Some(("", Spec::plain(WATCHED).name));
    let spec = Spec { ttl_ms: Some(1000), expires_ms: Some(1100), dead_letter, ..Spec::plain(1) };
    let mut stage = stage(0, spec);
    let sent = Sent { queue: 1, len: 2000, persistent: true, ..Sent::default() };
    (0..500).for_each(|_| stage.publish(sent));
    stage.run();
    stage.cluster.now += Duration::from_secs(2);
    stage.run();
    assert_eq!(stage.books.log.len(), 500);
    assert!(stage.cluster.catalog.reader.enter().vhost("/").unwrap().queue(b"q1").is_none());
}

#[test]
fn an_insistent_letter_is_offered_again_only_to_the_queues_that_refused_it() {
    let overflow = Overflow::RejectPublish;
    let narrow = Spec { max_length: Some(3), overflow, ..Spec::plain(1) };
    let (dead_letter, ttl_ms) = (Some(("amq.fanout", String::new())), Some(1));
    let source =
        Spec { quorum: true, insistent: true, overflow, dead_letter, ttl_ms, ..Spec::plain(2) };
    let specs = vec![Spec::plain(WATCHED), narrow, source];
    let mut stage = Stage::new(Rng::with_seed(0), specs, 3, 16 << 30);
    // Here each message is meant to arrive twice.
    stage.books.exact = false;
    let publisher = stage.publisher();
    for queue in [b"q0", b"q1"] {
        let (exchange, routing_key, arguments) = (b"amq.fanout", b"", Table::EMPTY);
        let bind = Method::QueueBind { queue, exchange, routing_key, nowait: false, arguments };
        stage.send(publisher, bind);
    }
    stage.watch();
    (0..20).for_each(|_| stage.publish(Sent { queue: 2, ..Sent::default() }));
    stage.wait(3000);
    stage.consume(Consumer { queue: 1, prefetch: 0, priority: 0 });
    stage.wait(3000);
    let arrived = stage.books.log.iter().map(|(_, seen)| seen.id);
    assert!(arrived.eq((0..20).chain(0..20)));
}

#[test]
fn a_letter_that_a_full_queue_passes_on_survives_a_crash_at_any_step() {
    for steps in (0..120).step_by(4) {
        let (overflow, dead_letter) = (Overflow::RejectPublishDlx, Some(("", "q0".into())));
        let full = Spec { max_length: Some(0), overflow, dead_letter, ..Spec::plain(1) };
        let mut stage = stage(steps, full);
        stage.publish(Sent { queue: 1, ..delayed(100, 10) });
        stage.run();
        stage.books.punctual = false;
        stage.cluster.now += Duration::from_millis(200);
        (0..steps).for_each(|_| stage.step());
        stage.crash(true);
        stage.finish();
    }
}
