//! A set of numbers that are added in order and removed in any order.
//!
//! It serves both ends of a delivery: a queue's unacknowledged sequence numbers, and a channel's
//! unacknowledged delivery tags.

use std::collections::VecDeque;
use std::ops::Range;

const STRETCH: u64 = u64::BITS as u64;

/// Up to 64 consecutive numbers that share a value.
struct Stretch<T> {
    first: u64,
    /// Bit `n` is set while `first + n` is in the set.
    live: u64,
    len: u8,
    /// Dropped as soon as no bit is live, which may be long before the stretch is.
    value: Option<T>,
}

impl<T> Stretch<T> {
    fn end(&self) -> u64 {
        self.first + u64::from(self.len)
    }

    #[inline]
    fn mask(&self, keys: &Range<u64>) -> u64 {
        let bits_below = |key: u64| low_bits(key.saturating_sub(self.first));
        self.live & bits_below(keys.end) & !bits_below(keys.start)
    }
}

pub struct Outstanding<T> {
    /// In order. The first is always live.
    stretches: VecDeque<Stretch<T>>,
    dead_stretches: usize,
    len: u64,
}

impl<T> Default for Outstanding<T> {
    fn default() -> Self {
        Self { stretches: VecDeque::new(), dead_stretches: 0, len: 0 }
    }
}

impl<T> Outstanding<T> {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A measure of the memory in use.
    pub fn stretch_count(&self) -> usize {
        self.stretches.len()
    }

    /// Adds numbers above all earlier ones.
    ///
    /// `continues(value, distance)` says whether the value of a stretch that began `distance` before
    /// `keys.start` describes these too. `value(offset)` makes one for `keys.start + offset`.
    #[inline]
    pub fn push(
        &mut self,
        keys: Range<u64>,
        continues: impl FnOnce(&T, u32) -> bool,
        mut value: impl FnMut(u32) -> T,
    ) {
        self.len += keys.end - keys.start;
        let mut next = keys.start;
        if let Some(last) = self.stretches.back_mut()
            && last.end() == next
            && u64::from(last.len) < STRETCH
            && last.value.as_ref().is_some_and(|value| continues(value, last.len.into()))
        {
            let count = (keys.end - next).min(STRETCH - u64::from(last.len));
            last.live |= low_bits(count) << last.len;
            last.len += count as u8;
            next += count;
        }
        while next < keys.end {
            let count = (keys.end - next).min(STRETCH);
            let value = Some(value((next - keys.start) as u32));
            self.stretches.push_back(Stretch {
                first: next,
                live: low_bits(count),
                len: count as u8,
                value,
            });
            next += count;
        }
    }

    /// Calls `each(value, first, mask)` for the members of `keys`, where bit `n` of the mask stands
    /// for `first + n`, and removes the bits that it returns. Returns how many were removed.
    #[inline]
    pub fn visit(
        &mut self,
        keys: Range<u64>,
        mut each: impl FnMut(&mut T, u64, u64) -> u64,
    ) -> u64 {
        let mut removed = 0;
        let mut index = self.position(keys.start);
        while let Some(stretch) = self.stretches.get_mut(index)
            && stretch.first < keys.end
        {
            let mask = stretch.mask(&keys);
            if mask != 0
                && let Some(value) = &mut stretch.value
            {
                let gone = each(value, stretch.first, mask) & mask;
                stretch.live &= !gone;
                removed += u64::from(gone.count_ones());
                if stretch.live == 0 {
                    stretch.value = None;
                    self.dead_stretches += 1;
                }
            }
            index += 1;
        }
        self.len -= removed;
        if self.dead_stretches > 0 {
            self.drop_dead();
        }
        removed
    }

    /// The members from `key` up, as `(value, first, mask)` like [`visit`](Self::visit).
    pub fn iter_from(&self, key: u64) -> impl Iterator<Item = (&T, u64, u64)> {
        self.stretches.range(self.position(key)..).filter_map(move |stretch| {
            let mask = stretch.mask(&(key..u64::MAX));
            Some((stretch.value.as_ref().filter(|_| mask != 0)?, stretch.first, mask))
        })
    }

