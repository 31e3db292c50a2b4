//! Which deliveries the destination has answered for, and so what the source may be told.

use std::collections::VecDeque;

use super::end::MESSAGES;
use crate::amqp::{Ack, Method};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Open,
    Confirmed,
    Refused,
    /// Refused, and given back to the source since.
    Returned,
}

#[derive(Default)]
pub struct Ledger {
    /// Delivery tags, in the order of publishing.
    entries: VecDeque<(u64, Fate)>,
    /// How many publishes came before the first entry.
    pub settled: u64,
    /// No publish up to this number is open.
    answered: u64,
    pub open: u64,
    pub refused: u64,
}

impl Ledger {
    #[inline]
    pub fn push(&mut self, delivery_tag: u64) {
        self.entries.push_back((delivery_tag, Fate::Open));
        self.open += 1;
    }

    /// Takes a confirm, in which zero stands for all. Returns how many messages it was news of.
    pub fn answer(&mut self, number: u64, multiple: bool, fate: Fate) -> u64 {
        let published = self.settled + self.entries.len() as u64;
        let last = if multiple && number == 0 { published } else { number };
        let after = if multiple { self.answered } else { last.saturating_sub(1) };
        let [start, end] =
            [after, last].map(|it| (it.clamp(self.settled, published) - self.settled) as usize);
        let mut count = 0;
        for entry in self.entries.range_mut(start.min(end)..end).filter(|it| it.1 == Fate::Open) {
            entry.1 = fate;
            count += 1;
        }
        if multiple {
            self.answered = self.answered.max(last.min(published));
        }
        self.open -= count;
        self.refused += if fate == Fate::Refused { count } else { 0 };
        count
    }

    /// Acknowledges at most so many messages in one frame, up to the first that is not confirmed.
    /// Returns how many.
    pub fn acknowledge(&mut self, most: u64, output: &mut Vec<u8>) -> u64 {
        let (mut count, mut last) = (0, None);
        while let Some(&(tag, fate)) = self.entries.front() {
            match fate {
                Fate::Confirmed if count < most => (count, last) = (count + 1, Some(tag)),
                Fate::Returned => {}
                _ => break,
            }
            self.entries.pop_front();
            self.settled += 1;
        }
        output.extend(
            last.iter()
                .flat_map(|&delivery_tag| Ack { delivery_tag, multiple: true }.encode(MESSAGES)),
        );
        count
    }

    /// Gives the refused messages back to the source, and returns how many.
    pub fn give_back(&mut self, output: &mut Vec<u8>) -> u64 {
        for entry in self.entries.iter_mut().filter(|entry| entry.1 == Fate::Refused) {
            entry.1 = Fate::Returned;
            requeue(entry.0, output);
        }
        std::mem::take(&mut self.refused)
    }

    /// Acknowledges every confirmed message, for the last time.
    pub fn finish(&mut self, output: &mut Vec<u8>) {
        self.acknowledge(u64::MAX, output);
        for (delivery_tag, _) in self.entries.drain(..).filter(|it| it.1 == Fate::Confirmed) {
            output.extend(Ack { delivery_tag, multiple: false }.encode(MESSAGES));
        }
    }
}

pub fn requeue(delivery_tag: u64, output: &mut Vec<u8>) {
    Method::BasicNack { delivery_tag, multiple: false, requeue: true }.encode(MESSAGES, output);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::amqp::Frame;

    /// Plays a source, which holds `unacked` and may lose only what is `safe`.
    fn settle(output: &mut Vec<u8>, unacked: &mut BTreeSet<u64>, safe: &BTreeSet<u64>) {
        let mut rest = &output[..];
        while let Some(frame) = Frame::parse(rest, 0).unwrap() {
            rest = &rest[frame.wire_len()..];
            match Method::decode(frame.payload).unwrap() {
                Method::BasicAck { delivery_tag: last, multiple } => {
                    assert!(unacked.contains(&last));
                    let first = if multiple { 0 } else { last };
                    assert!(unacked.range(first..=last).all(|tag| safe.contains(tag)));
                    unacked.retain(|tag| !(first..=last).contains(tag));
                }
                Method::BasicNack { delivery_tag, .. } => {
                    assert!(unacked.remove(&delivery_tag) && !safe.contains(&delivery_tag));
                }
                other => panic!("{other:?}"),
            }
        }
        output.clear();
    }

    #[test]
    fn exactly_the_confirmed_messages_are_acknowledged_in_any_order_of_confirms() {
        for seed in 0..200 {
            let (mut rng, mut ledger) = (fastrand::Rng::with_seed(seed), Ledger::default());
            let [mut open, mut unacked, mut safe] = [(); 3].map(|()| BTreeSet::new());
            let (mut published, mut output) = (0, Vec::new());
            for _ in 0..300 {
                match rng.u8(0..10) {
                    0..5 => {
                        published += 1;
                        ledger.push(published * 2);
                        open.insert(published);
                        unacked.insert(published * 2);
                    }
                    5..8 => {
                        let (last, multiple) = (rng.u64(1..published + 3), rng.u8(0..4) == 0);
                        let fate = if rng.u8(0..5) == 0 { Fate::Refused } else { Fate::Confirmed };
                        let range = if multiple { 0 } else { last }..=last;
                        let news = Vec::from_iter(open.extract_if(range, |_| true));
                        assert_eq!(ledger.answer(last, multiple, fate), news.len() as u64);
                        safe.extend(news.iter().filter(|_| fate == Fate::Confirmed).map(|n| n * 2));
                    }
                    8 => drop(ledger.acknowledge(rng.u64(0..20), &mut output)),
                    _ => drop(ledger.give_back(&mut output)),
                }
                settle(&mut output, &mut unacked, &safe);
            }
            ledger.finish(&mut output);
            settle(&mut output, &mut unacked, &safe);
            assert!(unacked.is_disjoint(&safe), "seed {seed}");
        }
    }
}
