//! The small collections that the matchers share.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use ahash::{AHashMap, AHashSet};

use super::Target;

/// After a removal, calls `shrink_to` if a collection is mostly empty. The gap between the
/// threshold and the new size keeps the cost constant per removal.
pub fn trim(len: usize, capacity: usize, shrink_to: impl FnOnce(usize)) {
    if capacity > 16 && len < capacity / 8 {
        shrink_to(len * 2);
    }
}

/// The targets of bindings that match together, each with the number of bindings that name it.
#[derive(Clone, Debug)]
pub enum Targets<T> {
    Empty,
    One(T, u32),
    Many(Box<Many<T>>),
}

#[derive(Clone, Debug)]
pub struct Many<T> {
    dense: Vec<T>,
    places: AHashMap<T, Place>,
}

#[derive(Clone, Copy, Debug)]
struct Place {
    index: u32,
    count: u32,
}

impl<T: Target> Targets<T> {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    #[inline]
    pub fn as_slice(&self) -> &[T] {
        match self {
            Self::Empty => &[],
            Self::One(target, _) => std::slice::from_ref(target),
            Self::Many(many) => &many.dense,
        }
    }

    #[inline]
    pub fn emit(&self, emit: &mut impl FnMut(&[T])) {
        if !self.is_empty() {
            emit(self.as_slice());
        }
    }

    pub fn add(&mut self, target: T) {
        match self {
            Self::Empty => *self = Self::One(target, 1),
            Self::One(only, count) if *only == target => *count += 1,
            Self::One(only, count) => {
                let mut many = Many { dense: Vec::new(), places: AHashMap::new() };
                many.add(*only, *count);
                many.add(target, 1);
                *self = Self::Many(Box::new(many));
            }
            Self::Many(many) => many.add(target, 1),
        }
    }

    pub fn remove(&mut self, target: T) {
        match self {
            Self::One(only, 1) if *only == target => *self = Self::Empty,
            Self::One(only, count) if *only == target => *count -= 1,
            Self::Empty | Self::One(..) => {}
            Self::Many(many) => {
                many.remove(target);
                if let [only] = many.dense[..] {
                    *self = Self::One(only, many.places[&only].count);
                }
            }
        }
    }
}

impl<T: Target> Many<T> {
    fn add(&mut self, target: T, count: u32) {
        let place = self.places.entry(target).or_insert_with(|| {
            self.dense.push(target);
            Place { index: self.dense.len() as u32 - 1, count: 0 }
        });
        place.count += count;
    }

    fn remove(&mut self, target: T) {
        let Entry::Occupied(mut place) = self.places.entry(target) else { return };
        place.get_mut().count -= 1;
        if place.get().count > 0 {
            return;
        }
        let index = place.remove().index;
        self.dense.swap_remove(index as usize);
        if let Some(moved) = self.dense.get(index as usize).and_then(|t| self.places.get_mut(t)) {
            moved.index = index;
        }
        trim(self.dense.len(), self.dense.capacity(), |size| {
            self.dense.shrink_to(size);
            self.places.shrink_to(size);
        });
    }
}

/// Up to this many items, a scan is cheaper than hashing.
const SCAN_LIMIT: usize = 16;

/// A reusable set in insertion order. Every operation, clearing included, costs in proportion to
/// the present use and not to the largest there has been.
#[derive(Debug)]
pub struct Seen<T> {
    items: Vec<T>,
    /// Empty until a search meets more than a scan should cover, and then all of `items`.
    set: AHashSet<T>,
}

impl<T> Default for Seen<T> {
    fn default() -> Self {
        Self { items: Vec::new(), set: AHashSet::new() }
    }
}

impl<T: Copy + Eq + Hash> Seen<T> {
    #[inline]
    pub fn as_slice(&self) -> &[T] {
        &self.items
    }

    /// Returns whether the item is new.
    #[inline]
    pub fn insert(&mut self, item: T) -> bool {
        let new = if self.items.len() < SCAN_LIMIT {
            !self.items.contains(&item)
        } else {
            if self.set.is_empty() {
                self.set.extend(self.items.iter().copied());
            }
            self.set.insert(item)
        };
        if new {
            self.items.push(item);
        }
        new
    }

    /// Adds items that differ from each other, which into an empty set is a plain copy.
    #[inline]
    pub fn insert_distinct(&mut self, items: &[T]) {
        match items {
            [first, rest @ ..] if self.items.is_empty() => {
                self.items.push(*first);
                if !rest.is_empty() {
                    self.items.extend_from_slice(rest);
                }
            }
            _ => items.iter().for_each(|item| _ = self.insert(*item)),
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        if !self.set.is_empty() {
            // Clearing a table writes a byte for each of its slots.
            if self.set.capacity() / 64 < self.items.len() {
                self.set.clear();
            } else {
                self.items.iter().for_each(|item| _ = self.set.remove(item));
            }
        }
        self.items.clear();
    }
}
