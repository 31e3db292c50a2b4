//! A few random inputs for each target.

use crate::simulation::seeds;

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
