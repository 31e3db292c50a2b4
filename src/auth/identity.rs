//! Who has logged in, and whether that user is still there.

use std::sync::Arc;

use super::links::LINK_USER;
use crate::catalog::{Snapshot, Tally, User};
use crate::config::AuthBackend;

/// Everyone knows this user's password, so it is good only on the broker's own host.
pub(super) const LOOPBACK_USER: &str = "guest";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub user: Arc<str>,
    pub backend: AuthBackend,
    /// Tells the user from a later one of the same name.
    connections: Tally,
    /// What the directory answered, if it checked the password.
    vouched: Option<Arc<User>>,
}

impl Identity {
    pub(super) fn of(user: &Arc<User>) -> Self {
        let vouched = Some(user).filter(|user| !user.is_local()).cloned();
        let backend = if user.is_local() { AuthBackend::Internal } else { AuthBackend::Ldap };
        Self { user: user.name.clone(), backend, connections: user.connections.clone(), vouched }
    }

    /// A user whose password the directory has checked. `vouched` is what it answered.
    pub(super) fn through(backend: AuthBackend, user: &Arc<User>, vouched: &Arc<User>) -> Self {
        Self { backend, vouched: Some(vouched.clone()), ..Self::of(user) }
    }

    /// Whether the directory has taken back what it said.
    pub fn is_withdrawn(&self) -> bool {
        self.vouched.as_ref().is_some_and(|user| user.is_withdrawn())
    }

    /// The user as it is now, unless it has been deleted.
    pub fn current<'c>(&'c self, catalog: &'c Snapshot) -> Option<&'c Arc<User>> {
        match self.backend {
            _ if self.is_withdrawn() => None,
            _ if self.connections.is(&LINK_USER.connections) => Some(&LINK_USER),
            AuthBackend::Ldap => self.vouched.as_ref(),
            _ => catalog.user(&self.user).filter(|user| user.connections.is(&self.connections)),
        }
    }
}
