//! Weighted rendezvous hashing that does not have to look at every entrant.
//!
//! For a given hash each entrant draws a number in [0, 1), which becomes an exponential waiting
//! time divided by its weight, and the shortest wait wins. So shares follow the weights, and an
//! entrant that comes or goes moves only the hashes that it wins.
//!
//! The leading 16 bits of an entrant's number are its *cell*, shuffled by a permutation that the
//! hash selects. Running the permutation backwards lists the cells from the lowest number up, so
//! among many entrants the winner turns up after a few lookups. Entrants that share a cell would
//! share their luck, and therefore the hash also selects one of several layouts of the cells.

use std::collections::BTreeMap;

use ahash::AHashMap;

use crate::routing::Target;
use crate::routing::sets::{Targets, trim};

const LAYOUTS: u64 = 8;
const CELLS: f64 = 65536.0;
const AT_ONCE: usize = 32;

/// With fewer entrants, the empty cells before the winner's cost more than trying everyone.
const FEWEST_TO_SEARCH: usize = 384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Entrant<T> {
    /// Evenly distributed.
    pub id: u64,
    /// From 1 to 2⁶³.
    pub weight: u64,
    pub target: T,
}

#[derive(Clone, Debug)]
pub struct Lottery<T> {
    /// By the power of two that the weights round up to. A search goes on while the heaviest could
    /// still win, so one heavy entrant must not be among many light ones.
    classes: BTreeMap<u64, Class<T>>,
}

#[derive(Clone, Debug)]
struct Class<T> {
    entrants: Targets<Entrant<T>>,
    cells: AHashMap<(Layout, u16), Targets<Entrant<T>>>,
}

impl<T> Default for Lottery<T> {
    fn default() -> Self {
        Self { classes: BTreeMap::new() }
    }
}

impl<T: Target> Lottery<T> {
    pub fn add(&mut self, entrant: Entrant<T>) {
        let new = || Class { entrants: Targets::Empty, cells: AHashMap::new() };
        let class = self.classes.entry(entrant.weight.next_power_of_two()).or_insert_with(new);
        class.entrants.add(entrant);
        for place in places(entrant.id) {
            class.cells.entry(place).or_insert(Targets::Empty).add(entrant);
        }
    }

    pub fn remove(&mut self, entrant: Entrant<T>) {
        let heaviest = entrant.weight.next_power_of_two();
        let Some(Class { entrants, cells }) = self.classes.get_mut(&heaviest) else { return };
        entrants.remove(entrant);
        for place in places(entrant.id) {
            let Some(cell) = cells.get_mut(&place) else { continue };
            cell.remove(entrant);
            if cell.is_empty() {
                cells.remove(&place);
            }
        }
        trim(cells.len(), cells.capacity(), |size| cells.shrink_to(size));
        if entrants.is_empty() {
            self.classes.remove(&heaviest);
        }
    }

    /// Adds its work to `steps`.
    pub fn draw(&self, hash: u64, steps: &mut usize) -> Option<T> {
        let mut draw = Draw::new(hash);
        for (&heaviest, class) in self.classes.iter().rev() {
            let entrants = class.entrants.as_slice();
            if entrants.len() < FEWEST_TO_SEARCH || !draw.search(class, heaviest) {
                draw.try_all(entrants);
            }
        }
        *steps += draw.steps;
        draw.winner
    }

