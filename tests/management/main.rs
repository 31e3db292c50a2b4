//! The real binary as an operator uses it, with a file for each topic.

#[path = "../support/mod.rs"]
mod support;

mod definitions;
mod import;
mod routes;
mod safety;
