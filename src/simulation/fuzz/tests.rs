//! A few random inputs for each target, and what the fuzzer has found behind the checksums.

use super::choices::Choices;
use super::furniture::{QUORUM, declare_queue};
use super::mqtt::put_packet;
use super::stage::{AMPLE_MEMORY_BYTES, Stage};
use crate::amqp::client::requests::consume;
use crate::amqp::{Method, Properties, Table, Value, write_content};
use crate::protocol::Protocol;
use crate::simulation::catalog::Database;
use crate::simulation::seeds;
use crate::store::fake::FakeDisk;

fn try_inputs(target: fn(&[u8]), count: u64, most_bytes: usize) {
    for seed in seeds(0..count) {
        println!("SIMULATION_SEEDS={seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut input = vec![0; rng.usize(..most_bytes)];
        rng.fill(&mut input);
        target(&input);
    }
}

#[test]
fn amqp_frames_are_refused_or_survive_a_round_trip() {
    try_inputs(super::amqp_wire, 1000, 300);
}

#[test]
fn no_text_upsets_a_parser() {
    try_inputs(super::parsers, 1000, 60);
}

#[test]
fn damage_behind_the_checksums_is_reported_or_survived() {
    try_inputs(super::recovery, 50, 20);
}

#[test]
fn amqp_clients_leave_nothing_behind_whatever_they_say() {
    try_inputs(super::amqp_sessions, 30, 1500);
}

#[test]
fn clients_of_every_protocol_leave_nothing_behind_whatever_they_say() {
    try_inputs(super::other_sessions, 30, 1500);
}

#[test]
fn a_quorum_queue_serves_a_lane_that_it_would_never_have_made() {
    let queue = b"q";
    let declared_with = |arguments| {
        let mut stage = Stage::new(0, AMPLE_MEMORY_BYTES, Database::new(), FakeDisk::new(0));
        let client = stage.visit();
        declare_queue(&mut stage, client, queue, arguments);
        (stage, client)
    };
    let (mut ranked, client) = declared_with(&[("x-max-priority", Value::I64(9))]);
    let properties = Properties { delivery_mode: Some(2), priority: Some(7), ..<_>::default() };
    let (mut publish, mandatory, immediate) = (Vec::new(), false, false);
    Method::BasicPublish { exchange: b"", routing_key: queue, mandatory, immediate }
        .encode(1, &mut publish);
    write_content(&mut publish, 1, &properties.to_vec(), b"m", 0);
    ranked.send(client, &publish);
    ranked.run();

    let quorum = declared_with(&[QUORUM]).0.cluster.catalog.database;
    let mut stage = Stage::new(0, AMPLE_MEMORY_BYTES, quorum, ranked.cluster.disk.copy(0));
    let client = stage.visit();
    stage.ask(client, Method::BasicGet { queue, no_ack: false });
    assert_eq!(stage.cluster.common.metrics.total(|shard| &shard.messages_unacked), 1);
    stage.finish();
}

#[test]
fn a_session_that_outlives_its_socket_asks_nothing_of_it() {
    let mut stage = Stage::new(0, AMPLE_MEMORY_BYTES, Database::new(), FakeDisk::new(0));
    stage.connect(&mut Choices::new(&[]), Protocol::Mqtt, false, 0);
    let (hub, slot, mut packets) = (stage.cluster.hubs().next().unwrap(), 0, Vec::new());
    // A ping that calls for a write, and a subscription to `a` that is still under way.
    put_packet(0xC0, &[], &mut packets);
    put_packet(0x82, &[0, 1, 0, 0, 1, b'a', 1], &mut packets);
    hub.receive(slot, packets.into());
    hub.disconnect(slot);
    assert_eq!((hub.has_sessions(), hub.poll_signal()), (true, None));
}

#[test]
fn at_the_memory_limit_a_channel_may_have_a_second_consumer_of_its_queue_but_no_third() {
    let mut stage = Stage::new(0, AMPLE_MEMORY_BYTES, Database::new(), FakeDisk::new(0));
    let client = stage.visit();
    declare_queue(&mut stage, client, b"q", &[]);
    let consumers = ["a", "b", "c"].map(|tag| {
        stage.ask(client, consume(b"q", tag, false, Table::EMPTY));
        stage.cluster.conditions.memory_used_bytes = 2 * AMPLE_MEMORY_BYTES;
        stage.cluster.common.metrics.total(|shard| &shard.consumers)
    });
    assert_eq!(consumers, [1, 2, 0]);
}
