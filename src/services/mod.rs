//! Blocking work, kept off the shards: the catalog's writer and its database.

mod catalog;
mod database;
#[cfg(test)]
mod tests;

pub use catalog::{CatalogHandle, CatalogService, RunningCatalog};
pub use database::DatabaseError;
