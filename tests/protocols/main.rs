//! The protocols besides AMQP, frame by frame, and LDAP, on the real binary. tests/interop has real clients.

#[path = "../support/mod.rs"]
mod support;

mod guessing;
mod ldap;
mod mqtt;
mod stomp;
