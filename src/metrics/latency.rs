//! How long things took, to within a hundredth.

use std::time::Duration;

use hdrhistogram::Histogram;

/// Anything longer counts as this long, except in the sum.
const LONGEST_MICROS: u64 = 24 * 3600 * 1_000_000;

/// Fuzzing starts a broker for each input, and would spend a fifth of its time on buckets.
const DIGITS: u8 = if cfg!(fuzzing) { 0 } else { 2 };

#[derive(Clone, Debug)]
pub struct Latency {
    micros: Histogram<u64>,
    sum_micros: u128,
    /// A time, and how many took it, that are not in the histogram yet. The runs of one turn mostly
    /// took equally long, so this spares them the histogram's cache lines.
    pending: (u64, u64),
}

impl Default for Latency {
    fn default() -> Self {
        let micros = Histogram::new_with_max(LONGEST_MICROS, DIGITS).expect("the bounds are valid");
        Self { micros, sum_micros: 0, pending: (0, 0) }
    }
}

impl Latency {
    /// So many things each took this long.
    #[inline]
    pub fn record_micros(&mut self, micros: u64, count: u64) {
        if self.pending.0 != micros {
            self.flush();
            self.pending.0 = micros;
        }
        self.pending.1 += count;
    }

    #[inline]
    pub fn record(&mut self, time: Duration, count: u64) {
        self.record_micros(time.as_micros() as u64, count);
    }

    fn flush(&mut self) {
        let (micros, count) = std::mem::take(&mut self.pending);
        if count > 0 {
            self.micros.saturating_record_n(micros, count);
            self.sum_micros += u128::from(micros) * u128::from(count);
        }
    }

    /// A copy to read, which holds all that was recorded.
    pub fn snapshot(&mut self) -> Self {
        self.flush();
        self.clone()
    }

    pub fn merge(&mut self, other: &Self) {
        self.micros.add(&other.micros).expect("they have the same bounds");
        self.sum_micros += other.sum_micros;
    }

    pub fn count(&self) -> u64 {
        self.micros.len()
    }

    pub fn count_within(&self, limit: Duration) -> u64 {
        self.micros.count_between(0, limit.as_micros() as u64)
    }

    pub fn sum_secs(&self) -> f64 {
        self.sum_micros as f64 / 1e6
    }

    pub fn quantile_secs(&self, quantile: f64) -> f64 {
        self.micros.value_at_quantile(quantile) as f64 / 1e6
    }
}

/// What a shard times.
#[derive(Clone, Debug, Default)]
pub struct Latencies {
    pub deliver: Latency,
    pub confirm: Latency,
    pub sync: Latency,
}

impl Latencies {
    pub fn snapshot(&mut self) -> Self {
        let Self { deliver, confirm, sync } = self;
        Self { deliver: deliver.snapshot(), confirm: confirm.snapshot(), sync: sync.snapshot() }
    }

    /// Each with its name, and what it measures.
    pub fn named(&self) -> [(&'static str, &'static str, &Latency); 3] {
        [
            ("publish_to_deliver", "From a publish to the write of its delivery", &self.deliver),
            ("publish_to_confirm", "From a publish to its confirm", &self.confirm),
            ("journal_sync", "A synced write to the journal", &self.sync),
        ]
    }
}
