//! Why a command failed, and so its exit status.

use serde_json::Value;

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// The API answers these with the same status as a malformed request.
const CONFLICTS: [&str; 4] = ["inequivalent arg", "' in use", "' not empty", "exclusive access"];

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

impl Failure {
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
            (Kind::Refused, reason) => format!("refused: {}", reason.unwrap_or("login failed")),
            (_, Some(reason)) => reason.into(),
            (Kind::NotFound, None) => format!("not found: {subject}"),
            (_, None) => format!("HTTP status {status} for {subject}"),
        })
    }
}
