//! Who is calling, and whether that is enough for a route.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokio::sync::Semaphore;

use super::tokens::{self, Tokens};
use super::{Error, Result};
use crate::amqp::Fault;
use crate::auth::{
    Credentials, DirectoryFailure, FAILED_LOGIN_DELAY, Identity, Login, OUTAGE_REASON, Role,
    may_enter,
};
use crate::catalog::{User, Vhost};
use crate::config::AuthBackend;
use crate::protocol::survey::Link;
use crate::server::Handle;

/// A directory that hangs must leave some of the server's connections to local users.
static AWAITING_DIRECTORY: Semaphore = Semaphore::const_new(crate::host::HTTP_CONNECTIONS * 3 / 4);

/// What a route asks of its caller. An administrator may use them all, in every virtual host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// No login, under any host name: for what tells nothing of this broker.
    Public,
    /// No login.
    Anyone,
    /// No login while HTTP is served on loopback, and otherwise as [`Monitoring`](Self::Monitoring).
    Scraper,
    /// Any of the four tags, and permissions in the path's virtual host if it has one.
    Management,
    /// The same, but with the `monitoring` tag every virtual host is open.
    Visible,
    Monitoring,
    /// That tag, and permissions in the path's virtual host.
    Policymaker,
    Administrator,
}

/// A user who has logged in, as it was then.
#[derive(Clone)]
pub struct Caller {
    pub identity: Identity,
    pub user: Arc<User>,
}

impl Caller {
    pub(super) async fn log_in(
        broker: &Handle,
        tokens: &Tokens,
        headers: &HeaderMap,
        peer: IpAddr,
    ) -> Result<Self> {
        let refused = || Error::new(StatusCode::UNAUTHORIZED, "not_authorized", "Not_Authorized");
        if let Some(key) = tokens::presented(headers) {
            return broker.read(|catalog| tokens.caller(&key, peer, catalog)).ok_or_else(refused);
        }
        let credentials = basic_credentials(headers).ok_or_else(refused)?;
        match identify(broker, &credentials, peer).await {
            Ok(identity) => {
                let user = broker.read(|catalog| identity.current(catalog).cloned());
                Ok(Self { user: user.ok_or_else(refused)?, identity })
            }
            Err(fault) => {
                tokio::time::sleep(FAILED_LOGIN_DELAY).await;
                Err(match fault.text.as_str() {
                    OUTAGE_REASON => Error::new(
                        StatusCode::SERVICE_UNAVAILABLE,
                        "directory_unavailable",
                        fault.text,
                    ),
                    _ => refused(),
                })
            }
        }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.user.name
    }

    /// Its name, if a stored user has that name and is the caller.
    pub fn local_name(&self) -> Option<&Arc<str>> {
        self.user.is_local().then_some(self.name())
    }

    /// Whether a connection is its own, and not that of a namesake from another backend.
    pub fn owns(&self, link: &Link) -> bool {
        link.user == *self.name() && self.user.is_local() == (link.backend != AuthBackend::Ldap)
    }

    /// Whether it has that tag, or one that includes it.
    pub fn is(&self, role: Role) -> bool {
        role.is_held_by(&self.user)
    }

    /// Whether the API lets it look at what a virtual host holds.
    pub fn may_use(&self, vhost: &Vhost) -> bool {
        self.is(Role::Administrator) || may_enter(&self.user, vhost)
    }

    /// `vhost` is the path's, if it exists. If it does not, the handler says so.
    pub(super) fn check(&self, access: Access, vhost: Option<&Vhost>) -> Result<()> {
        const NO_VHOST: &str = "User not authorised to access virtual host";
        let may_use = vhost.is_none_or(|vhost| self.may_use(vhost));
        let (is_allowed, reason) = match access {
            Access::Public | Access::Anyone => return Ok(()),
            _ if !self.is(Role::Management) => (false, "Not management user"),
            Access::Management => (may_use, NO_VHOST),
            Access::Visible => (may_use || self.is(Role::Monitoring), NO_VHOST),
            Access::Monitoring | Access::Scraper => (self.is(Role::Monitoring), "Not monitor user"),
            Access::Policymaker => {
                (may_use && self.is(Role::Policymaker), "User not authorised to access object")
            }
            Access::Administrator => (self.is(Role::Administrator), "Not administrator user"),
        };
        if is_allowed { Ok(()) } else { Err(Error::not_authorised(reason)) }
    }
}

async fn identify(
    broker: &Handle,
    credentials: &Credentials,
    peer: IpAddr,
) -> std::result::Result<Identity, Fault> {
    let backends = &broker.config().auth_backends;
    let login = || Login { credentials, peer, backends, unix_ms: crate::host::unix_ms() };
    if let Some(identity) = broker.read(|catalog| login().begin(catalog))? {
        return Ok(identity);
    }
    let answer = match (AWAITING_DIRECTORY.try_acquire(), broker.directory()) {
        (Ok(_place), Some(directory)) => directory.log_in(credentials.clone()).await,
        _ => Err(DirectoryFailure::Unavailable("too many HTTP requests are waiting".into())),
    };
    broker.read(|catalog| login().finish(catalog, answer))
}

fn basic_credentials(headers: &HeaderMap) -> Option<Credentials> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = STANDARD.decode(encoded.trim()).ok()?;
    let colon = pair.iter().position(|byte| *byte == b':')?;
    scheme
        .eq_ignore_ascii_case("basic")
        .then(|| Credentials::new(&pair[..colon], &pair[colon + 1..]))
}
