#![no_main]

use shardmq::fuzz;

libfuzzer_sys::fuzz_target!(init: fuzz::limit_memory(), |input: &[u8]| fuzz::recovery(input));
