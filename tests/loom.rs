//! Every interleaving of the broker's own cross-thread protocols, under loom.
//!
//! The source files are compiled here a second time, with loom's types in place of the ones that
//! they import.

extern crate self as atomic_waker;
extern crate self as crossbeam_queue;

#[allow(dead_code, reason = "only the doorbell is modelled")]
#[path = "../src/runtime/inbox.rs"]
mod inbox;
#[path = "../src/queue/shared_prefetch.rs"]
mod shared_prefetch;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Poll, Waker};

use inbox::Inbox;
use loom::sync::Arc;
use loom::sync::atomic::{AtomicI64, AtomicUsize};
use loom::thread;
use shared_prefetch::SharedPrefetch;

struct AtomicWaker(loom::future::AtomicWaker);

impl AtomicWaker {
    fn new() -> Self {
        Self(loom::future::AtomicWaker::new())
    }

    fn register(&self, waker: &Waker) {
        self.0.register_by_ref(waker);
    }

    fn wake(&self) {
        self.0.wake();
    }
}

/// A ring with no more than release and acquire ordering, so a reader may find it empty after a
/// push unless something else orders the two. Its lock is invisible to loom.
struct ArrayQueue<T> {
    entries: std::sync::Mutex<VecDeque<T>>,
    pushed: AtomicUsize,
    popped: std::sync::atomic::AtomicUsize,
}

impl<T> ArrayQueue<T> {
    fn new(_capacity: usize) -> Self {
        Self { entries: Default::default(), pushed: AtomicUsize::new(0), popped: 0.into() }
    }

    fn push(&self, entry: T) -> Result<(), T> {
        self.entries.lock().unwrap().push_back(entry);
        self.pushed.fetch_add(1, Release);
        Ok(())
    }

    fn pop(&self) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        self.popped.fetch_add(1, Release);
        self.entries.lock().unwrap().pop_front()
    }

    fn is_empty(&self) -> bool {
        self.pushed.load(Acquire) == self.popped.load(Acquire)
    }
}

/// Waits as a shard does. If no wake-up comes, loom reports a deadlock.
fn receive<T>(inbox: &Inbox<T>) -> T {
    loom::future::block_on(poll_fn(|context| {
        loop {
            if let Some(entry) = inbox.pop() {
                return Poll::Ready(entry);
            }
            if inbox.may_sleep(context.waker()) {
                return Poll::Pending;
            }
        }
    }))
}

fn model(test: impl Fn() + Sync + Send + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(test);
}

#[test]
fn a_shard_never_sleeps_through_a_push() {
    model(|| {
        let inbox = Arc::new(Inbox::default());
        let theirs = inbox.clone();
        let sender = thread::spawn(move || [1, 2].map(|entry| theirs.push(entry)));
        assert_eq!([receive(&inbox), receive(&inbox)], [1, 2]);
        assert_eq!(sender.join().unwrap(), [Ok(()); 2]);
    });
}

#[test]
fn a_shard_hears_both_of_two_racing_senders() {
    model(|| {
        let inbox = Arc::new(Inbox::default());
        let senders = [1, 2].map(|entry| {
            let inbox = inbox.clone();
            thread::spawn(move || inbox.push(entry).unwrap())
        });
        assert_eq!(receive(&inbox) + receive(&inbox), 3);
        senders.into_iter().for_each(|sender| sender.join().unwrap());
    });
}

#[test]
fn racing_owners_claim_no_more_than_the_limit_and_lose_none_of_it() {
    model(|| {
        let prefetch = Arc::new(SharedPrefetch::new(3));
        let owners = [2, 3].map(|wanted| {
            let prefetch = prefetch.clone();
            thread::spawn(move || prefetch.claim(wanted))
        });
        prefetch.adjust(1);
        let claimed: u32 = owners.into_iter().map(|owner| owner.join().unwrap()).sum();
        assert!((3..=4).contains(&claimed));
        assert_eq!(i64::from(claimed) + prefetch.available(), 4);
    });
}

#[test]
fn a_lowered_limit_grants_nothing_until_the_excess_is_back() {
    model(|| {
        let prefetch = Arc::new(SharedPrefetch::new(1));
        let theirs = prefetch.clone();
        let owner = thread::spawn(move || theirs.claim(2));
        prefetch.adjust(-2);
        prefetch.adjust(1);
        let claimed = owner.join().unwrap();
        assert!(claimed <= 1);
        assert_eq!(prefetch.available(), -i64::from(claimed));
        assert_eq!(prefetch.claim(1), 0);
    });
}

#[test]
fn a_refusal_that_races_with_a_release_ends_in_a_delivery() {
    enum Notice {
        Delivered,
        Starved,
    }
    model(|| {
        let prefetch = Arc::new(SharedPrefetch::new(0));
        let (notices, wakes) = (Arc::new(Inbox::default()), Arc::new(Inbox::default()));
        let owner = thread::spawn({
            let (prefetch, notices, wakes) = (prefetch.clone(), notices.clone(), wakes.clone());
            move || {
                if prefetch.claim(1) == 0 {
                    assert!(notices.push(Notice::Starved).is_ok());
                    receive(&wakes);
                    assert_eq!(prefetch.claim(1), 1, "a woken owner sees the release");
                }
                assert!(notices.push(Notice::Delivered).is_ok());
            }
        });
        // The release finds nobody starved, so only the look that follows the notice can wake.
        prefetch.adjust(1);
        while let Notice::Starved = receive(&notices) {
            if prefetch.available() > 0 {
                wakes.push(()).unwrap();
            }
        }
        owner.join().unwrap();
        assert_eq!(prefetch.available(), 0);
    });
}
