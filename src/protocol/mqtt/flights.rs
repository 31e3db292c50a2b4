//! The packet identifiers of what has been sent and is not yet done with.
//!
//! A message of the session's own queue takes its identifier from its sequence number. So it has
//! the same one when it is sent again, even after a crash, and nothing is stored for that. Retained
//! and shared messages take theirs in turn from the upper half.

use std::collections::VecDeque;
use std::ops::Range;

const OWN_IDS: Range<u32> = 1..1 << 15 | 1;
const OTHER_IDS: Range<u32> = OWN_IDS.end..1 << 16;

/// An idle session keeps no more room than this.
const IDLE_CAPACITY: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaits {
    Puback,
    Pubrec,
    /// The keeper's answer to the batch of changes with this number.
    Record(u64),
    Pubcomp,
}

/// Consecutive identifiers and delivery tags. At QoS 2 there is only one.
#[derive(Clone, Copy, Debug)]
pub struct Flight {
    pub id: u16,
    pub count: u16,
    pub awaits: Awaits,
    /// `None` for what no queue holds.
    pub tag: Option<u64>,
    /// At QoS 2, tells the message from any other that has had its identifier.
    pub mark: u64,
}

impl Flight {
    #[inline]
    fn ids(&self) -> Range<u32> {
        self.id.into()..u32::from(self.id) + u32::from(self.count)
    }

    #[inline]
    fn part(self, ids: Range<u32>) -> Self {
        let tag = self.tag.map(|tag| tag + u64::from(ids.start - u32::from(self.id)));
        Self { id: ids.start as u16, count: ids.len() as u16, tag, ..self }
    }
}

pub struct Flights {
    /// In the order in which they were sent.
    open: VecDeque<Flight>,
    count: u32,
    /// The most at once.
    pub limit: u16,
    /// Identifiers of each half that are known not to be in use.
    free: [Range<u32>; 2],
    next_other: u32,
}

impl Flights {
    /// The `seed` makes it unlikely that a client still remembers the first of the other identifiers.
    pub fn new(limit: u16, seed: u64) -> Self {
        let next_other = OTHER_IDS.start + (seed % OTHER_IDS.len() as u64) as u32;
        Self { open: VecDeque::new(), count: 0, limit, free: [0..0, 0..0], next_other }
    }

    #[inline]
    pub fn own_id(seq: u64) -> u16 {
        (OWN_IDS.start + (seq % OWN_IDS.len() as u64) as u32) as u16
    }

    pub fn is_own(id: u16) -> bool {
        OWN_IDS.contains(&id.into())
    }

    pub fn other_id(&mut self) -> u16 {
        while self.count < self.limit.into() && self.free_from(self.next_other) == 0 {
            self.skip_others(self.next_other + 1);
        }
        self.next_other as u16
    }

    fn skip_others(&mut self, next: u32) {
        self.next_other = if next == OTHER_IDS.end { OTHER_IDS.start } else { next };
    }

    /// How many may be sent now, under consecutive identifiers from this one.
    #[inline]
    pub fn room_from(&mut self, id: u16) -> u32 {
        match u32::from(self.limit).saturating_sub(self.count) {
            0 => 0,
            quota => quota.min(self.free_from(id.into())),
        }
    }

    #[inline]
    fn free_from(&mut self, id: u32) -> u32 {
        let is_other = OTHER_IDS.contains(&id);
        let free = &mut self.free[usize::from(is_other)];
        if !free.contains(&id) {
            let used = self.open.iter().map(Flight::ids).filter(|ids| ids.end > id);
            let end = if is_other { OTHER_IDS.end } else { OWN_IDS.end };
            *free = id..used.map(|ids| ids.start.max(id)).fold(end, u32::min);
        }
        free.end - id
    }

    #[inline]
    pub fn push(&mut self, flight: Flight) {
        let ids = flight.ids();
        let is_other = OTHER_IDS.contains(&ids.start);
        let free = &mut self.free[usize::from(is_other)];
        free.start = free.start.max(ids.end);
        if is_other {
            self.skip_others(ids.end);
        }
        self.count += u32::from(flight.count);
        match self.open.back_mut() {
            Some(last)
                if (last.awaits, flight.awaits) == (Awaits::Puback, Awaits::Puback)
                    && last.ids().end == ids.start
                    && last
                        .tag
                        .is_some_and(|tag| Some(tag + u64::from(last.count)) == flight.tag) =>
            {
                last.count += flight.count;
            }
            _ => self.open.push_back(flight),
        }
    }

    #[inline]
    fn position(&self, id: u16) -> Option<usize> {
        self.open.iter().position(|flight| flight.ids().contains(&id.into()))
    }

    pub fn get_mut(&mut self, id: u16) -> Option<&mut Flight> {
        self.position(id).map(|index| &mut self.open[index])
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Flight> {
        self.open.iter_mut()
    }

    /// Ends up to `most` identifiers from `id` on, if they are of one flight that `awaits` this.
    #[inline]
    pub fn land(&mut self, id: u16, most: u32, awaits: Awaits) -> Option<Flight> {
        let index = self.position(id).filter(|&index| self.open[index].awaits == awaits)?;
        let (flight, id) = (self.open[index], u32::from(id));
        let (all, end) = (flight.ids(), flight.ids().end.min(id + most));
        match (all.start < id, end < all.end) {
            (false, false) => drop(self.open.remove(index)),
            (false, true) => self.open[index] = flight.part(end..all.end),
            (true, has_tail) => {
                self.open[index] = flight.part(all.start..id);
                if has_tail {
                    self.open.insert(index + 1, flight.part(end..all.end));
                }
            }
        }
        self.count -= end - id;
        Some(flight.part(id..end))
    }

    pub fn trim(&mut self) {
        if self.open.is_empty() {
            self.open.shrink_to(IDLE_CAPACITY);
        }
    }
}
