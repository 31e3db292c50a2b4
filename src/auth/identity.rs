//! Logging in.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::links::{LINK_USER, link_identity};
use super::{Credentials, password};
use crate::amqp::{Fault, ReplyCode};
use crate::catalog::{PasswordHash, Snapshot, Tally, User};

/// Everyone knows this user's password, so it is good only on the broker's own host.
pub(super) const LOOPBACK_USER: &str = "guest";

/// How long every entry point waits before it says that a login has failed.
pub const FAILED_LOGIN_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub user: Arc<str>,
    /// Tells the user from a later one of the same name.
    connections: Tally,
}

/// The peer learns only that it was refused. The log says why.
pub fn login(
    catalog: &Snapshot,
    credentials: &Credentials,
    peer: IpAddr,
) -> Result<Identity, Fault> {
    if let Some(identity) = link_identity(catalog, credentials) {
        return Ok(identity);
    }
    let user = str::from_utf8(&credentials.user).ok().and_then(|name| catalog.user(name));
    // Hashed even for an unknown user, so that the time taken does not tell which names exist.
    let none = PasswordHash::default();
    let hash = user.map_or(&none, |user| &user.password);
    let verified = password::verify(hash, &credentials.password);
    let reason = match user.filter(|_| verified || credentials.is_certified()) {
        None => "invalid credentials",
        Some(user) if *user.name == *LOOPBACK_USER && !peer.to_canonical().is_loopback() => {
            "this user can only connect from localhost"
        }
        Some(user) => return Ok(Identity::of(user)),
    };
    tracing::warn!(user = ?credentials.user(), %peer, "login refused: {reason}");
    let text = format!(
        "Login was refused using authentication mechanism {}. For details see the broker logfile.",
        credentials.mechanism
    );
    Err(Fault::new(ReplyCode::AccessRefused, text))
}

impl Identity {
    pub(super) fn of(user: &User) -> Self {
        Self { user: user.name.clone(), connections: user.connections.clone() }
    }

    /// The user as it is now, unless it has been deleted.
    pub fn current<'c>(&self, catalog: &'c Snapshot) -> Option<&'c Arc<User>> {
        if self.connections.is(&LINK_USER.connections) {
            return Some(&LINK_USER);
        }
        catalog.user(&self.user).filter(|user| user.connections.is(&self.connections))
    }
}