    /// Each value, with a mask like that of [`visit`](Self::visit).
    pub fn into_stretches(self) -> impl Iterator<Item = (T, u64)> {
        self.stretches.into_iter().filter_map(|stretch| Some((stretch.value?, stretch.live)))
    }

    /// One past the highest number that may be in the set.
    #[inline]
    pub fn end(&self) -> u64 {
        self.stretches.back().map_or(0, Stretch::end)
    }

    /// The index of the first stretch that ends after `key`.
    #[inline]
    fn position(&self, key: u64) -> usize {
        match self.stretches.front() {
            Some(first) if first.end() <= key => self.stretches.partition_point(|s| s.end() <= key),
            _ => 0,
        }
    }

    fn drop_dead(&mut self) {
        while self.stretches.front().is_some_and(|stretch| stretch.live == 0) {
            self.stretches.pop_front();
            self.dead_stretches -= 1;
        }
        // Waiting for half to be dead makes the sweep constant time per removal.
        if self.dead_stretches > 16 + self.stretches.len() / 2 {
            self.stretches.retain(|stretch| stretch.live != 0);
            self.dead_stretches = 0;
        }
        if self.stretches.is_empty() && self.stretches.capacity() > 4096 {
            self.stretches = VecDeque::new();
        }
    }
}

#[inline]
fn low_bits(count: u64) -> u64 {
    if count >= STRETCH { u64::MAX } else { (1 << count) - 1 }
}

/// The unbroken ranges of set bits, lowest first.
#[inline]
pub fn bit_ranges(mut mask: u64) -> impl Iterator<Item = Range<u32>> {
    std::iter::from_fn(move || {
        if mask == 0 {
            return None;
        }
        let start = mask.trailing_zeros();
        let end = start + (mask >> start).trailing_ones();
        mask &= !low_bits(end.into());
        Some(start..end)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// Each value is the label of its stretch's first member, and labels count up from there.
    fn members(set: &Outstanding<u64>, from: u64) -> BTreeMap<u64, u64> {
        let mut found = BTreeMap::new();
        for (label, first, mask) in set.iter_from(from) {
            let offsets = bit_ranges(mask).flatten().map(u64::from);
            found.extend(offsets.map(|offset| (first + offset, label + offset)));
        }
        found
    }

    #[test]
    fn it_agrees_with_a_map_under_random_additions_and_removals() {
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut set, mut model) = (Outstanding::<u64>::default(), BTreeMap::new());
            let (mut next, mut label) = (0, 0);
            for _ in 0..300 {
                let longest = if rng.bool() { 3 } else { 150 };
                let count = rng.u64(1..longest);
                if rng.bool() {
                    next += rng.u64(0..2);
                    label += 1000 * rng.u64(0..2);
                    set.push(
                        next..next + count,
                        |value, distance| value + u64::from(distance) == label,
                        |offset| label + u64::from(offset),
                    );
                    model.extend((0..count).map(|offset| (next + offset, label + offset)));
                    (next, label) = (next + count, label + count);
                } else {
                    let start = rng.u64(0..=next);
                    let (keys, before) = (start..start + count, model.len());
                    model.retain(|key, _| !keys.contains(key));
                    assert_eq!(set.visit(keys, |_, _, mask| mask), (before - model.len()) as u64);
                }
                assert_eq!(set.len(), model.len() as u64);
            }
            let from = rng.u64(0..=next);
            assert_eq!(members(&set, from), model.split_off(&from), "seed {seed}");
        }
    }

    #[test]
    fn one_straggler_does_not_keep_later_stretches_in_memory() {
        let mut set = Outstanding::default();
        for key in 0..10_000 {
            set.push(key..key + 1, |_, _| false, |_| ());
            set.visit(key.max(1)..key + 1, |_, _, mask| mask);
        }
        assert_eq!(set.len(), 1);
        assert!(set.stretch_count() < 40);
    }
}
