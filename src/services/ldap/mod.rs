//! Logins against an LDAP directory, on a thread of their own. `docs/ldap.md` describes them.
//!
//! `client` talks to the servers over a `wire`, and `members` remembers what they said.

pub(crate) mod ber;
mod client;
mod members;
mod settings;
mod wire;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;

use crate::auth::{Credentials, DirectoryAnswer, DirectoryFailure as Failure, Groups};
use crate::config::Config;
use crate::metrics::LdapMetrics;
use client::Client;
use members::Members;
use settings::Settings;

/// Logins beyond this many, under way or waiting for their turn, are refused at once.
const MOST_WAITING: usize = 10_000;
/// After so many in a row, the fault is taken for the directory's and not for one entry's.
const MOST_REVIEW_FAILURES: u32 = 3;
const MOST_NAME_BYTES: usize = 255;
const MOST_PASSWORD_BYTES: usize = 1024;

/// Its futures must all run on one thread, which is then the one writer of its counters.
pub struct Directory {
    config: Arc<Config>,
    client: Client,
    groups: Groups,
    members: Mutex<Members>,
    waiting: Semaphore,
    connections: Semaphore,
    /// Told when rights have been withdrawn from users who may be connected.
    pub withdrawals: Notify,
    pub metrics: LdapMetrics,
}

/// Directories ignore spaces at the ends of a name, which would let one user pass under many.
fn usable(credentials: &Credentials) -> Option<(&str, Option<&str>)> {
    let (name, password) = credentials.as_text()?;
    let is_name = matches!(name.len(), 1..=MOST_NAME_BYTES)
        && name == name.trim()
        && !name.contains(char::is_control);
    // With an empty password a bind is anonymous, and succeeds. Some servers stop at a NUL.
    let is_password = |it: &str| matches!(it.len(), 1..=MOST_PASSWORD_BYTES) && !it.contains('\0');
    (is_name && password.is_none_or(is_password)).then_some((name, password))
}

impl Directory {
    /// Checks the settings and reads their files. It connects to nothing.
    pub fn new(config: &Arc<Config>) -> Result<Option<Self>, String> {
        if !config.auth_backends.iter().any(|backend| backend.uses_ldap()) {
            return match config.auth_ldap_servers.is_empty() {
                true => Ok(None),
                false => {
                    Err("auth_ldap_servers is set, but auth_backends does not name ldap".into())
                }
            };
        }
        let settings = Settings::new(config)?;
        let groups = settings::read_groups(config)?;
        let names = groups.names().into_iter().map(Box::from).collect();
        Ok(Some(Self {
            config: config.clone(),
            client: Client::new(settings, names),
            groups,
            members: Mutex::new(Members::new(config.auth_cache_ttl)),
            waiting: Semaphore::new(MOST_WAITING),
            connections: Semaphore::new(config.auth_ldap_connection_pool_size),
            withdrawals: Notify::new(),
            metrics: LdapMetrics::default(),
        }))
    }

    fn members(&self) -> MutexGuard<'_, Members> {
        self.members.lock().expect("nothing panics while it holds the lock")
    }

    pub async fn log_in(&self, credentials: &Credentials) -> DirectoryAnswer {
        let outcome = match (usable(credentials), self.waiting.try_acquire()) {
            (None, _) => Err(Failure::Refused("invalid credentials")),
            (_, Err(_)) => Err(Failure::Unavailable("too many logins are waiting".into())),
            (Some((name, password)), Ok(_place)) => self.look_up(name, password).await,
        };
        match outcome {
            Ok(_) => self.metrics.accepted.add(1),
            Err(Failure::Refused(_)) => self.metrics.refused.add(1),
            Err(Failure::Unavailable(_)) => self.metrics.failed.add(1),
        }
        outcome
    }

    async fn look_up(&self, name: &str, password: Option<&str>) -> DirectoryAnswer {
        let deadline = Instant::now() + self.config.auth_ldap_timeout;
        let key = self.members().key(name, password);
        let cached = || self.members().cached(&key).inspect(|_| self.metrics.cached.add(1));
        if let Some(user) = cached() {
            return Ok(user);
        }
        let turn = timeout(self.config.auth_ldap_timeout, self.connections.acquire()).await;
        let _turn = turn.map_err(|_| Failure::Unavailable("all connections stayed busy".into()))?;
        // A crowd that shares one account has been waiting for the same answer.
        if let Some(user) = cached() {
            return Ok(user);
        }
        // Or each login that waits above would carry this conversation's state.
        let entry = Box::pin(self.client.log_in(name, password, deadline)).await?;
        self.withdraw(&entry.dn, Some(&entry.groups));
        let user = self.members().admit(key, entry, &self.groups);
        user.map_err(|fault| Failure::Unavailable(fault.text))
    }

    /// `groups` is what the user belongs to now, if it still exists.
    fn withdraw(&self, dn: &str, groups: Option<&client::GroupSet>) {
        if self.members().withdraw(dn, groups) {
            tracing::info!(dn, "the directory has withdrawn rights from a user");
            self.metrics.withdrawn.add(1);
            self.withdrawals.notify_one();
        }
    }

    /// Looks again at each user who is still logged in. While the directory is down they stay.
    pub async fn review(&self) {
        let (users, mut failures) = (self.members().sweep(), 0);
        for (dn, name) in users.into_iter().filter(|_| self.client.can_review()) {
            let _turn = self.connections.acquire().await;
            let deadline = Instant::now() + self.config.auth_ldap_timeout;
            let outcome = self.client.review(&dn, &name, deadline).await;
            failures =
                if matches!(outcome, Err(Failure::Unavailable(_))) { failures + 1 } else { 0 };
            match outcome {
                Ok(entry) => self.withdraw(&dn, Some(&entry.groups)),
                Err(Failure::Refused(_)) => self.withdraw(&dn, None),
                Err(Failure::Unavailable(reason)) => {
                    tracing::warn!(dn, reason, "could not look a user up again");
                }
            }
            if failures == MOST_REVIEW_FAILURES {
                break;
            }
        }
    }
}
