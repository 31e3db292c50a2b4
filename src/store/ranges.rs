//! A value for ranges of sequence numbers in queues, where the last one written wins.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::ids::QueueId;

/// The ranges never overlap, and neighbours with equal values are joined.
pub struct RangeMap<T>(BTreeMap<(QueueId, u64), (u64, T)>);

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone + PartialEq> RangeMap<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, queue: QueueId, seqs: Range<u64>, value: T) {
        if seqs.is_empty() {
            return;
        }
        self.remove(queue, seqs.clone());
        let Range { start, mut end } = seqs;
        if let Some(&(next_end, ref next)) = self.0.get(&(queue, end))
            && *next == value
        {
            self.0.remove(&(queue, end));
            end = next_end;
        }
        match self.0.range_mut((queue, 0)..(queue, start)).next_back() {
            Some((_, before)) if before.0 == start && before.1 == value => before.0 = end,
            _ => drop(self.0.insert((queue, start), (end, value))),
        }
    }

    pub fn remove(&mut self, queue: QueueId, seqs: Range<u64>) {
        while !seqs.is_empty()
            && let Some((&key, (end, value))) =
                self.0.range_mut((queue, 0)..(queue, seqs.end)).next_back()
            && *end > seqs.start
        {
            let rest = (*end > seqs.end).then(|| (*end, value.clone()));
            if key.1 < seqs.start {
                *end = seqs.start;
            } else {
                self.0.remove(&key);
            }
            self.0.extend(rest.map(|rest| ((queue, seqs.end), rest)));
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(QueueId, u64, &T) -> bool) {
        self.0.retain(|&(queue, start), (_, value)| keep(queue, start, value));
    }

    /// What lies within a range, cut to it, in order.
    pub fn within(
        &self,
        queue: QueueId,
        seqs: Range<u64>,
    ) -> impl Iterator<Item = (Range<u64>, &T)> {
        let before = self.0.range((queue, 0)..(queue, seqs.start)).next_back();
        let ranges = before.into_iter().chain(self.0.range((queue, seqs.start)..(queue, seqs.end)));
        ranges
            .map(move |(&(_, start), (end, value))| {
                (start.max(seqs.start)..seqs.end.min(*end), value)
            })
            .filter(|(seqs, _)| !seqs.is_empty())
    }

    /// In order of queue, then of sequence number.
    pub fn iter(&self) -> impl Iterator<Item = (QueueId, Range<u64>, &T)> {
        self.0.iter().map(|(&(queue, start), (end, value))| (queue, start..*end, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_value_for_each_number() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut map, mut plain) = (RangeMap::default(), BTreeMap::new());
        for _ in 0..3000 {
            let (queue, start) = (QueueId(random.u64(..2)), random.u64(..40));
            let (seqs, value) = (start..start + random.u64(..9), random.u8(..3));
            if value == 0 {
                map.remove(queue, seqs.clone());
                plain.retain(|(id, seq), _| *id != queue || !seqs.contains(seq));
            } else {
                map.insert(queue, seqs.clone(), value);
                plain.extend(seqs.map(|seq| ((queue, seq), value)));
            }
            let each =
                map.iter().flat_map(|(id, seqs, value)| seqs.map(move |at| ((id, at), *value)));
            assert!(each.eq(plain.clone()));
            let window = start / 2..start + 3;
            let within = map.within(queue, window.clone());
            let within = within.flat_map(|(seqs, value)| seqs.map(move |at| (at, value)));
            assert!(within.eq(window.filter_map(|at| Some((at, plain.get(&(queue, at))?)))));
            let starts = plain
                .iter()
                .filter(|((id, seq), value)| plain.get(&(*id, seq.wrapping_sub(1))) != Some(value));
            assert_eq!(map.len(), starts.count());
        }
    }
}
