//! Storage, on the real binary. Every test that moves messages checks them against a [`ledger`].

#[allow(dead_code, reason = "the tests of MQTT use the rest")]
#[path = "../protocols/mqtt/client.rs"]
mod mqtt;
#[path = "../support/mod.rs"]
mod support;

mod alarm;
mod crash;
mod damage;
mod descriptors;
mod faults;
mod files;
mod fixtures;
mod folder;
mod ledger;
mod letters;
mod load;
mod memory;
mod publisher;
mod restart;
mod space;
mod streams;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
