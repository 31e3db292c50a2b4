//! Why a command failed, and so its exit status.

use std::io::ErrorKind;

use serde_json::Value;

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// The API answers these with the same status as a malformed request.
const CONFLICTS: [&str; 4] = ["inequivalent arg", "' in use", "' not empty", "exclusive access"];

const LOGIN_REFUSED: &str = "refused: the user or the password is wrong, or guest is not on the \
                             broker's machine; see --user and --password-stdin";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A reader that stops early, such as `head`, is no failure.
    ReaderLeft = 0,
    Other = 1,
    Usage = 2,
    Unreachable = 3,
    Refused = 4,
    NotFound = 5,
    Conflict = 6,
}

#[derive(Debug)]
pub struct Failure {
    pub kind: Kind,
    pub text: String,
}

impl Kind {
    pub fn because(self, text: impl ToString) -> Failure {
        Failure { kind: self, text: text.to_string() }
    }
}

/// What a route is about, in words.
pub fn subject(segments: &[&str]) -> String {
    let within = |what: &str, name, vhost| format!("{what} '{name}' in vhost '{vhost}'");
    match *segments {
        ["queues", vhost, name, ..] => within("queue", name, vhost),
        ["exchanges", vhost, name, ..] => within("exchange", name, vhost),
        ["policies" | "operator-policies", vhost, name] => within("policy", name, vhost),
        ["permissions" | "topic-permissions", vhost, name, ..] => within("user", name, vhost),
        ["parameters", component, vhost, name] => within(component, name, vhost),
        ["shovels" | "federation-links", "vhost", vhost, name, ..] => within("link", name, vhost),
        ["bindings", vhost, "e", source, _, name, ..] => {
            within(&format!("exchange '{source}' or destination"), name, vhost)
        }
        ["users" | "user-limits", name, ..] => format!("user '{name}'"),
        ["connections", name] => format!("connection '{name}'"),
        [_, vhost] | ["vhosts" | "vhost-limits", vhost, ..] => format!("vhost '{vhost}'"),
        _ => format!("/api/{}", segments.join("/")),
    }
}

impl Failure {
    pub fn of_no_answer(url: &str, error: ureq::Error) -> Self {
        let cause = match error {
            ureq::Error::Io(error) if error.kind() == ErrorKind::ConnectionRefused => {
                "nothing listens there; start the broker, or name its HTTP port with --url".into()
            }
            ureq::Error::Io(error) => error.to_string(),
            ureq::Error::Protocol(error) => format!("{error}; is that the broker's HTTP port?"),
            other => other.to_string(),
        };
        Kind::Unreachable.because(format!("no answer from {url}: {cause}"))
    }

    /// `subject` is what the request was about, since a plain 404 does not say.
    pub fn of_response(status: u16, body: &[u8], subject: &str) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let says_nothing = |reason: &str| reason == "Not Found" || reason.ends_with("_not_found");
        let reason = body["reason"].as_str().filter(|reason| !says_nothing(reason));
        let kind = match status {
            401 | 403 => Kind::Refused,
            404 => Kind::NotFound,
            409 | 412 => Kind::Conflict,
            400 if CONFLICTS.iter().any(|words| reason.is_some_and(|it| it.contains(words))) => {
                Kind::Conflict
            }
            _ => Kind::Other,
        };
        kind.because(match (kind, reason) {
            (Kind::Refused, None | Some("Not_Authorized")) => LOGIN_REFUSED.into(),
            (Kind::Refused, Some(reason)) => format!("refused: {reason}"),
            (_, Some(reason)) => reason.into(),
            (Kind::NotFound, None) => format!("not found: {subject}"),
            (_, None) => format!("HTTP status {status} for {subject}"),
        })
    }
}
