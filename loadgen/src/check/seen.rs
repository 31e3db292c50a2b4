//! A set of numbers that arrive roughly in order, in memory that follows only the disorder.

use std::collections::VecDeque;
use std::ops::Range;

#[derive(Clone, Debug, Default)]
pub struct Seen {
    /// A multiple of 64. Everything below it is in the set.
    base: u64,
    /// A bit for each number from `base` on. The first word is never full, nor the last empty.
    words: VecDeque<u64>,
    len: u64,
}

impl Seen {
    #[inline]
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Adds a range, and returns how many of its numbers were there already.
    #[inline]
    pub fn insert(&mut self, range: Range<u64>) -> u64 {
        let before = self.len;
        let mut at = range.start.max(self.base);
        while at < range.end {
            let index = ((at - self.base) / 64) as usize;
            let count = (64 - at % 64).min(range.end - at);
            let bits = u64::MAX >> (64 - count) << (at % 64);
            if index >= self.words.len() {
                self.words.resize(index + 1, 0);
            }
            let word = &mut self.words[index];
            let repeats = *word & bits;
            self.len += if repeats == 0 { count } else { count - u64::from(repeats.count_ones()) };
            *word |= bits;
            while self.words.front() == Some(&u64::MAX) {
                self.words.pop_front();
                self.base += 64;
            }
            at = (at + count).max(self.base);
        }
        range.end - range.start - (self.len - before)
    }

    pub fn contains(&self, number: u64) -> bool {
        let Some(offset) = number.checked_sub(self.base) else { return true };
        self.words.get((offset / 64) as usize).is_some_and(|word| word >> (offset % 64) & 1 == 1)
    }

    pub fn first_missing(&self) -> u64 {
        self.base + self.words.front().map_or(0, |word| word.trailing_ones().into())
    }

    /// One past the highest number.
    pub fn end(&self) -> u64 {
        let unused = self.words.back().map_or(0, |word| word.leading_zeros().into());
        self.base + 64 * self.words.len() as u64 - unused
    }
}
