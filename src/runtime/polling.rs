//! Whether a shard that has nothing to do polls for a moment before it sleeps.
//!
//! While the next request keeps coming within that moment, polling for it costs less than sleeping
//! and being woken. One late request ends that. So does bulk traffic, whose batches only grow during
//! a sleep.

use std::time::Duration;

/// Traffic of this much between waits is not requests and replies.
const BULK_BYTES: u64 = 8 << 10;

/// After polls in vain, up to this many doubtful sleeps pass before the next trial.
const MOST_SLEEPS_PER_TRIAL: u32 = 1023;

#[derive(Default)]
pub struct Polling {
    spin: Duration,
    is_promising: bool,
    /// A sleep includes the time to wake, which on a virtual machine is 10 µs or more at each end.
    /// So only a trial can tell whether one that was a little too long would have been in time.
    sleeps_per_trial: u32,
    sleeps_until_trial: u32,
    /// The count of bytes moved at the last wait, and its growth, halved at each wait.
    moved_bytes: u64,
    recent_bytes: u64,
}

impl Polling {
    pub fn new(spin: Duration) -> Self {
        Self { spin, ..Self::default() }
    }

    /// How long to poll in the wait that begins.
    pub fn begin(&mut self, moved_bytes: u64) -> Duration {
        let before = std::mem::replace(&mut self.moved_bytes, moved_bytes);
        self.recent_bytes = moved_bytes - before + self.recent_bytes / 2;
        self.is_promising &= self.recent_bytes < BULK_BYTES;
        if self.is_promising { self.spin } else { Duration::ZERO }
    }

    pub fn end(&mut self, waited: Duration) {
        let has_polled = std::mem::replace(&mut self.is_promising, waited < self.spin);
        if self.is_promising {
            self.sleeps_per_trial /= 2;
        } else if has_polled {
            self.sleeps_per_trial = MOST_SLEEPS_PER_TRIAL.min(self.sleeps_per_trial * 2 + 1);
            self.sleeps_until_trial = self.sleeps_per_trial;
        } else if waited < 2 * self.spin {
            self.is_promising = self.sleeps_until_trial == 0;
            self.sleeps_until_trial = self.sleeps_until_trial.saturating_sub(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WAKE_MICROS: u64 = 15;

    /// In how many of 10,000 waits it polls, if work of that size comes that long after each begins.
    fn polls(gap_micros: u64, bytes: u64) -> usize {
        let mut polling = Polling::new(Duration::from_micros(25));
        let gap = Duration::from_micros(gap_micros);
        let polled = (1..=10_000).filter(|count| {
            let spin = polling.begin(count * bytes);
            polling.end(if gap < spin { gap } else { gap + Duration::from_micros(WAKE_MICROS) });
            !spin.is_zero()
        });
        polled.count()
    }

    #[test]
    fn it_polls_for_requests_that_only_a_wake_would_make_late() {
        assert_eq!([polls(5, 100), polls(20, 100)], [9999; 2]);
    }

    #[test]
    fn it_seldom_polls_in_vain_and_never_when_idle_or_in_bulk() {
        assert!((1..25).contains(&polls(30, 100)));
        assert_eq!([polls(1000, 100), polls(5, 10_000)], [0; 2]);
    }
}
