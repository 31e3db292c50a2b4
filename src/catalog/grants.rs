//! The rights that a user of a directory brings along. They are never stored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Permission, TopicPermission, User, Vhost};

#[derive(Debug, Default)]
pub struct Grants {
    pub by_vhost: BTreeMap<Arc<str>, VhostGrant>,
    /// For the vhosts that are not named.
    pub elsewhere: Option<VhostGrant>,
    /// It guards no other memory.
    withdrawn: AtomicBool,
}

#[derive(Debug)]
pub struct VhostGrant {
    pub permission: Arc<Permission>,
    /// By exchange.
    pub topics: Box<[Arc<TopicPermission>]>,
}

impl Grants {
    pub fn is_empty(&self) -> bool {
        self.by_vhost.is_empty() && self.elsewhere.is_none()
    }

    fn within(&self, vhost: &Vhost) -> Option<&VhostGrant> {
        self.by_vhost.get(vhost.name()).or(self.elsewhere.as_ref())
    }
}

impl PartialEq for Grants {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Grants {}

/// A user of the directory has nothing to do with a stored user of the same name.
impl User {
    pub fn is_local(&self) -> bool {
        self.grants.is_none()
    }

    pub fn permission<'a>(&'a self, vhost: &'a Vhost) -> Option<&'a Arc<Permission>> {
        match &self.grants {
            Some(grants) => grants.within(vhost).map(|grant| &grant.permission),
            None => vhost.permission(&self.name),
        }
    }

    /// By exchange.
    pub fn topic_permissions(&self, vhost: &Vhost) -> Box<[Arc<TopicPermission>]> {
        match &self.grants {
            Some(grants) => grants.within(vhost).map(|it| it.topics.clone()).unwrap_or_default(),
            None => vhost.topic_permissions_of(&self.name).cloned().collect(),
        }
    }

    /// Says that the directory no longer has the user, or not in all of the same groups.
    pub fn withdraw(&self) {
        self.grants.iter().for_each(|grants| grants.withdrawn.store(true, Relaxed));
    }

    pub fn is_withdrawn(&self) -> bool {
        self.grants.as_ref().is_some_and(|grants| grants.withdrawn.load(Relaxed))
    }
}
