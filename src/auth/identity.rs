//! Logging in.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::links::{LINK_USER, is_link_login, link_identity};
use super::{Credentials, password};
use crate::amqp::{Fault, ReplyCode};
use crate::catalog::{PasswordHash, Snapshot, Tally, User};
use crate::config::AuthBackend;

/// Everyone knows this user's password, so it is good only on the broker's own host.
pub(super) const LOOPBACK_USER: &str = "guest";

/// How long every entry point waits before it says that a login has failed.
pub const FAILED_LOGIN_DELAY: Duration = Duration::from_millis(500);

/// The user that the directory vouches for, with what its groups grant, or why there is none.
pub type DirectoryAnswer = Result<Arc<User>, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub user: Arc<str>,
    pub backend: AuthBackend,
    /// Tells the user from a later one of the same name.
    connections: Tally,
    /// What the directory answered, if it checked the password.
    vouched: Option<Arc<User>>,
}

/// A login, which every entry point makes in the same two steps.
#[derive(Clone, Copy)]
pub struct Login<'a> {
    pub credentials: &'a Credentials,
    pub peer: IpAddr,
    pub backends: &'a [AuthBackend],
}

impl Login<'_> {
    /// `None` means that the directory has to be asked. Local users come first wherever the chain
    /// has them, so that they never wait for it, and it never sees their passwords.
    pub fn begin(self, catalog: &Snapshot) -> Result<Option<Identity>, Fault> {
        let Self { credentials, backends, .. } = self;
        if is_link_login(credentials) {
            let identity = link_identity(catalog, credentials);
            return identity.map(Some).ok_or_else(|| self.refusal("a link's user does not exist"));
        }
        let name = str::from_utf8(&credentials.user).ok();
        let user = name.and_then(|name| catalog.user(name));
        // Hashed even for an unknown user, so that the time taken does not tell which names exist.
        let none = PasswordHash::default();
        let hash = user.map_or(&none, |user| &user.password);
        let verified = password::verify(hash, &credentials.password) || credentials.is_certified();
        match user.filter(|_| verified && backends.contains(&AuthBackend::Internal)) {
            Some(user) => self.admit(Identity::of(user)).map(Some),
            None if backends.iter().any(|backend| backend.uses_ldap()) => Ok(None),
            None => Err(self.refusal("invalid credentials")),
        }
    }

    pub fn finish(self, catalog: &Snapshot, answer: DirectoryAnswer) -> Result<Identity, Fault> {
        let vouched = answer.map_err(|reason| self.refusal(&reason))?;
        let has_rights = !vouched.tags.is_empty() || vouched.grants.iter().any(|it| !it.is_empty());
        let found = self.backends.iter().find_map(|&backend| match backend {
            AuthBackend::Internal => None,
            AuthBackend::Ldap => has_rights.then_some((backend, &vouched)),
            AuthBackend::LdapThenInternal => Some((backend, catalog.user(&vouched.name)?)),
        });
        let (backend, user) = found
            .ok_or_else(|| self.refusal("the directory knows this user, who has no rights here"))?;
        self.admit(Identity { backend, vouched: Some(vouched.clone()), ..Identity::of(user) })
    }

    fn admit(self, identity: Identity) -> Result<Identity, Fault> {
        if *identity.user == *LOOPBACK_USER && !self.peer.to_canonical().is_loopback() {
            return Err(self.refusal("this user can only connect from localhost"));
        }
        Ok(identity)
    }

    /// The peer learns only that it was refused. The log says why.
    fn refusal(self, reason: &str) -> Fault {
        let Self { credentials, peer, .. } = self;
        tracing::warn!(user = ?credentials.user(), %peer, "login refused: {reason}");
        let text = format!(
            "Login was refused using authentication mechanism {}. For details see the broker logfile.",
            credentials.mechanism
        );
        Fault::new(ReplyCode::AccessRefused, text)
    }
}

impl Identity {
    pub(super) fn of(user: &Arc<User>) -> Self {
        let vouched = Some(user).filter(|user| !user.is_local()).cloned();
        let backend = if user.is_local() { AuthBackend::Internal } else { AuthBackend::Ldap };
        Self { user: user.name.clone(), backend, connections: user.connections.clone(), vouched }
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
