//! The direct exchange: a binding matches when its key is the routing key.

use ahash::AHashMap;

use super::sets::{Targets, trim};
use super::{Index, Scratch, Subject, Target};

#[derive(Clone, Debug)]
pub struct Direct<T>(AHashMap<Box<[u8]>, Targets<T>>);

impl<T> Direct<T> {
    pub fn new() -> Self {
        Self(AHashMap::new())
    }
}

impl<T: Target> Index<T> for Direct<T> {
    fn add(&mut self, binding: Subject<'_>, target: T) {
        self.0.entry(binding.key.into()).or_insert(Targets::Empty).add(target);
    }

    fn remove(&mut self, binding: Subject<'_>, target: T) {
        let Some(targets) = self.0.get_mut(binding.key) else { return };
        targets.remove(target);
        if targets.is_empty() {
            self.0.remove(binding.key);
            trim(self.0.len(), self.0.capacity(), |size| self.0.shrink_to(size));
        }
    }

    #[inline]
    fn matches(&self, message: Subject<'_>, _: &mut Scratch, mut emit: impl FnMut(&[T])) {
        if let Some(targets) = self.0.get(message.key) {
            targets.emit(&mut emit);
        }
    }

    fn uses_key(&self) -> bool {
        !self.0.is_empty()
    }
}
