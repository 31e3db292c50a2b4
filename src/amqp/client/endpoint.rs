//! Where a broker is and how to log in, from an `amqp://` or `amqps://` URL.

use std::fmt;
use std::str::FromStr;

use fluent_uri::Uri;
use fluent_uri::pct_enc::{EStr, encoder::Path};

use crate::amqp::FRAME_MIN;

/// `amqp://user:password@host:port/vhost?heartbeat=60&frame_max=131072`, where all but the scheme
/// is optional. It is displayed without its password.
#[derive(Clone, PartialEq, Eq)]
pub struct Endpoint {
    pub tls: bool,
    /// A name or an address. An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    pub vhost: String,
    /// In seconds, where zero is off. `None` takes what the broker proposes.
    pub heartbeat: Option<u16>,
    pub frame_max: u32,
}

/// Never quotes the URL, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid AMQP URL: {0}")]
pub struct InvalidUrl(String);

fn invalid(reason: impl ToString) -> InvalidUrl {
    InvalidUrl(reason.to_string())
}

impl Default for Endpoint {
    fn default() -> Self {
        Self {
            tls: false,
            host: "localhost".into(),
            port: 5672,
            user: "guest".into(),
            password: "guest".into(),
            vhost: "/".into(),
            heartbeat: None,
            frame_max: 131_072,
        }
    }
}

impl FromStr for Endpoint {
    type Err = InvalidUrl;

    fn from_str(url: &str) -> Result<Self, InvalidUrl> {
        let uri = Uri::parse(url).map_err(invalid)?;
        let is = |scheme| uri.scheme().as_str().eq_ignore_ascii_case(scheme);
        let authority = uri
            .authority()
            .filter(|_| is("amqp") || is("amqps"))
            .ok_or_else(|| invalid("it must start with amqp:// or amqps://"))?;
        let mut endpoint = Self::default();
        if is("amqps") {
            (endpoint.tls, endpoint.port) = (true, 5671);
        }
        if !authority.host().is_empty() {
            endpoint.host = authority.host().trim_matches(['[', ']']).into();
        }
        let port = authority.port_to_u16().map_err(|_| invalid("the port is above 65535"))?;
        endpoint.port = port.unwrap_or(endpoint.port);
        if let Some(login) = authority.userinfo() {
            let (user, password) =
                login.split_once(':').map_or((login, None), |p| (p.0, Some(p.1)));
            endpoint.user = user.decode().to_string_lossy().into();
            if let Some(password) = password {
                endpoint.password = password.decode().to_string_lossy().into();
            }
        }
        if let Some(vhost) = vhost(uri.path())? {
            endpoint.vhost = vhost;
        }
        for setting in uri.query().iter().flat_map(|query| query.as_str().split_terminator('&')) {
            endpoint.set(setting)?;
        }
        Ok(endpoint)
    }
}

/// A lone slash means the default, as it does to most clients, and not a vhost with no name.
fn vhost(path: &EStr<Path>) -> Result<Option<String>, InvalidUrl> {
    let mut segments = path.split('/').skip(1);
    let name = segments.next().filter(|name| !name.is_empty());
    if segments.next().is_some() {
        return Err(invalid("write a slash in the vhost as %2F"));
    }
    Ok(name.map(|name| name.decode().to_string_lossy().into()))
}

impl Endpoint {
    fn set(&mut self, setting: &str) -> Result<(), InvalidUrl> {
        let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
        match name {
            "heartbeat" => {
                let seconds = value.parse().map_err(|_| invalid("heartbeat must be 0 to 65535"))?;
                self.heartbeat = Some(seconds);
            }
            "frame_max" => {
                self.frame_max = (value.parse().ok().filter(|&bytes| bytes >= FRAME_MIN))
                    .ok_or_else(|| invalid(format!("frame_max must be at least {FRAME_MIN}")))?;
            }
            _ => return Err(invalid(format!("unknown parameter '{name}'"))),
        }
        Ok(())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { user, host, port, .. } = self;
        let (open, close) = if host.contains(':') { ("[", "]") } else { ("", "") };
        let scheme = if self.tls { "amqps" } else { "amqp" };
        write!(f, "{scheme}://{user}@{open}{host}{close}:{port}/{}", self.vhost.replace('/', "%2F"))
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
