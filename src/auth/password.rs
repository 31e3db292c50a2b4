//! Password hashes in RabbitMQ's form, so that its users can be imported, and the first user.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::catalog::{Stored, User};

const SALT_BYTES: usize = 4;

/// A fresh salt, then the SHA-256 of that salt and the password.
pub fn hash_password(password: &[u8]) -> Box<[u8]> {
    let mut salt = [0; SALT_BYTES];
    getrandom::fill(&mut salt).expect("the kernel supplies random bytes");
    salted(salt, password)
}

fn salted(salt: [u8; SALT_BYTES], password: &[u8]) -> Box<[u8]> {
    let digest = Sha256::new().chain_update(salt).chain_update(password).finalize();
    [&salt[..], &digest[..]].concat().into()
}

/// Does the same work wherever the hashes differ. An empty hash matches no password.
pub(super) fn verify(hash: &[u8], password: &[u8]) -> bool {
    let salt = hash.first_chunk().copied().unwrap_or_default();
    salted(salt, password).ct_eq(hash).into()
}

/// The user and the vhost of a new data folder.
#[derive(Clone, PartialEq, Eq)]
pub struct Seed {
    pub user: String,
    pub password: String,
    pub vhost: String,
}

impl Default for Seed {
    fn default() -> Self {
        Self { user: "guest".into(), password: "guest".into(), vhost: "/".into() }
    }
}

impl std::fmt::Debug for Seed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Seed");
        fields.field("user", &self.user).field("vhost", &self.vhost).finish_non_exhaustive()
    }
}

impl Seed {
    pub fn stored(&self) -> Stored {
        let password_hash = hash_password(self.password.as_bytes());
        Stored::new(&self.vhost, User { name: self.user.as_str().into(), password_hash })
    }
}
