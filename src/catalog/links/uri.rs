//! Where one end of a link is. A URI without a host means this broker.

use std::path::PathBuf;
use std::time::Duration;

use fluent_uri::Uri;
use percent_encoding::percent_decode_str;

use super::fields::Read;
use crate::amqp::FRAME_MIN;
use crate::amqp::client::Endpoint;

/// What RabbitMQ's links ask for.
const DEFAULT_HEARTBEAT_SECONDS: u16 = 10;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// The far end can make a link hold one whole frame.
const MOST_FRAME_BYTES: u32 = 16 << 20;

/// How much a URI says of who logs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Login {
    Unnamed,
    Name,
    Password,
    Certificate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkUri {
    pub endpoint: Endpoint,
    text: Secret,
    pub is_local: bool,
    pub login: Login,
    /// Without the user, the password and the query.
    pub shown: String,
    /// For connecting and logging in.
    pub timeout: Duration,
    pub verifies: bool,
    pub authorities: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// The name to ask for and to verify, if not the host's.
    pub server_name: Option<String>,
    pub sends_server_name: bool,
}

#[derive(Clone, PartialEq, Eq)]
struct Secret(String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("…")
    }
}

impl LinkUri {
    /// `vhost` is for a URI that names none.
    pub fn parse(text: &str, vhost: &str) -> Read<Self> {
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        let mut endpoint = base.parse::<Endpoint>().map_err(|error| error.to_string())?;
        let uri = Uri::parse(text).map_err(|error| format!("invalid AMQP URL: {error}"))?;
        let authority = uri.authority().expect("an endpoint has one");
        // A stray delimiter in a password would make the rest of it a path, which is shown.
        if text.matches('@').count() > usize::from(authority.has_userinfo()) {
            return Err("write / ? # and @ with % escapes".into());
        }
        // It separates them in a PLAIN login, so the far end would see another user.
        if endpoint.user.contains('\0') || endpoint.password.contains('\0') {
            return Err("a user or a password cannot contain %00".into());
        }
        let login = match authority.userinfo() {
            None => Login::Unnamed,
            Some(login) if login.as_str().contains(':') => Login::Password,
            Some(_) => Login::Name,
        };
        let (host, path) = (authority.host(), uri.path().as_str());
        let port = authority.port().map(|port| format!(":{port}")).unwrap_or_default();
        if host.is_empty() && !port.is_empty() {
            return Err("a port needs a host".into());
        }
        if path.len() <= 1 {
            endpoint.vhost = vhost.into();
        }
        endpoint.heartbeat = Some(DEFAULT_HEARTBEAT_SECONDS);
        let mut parsed = Self {
            endpoint,
            text: Secret(text.into()),
            is_local: host.is_empty(),
            login,
            shown: format!("{}://{host}{port}{path}", uri.scheme()),
            timeout: DEFAULT_TIMEOUT,
            verifies: true,
            authorities: None,
            certificate: None,
            key: None,
            server_name: None,
            sends_server_name: true,
        };
        for setting in query.split('&') {
            let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
            parsed.set(name, &percent_decode_str(value).decode_utf8_lossy())?;
        }
        if parsed.key.is_some() && parsed.certificate.is_none() {
            return Err("keyfile needs certfile".into());
        }
        Ok(parsed)
    }

    fn set(&mut self, name: &str, value: &str) -> Read<()> {
        let number = |most: u32| {
            let number = value.parse::<u32>().ok().filter(|number| *number <= most);
            number.ok_or_else(|| format!("{name} should be a whole number from 0 to {most}"))
        };
        match (name, value) {
            ("heartbeat", _) => self.endpoint.heartbeat = Some(number(u16::MAX.into())? as u16),
            ("frame_max", "0") => {}
            ("frame_max", _) => {
                self.endpoint.frame_max = number(u32::MAX)?.clamp(FRAME_MIN, MOST_FRAME_BYTES)
            }
            ("connection_timeout", _) => {
                self.timeout = Duration::from_millis(number(u32::MAX)?.into());
            }
            ("cacertfile", _) => self.authorities = Some(value.into()),
            ("certfile", _) => self.certificate = Some(value.into()),
            ("keyfile", _) => self.key = Some(value.into()),
            ("verify", "verify_peer" | "verify_none") => self.verifies = value == "verify_peer",
            ("verify", _) => return Err("verify should be verify_peer or verify_none".into()),
            ("server_name_indication", "disable") => self.sends_server_name = false,
            ("server_name_indication", _) => self.server_name = Some(value.into()),
            ("auth_mechanism", "external") => self.login = Login::Certificate,
            ("auth_mechanism", "plain" | "amqplain") => {}
            ("auth_mechanism", _) => return Err(format!("{name} should be plain or external")),
            ("channel_max" | "depth", _) => drop(number(u16::MAX.into())?),
            ("fail_if_no_peer_cert" | "", _) => {}
            ("password", _) => return Err("a keyfile with a password is not supported".into()),
            _ => return Err(format!("unknown parameter '{name}'")),
        }
        Ok(())
    }

    /// Keeps only its vhost, which is then one of this broker's.
    pub(super) fn make_local(&mut self) {
        (self.is_local, self.login, self.text) = (true, Login::Unnamed, Secret("amqp://".into()));
    }

    /// What [`parse`](Self::parse) reads it from, password and all.
    pub fn text(&self) -> &str {
        &self.text.0
    }

    /// Whether both name one vhost at one address, whoever logs in.
    pub fn leads_to(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.endpoint, &other.endpoint);
        own.vhost == theirs.vhost
            && self.is_local == other.is_local
            && (self.is_local
                || own.host.eq_ignore_ascii_case(&theirs.host) && own.port == theirs.port)
    }

    pub fn names_files(&self) -> bool {
        self.authorities.is_some() || self.certificate.is_some()
    }
}
