//! The users that the directory has vouched for: a cache of recent logins, and all who are still in.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ahash::AHashMap;
use sha2::{Digest, Sha256};

use super::client::{Entry, GroupSet};
use crate::amqp::Fault;
use crate::auth::Groups;
use crate::catalog::User;

const MOST_CACHED: usize = 10_000;

/// A hash of a name, a password and a secret of this process.
pub(super) type Key = [u8; 32];

/// A user as it was at a login. It lives as long as a connection, a token or the cache has it.
struct Version {
    user: Weak<User>,
    groups: GroupSet,
}

pub(super) struct Members {
    secret: [u8; 32],
    lifetime: Duration,
    /// With when each was checked.
    cache: AHashMap<Key, (Arc<User>, Instant)>,
    by_dn: AHashMap<String, Vec<Version>>,
}

impl Members {
    pub fn new(lifetime: Duration) -> Self {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).expect("the kernel supplies random bytes");
        Self { secret, lifetime, cache: AHashMap::new(), by_dn: AHashMap::new() }
    }

    /// A name has no NUL, and a password is not empty.
    pub fn key(&self, name: &str, password: Option<&str>) -> Key {
        let parts = [&self.secret[..], name.as_bytes(), b"\0", password.unwrap_or("").as_bytes()];
        parts.into_iter().fold(Sha256::new(), Sha256::chain_update).finalize().into()
    }

    pub fn cached(&self, key: &Key) -> Option<Arc<User>> {
        let (user, checked) = self.cache.get(key)?;
        (checked.elapsed() < self.lifetime && !user.is_withdrawn()).then(|| user.clone())
    }

    pub fn admit(&mut self, key: Key, entry: Entry, groups: &Groups) -> Result<Arc<User>, Fault> {
        let versions = self.by_dn.entry(entry.dn).or_default();
        let alike = versions.iter().filter(|version| version.groups == entry.groups);
        let known = alike.filter_map(|it| it.user.upgrade()).find(|it| *it.name == *entry.name);
        let user = match known {
            Some(user) => user,
            None => {
                let user = Arc::new(groups.user(&entry.name, &entry.groups)?);
                versions.push(Version { user: Arc::downgrade(&user), groups: entry.groups });
                user
            }
        };
        if self.cache.len() >= MOST_CACHED {
            self.cache.clear();
        }
        if !self.lifetime.is_zero() {
            self.cache.insert(key, (user.clone(), Instant::now()));
        }
        Ok(user)
    }

    /// Withdraws the versions of a user that had a group which it now lacks, or without `groups`
    /// all. Returns whether there were any.
    pub fn withdraw(&mut self, dn: &str, groups: Option<&GroupSet>) -> bool {
        let Some(versions) = self.by_dn.get_mut(dn) else { return false };
        versions.retain(|version| version.user.strong_count() > 0);
        let has_lost = |it: &mut Version| groups.is_none_or(|now| !it.groups.is_subset(now));
        let lost = versions.extract_if(.., has_lost).filter_map(|version| version.user.upgrade());
        let lost = Vec::from_iter(lost);
        lost.iter().for_each(|user| user.withdraw());
        !lost.is_empty()
    }

    /// Forgets what has run out, and returns the DN and the name of each user that is left.
    pub fn sweep(&mut self) -> Vec<(String, Arc<str>)> {
        self.cache.retain(|_, (_, checked)| checked.elapsed() < self.lifetime);
        let mut left = Vec::new();
        self.by_dn.retain(|dn, versions| {
            let user = versions.iter().find_map(|version| version.user.upgrade());
            user.map(|user| left.push((dn.clone(), user.name.clone()))).is_some()
        });
        left
    }
}
