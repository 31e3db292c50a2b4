//! What the threads beside the shards start from.

use std::io;

use tokio::runtime::{Builder, Runtime};

/// The threads for long work, which end when they have none.
const MAX_WORKERS: usize = 4;

/// A runtime for one thread.
pub fn side_runtime(worker_name: &str) -> io::Result<Runtime> {
    let mut runtime = Builder::new_current_thread();
    // A thread that ends must hand in its count of memory.
    runtime.on_thread_stop(crate::host::memory::trim);
    runtime.enable_all().max_blocking_threads(MAX_WORKERS).thread_name(worker_name).build()
}
