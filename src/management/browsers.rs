//! Keeps a web page from using the browser that shows it against the broker.

use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, Uri};

use super::{Error, Result};
use crate::config::Config;
use crate::host::is_own_name;

fn forbidden(reason: String) -> Error {
    Error::new(StatusCode::FORBIDDEN, "forbidden", reason)
}

fn is_listed(host: &str, config: &Config) -> bool {
    config.http_hosts.iter().any(|listed| listed.eq_ignore_ascii_case(host))
}

/// A browser adds the credentials that it remembers to a request from any site, but says which.
pub(super) fn check_same_site(headers: &HeaderMap, config: &Config) -> Result<()> {
    let is_ours = match (headers.get("sec-fetch-site"), headers.get(ORIGIN)) {
        (Some(site), _) => site == "same-origin" || site == "none",
        (None, None) => true,
        (None, Some(origin)) => {
            let origin = Uri::try_from(origin.as_bytes()).unwrap_or_default();
            origin.authority().is_some_and(|origin| {
                let is_host = |host: &[u8]| host.eq_ignore_ascii_case(origin.as_str().as_bytes());
                headers.get(HOST).is_some_and(|host| is_host(host.as_bytes()))
                    || is_listed(origin.host(), config)
            })
        }
    };
    if is_ours { Ok(()) } else { Err(forbidden("the request comes from another site".into())) }
}

/// A site can point its own name at this machine, and so be the same site as the broker and come
/// from loopback. That wins it what needs no secret, unless the name is checked.
pub(super) fn check_host(headers: &HeaderMap, config: &Config) -> Result<()> {
    let Some(header) = headers.get(HOST) else { return Ok(()) };
    let is_ours =
        Authority::try_from(header.as_bytes()).is_ok_and(|it| is_own_name(it.host(), config));
    if is_ours {
        return Ok(());
    }
    Err(forbidden(format!(
        "the host name {header:?} is not known to be this broker's; add it to http_hosts"
    )))
}
