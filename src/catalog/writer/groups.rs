//! A set for each key, in which finding any one member takes constant time, even while it drains.

use std::hash::Hash;

use ahash::{AHashMap, RandomState};
use indexmap::IndexSet;

use crate::routing::trim;

pub struct Groups<K, V>(AHashMap<K, Group<V>>);

/// Most queues have one binding and most connections one queue, which should not cost a table.
enum Group<V> {
    One(V),
    Many(Box<IndexSet<V, RandomState>>),
}

impl<K, V> Default for Groups<K, V> {
    fn default() -> Self {
        Self(AHashMap::new())
    }
}

impl<K: Eq + Hash, V: Clone + Eq + Hash> Groups<K, V> {
    pub fn any(&self, key: &K) -> Option<&V> {
        match self.0.get(key)? {
            Group::One(only) => Some(only),
            Group::Many(set) => set.last(),
        }
    }

    pub fn all(&self, key: &K) -> impl Iterator<Item = &V> + use<'_, K, V> {
        let (only, set) = match self.0.get(key) {
            None => (None, None),
            Some(Group::One(only)) => (Some(only), None),
            Some(Group::Many(set)) => (None, Some(&**set)),
        };
        only.into_iter().chain(set.into_iter().flatten())
    }

    pub fn get(&self, key: &K, value: &V) -> Option<&V> {
        match self.0.get(key)? {
            Group::One(only) => (only == value).then_some(only),
            Group::Many(set) => set.get(value),
        }
    }

    pub fn insert(&mut self, key: K, value: V) {
        match self.0.get_mut(&key) {
            None => drop(self.0.insert(key, Group::One(value))),
            Some(Group::Many(set)) => _ = set.insert(value),
            Some(Group::One(only)) => {
                let set = IndexSet::from_iter([only.clone(), value]);
                self.0.insert(key, Group::Many(Box::new(set)));
            }
        }
    }

    /// The value must be a member.
    pub fn remove(&mut self, key: &K, value: &V) {
        if let Some(Group::Many(set)) = self.0.get_mut(key)
            && set.len() > 1
        {
            set.swap_remove(value);
            trim(set.len(), set.capacity(), |size| set.shrink_to(size));
        } else {
            self.0.remove(key);
            trim(self.0.len(), self.0.capacity(), |size| self.0.shrink_to(size));
        }
    }
}
