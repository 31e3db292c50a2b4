//! Blocking work, kept off the shards: the catalog's writer and its database, MQTT's keeper, and LDAP.

mod catalog;
mod database;
mod keeper;
pub(crate) mod ldap;
#[cfg(test)]
mod tests;

pub use catalog::{CatalogHandle, CatalogService, RunningCatalog};
pub use database::DatabaseError;
pub use keeper::{Keeper, KeeperHandle, KeeperInbox, RunningKeeper, Surroundings};
pub use ldap::Directory;
