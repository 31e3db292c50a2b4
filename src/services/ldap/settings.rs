//! The `auth_ldap_*` settings, checked against each other.

use std::net::IpAddr;
use std::sync::Arc;

use fluent_uri::Uri;

use super::wire::{Security, Server};
use crate::auth::Groups;
use crate::config::{AuthBackend, Config, Secret};
use crate::transport::tls::{Trust, client_config, link_config, read_text};

pub(super) const USERNAME: &str = "${username}";
pub(super) const USER_DN: &str = "${user_dn}";
const GROUP_FILTER: &str = "(|(member=${user_dn})(uniqueMember=${user_dn})(memberUid=${username}))";

/// How a user's entry is found.
pub(super) enum Finding {
    Pattern(String),
    /// `bind_pattern` lets users search for themselves, where there is no account for it.
    Search {
        base: String,
        attribute: String,
        bind_pattern: Option<String>,
    },
}

pub(super) struct Settings {
    pub servers: Vec<Server>,
    pub security: Security,
    pub finding: Finding,
    /// The DN and the password of the broker's own account.
    pub account: Option<(String, Secret)>,
    pub group_filter: String,
}

/// Puts values in place of variables, in one pass, so that no value is read as a variable.
pub(super) fn fill(pattern: &str, username: &str, user_dn: &str) -> String {
    let parts = pattern.split(USERNAME).map(|part| part.replace(USER_DN, user_dn));
    Vec::from_iter(parts).join(username)
}

fn server(server: &str, config: &Config) -> Result<Server, String> {
    let bad = || format!("auth_ldap_servers: {server:?} is not a host, or a host and a port");
    let uri = Uri::parse(format!("ldap://{server}")).map_err(|_| bad())?;
    let authority = uri.authority().filter(|it| it.as_str() == server && !it.has_userinfo());
    let authority = authority.filter(|it| !it.host().is_empty()).ok_or_else(bad)?;
    let host = authority.host().trim_matches(['[', ']']);
    let (port, address) = (authority.port_to_u16().map_err(|_| bad())?, host.parse::<IpAddr>());
    let is_here = host == "localhost" || address.is_ok_and(|address| address.is_loopback());
    let is_encrypted = config.auth_ldap_use_ssl || config.auth_ldap_use_starttls;
    if !(is_here || is_encrypted || config.auth_ldap_allow_plain) {
        return Err(format!(
            "passwords would go to {host} in the clear; set auth_ldap_use_ssl or \
             auth_ldap_use_starttls, or else auth_ldap_allow_plain"
        ));
    }
    let usual = if config.auth_ldap_use_ssl { 636 } else { 389 };
    Ok(Server { host: host.into(), port: port.or(config.auth_ldap_port).unwrap_or(usual) })
}

fn security(config: &Config) -> Result<Security, String> {
    let authorities = config.auth_ldap_ssl_cacertfile.as_deref();
    let tls = match (config.auth_ldap_use_ssl, config.auth_ldap_use_starttls, authorities) {
        (true, true, _) => {
            return Err("set only one of auth_ldap_use_ssl and auth_ldap_use_starttls".into());
        }
        (false, false, Some(_)) => {
            return Err("auth_ldap_ssl_cacertfile needs auth_ldap_use_ssl or _use_starttls".into());
        }
        (false, false, None) => return Ok(Security::None),
        (.., Some(path)) => client_config("auth_ldap_ssl_cacertfile", path),
        (.., None) => link_config(Trust::Host, None),
    };
    let connector = Arc::new(tls.map_err(|error| error.to_string())?).into();
    Ok(if config.auth_ldap_use_ssl {
        Security::Tls(connector)
    } else {
        Security::StartTls(connector)
    })
}

fn finding(config: &Config) -> Result<Finding, String> {
    let (pattern, bind_pattern) =
        (config.auth_ldap_user_dn_pattern.clone(), config.auth_ldap_user_bind_pattern.clone());
    if pattern.iter().chain(&bind_pattern).any(|pattern| !pattern.contains(USERNAME)) {
        return Err(format!(
            "auth_ldap_user_dn_pattern and _user_bind_pattern must have {USERNAME}"
        ));
    }
    let search =
        (config.auth_ldap_dn_lookup_base.clone(), config.auth_ldap_dn_lookup_attribute.clone());
    match (pattern, search) {
        (Some(pattern), (None, None)) if bind_pattern.is_none() => Ok(Finding::Pattern(pattern)),
        (None, (Some(base), Some(attribute))) => {
            check_filter("auth_ldap_dn_lookup_attribute", &format!("({attribute}=name)"))?;
            Ok(Finding::Search { base, attribute, bind_pattern })
        }
        _ => {
            Err("set either auth_ldap_user_dn_pattern alone, or both auth_ldap_dn_lookup_base and \
                  auth_ldap_dn_lookup_attribute"
                .into())
        }
    }
}

fn check_filter(key: &str, filter: &str) -> Result<(), String> {
    ldap3::parse_filter(filter)
        .map(drop)
        .map_err(|()| format!("{key} does not make an LDAP filter"))
}

impl Settings {
    pub fn new(config: &Config) -> Result<Self, String> {
        if config.auth_ldap_servers.is_empty() {
            return Err("auth_backends names ldap, which needs auth_ldap_servers".into());
        }
        let servers = config.auth_ldap_servers.iter().map(|text| server(text, config));
        let servers = servers.collect::<Result<_, _>>()?;
        let dn = config.auth_ldap_dn_lookup_bind_user_dn.clone();
        let password = config.auth_ldap_dn_lookup_bind_password.clone();
        if dn.is_some() != password.is_some() {
            return Err("auth_ldap_dn_lookup_bind_user_dn and _password go together".into());
        }
        let group_filter = config.auth_ldap_group_filter.as_deref().unwrap_or(GROUP_FILTER);
        let example = fill(group_filter, "name", "cn=name");
        if example == group_filter {
            return Err(format!("auth_ldap_group_filter must have {USER_DN} or {USERNAME}"));
        }
        check_filter("auth_ldap_group_filter", &example)?;
        Ok(Self {
            servers,
            security: security(config)?,
            finding: finding(config)?,
            account: dn.zip(password),
            group_filter: group_filter.into(),
        })
    }
}

pub(super) fn read_groups(config: &Config) -> Result<Groups, String> {
    const KEY: &str = "auth_ldap_groups";
    match (&config.auth_ldap_groups, config.auth_backends.contains(&AuthBackend::Ldap)) {
        (Some(path), true) => {
            let text = read_text(KEY, path).map_err(|error| error.to_string())?;
            Groups::parse(&text)
                .map_err(|why| format!("cannot use {} for {KEY}: {why}", path.display()))
        }
        (None, false) => Ok(Groups::default()),
        (None, true) => Err(format!("the backend ldap needs {KEY}, which says what users may do")),
        (Some(_), false) => Err(format!("{KEY} is set, but only the backend ldap reads it")),
    }
}
