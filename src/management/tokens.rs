//! Tokens that stand for a login, so that a browser need not keep the password.
//!
//! They are not cookies, which a browser would also send to every other port of the host.

use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use indexmap::IndexMap;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::reply::no_content;
use super::{Access, Call, Caller, Error, Result, Routes};
use crate::catalog::Snapshot;

const LIFETIME: Duration = Duration::from_secs(12 * 3600);
const MOST_PER_USER: usize = 32;
const MOST: usize = 4096;

pub(super) fn routes() -> Routes {
    const PATH: &str = "/api/session";
    Routes::default().post(PATH, Access::Management, begin).delete(PATH, Access::Management, end)
}

/// A token's hash, so that the time of a lookup tells nothing of the tokens.
pub(super) type Key = [u8; 32];

/// The key of the token that a request bears.
pub(super) fn presented(headers: &HeaderMap) -> Option<Key> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| Sha256::digest(token.trim()).into())
}

struct Login {
    caller: Caller,
    /// Then it is good only from there, since `guest` may log in from nowhere else.
    is_from_loopback: bool,
    ends: Instant,
}

/// Oldest first.
#[derive(Default)]
pub(super) struct Tokens(Mutex<IndexMap<Key, Login>>);

impl Tokens {
    fn logins(&self) -> MutexGuard<'_, IndexMap<Key, Login>> {
        self.0.lock().expect("nothing panics while it holds the lock")
    }

    /// The user as it is now, unless it has been deleted or given another password.
    pub fn caller(&self, key: &Key, peer: IpAddr, catalog: &Snapshot) -> Option<Caller> {
        let logins = self.logins();
        let Login { caller, is_from_loopback, ends } = logins.get(key)?;
        let user = caller.identity.current(catalog)?;
        let holds = Instant::now() < *ends
            && (peer.is_loopback() || !is_from_loopback)
            && user.password == caller.user.password;
        holds.then(|| Caller { identity: caller.identity.clone(), user: user.clone() })
    }

    fn add(&self, key: Key, login: Login) {
        let (mut logins, now) = (self.logins(), Instant::now());
        logins.retain(|_, login| now < login.ends);
        let is_own = |other: &Login| {
            other.caller.name() == login.caller.name()
                && other.caller.identity.backend == login.caller.identity.backend
        };
        if logins.values().filter(|other| is_own(other)).count() >= MOST_PER_USER {
            let oldest = logins.values().position(is_own).expect("there are some");
            logins.shift_remove_index(oldest);
        } else if logins.len() >= MOST {
            logins.shift_remove_index(0);
        }
        logins.insert(key, login);
    }
}

async fn begin(call: Call) -> Result {
    if presented(&call.headers).is_some() {
        return Err(Error::bad_request("a session begins with a password, and not with a token"));
    }
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).expect("the kernel has random numbers");
    let token = URL_SAFE_NO_PAD.encode(secret);
    let login = Login {
        caller: call.caller().clone(),
        is_from_loopback: call.client().is_loopback(),
        ends: Instant::now() + LIFETIME,
    };
    call.tokens.add(Sha256::digest(&token).into(), login);
    call.reply(json!({"token": token, "expires_in": LIFETIME.as_secs()}))
}

async fn end(call: Call) -> Result {
    if let Some(key) = presented(&call.headers) {
        call.tokens.logins().shift_remove(&key);
    }
    no_content()
}
