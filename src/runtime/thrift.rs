//! Keeps an idle shard from holding what its busiest moment needed.

use std::time::Duration;

/// A shard gives up its buffers and caches this long after it has used them.
const SHED_AFTER: Duration = Duration::from_secs(2);
/// Less traffic than this, such as heartbeats, is not worth a wake, since more of it will come.
const SHED_FROM_BYTES: u64 = 64 << 10;

/// Freed memory goes back to the system once the process has held this much less than it did, or
/// the shard has not needed what it shed, for this long.
const TRIM_AFTER: Duration = Duration::from_secs(1);
const TRIM_FROM_BYTES: u64 = 4 << 20;

/// Ask it only when the shard has nothing to do.
#[derive(Default)]
pub struct Thrift {
    /// The count of bytes moved when traffic last caused a shed, and when the next shed is due.
    fresh_at_bytes: u64,
    shed_at: Option<Duration>,
    has_lost_connection: bool,
    /// The most memory in use since the last trim.
    peak_bytes: u64,
    /// When a trim is due for each of its two reasons, if that lasts.
    shrunk_until: Option<Duration>,
    quiet_until: Option<Duration>,
}

impl Thrift {
    /// However little it said, it may be the last that needed the buffers.
    pub fn connection_ended(&mut self) {
        self.has_lost_connection = true;
    }

    pub fn should_shed(&mut self, now: Duration, moved_bytes: u64) -> bool {
        let was_busy = moved_bytes - self.fresh_at_bytes >= SHED_FROM_BYTES;
        if !was_busy && !self.has_lost_connection {
            return false;
        }
        let is_due = now >= *self.shed_at.get_or_insert(now + SHED_AFTER);
        // A trim is too costly to follow each health check, and too useful to be put off by one.
        if was_busy {
            self.quiet_until = is_due.then_some(now + TRIM_AFTER);
        }
        if was_busy && is_due {
            self.fresh_at_bytes = moved_bytes;
        }
        if is_due {
            (self.shed_at, self.has_lost_connection) = (None, false);
        }
        is_due
    }

    pub fn should_trim(&mut self, now: Duration, allocated_bytes: u64) -> bool {
        self.peak_bytes = self.peak_bytes.max(allocated_bytes);
        let has_shrunk = allocated_bytes + TRIM_FROM_BYTES <= self.peak_bytes;
        self.shrunk_until = has_shrunk.then(|| self.shrunk_until.unwrap_or(now + TRIM_AFTER));
        let is_due = [self.shrunk_until, self.quiet_until].iter().flatten().any(|at| now >= *at);
        if is_due {
            (self.peak_bytes, self.shrunk_until, self.quiet_until) = (allocated_bytes, None, None);
        }
        is_due
    }

    /// When to ask again.
    pub fn deadline(&self) -> Option<Duration> {
        [self.shed_at, self.shrunk_until, self.quiet_until].into_iter().flatten().min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which it sheds and trims, given those at which a connection ends, and the MiB
    /// moved and allocated by each.
    fn play(ends: &[u64], gauges: impl Fn(u64) -> (u64, u64)) -> [Vec<u64>; 2] {
        let (mut thrift, mut sheds, mut trims) = (Thrift::default(), vec![], vec![]);
        for second in 0..10 {
            let (now, (moved, allocated)) = (Duration::from_secs(second), gauges(second));
            if ends.contains(&second) {
                thrift.connection_ended();
            }
            sheds.extend(thrift.should_shed(now, moved << 20).then_some(second));
            trims.extend(thrift.should_trim(now, allocated << 20).then_some(second));
        }
        [sheds, trims]
    }

    #[test]
    fn it_trims_once_after_traffic_or_a_fall_and_never_under_steady_load() {
        assert!(play(&[], |_| (0, 9)).iter().all(Vec::is_empty));
        assert_eq!(play(&[], |_| (1, 9)), [vec![2], vec![3]]);
        assert_eq!(play(&[], |second| (0, if second < 5 { 9 } else { 5 })), [vec![], vec![6]]);
        assert_eq!(play(&[], |second| (second, 9)), [vec![3, 6, 9], vec![]]);
    }

    #[test]
    fn a_connection_that_ends_causes_a_shed_but_neither_causes_nor_delays_a_trim() {
        assert_eq!(play(&[1], |_| (0, 9)), [vec![3], vec![]]);
        assert_eq!(play(&[1, 2, 3, 4, 5, 6], |_| (1, 9)), [vec![2, 5, 8], vec![3]]);
    }
}
