//! Logging in.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::guesses::guesses;
use super::identity::LOOPBACK_USER;
use super::links::{is_link_login, link_identity};
use super::{Credentials, Identity, password};
use crate::amqp::{Fault, ReplyCode};
use crate::catalog::{PasswordHash, Snapshot, User};
use crate::config::AuthBackend;

/// How long every entry point waits before it says that a login has failed.
pub const FAILED_LOGIN_DELAY: Duration = Duration::from_millis(500);

/// The text of the one refusal that is not the peer's fault.
pub const OUTAGE_REASON: &str =
    "The directory of users could not be asked. For details see the broker logfile.";

/// The user that the directory vouches for, with what its groups grant, or why there is none.
pub type DirectoryAnswer = Result<Arc<User>, DirectoryFailure>;

pub enum DirectoryFailure {
    Refused(&'static str),
    /// Another server, or a later try, may do better.
    Unavailable(String),
}

/// A login, which every entry point makes in the same two steps.
#[derive(Clone, Copy)]
pub struct Login<'a> {
    pub credentials: &'a Credentials,
    pub peer: IpAddr,
    pub backends: &'a [AuthBackend],
    pub unix_ms: u64,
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
        self.check_allowance()?;
        let name = str::from_utf8(&credentials.user).ok();
        let user = name.and_then(|name| catalog.user(name));
        // Hashed even for an unknown user, so that the time taken does not tell which names exist.
        let none = PasswordHash::default();
        let hash = user.map_or(&none, |user| &user.password);
        let verified = password::verify(hash, &credentials.password) || credentials.is_certified();
        match user.filter(|_| backends.contains(&AuthBackend::Internal)) {
            Some(user) if verified => self.admit(Identity::of(user)).map(Some),
            _ if !backends.iter().any(|backend| backend.uses_ldap()) => {
                Err(self.failure("invalid credentials"))
            }
            // That it has to wait already tells the peer that this is not the local password.
            Some(user) if !user.password.bytes.is_empty() => {
                guesses().note_wrong(self.peer, credentials, self.unix_ms);
                Ok(None)
            }
            _ => Ok(None),
        }
    }

    pub fn finish(self, catalog: &Snapshot, answer: DirectoryAnswer) -> Result<Identity, Fault> {
        // Again, since any number of guesses may have been waiting side by side.
        self.check_allowance()?;
        let vouched = answer.map_err(|failure| match failure {
            DirectoryFailure::Refused(reason) => self.failure(reason),
            DirectoryFailure::Unavailable(reason) => {
                let fault = self.refusal(&format!("the directory could not be asked: {reason}"));
                Fault { text: OUTAGE_REASON.into(), ..fault }
            }
        })?;
        let has_rights = !vouched.tags.is_empty() || vouched.grants.iter().any(|it| !it.is_empty());
        let found = self.backends.iter().find_map(|&backend| match backend {
            AuthBackend::Internal => None,
            AuthBackend::Ldap => has_rights.then_some((backend, &vouched)),
            AuthBackend::LdapThenInternal => Some((backend, catalog.user(&vouched.name)?)),
        });
        let (backend, user) = found
            .ok_or_else(|| self.failure("the directory knows this user, who has no rights here"))?;
        self.admit(Identity::through(backend, user, &vouched))
    }

    fn check_allowance(self) -> Result<(), Fault> {
        let is_allowed = guesses().allows(self.peer, self.credentials, self.unix_ms);
        let refusal = || self.refusal("too many wrong passwords have come from this address");
        is_allowed.then_some(()).ok_or_else(refusal)
    }

    fn admit(self, identity: Identity) -> Result<Identity, Fault> {
        if *identity.user == *LOOPBACK_USER && !self.peer.to_canonical().is_loopback() {
            return Err(self.failure("this user can only connect from localhost"));
        }
        guesses().note_right(self.peer, self.credentials);
        Ok(identity)
    }

    /// A refusal that counts against the peer's allowance.
    fn failure(self, reason: &str) -> Fault {
        guesses().note_wrong(self.peer, self.credentials, self.unix_ms);
        self.refusal(reason)
    }

    /// The peer learns only that it was refused. The log says why.
    fn refusal(self, reason: &str) -> Fault {
        let Self { credentials, peer, .. } = self;
        tracing::warn!(user = &*credentials.user(), %peer, "login refused: {reason}");
        let text = format!(
            "Login was refused using authentication mechanism {}. For details see the broker logfile.",
            credentials.mechanism
        );
        Fault::new(ReplyCode::AccessRefused, text)
    }
}
