//! The limits of `docs/limits.md` that no other suite has: just under each, and far over it.

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, reason = "the tests of MQTT use the rest")]
#[path = "../protocols/mqtt/client.rs"]
mod mqtt;

mod memory;
mod packets;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
