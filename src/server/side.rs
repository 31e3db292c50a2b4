//! What the threads beside the shards start from.

use std::io;

use tokio::runtime::{Builder, Runtime};

use crate::host::memory;

/// The threads for long work, which end when they have none.
const MAX_WORKERS: usize = 4;

/// A runtime for one thread.
pub fn side_runtime(worker_name: &str) -> io::Result<Runtime> {
    let mut runtime = Builder::new_current_thread();
    // A thread that ends must hand in its count of memory.
    runtime.on_thread_stop(memory::trim);
    let runtime =
        runtime.enable_all().max_blocking_threads(MAX_WORKERS).thread_name(worker_name).build()?;
    runtime.spawn(async {
        loop {
            memory::TRIM_WANTED.notified().await;
            memory::trim();
        }
    });
    Ok(runtime)
}
