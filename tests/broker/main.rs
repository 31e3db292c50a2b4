//! The real binary, driven over its sockets. This is one test binary because linking is slow.
//!
//! `clients` goes through lapin, as an application would. The rest use the frame-level client.

#[path = "../support/mod.rs"]
mod support;

/// Turns each function that takes a [`support::Broker`] into a test on one shard and one on four.
macro_rules! on_one_and_four_shards {
    ($run:expr; $($test:ident),+ $(,)?) => {
        on_one_and_four_shards!(@module one_shard, 1, $run; $($test),+);
        on_one_and_four_shards!(@module four_shards, 4, $run; $($test),+);
    };
    ($($test:ident),+ $(,)?) => {
        on_one_and_four_shards!(std::convert::identity; $($test),+);
    };
    (@module $module:ident, $shards:literal, $run:expr; $($test:ident),+) => {
        mod $module {$(
            #[test]
            fn $test() {
                $run(super::$test(&mut crate::support::Broker::start($shards, &[])));
            }
        )+}
    };
}

mod bad_input;
mod barrage;
mod capabilities;
mod clients;
mod copies;
mod direct_reply;
mod extensions;
mod handshake;
mod large;
mod process;
mod promises;
mod refusals;
mod routing;
mod sequences;
mod timeouts;
mod tls;
mod websocket;
