//! Every protocol at once, for as long as is asked. Nothing may be lost, and nothing may leak.
//!
//! A first round of all that is done grows the broker's tables and caches to their working size.
//! What it then holds at rest is the baseline, to which it must return after the long round.
//! `tests/soak/run` starts it.

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, reason = "the tests of storage use the rest")]
#[path = "../storage/ledger.rs"]
mod ledger;
#[allow(dead_code, reason = "the tests of MQTT use the rest")]
#[path = "../protocols/mqtt/client.rs"]
mod mqtt;
#[allow(dead_code, reason = "the tests of storage use the rest")]
#[path = "../storage/publisher.rs"]
mod publisher;

mod churn;
mod mishaps;
mod rig;
mod traffic;
mod usage;

use std::thread;
use std::time::{Duration, Instant};

use rig::{MEMORY_LIMIT, Rig};
use usage::Usage;

const MIB: usize = 1 << 20;

/// After its first lap, a lane rests this many times as long as each job took.
const REST_FACTOR: u32 = 9;
const LEAST_REST: Duration = Duration::from_millis(200);

const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
const SAMPLES_PER_LINE: usize = 120;

type Job<'a> = Box<dyn Fn() + Sync + 'a>;

/// Does each job once, and then goes round at leisure until the time is up.
fn lane(jobs: &[Job<'_>], until: Instant) {
    jobs.iter().for_each(|job| job());
    for job in jobs.iter().cycle().take_while(|_| Instant::now() < until) {
        let began = Instant::now();
        job();
        let rest = LEAST_REST.max(began.elapsed() * REST_FACTOR);
        thread::sleep(rest.min(until.saturating_duration_since(Instant::now())));
    }
}

/// Returns the samples that were taken under load.
fn round(rig: &Rig, time: Duration) -> Vec<Usage> {
    let (until, steady) = (Instant::now() + time, traffic::start_steady(rig));
    let lanes = [traffic::bursts(rig), mishaps::all(rig), churn::all(rig)];
    let mut samples = Vec::new();
    thread::scope(|scope| {
        let lanes = lanes.each_ref().map(|jobs| scope.spawn(move || lane(jobs, until)));
        while !lanes.iter().all(|lane| lane.is_finished()) {
            thread::sleep(SAMPLE_INTERVAL);
            samples.push(Usage::of(&rig.broker));
            if samples.len() % SAMPLES_PER_LINE == 0 {
                println!("under load  {}", samples[samples.len() - 1]);
            }
        }
    });
    steady.into_iter().for_each(rig::Load::interrupt);
    samples
}

#[test]
#[ignore = "tests/soak/run starts it"]
fn nothing_is_lost_and_nothing_leaks() {
    let time = humantime::parse_duration(&std::env::var("SOAK_TIME").unwrap()).unwrap();
    let mut rig = Rig::start();
    traffic::prepare(&rig);
    let fresh = Usage::at_rest(&rig.broker);
    println!("fresh       {fresh}");
    round(&rig, Duration::ZERO);
    let baseline = Usage::returned(&rig.broker, &fresh, Usage::excess_over_fresh);
    println!("baseline    {baseline}");

    let samples = round(&rig, time);
    println!("at the end  {}", Usage::returned(&rig.broker, &baseline, Usage::excess));
    usage::assert_level(&samples);
    let peak = rig.broker.status_bytes("VmHWM");
    println!("{rig}, {} MiB resident at most", peak / MIB);
    assert!(peak < MEMORY_LIMIT);
    rig.broker.stop();
    let log = rig.broker.log();
    assert_eq!(log.lines().find(|line| line.contains(r#""level":"ERROR""#)), None);
}
