//! What the integration test binaries share: the real broker as a child process, and a blocking
//! client that shows every frame. Include it with `#[path = "../support/mod.rs"] mod support;`.
#![allow(dead_code, unused_imports, reason = "each test binary uses its own part")]

mod broker;
mod client;
pub mod frames;
mod http;
mod operations;
mod process;
pub mod streams;
pub mod tls;

use std::time::{Duration, Instant};

pub use broker::{BINARY, Broker, command};
pub use client::{Client, Closed, Received};
pub use http::{Http, Response, segment};

/// How long a test waits for an event before it fails. Nothing that passes depends on it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls for a state that no event announces.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Bytes in which a misplaced piece shows.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    // A prime period never lines up with a frame or a buffer, and repeating is quick unoptimised.
    let mut period = vec![0; len.min(65_521)];
    fastrand::Rng::with_seed(seed).fill(&mut period);
    let mut bytes = period.repeat(len.div_ceil(period.len().max(1)));
    bytes.truncate(len);
    bytes
}
