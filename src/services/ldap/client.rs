//! Asking the directory's servers. Each question has a connection of its own, so none is ever
//! left bound as somebody else.

use std::collections::BTreeSet;
use std::os::unix::net::UnixStream;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use futures_lite::FutureExt;
use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, LdapError, Scope, SearchEntry, StdStream};
use ldap3::{dn_escape, ldap_escape};
use tokio::time::timeout;

use super::settings::{Finding, Settings, USERNAME, fill};
use super::wire::Server;
use crate::auth::DirectoryFailure as Failure;

// Result codes, from RFC 4511.
const SIZE_LIMIT_EXCEEDED: u32 = 4;
const NO_SUCH_OBJECT: u32 = 32;
const INVALID_DN_SYNTAX: u32 = 34;
const INVALID_CREDENTIALS: u32 = 49;
/// What other servers say of an account that is locked or has no password.
const ACCOUNT_UNUSABLE: [u32; 3] = [19, 48, 53];

const ANY_ENTRY: &str = "(objectClass=*)";
const NO_ATTRIBUTES: &str = "1.1";

pub(super) type GroupSet = BTreeSet<Box<str>>;

const UNKNOWN: Failure = Failure::Refused("the directory does not have this user");

impl From<LdapError> for Failure {
    fn from(error: LdapError) -> Self {
        // It may quote the server.
        Self::Unavailable(error.to_string().replace(char::is_control, " "))
    }
}

pub(super) struct Entry {
    pub dn: String,
    /// As the directory spells it.
    pub name: String,
    /// Of those that the broker knows.
    pub groups: GroupSet,
}

#[derive(Clone, Copy)]
enum Question<'a> {
    /// Without a password, a certificate has proven the name.
    LogIn {
        name: &'a str,
        password: Option<&'a str>,
    },
    Review {
        dn: &'a str,
        name: &'a str,
    },
}

pub(super) struct Client {
    settings: Settings,
    groups: Vec<Box<str>>,
    /// The server to try first.
    preferred: AtomicUsize,
}

async fn bind_user(ldap: &mut Ldap, dn: &str, password: &str) -> Result<(), Failure> {
    let result = ldap.simple_bind(dn, password).await?;
    match result.rc {
        INVALID_CREDENTIALS | NO_SUCH_OBJECT | INVALID_DN_SYNTAX => {
            Err(Failure::Refused("invalid credentials"))
        }
        code if ACCOUNT_UNUSABLE.contains(&code) => {
            Err(Failure::Refused("the directory will not let this user bind"))
        }
        _ => Ok(result.success().map(drop)?),
    }
}

/// The entry itself, if it exists, may be read and matches the filter.
async fn read(
    ldap: &mut Ldap,
    dn: &str,
    filter: &str,
    attribute: &str,
) -> Result<Option<SearchEntry>, Failure> {
    let found = ldap.search(dn, Scope::Base, filter, [attribute]).await?;
    if found.1.rc == NO_SUCH_OBJECT {
        return Ok(None);
    }
    Ok(found.success()?.0.pop().map(SearchEntry::construct))
}

/// Directories match names loosely, and the broker must know each user under one.
fn spelling(entry: &SearchEntry, typed: &str) -> Result<String, Failure> {
    let mut values = entry.attrs.values().flatten().peekable();
    if values.peek().is_none() {
        return Ok(typed.to_lowercase());
    }
    let found = values.find(|value| value.to_lowercase() == typed.to_lowercase());
    found.cloned().ok_or(Failure::Refused("the directory spells this name differently"))
}

impl Client {
    pub fn new(settings: Settings, groups: Vec<Box<str>>) -> Self {
        Self { settings, groups, preferred: AtomicUsize::new(0) }
    }

    pub async fn log_in(
        &self,
        name: &str,
        password: Option<&str>,
        deadline: Instant,
    ) -> Result<Entry, Failure> {
        if password.is_none() && !self.can_review() {
            return Err(Failure::Refused(
                "a certificate's user needs auth_ldap_dn_lookup_bind_user_dn",
            ));
        }
        self.ask(Question::LogIn { name, password }, deadline).await
    }

    /// Whether it can look a user up without that user's password.
    pub fn can_review(&self) -> bool {
        self.settings.account.is_some()
    }

    pub async fn review(&self, dn: &str, name: &str, deadline: Instant) -> Result<Entry, Failure> {
        self.ask(Question::Review { dn, name }, deadline).await
    }

    /// Tries each server in turn, for an equal share of the time that is left.
    async fn ask(&self, question: Question<'_>, deadline: Instant) -> Result<Entry, Failure> {
        let (servers, first) = (&self.settings.servers, self.preferred.load(Relaxed));
        let mut reasons = Vec::new();
        for tried in 0..servers.len() {
            let index = (first + tried) % servers.len();
            let left = deadline.saturating_duration_since(Instant::now());
            let share = left / (servers.len() - tried) as u32;
            let server = &servers[index];
            // `ldap3` panics on some malformed replies. All that it was changing is dropped.
            let asked = AssertUnwindSafe(self.ask_server(server, question)).catch_unwind();
            let reason = match timeout(share, asked).await {
                Ok(Ok(Err(Failure::Unavailable(reason)))) => reason,
                Ok(Err(_)) => "a malformed reply".into(),
                Err(_) => "no answer in time".into(),
                Ok(Ok(outcome)) => {
                    self.preferred.store(index, Relaxed);
                    return outcome;
                }
            };
            reasons.push(format!("{} port {}: {reason}", server.host, server.port));
        }
        Err(Failure::Unavailable(reasons.join("; ")))
    }

