//! Messages that leave a queue other than through a consumer.

use std::collections::VecDeque;
use std::rc::Rc;

use crate::ids::QueueRef;
use crate::store::Run;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Rejected,
    Expired,
    Overflowed,
    DeliveryLimit,
    /// Its delay is over.
    Due,
    /// It has a copy in another lane of its delay queue, which has yet to be synced.
    Moved,
}

/// Messages that are to be dropped or routed on. Their queue keeps them, out of sight, until it is
/// told to [`forget`](super::Queue::forget) them.
#[derive(Clone)]
pub struct Letter {
    pub run: Run,
    pub reason: Reason,
    /// False for publishes that a full queue turned away, which have no sequence numbers.
    pub held: bool,
    /// Queues that have them from an earlier attempt.
    pub except: Option<Rc<[QueueRef]>>,
}

impl Letter {
    pub fn new(run: Run, reason: Reason) -> Self {
        Self { run, reason, held: true, except: None }
    }

    /// How many of its messages have died, as a delayed one has not.
    pub fn deaths(&self) -> u64 {
        if matches!(self.reason, Reason::Due | Reason::Moved) { 0 } else { self.run.count.into() }
    }

    /// Those at these positions.
    pub fn slice(&self, positions: std::ops::Range<u32>) -> Self {
        Self { run: self.run.slice(positions), except: self.except.clone(), ..*self }
    }

    /// Takes in `next` if it carries on from these.
    pub fn absorb(&mut self, next: &Letter) -> bool {
        let alike =
            (self.reason, self.held, &self.except) == (next.reason, next.held, &next.except);
        alike && self.run.absorb(&next.run)
    }

    pub fn append_to(self, letters: &mut VecDeque<Letter>) {
        if !letters.back_mut().is_some_and(|last| last.absorb(&self)) {
            letters.push_back(self);
        }
    }
}