    /// What [`draw`](Self::draw) must agree with.
    #[cfg(test)]
    pub fn draw_naively(&self, hash: u64) -> Option<T> {
        let mut draw = Draw::new(hash);
        self.classes.values().for_each(|class| draw.try_all(class.entrants.as_slice()));
        draw.winner
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Layout(u8);

impl Layout {
    fn cell(self, id: u64) -> u16 {
        (id.wrapping_mul(mix(self.0.into()) | 1) >> 48) as u16
    }
}

fn places(id: u64) -> impl Iterator<Item = (Layout, u16)> {
    (0..LAYOUTS as u8).map(Layout).map(move |layout| (layout, layout.cell(id)))
}

/// The lottery for one hash, in progress.
struct Draw<T> {
    shuffle: Shuffle,
    layout: Layout,
    salt: u64,
    winner: Option<T>,
    shortest_wait: f64,
    steps: usize,
}

impl<T: Target> Draw<T> {
    fn new(hash: u64) -> Self {
        let keys = mix(hash);
        let salt = mix(keys);
        let shuffle = Shuffle([0, 16, 32, 48].map(|shift| (keys >> shift) as u16));
        let layout = Layout((salt % LAYOUTS) as u8);
        Self { shuffle, layout, salt, winner: None, shortest_wait: f64::INFINITY, steps: 0 }
    }

    /// A wait is never less than the number that it comes from, over the weight.
    fn could_win(&self, rank: u16, weight: u64) -> bool {
        f64::from(rank) / CELLS < self.shortest_wait * weight as f64
    }

    /// Ranks come several to an instruction. The lowest goes first, which as a rule spares the
    /// others their logarithm.
    fn try_all(&mut self, entrants: &[Entrant<T>]) {
        self.steps += entrants.len();
        for entrants in entrants.chunks(AT_ONCE) {
            let mut cells = [0; AT_ONCE];
            for (cell, entrant) in cells.iter_mut().zip(entrants) {
                *cell = self.layout.cell(entrant.id);
            }
            let ranks = cells.map(|cell| self.shuffle.rank(cell));
            let placed = (0..).zip(&ranks[..entrants.len()]);
            let lowest = placed.map(|(at, &rank)| u32::from(rank) << 16 | at).min();
            let first = lowest.map_or(0, |lowest| usize::from(lowest as u16));
            self.try_one(&entrants[first], ranks[first]);
            for at in (0..entrants.len()).filter(|&at| at != first) {
                self.try_one(&entrants[at], ranks[at]);
            }
        }
    }

    #[inline]
    fn try_one(&mut self, entrant: &Entrant<T>, rank: u16) {
        if self.could_win(rank, entrant.weight) {
            let fraction = f64::from(mix(entrant.id ^ self.salt) as u32) / (CELLS * CELLS);
            let number = (f64::from(rank) + fraction) / CELLS;
            let wait = -(-number).ln_1p() / entrant.weight as f64;
            if wait < self.shortest_wait {
                (self.winner, self.shortest_wait) = (Some(entrant.target), wait);
            }
        }
    }

    /// Returns false if it gave up, having taken as long as trying everyone would.
    fn search(&mut self, class: &Class<T>, heaviest: u64) -> bool {
        for rank in (0..=u16::MAX).take(class.entrants.as_slice().len()) {
            if !self.could_win(rank, heaviest) {
                return true;
            }
            self.steps += 1;
            if let Some(cell) = class.cells.get(&(self.layout, self.shuffle.cell(rank))) {
                self.steps += cell.as_slice().len();
                cell.as_slice().iter().for_each(|entrant| self.try_one(entrant, rank));
            }
        }
        false
    }
}

/// A permutation of the cells: for each key, a round of adding, multiplying and folding.
struct Shuffle([u16; 4]);

impl Shuffle {
    const FACTOR: u16 = 0x9e37;
    const INVERSE: u16 = 0x7787;

    fn rank(&self, cell: u16) -> u16 {
        let round = |x: u16, &key| fold(x.wrapping_add(key).wrapping_mul(Self::FACTOR));
        self.0.iter().fold(cell, round)
    }

    fn cell(&self, rank: u16) -> u16 {
        let round = |x: u16, &key| fold(x).wrapping_mul(Self::INVERSE).wrapping_sub(key);
        self.0.iter().rfold(rank, round)
    }
}

const _: () = assert!(Shuffle::FACTOR.wrapping_mul(Shuffle::INVERSE) == 1);

/// Its own inverse.
fn fold(x: u16) -> u16 {
    x ^ x >> 8
}

/// One step of SplitMix64.
fn mix(x: u64) -> u64 {
    let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}
