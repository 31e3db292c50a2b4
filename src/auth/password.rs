//! Password hashes in RabbitMQ's form, so that its users can be imported, and the first user.

use md5::Md5;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

use super::Role;
use crate::catalog::{HashAlgorithm, PasswordHash, Stored, User};

const SALT_BYTES: usize = 4;

/// A fresh salt, then the SHA-256 of that salt and the password.
pub fn hash_password(password: &[u8]) -> PasswordHash {
    let mut salt = [0; SALT_BYTES];
    getrandom::fill(&mut salt).expect("the kernel supplies random bytes");
    PasswordHash {
        algorithm: HashAlgorithm::Sha256,
        bytes: salted::<Sha256>(salt, password).into(),
    }
}

fn salted<D: Digest>(salt: [u8; SALT_BYTES], password: &[u8]) -> Vec<u8> {
    [&salt[..], &D::new().chain_update(salt).chain_update(password).finalize()[..]].concat()
}

/// Does the same work whichever algorithm made the hash, and wherever the hashes differ. An empty
/// hash matches no password, and an empty password no hash.
pub(super) fn verify(hash: &PasswordHash, password: &[u8]) -> bool {
    let salt = hash.bytes.first_chunk().copied().unwrap_or_default();
    let hashers = [salted::<Sha256>, salted::<Sha512>, salted::<Md5>];
    let [sha256, sha512, md5] = std::hint::black_box(hashers.map(|hash| hash(salt, password)));
    let expected = match hash.algorithm {
        HashAlgorithm::Sha256 => sha256,
        HashAlgorithm::Sha512 => sha512,
        HashAlgorithm::Md5 => md5,
    };
    bool::from(expected.ct_eq(&hash.bytes)) & !password.is_empty()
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
        let user = User {
            name: self.user.as_str().into(),
            password: hash_password(self.password.as_bytes()),
            tags: vec![Role::Administrator.tag().into()],
            ..User::default()
        };
        Stored::new(&self.vhost, user)
    }
}
