//! Who a peer is and what it may touch. Every entry point asks here.

mod access;
mod credentials;
mod groups;
mod guesses;
mod identity;
mod links;
mod login;
mod password;
mod permits;
mod roles;
#[cfg(test)]
mod tests;

pub use access::{Access, Resource, Right};
pub use credentials::{Credentials, MECHANISMS, MECHANISMS_WITH_EXTERNAL};
pub use groups::Groups;
pub use identity::Identity;
pub use links::{check_link, link_login};
pub use login::{DirectoryAnswer, DirectoryFailure, FAILED_LOGIN_DELAY, Login, OUTAGE_REASON};
pub use password::{Seed, hash_password};
pub use permits::Permits;
pub use roles::{Role, may_enter, may_see};
