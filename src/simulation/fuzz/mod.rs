//! What the targets in `fuzz/` do with an input. They are here so that every test run compiles
//! them and tries a few inputs.
//!
//! An input is a string of `choices`. `parsers` and `frames` turn those into text and bytes for one
//! parser at a time. On a `stage`, they decide what the `amqp`, `mqtt` and `stomp` clients say to a
//! simulated broker, and in `damage`, what becomes of its files.

mod amqp;
mod choices;
mod damage;
mod frames;
mod furniture;
mod methods;
mod mqtt;
mod parsers;
mod stage;
mod stomp;
mod tables;
#[cfg(test)]
mod tests;
mod websocket;

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::protocol::Protocol;
use choices::Choices;

/// Makes a huge allocation fail even if it is never touched, which the fuzzer would not notice.
#[cfg_attr(test, allow(dead_code, reason = "the tests share a process"))]
pub fn limit_memory() {
    let limit = Some(1 << 30);
    setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit }).expect("it only lowers");
}

pub fn amqp_wire(input: &[u8]) {
    frames::check(&mut Choices::new(input));
}

pub fn parsers(input: &[u8]) {
    parsers::check(&mut Choices::new(input));
}

pub fn recovery(input: &[u8]) {
    damage::play(&mut Choices::new(input));
}

pub fn amqp_sessions(input: &[u8]) {
    stage::play(&mut Choices::new(input), &[Protocol::Amqp], false);
}

/// AMQP clients take part too, since what they publish is translated.
pub fn other_sessions(input: &[u8]) {
    use Protocol::{Amqp, Mqtt, Stomp};
    stage::play(&mut Choices::new(input), &[Mqtt, Stomp, Mqtt, Stomp, Amqp], true);
}
