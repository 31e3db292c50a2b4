//! A whole broker and its clients on one thread, with a virtual clock and a fake disk.
//!
//! `cluster` stands in for the runtime. `actions` sends AMQP, `replies` hears it, and both keep
//! `model` up to date, which knows what each queue must and may hold. `scenario` picks what happens.
//! `ruled` has a model of its own, for queues whose messages expire, overflow, die or are delayed.
//! So has `streams`. `fuzz` lets a fuzzer choose what is sent, in any protocol.
//!
//! `SIMULATION_SEEDS=17` replays one seed, and `SIMULATION_SEEDS=0..5000` runs many.

#![cfg_attr(not(test), allow(dead_code, unused_imports, reason = "fuzzing uses only part of it"))]

mod actions;
mod audit;
mod catalog;
mod clients;
mod cluster;
pub mod fuzz;
mod keeper;
mod model;
mod replies;
mod ruled;
mod scenario;
mod scripts;
mod streams;

use std::ops::Range;
use std::panic::catch_unwind;

use scenario::Climate;

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else { return default };
    let number = |text: &str| text.parse::<u64>().expect("SIMULATION_SEEDS is N or FROM..TO");
    match text.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(&text)..number(&text) + 1,
    }
}

fn run<T>(play: fn(u64, Climate) -> T, climate: Climate, default: Range<u64>) {
    let fails = |&seed: &u64| catch_unwind(|| play(seed, climate)).is_err();
    let announce = |seed: &u64| eprintln!("replay the failure above with SIMULATION_SEEDS={seed}");
    let failed: Vec<_> = seeds(default).filter(fails).inspect(announce).take(8).collect();
    assert!(failed.is_empty(), "{climate:?} failed with the seeds {failed:?}");
}

#[test]
fn no_schedule_loses_repeats_reorders_or_strands_a_message() {
    run(scenario::play, Climate::Calm, 0..16);
}

#[test]
fn paging_and_alarms_only_slow_things_down() {
    run(scenario::play, Climate::Pressure, 0..16);
}

#[test]
fn restarts_and_power_cuts_keep_all_that_was_promised() {
    run(scenario::play, Climate::Restarts, 0..16);
}

#[test]
fn a_failing_disk_is_never_the_cause_of_a_false_promise() {
    run(scenario::play, Climate::Faults, 0..16);
}

#[test]
fn a_streams_offsets_never_change_repeat_or_skip() {
    run(streams::play, Climate::Restarts, 0..3);
    run(streams::play, Climate::Faults, 0..12);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..2 {
        assert_eq!(scenario::play(seed, Climate::Faults), scenario::play(seed, Climate::Faults));
    }
}
