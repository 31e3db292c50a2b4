//! When to try a failing disk again.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Backoff {
    delay: Duration,
    retry_at: Duration,
}

impl Backoff {
    pub fn fail(&mut self, now: Duration) {
        self.delay = (self.delay * 2).clamp(FIRST, LONGEST);
        self.retry_at = now + self.delay;
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }

    /// Whether the last attempt failed.
    pub fn is_failing(&self) -> bool {
        !self.delay.is_zero()
    }

    pub fn is_due(&self, now: Duration) -> bool {
        self.retry_at <= now
    }

    /// The time of the next attempt, while that is still ahead.
    pub fn deadline(&self, now: Duration) -> Option<Duration> {
        (!self.is_due(now)).then_some(self.retry_at)
    }
}
