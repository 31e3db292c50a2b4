//! Particular races, played step by step under the same checks as the random ones.

use std::time::Duration;

use super::actions::Verdict;
use super::clients::{Mode, World};
use super::model::{Flags, Route};
use crate::protocol::Protocol;
use crate::protocol::Signal;

const DURABLE: Flags = Flags { durable: true, auto_delete: false, exclusive: false };

/// A durable queue of confirmed persistent messages, and the channel that filled it.
fn filled(shard_count: usize, messages: usize) -> (World, usize, usize) {
    let mut world = World::new(0, shard_count, 64 << 20);
    let channel = world.visit(0);
    world.select(channel, Mode::Confirms);
    let queue = world.declare(channel, DURABLE, false);
    world.rest();
    (0..messages).for_each(|_| world.publish(channel, Route::Named(queue), 10, true));
    world.rest();
    (world, channel, queue)
}

#[test]
fn a_purge_that_finds_the_queue_just_purged_still_waits_for_the_disk() {
    let (mut world, first, queue) = filled(1, 3);
    let second = world.visit(0);
    for channel in [first, second] {
        world.purge(channel, queue);
        world.run(false);
    }
    world.restart(false, true);
    world.drain();
}

#[test]
fn a_recover_also_requeues_what_is_written_just_before_its_answer() {
    let (mut world, channel, queue) = filled(1, 3);
    let socket = world.connections[0].socket.unwrap();
    world.cluster.set_stalled(socket, true);
    world.consume(channel, queue, false, false);
    world.run(true);
    world.recover(channel);
    world.run(true);
    world.rest();
    assert_eq!(Vec::from_iter(world.channels[channel].unacked.keys()), [&4, &5, &6]);
}

#[test]
fn a_signal_for_a_session_that_is_gone_does_not_reach_the_next_in_its_slot() {
    let mut world = World::new(0, 1, 64 << 20);
    let hub = world.cluster.hubs().next().unwrap();
    let peer = ([127, 0, 0, 1], 1).into();
    let [gone, late] = [hub.connect(Protocol::Amqp, peer), hub.connect(Protocol::Amqp, peer)];
    let clock = crate::shard::Clock { now: Duration::from_secs(7200), unix_ms: 0 };
    hub.begin_turn(clock, super::cluster::FAIR);
    hub.disconnect(gone);
    assert_eq!(hub.connect(Protocol::Amqp, peer), gone);
    assert_eq!([hub.poll_signal(), hub.poll_signal()], [Some((late, Signal::Drop)), None]);
}

#[test]
fn a_flood_of_requests_does_not_starve_a_paused_transaction() {
    let (mut world, _, queue) = filled(1, 0);
    let channel = world.visit(0);
    world.select(channel, Mode::Transactions);
    world.rest();
    // The publishes wait behind the binding, so they are parsed in what is left of a turn.
    world.bind(channel, queue, 1, true, false);
    (0..50).for_each(|_| world.publish(channel, Route::Link(1), 0, false));
    let flooded = world.cluster.catalog.reader.enter().queues().next().unwrap().reference();
    for _ in 0..200 {
        let shard = world.cluster.hubs().next().unwrap().shard();
        (0..1000).for_each(|_| shard.open_queue(flooded));
        world.turn(0);
        world.cluster.step_catalog();
        world.cluster.catalog.finish_commit(true);
    }
    assert_eq!(world.cluster.common.metrics.total(|shard| &shard.published), 50);
}

#[test]
fn a_close_straight_after_a_get_does_not_swallow_its_answer() {
    let (mut world, channel, queue) = filled(1, 1);
    let socket = world.connections[0].socket.unwrap();
    world.cluster.set_stalled(socket, true);
    world.get(channel, queue, true);
    world.ping(channel);
    world.close_channel(channel);
    world.run(true);
    world.rest();
    assert_eq!(world.channels[channel].last_tag, 1);
}

#[test]
fn a_close_ok_waits_until_the_acknowledgements_before_it_are_synced() {
    let (mut world, channel, queue) = filled(1, 1);
    world.get(channel, queue, false);
    world.rest();
    world.settle(channel, 1, false, Verdict::Ack);
    world.close_channel(channel);
    world.run(false);
    assert!(world.channels[channel].open);
    world.run(true);
    world.restart(false, true);
    world.drain();
}

/// Publishes on shard 0, and gives no other shard the turn in which it would hear of that.
fn publish_unheard(world: &mut World, channel: usize, queue: usize) {
    world.publish(channel, Route::Named(queue), 10, false);
    (0..20).for_each(|_| _ = world.turn(0));
}

#[test]
fn a_consumer_that_is_refused_just_as_its_channel_acknowledges_is_woken() {
    let (mut world, publisher, queue) = filled(2, 1);
    let channel = world.visit(1);
    world.set_prefetch(channel, 1, true);
    world.consume(channel, queue, false, false);
    world.rest();
    for tag in 1..10 {
        publish_unheard(&mut world, publisher, queue);
        world.settle(channel, tag, false, Verdict::Ack);
        world.rest();
        assert_eq!(world.channels[channel].last_tag, tag + 1);
    }
}

#[test]
fn deliveries_that_cross_a_new_channel_wide_prefetch_count_against_it() {
    let (mut world, publisher, queue) = filled(2, 0);
    for _ in 0..10 {
        let channel = world.visit(1);
        world.consume(channel, queue, false, false);
        world.rest();
        publish_unheard(&mut world, publisher, queue);
        world.set_prefetch(channel, 1, true);
        world.rest();
        world.publish(publisher, Route::Named(queue), 10, false);
        world.rest();
        assert_eq!(world.channels[channel].last_tag, 1);
        world.close_channel(channel);
        world.rest();
        world.purge(publisher, queue);
        world.rest();
    }
}

#[test]
fn a_large_scattered_set_is_given_back_over_several_turns_and_before_the_close_ok() {
    let (mut world, channel, queue) = filled(1, 2000);
    world.consume(channel, queue, false, false);
    world.rest();
    (1..=1000).for_each(|half| world.settle(channel, 2 * half, false, Verdict::Ack));
    world.rest();
    world.close_channel(channel);
    world.flush(0);
    let (mut ready, mut largest_step) = (0, 0);
    while world.channels[channel].open {
        world.turn(0);
        world.cluster.step_disk(0);
        let now = world.cluster.common.metrics.total(|shard| &shard.messages_ready);
        largest_step = largest_step.max(now - std::mem::replace(&mut ready, now));
    }
    assert_eq!((ready, largest_step), (1000, 64));
    world.drain();
}
