//! Moves a run through its phases, and takes the readings that bound the measured time.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::anyhow;

use super::Observer;
use crate::Memory;
use crate::plan::Plan;
use crate::traffic::{Phase, Shared};
use crate::usage::{BrokerProcess, own_cpu};

/// Between looks at the clock and the broker. It is long, because a worker shares this core.
const OBSERVE_EVERY: Duration = Duration::from_millis(100);
/// Between looks at totals that are about to be reached.
const POLL_EVERY: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    SettingUp,
    WarmingUp,
    Measuring,
    Draining,
    Closing,
}

/// How a run is going. Rates are since the previous report.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub stage: Stage,
    /// Since the set-up ended.
    pub elapsed: Duration,
    pub publish_rate: f64,
    pub delivery_rate: f64,
    pub churn_rate: f64,
}

/// What happened between the start of the run and a reading, or between two readings.
#[derive(Clone, Default)]
pub struct Interval {
    pub elapsed: Duration,
    pub published: u64,
    pub confirmed: u64,
    pub delivered: u64,
    pub churned: Vec<u64>,
    pub own_cpu: Duration,
    pub spun: Duration,
    pub broker_cpu: Duration,
    /// The broker's, at the end.
    pub memory: Memory,
    /// Whether the run gave up waiting for messages.
    pub starved: bool,
}

impl Interval {
    fn since(&self, start: &Self) -> Self {
        Self {
            elapsed: self.elapsed.saturating_sub(start.elapsed),
            published: self.published - start.published,
            confirmed: self.confirmed - start.confirmed,
            delivered: self.delivered - start.delivered,
            churned: self.churned.iter().zip(&start.churned).map(|(a, b)| a - b).collect(),
            own_cpu: self.own_cpu.saturating_sub(start.own_cpu),
            spun: self.spun - start.spun,
            broker_cpu: self.broker_cpu.saturating_sub(start.broker_cpu),
            ..*self
        }
    }

    pub fn rate(&self, count: u64) -> f64 {
        if self.elapsed.is_zero() { 0.0 } else { count as f64 / self.elapsed.as_secs_f64() }
    }

    /// Whether `count` is under 99% of what `rate` asks for. Up to `burst` fall due together, so
    /// that many can lie just outside the interval.
    pub fn falls_short(&self, count: u64, rate: u64, burst: u64) -> bool {
        ((count + burst) as f64) < 0.99 * rate as f64 * self.elapsed.as_secs_f64()
    }

    pub fn cores(&self, cpu: Duration) -> f64 {
        self.rate(cpu.as_nanos() as u64) / 1e9
    }
}

pub struct Conductor<'a> {
    plan: &'a Plan,
    shared: &'a Shared,
    churned: &'a [AtomicU64],
    broker: Option<&'a mut BrokerProcess>,
    timeout: Duration,
    observe: Observer<'a>,
    /// Taken before the workers start, with every total at zero.
    origin: Interval,
    observed: Interval,
    interrupted: bool,
    starved: bool,
}

impl<'a> Conductor<'a> {
    pub fn new(
        plan: &'a Plan,
        shared: &'a Shared,
        churned: &'a [AtomicU64],
        broker: Option<&'a mut BrokerProcess>,
        timeout: Duration,
        observe: Observer<'a>,
    ) -> Self {
        let mut conductor = Self {
            plan,
            shared,
            churned,
            broker,
            timeout,
            observe,
            origin: Interval::default(),
            observed: Interval::default(),
            interrupted: false,
            starved: false,
        };
        conductor.origin = conductor.read();
        conductor.observed = conductor.origin.clone();
        conductor
    }