    async fn ask_server(&self, server: &Server, question: Question<'_>) -> Result<Entry, Failure> {
        let (near, far) = UnixStream::pair().map_err(LdapError::from)?;
        let settings = LdapConnSettings::new().set_std_stream(StdStream::Unix(near));
        let (connection, mut ldap) = LdapConnAsync::with_settings(settings, "ldapi:///").await?;
        let mut outcome = None;
        let converse = async {
            outcome = Some(self.converse(&mut ldap, question).await);
            _ = ldap.unbind().await;
        };
        // When the connection ends, so does any operation that waits for it.
        let talk = async {
            _ = futures_lite::future::zip(converse, connection.drive()).await;
            std::future::pending().await
        };
        // It ends once it has passed on the unbind. A time-out drops it all.
        let relayed = talk.or(server.relay(&self.settings.security, far)).await;
        outcome.unwrap_or_else(|| {
            let reason = relayed.map_or_else(|error| error.to_string(), |()| "it hung up".into());
            Err(Failure::Unavailable(reason))
        })
    }

    async fn converse(&self, ldap: &mut Ldap, question: Question<'_>) -> Result<Entry, Failure> {
        let (dn, name) = match question {
            Question::LogIn { name, password } => self.authenticate(ldap, name, password).await?,
            Question::Review { dn, name } => {
                self.bind_account(ldap).await?;
                read(ldap, dn, ANY_ENTRY, NO_ATTRIBUTES).await?.ok_or(UNKNOWN)?;
                (dn.into(), name.into())
            }
        };
        let filter = fill(&self.settings.group_filter, &ldap_escape(&*name), &ldap_escape(&*dn));
        let mut groups = GroupSet::new();
        for group in &self.groups {
            groups.extend(read(ldap, group, &filter, NO_ATTRIBUTES).await?.map(|_| group.clone()));
        }
        Ok(Entry { dn, name, groups })
    }

    async fn bind_account(&self, ldap: &mut Ldap) -> Result<(), Failure> {
        let Some((dn, password)) = &self.settings.account else { return Ok(()) };
        match ldap.simple_bind(dn, password.expose()).await?.rc {
            0 => Ok(()),
            code => Err(Failure::Unavailable(format!(
                "auth_ldap_dn_lookup_bind_user_dn cannot bind (result code {code})"
            ))),
        }
    }

    /// Returns the DN and the name. The connection is left bound as the broker, or else as the user.
    async fn authenticate(
        &self,
        ldap: &mut Ldap,
        name: &str,
        password: Option<&str>,
    ) -> Result<(String, String), Failure> {
        let dn_from = |pattern| fill(pattern, &dn_escape(name), "");
        let (dn, found) = match &self.settings.finding {
            Finding::Pattern(pattern) => (dn_from(pattern), None),
            Finding::Search { base, attribute, bind_pattern } => {
                match bind_pattern.as_ref().zip(password).filter(|_| !self.can_review()) {
                    Some((pattern, password)) => {
                        bind_user(ldap, &dn_from(pattern), password).await?
                    }
                    None => self.bind_account(ldap).await?,
                }
                let entry = search(ldap, base, attribute, name).await?;
                (entry.dn.clone(), Some(entry))
            }
        };
        // Also after a bind by pattern, which need not have been as the entry that was found.
        if let Some(password) = password {
            bind_user(ldap, &dn, password).await?;
        }
        self.bind_account(ldap).await?;
        let entry = match found {
            Some(entry) => entry,
            None => read(ldap, &dn, ANY_ENTRY, self.naming_attribute()).await?.ok_or(
                Failure::Refused("the user's entry cannot be read at auth_ldap_user_dn_pattern"),
            )?,
        };
        Ok((entry.dn.clone(), spelling(&entry, name)?))
    }

    /// The `uid` of `uid=${username},…`.
    fn naming_attribute(&self) -> &str {
        let Finding::Pattern(pattern) = &self.settings.finding else { return NO_ATTRIBUTES };
        let first = pattern.split(',').next().and_then(|first| first.split_once('='));
        first.filter(|first| first.1 == USERNAME).map_or(NO_ATTRIBUTES, |first| first.0)
    }
}

async fn search(
    ldap: &mut Ldap,
    base: &str,
    attribute: &str,
    name: &str,
) -> Result<SearchEntry, Failure> {
    let filter = format!("({attribute}={})", ldap_escape(name));
    let limited = ldap.with_search_options(ldap3::SearchOptions::new().sizelimit(2));
    let found = limited.search(base, Scope::Subtree, &filter, [attribute]).await?;
    if found.0.len() > 1 || found.1.rc == SIZE_LIMIT_EXCEEDED {
        return Err(Failure::Refused("the directory has several users of this name"));
    }
    found.success()?.0.pop().map(SearchEntry::construct).ok_or(UNKNOWN)
}
