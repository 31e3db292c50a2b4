//! The steps of the message path, each on its own and without the kernel.
//!
//! `cargo bench --bench micro` runs them all, and `cargo bench --bench micro -- route/topic` some.

mod delivery;
mod journal;
mod matching;
mod parsing;
mod rig;
mod ring;

use criterion::{criterion_group, criterion_main};
use shardmq::host::memory::CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

criterion_group!(all, parsing::run, matching::run, delivery::run, ring::run, journal::run);
criterion_main!(all);
