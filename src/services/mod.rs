//! Blocking work, kept off the shards: the catalog's writer and its database, and MQTT's keeper.

mod catalog;
mod database;
mod keeper;
#[cfg(test)]
mod tests;

pub use catalog::{CatalogHandle, CatalogService, RunningCatalog};
pub use database::DatabaseError;
pub use keeper::{Keeper, KeeperHandle, KeeperInbox, RunningKeeper, Surroundings};
