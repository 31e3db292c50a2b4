//! A shard's inbox: a bounded lock-free ring that any thread may push to, and its doorbell.

use std::sync::atomic::AtomicUsize;
use std::task::Waker;
use std::time::Duration;

use atomic_waker::AtomicWaker;
use crossbeam_queue::ArrayQueue;

/// Shards send at most one entry each per turn, so this is seldom reached.
const CAPACITY: usize = 512;

pub struct Inbox<T> {
    ring: ArrayQueue<T>,
    /// Never a glommio task's waker, which is not safe on another thread.
    sleeper: AtomicWaker,
    /// The shard's connections, counted in by the acceptor and out by the shard.
    pub connections: AtomicUsize,
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        Self { ring: ArrayQueue::new(CAPACITY), sleeper: AtomicWaker::new(), connections: 0.into() }
    }
}

impl<T> Inbox<T> {
    /// Gives the entry back if the ring is full. A shard then keeps it and tries again next turn.
    pub fn push(&self, entry: T) -> Result<(), T> {
        self.ring.push(entry)?;
        self.sleeper.wake();
        Ok(())
    }

    /// For threads that are not shards, and may wait.
    pub fn push_patiently(&self, mut entry: T) {
        while let Err(refused) = self.push(entry) {
            entry = refused;
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    #[inline]
    pub fn pop(&self) -> Option<T> {
        self.ring.pop()
    }

    pub fn is_empty(&self) -> bool {
        self.ring.is_empty()
    }

    /// Returns whether the owner may sleep until `waker` is woken.
    ///
    /// A push either comes before the registration, and is seen by the check that follows it, or
    /// finds the waker. Both sides update the waker's state, which orders them.
    pub fn may_sleep(&self, waker: &Waker) -> bool {
        self.sleeper.register(waker);
        self.ring.is_empty()
    }
}
