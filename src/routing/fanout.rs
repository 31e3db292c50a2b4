//! The fanout exchange: every binding matches.

use super::sets::Targets;
use super::{Index, Scratch, Subject, Target};

#[derive(Clone, Debug)]
pub struct Fanout<T>(Targets<T>);

impl<T> Fanout<T> {
    pub fn new() -> Self {
        Self(Targets::Empty)
    }
}

impl<T: Target> Index<T> for Fanout<T> {
    fn add(&mut self, _: Subject<'_>, target: T) {
        self.0.add(target);
    }

    fn remove(&mut self, _: Subject<'_>, target: T) {
        self.0.remove(target);
    }

    #[inline]
    fn matches(&self, _: Subject<'_>, _: &mut Scratch, mut emit: impl FnMut(&[T])) {
        self.0.emit(&mut emit);
    }
}
