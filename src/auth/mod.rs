//! Who a peer is and what it may touch. Every entry point asks here.

mod credentials;
mod identity;
mod password;
#[cfg(test)]
mod tests;

pub use credentials::{Credentials, MECHANISMS};
pub use identity::{Identity, login};
pub use password::{Seed, hash_password};
