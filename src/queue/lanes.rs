//! A queue's lanes: one for a plain queue, one for each priority or range of delays in the others.
//!
//! Each lane is first in, first out, and the top bits of a sequence number name its lane.

use super::Seqs;
use super::messages::Messages;
use crate::ids::{QueueId, lane_of};
use crate::store::Store;

#[derive(Default)]
pub(super) struct Lanes {
    pub first: Messages,
    /// In order. Only those that have been used.
    upper: Vec<Messages>,
}

impl Lanes {
    /// Lowest first.
    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Messages> {
        std::iter::once(&self.first).chain(&self.upper)
    }

    #[inline]
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Messages> {
        std::iter::once(&mut self.first).chain(&mut self.upper)
    }

    pub fn get(&self, lane: u16) -> Option<&Messages> {
        match lane {
            0 => Some(&self.first),
            _ => self.position(lane).ok().map(|index| &self.upper[index]),
        }
    }

    #[inline]
    pub fn open(&mut self, lane: u16) -> &mut Messages {
        if lane == 0 { &mut self.first } else { self.open_upper(lane) }
    }

    fn open_upper(&mut self, lane: u16) -> &mut Messages {
        let index = self.position(lane).unwrap_or_else(|index| {
            self.upper.insert(index, Messages::of_lane(lane));
            index
        });
        &mut self.upper[index]
    }

    fn position(&self, lane: u16) -> Result<usize, usize> {
        self.upper.binary_search_by_key(&lane, Messages::lane)
    }

    #[inline]
    pub fn holding(&mut self, seq: u64) -> &mut Messages {
        self.open(lane_of(seq))
    }

    /// Removes handed-out messages, also from the journal if the queue is `stored_as` something.
    #[inline]
    pub fn remove_held(&mut self, seqs: Seqs, stored_as: Option<QueueId>, store: &mut Store) {
        if self.holding(seqs.first).remove_held(seqs)
            && let Some(queue) = stored_as
        {
            seqs.ranges().for_each(|range| store.record_removed(queue, range));
        }
    }

    #[inline]
    pub fn sum(&self, of: impl Fn(&Messages) -> u64) -> u64 {
        self.upper.iter().fold(of(&self.first), |sum, lane| sum + of(lane))
    }
}
