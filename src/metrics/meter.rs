//! Counters that know their own rate, without a timer.
//!
//! Time is cut into periods. A meter keeps its values as they were when this period and the last
//! one began, and notes them only when it next changes: until then they are the current ones.

use std::ops::{Add, AddAssign, Index};
use std::time::Duration;

/// A rate is the mean over the last one to two of these.
const PERIOD_SECS: u64 = 5;

/// Keeps the first messages after a start from making an absurd rate.
const SHORTEST_WINDOW: Duration = Duration::from_secs(1);

/// An earlier value of a counter, or enough of it to tell how far the counter has moved since.
pub trait Mark: Copy + Default {
    fn of(total: u64) -> Self;
    fn distance_to(self, total: u64) -> i64;
}

impl Mark for u64 {
    fn of(total: u64) -> Self {
        total
    }

    fn distance_to(self, total: u64) -> i64 {
        total.wrapping_sub(self).cast_signed()
    }
}

/// For the messages of one queue or channel, which stay far below 200 million a second.
impl Mark for u32 {
    fn of(total: u64) -> Self {
        total as u32
    }

    fn distance_to(self, total: u64) -> i64 {
        (total as u32).wrapping_sub(self).cast_signed().into()
    }
}

/// `N` counters or gauges that belong to one thread.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct Meter<const N: usize, M = u64> {
    /// Next to the totals, so that counting seldom touches a second cache line.
    period: u32,
    totals: [u64; N],
    /// From the start of the period before `period`, and from its own.
    marks: [[M; N]; 2],
}

impl<const N: usize, M: Mark> Default for Meter<N, M> {
    fn default() -> Self {
        Self { period: 0, totals: [0; N], marks: [[M::default(); N]; 2] }
    }
}

#[inline]
fn period_of(now: Duration) -> u32 {
    (now.as_secs() / PERIOD_SECS) as u32
}

impl<const N: usize, M: Mark> Meter<N, M> {
    /// The values, to be changed as of `now`, which is the time since the broker started.
    #[inline]
    pub fn at(&mut self, now: Duration) -> &mut [u64; N] {
        if self.is_behind(now) {
            self.roll(period_of(now));
        }
        &mut self.totals
    }

    #[cold]
    fn roll(&mut self, period: u32) {
        (self.marks, self.period) = (self.marks_in(period), period);
    }

    fn marks_in(&self, period: u32) -> [[M; N]; 2] {
        let current = self.totals.map(M::of);
        match period.saturating_sub(self.period) {
            0 => self.marks,
            1 => [self.marks[1], current],
            _ => [current; 2],
        }
    }

    #[inline]
    pub fn totals(&self) -> &[u64; N] {
        &self.totals
    }

    /// Whether a period has begun since it last changed.
    #[inline]
    pub fn is_behind(&self, now: Duration) -> bool {
        period_of(now) > self.period
    }

    /// Follows counters that are kept elsewhere. Call it before they change, if it
    /// [is behind](Self::is_behind), and before reading it.
    pub fn mirror(&mut self, totals: [u64; N], now: Duration) {
        self.totals = totals;
        self.at(now);
    }

    pub fn read(&self, now: Duration) -> Readings<N> {
        let period = period_of(now);
        let began = Duration::from_secs(u64::from(period.saturating_sub(1)) * PERIOD_SECS);
        let window_secs = (now - began).max(SHORTEST_WINDOW).as_secs_f64();
        let [marks, _] = self.marks_in(period);
        Readings(std::array::from_fn(|index| {
            let total = self.totals[index];
            Reading { total, rate: marks[index].distance_to(total) as f64 / window_secs }
        }))
    }
}

/// A figure, and its change per second.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    pub total: u64,
    pub rate: f64,
}

impl Add for Reading {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { total: self.total.wrapping_add(other.total), rate: self.rate + other.rate }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Readings<const N: usize>(pub [Reading; N]);

impl<const N: usize> Default for Readings<N> {
    fn default() -> Self {
        Self([Reading::default(); N])
    }
}

impl<const N: usize> AddAssign for Readings<N> {
    fn add_assign(&mut self, other: Self) {
        self.0 = std::array::from_fn(|index| self.0[index] + other.0[index]);
    }
}

/// What can happen to a message between a channel and a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stat {
    Publish,
    Deliver,
    DeliverNoAck,
    Ack,
    Get,
    GetNoAck,
    GetEmpty,
    Redeliver,
    Confirm,
    ReturnUnroutable,
    DropUnroutable,
}

pub const STAT_COUNT: usize = Stat::DropUnroutable as usize + 1;

/// A reading of each [`Stat`].
pub type Traffic = Readings<STAT_COUNT>;

impl Index<Stat> for Traffic {
    type Output = Reading;

    fn index(&self, stat: Stat) -> &Reading {
        &self.0[stat as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_the_mean_since_the_last_period_began_however_seldom_it_is_read() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut meter, mut now) = (Meter::<1, u32>::default(), Duration::from_secs(1));
        let mut changes = Vec::new();
        for _ in 0..2000 {
            now += Duration::from_millis(rng.u64(..[100, 4000, 20_000][changes.len() % 3]));
            let began = Duration::from_secs((now.as_secs() / 5).saturating_sub(1) * 5);
            let recent = changes.iter().filter(|(at, _)| *at >= began).map(|(_, count)| count);
            let rate = recent.sum::<u64>() as f64 / (now - began).as_secs_f64();
            let total = changes.iter().map(|(_, count)| count).sum();
            assert_eq!(meter.read(now).0, [Reading { total, rate }]);
            // Enough for the total to outgrow its marks.
            let count = rng.u64(..1 << 24);
            meter.at(now)[0] += count;
            changes.push((now, count));
        }
    }

    #[test]
    fn a_gauge_that_falls_has_a_negative_rate() {
        let mut meter = Meter::<1, u32>::default();
        meter.at(Duration::ZERO)[0] = 100;
        meter.at(Duration::from_secs(59))[0] = 50;
        assert_eq!(meter.read(Duration::from_secs(60)).0, [Reading { total: 50, rate: -10.0 }]);
    }
}
