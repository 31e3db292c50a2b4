use std::process::ExitCode;

use shardmq::host::memory::CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn main() -> ExitCode {
    shardmq::cli::main()
}
