//! What the threads beside the shards start from.

use std::io;

use tokio::runtime::{Builder, Runtime};

use super::Handle;
use crate::catalog::{Command, GIVEN_NAME, GlobalParameter};

/// The threads for long work, which end when they have none.
const MAX_WORKERS: usize = 4;

/// A runtime for one thread.
pub fn side_runtime(worker_name: &str) -> io::Result<Runtime> {
    let mut runtime = Builder::new_current_thread();
    // A thread that ends must hand in its count of memory.
    runtime.on_thread_stop(crate::host::memory::trim);
    runtime.enable_all().max_blocking_threads(MAX_WORKERS).thread_name(worker_name).build()
}

/// Federation needs a name that no other broker has, and that stays when the host's name changes.
pub(super) fn give_name(broker: &Handle) {
    if broker.read(|catalog| catalog.global_parameter(GIVEN_NAME).is_some()) {
        return;
    }
    let host = rustix::system::uname();
    let random = getrandom::u32().expect("the kernel has random numbers");
    let value = format!("shardmq@{}-{random:08x}", host.nodename().to_string_lossy()).into();
    let put =
        Command::PutGlobalParameter(GlobalParameter { name: GIVEN_NAME.into(), value }.into());
    // A full disk must not keep the broker from starting. The catalog has logged it.
    _ = futures_lite::future::block_on(broker.apply("", vec![put]));
}
