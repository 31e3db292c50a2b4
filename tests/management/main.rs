//! The real binary as an operator uses it, with a file for each topic.

#[path = "../support/mod.rs"]
mod support;

mod amqp_changes;
mod amqp_rights;
mod ctl;
mod definitions;
mod figures;
mod import;
mod live_policies;
mod messages;
mod prometheus;
mod route_tester;
mod routes;
mod safety;
mod sessions;
mod spoiled;
mod streams;
mod tenant;
mod ui;
