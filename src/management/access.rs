//! Who is calling, and whether that is enough for a route.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Error, Result};
use crate::auth::{self, Credentials, Identity};
use crate::server::Handle;

const FAILED_LOGIN_DELAY: Duration = Duration::from_millis(500);

/// What a route asks of its caller. An administrator may use them all, in every virtual host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// No login.
    Anyone,
    /// Any of the four tags, and permissions in the path's virtual host if it has one.
    Management,
    /// The same, but with the `monitoring` tag every virtual host is open.
    Visible,
    Monitoring,
    /// That tag, and permissions in the path's virtual host.
    Policymaker,
    Administrator,
}

/// A user who has logged in.
#[derive(Clone)]
pub struct Caller {
    pub identity: Identity,
}

impl Caller {
    pub(super) async fn log_in(broker: &Handle, headers: &HeaderMap, peer: IpAddr) -> Result<Self> {
        let refused = || Error::new(StatusCode::UNAUTHORIZED, "not_authorized", "Not_Authorized");
        let credentials = basic_credentials(headers).ok_or_else(refused)?;
        match broker.read(|catalog| auth::login(catalog, &credentials, peer)) {
            Ok(identity) => Ok(Self { identity }),
            Err(_) => {
                tokio::time::sleep(FAILED_LOGIN_DELAY).await;
                Err(refused())
            }
        }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.identity.user
    }
}

fn basic_credentials(headers: &HeaderMap) -> Option<Credentials> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let mut pair = STANDARD.decode(encoded.trim()).ok()?;
    *pair.iter_mut().find(|byte| **byte == b':')? = 0;
    pair.insert(0, 0);
    Credentials::parse(b"PLAIN", &pair).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))
}