    /// Returns the measured interval, once the workers have closed their connections or aborted.
    pub fn conduct(&mut self, connections: usize, backlog: u64) -> Interval {
        let (plan, shared, workload) = (self.plan, self.shared, &self.plan.workload);
        let received = |copies: u64, deliveries: u64| {
            // Read in this order, because the total is final only once the workers have settled.
            shared.have_publishers_settled()
                && (!workload.consumes()
                    || deliveries
                        >= backlog + shared.deliverable(shared.published.load(SeqCst)) * copies)
        };

        let mut start = self.origin.clone();
        let mut end;
        if workload.is_timed() {
            self.wait_until(Stage::WarmingUp, workload.warmup);
            // A run that ends in its warm-up has nothing else to report.
            if !workload.warmup.is_zero() && self.goes_on(Stage::WarmingUp) {
                start = self.read();
            }
            self.wait_until(Stage::Measuring, start.elapsed + workload.duration);
            end = self.read();
        } else {
            let live = || received(shared.live_copies, shared.delivered.load(SeqCst));
            self.wait_for(Stage::Measuring, live);
            end = self.read();
            end.elapsed = Duration::from_nanos(shared.last_traffic_ns.load(SeqCst));
        }
        if self.interrupted && workload.consume_only {
            shared.abort(anyhow!("interrupted before the queue was empty"));
        }

        shared.enter(Phase::Draining);
        self.wait_for(Stage::Draining, || {
            let stalled = shared.delivered_to_stalled.load(SeqCst);
            received(plan.copies(), shared.delivered.load(SeqCst) + stalled)
        });
        shared.enter(Phase::Closing);
        let closed = || shared.closed_connections.load(SeqCst) == connections as u64;
        self.wait_for(Stage::Closing, closed);
        Interval { starved: self.starved, ..end.since(&start) }
    }

    fn now(&self) -> Duration {
        Duration::from_nanos(self.shared.now_ns())
    }

    fn read(&mut self) -> Interval {
        let shared = self.shared;
        let broker = self.broker.as_mut().map(|broker| (broker.sample_memory(), broker.cpu()));
        let (memory, broker_cpu) = broker.unwrap_or_default();
        Interval {
            elapsed: self.now(),
            published: shared.published.load(SeqCst),
            confirmed: shared.confirmed.load(SeqCst),
            delivered: shared.delivered.load(SeqCst),
            churned: self.churned.iter().map(|count| count.load(SeqCst)).collect(),
            own_cpu: own_cpu(),
            spun: Duration::from_nanos(shared.spun_ns.load(SeqCst)),
            broker_cpu,
            memory,
            starved: false,
        }
    }

    /// An interruption cuts the measurement short, but what was published is still checked.
    fn goes_on(&mut self, stage: Stage) -> bool {
        if self.now() >= self.observed.elapsed + OBSERVE_EVERY {
            let reading = self.read();
            let step = reading.since(&self.observed);
            let progress = Progress {
                stage,
                elapsed: reading.elapsed,
                publish_rate: step.rate(step.published),
                delivery_rate: step.rate(step.delivered),
                churn_rate: step.rate(step.churned.iter().sum()),
            };
            self.interrupted |= (self.observe)(&progress).is_break();
            self.observed = reading;
        }
        let cut_short = self.interrupted && matches!(stage, Stage::WarmingUp | Stage::Measuring);
        !cut_short && self.shared.phase() != Phase::Aborted
    }

    fn wait_until(&mut self, stage: Stage, deadline: Duration) {
        while self.goes_on(stage) && self.now() < deadline {
            std::thread::sleep(deadline.saturating_sub(self.now()).min(OBSERVE_EVERY));
        }
    }

    /// Waits for as long as the broker makes progress.
    fn wait_for(&mut self, stage: Stage, done: impl Fn() -> bool) {
        let shared = self.shared;
        let totals = || {
            [&shared.last_traffic_ns, &shared.delivered_to_stalled, &shared.closed_connections]
                .map(|total| total.load(SeqCst))
        };
        let (mut last_totals, mut last_moved) = (totals(), self.now());
        while !done() && self.goes_on(stage) {
            if totals() != last_totals {
                (last_totals, last_moved) = (totals(), self.now());
            } else if self.now() - last_moved > self.timeout {
                self.starved = true;
                let awaited = match stage {
                    Stage::Closing => "closed no connection",
                    _ => "took, confirmed and delivered nothing",
                };
                return shared.abort(anyhow!("the broker {awaited} for {:?}", self.timeout));
            }
            std::thread::sleep(POLL_EVERY);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_missed_under_99_percent_and_not_by_rounding() {
        let interval = Interval { elapsed: Duration::from_millis(2500), ..Interval::default() };
        assert!(interval.falls_short(2470, 1000, 1));
        assert!(!interval.falls_short(2480, 1000, 1));
        assert!(!interval.falls_short(2, 1, 1));
        assert!(!interval.falls_short(0, 0, 1));
    }
}
