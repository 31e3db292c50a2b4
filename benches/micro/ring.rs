//! Handing entries to another thread through an inbox. Neither thread sleeps, so waking is left out.

use std::thread;
use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput};
use shardmq::runtime::Inbox;

pub fn run(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("ring");
    group.throughput(Throughput::Elements(1));
    group.bench_function("stream", |bencher| bencher.iter_custom(stream));
    group.bench_function("round-trip", |bencher| bencher.iter_custom(round_trips));
}

fn stream(count: u64) -> Duration {
    let inbox = Inbox::default();
    time_both(
        || (0..count).for_each(|entry| push(&inbox, entry)),
        || (0..count).for_each(|entry| assert_eq!(pop(&inbox), entry)),
    )
}

fn round_trips(count: u64) -> Duration {
    let (there, back) = (Inbox::default(), Inbox::default());
    time_both(
        || (0..count).for_each(|_| push(&back, pop(&there))),
        || {
            for entry in 0..count {
                push(&there, entry);
                assert_eq!(pop(&back), entry);
            }
        },
    )
}

fn time_both(other: impl FnOnce() + Send, own: impl FnOnce()) -> Duration {
    thread::scope(|scope| {
        scope.spawn(other);
        let began = Instant::now();
        own();
        began.elapsed()
    })
}

fn push(inbox: &Inbox<u64>, entry: u64) {
    retry(|| inbox.push(entry).ok());
}

fn pop(inbox: &Inbox<u64>) -> u64 {
    retry(|| inbox.pop())
}

/// Yields now and then, in case the two threads share a core.
fn retry<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        for _ in 0..1000 {
            match attempt() {
                Some(value) => return value,
                None => std::hint::spin_loop(),
            }
        }
        thread::yield_now();
    }
}
