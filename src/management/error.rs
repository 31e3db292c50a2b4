//! Refusals, as RabbitMQ's `{"error", "reason"}`.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::reply::json_response;
use crate::amqp::{Fault, ReplyCode};
use crate::catalog::Refusal;

pub type Result<T = Response> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Error {
    pub status: StatusCode,
    pub error: &'static str,
    pub reason: String,
}

impl Error {
    pub fn new(status: StatusCode, error: &'static str, reason: impl Into<String>) -> Self {
        Self { status, error, reason: reason.into() }
    }

    pub fn bad_request(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    pub fn not_authorised(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorised", reason)
    }

    /// What the URL names does not exist.
    pub fn no_object() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Object Not Found", "Not Found")
    }

    /// Something else that the request needs does not exist.
    pub fn not_found(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", reason)
    }

    /// Says where in a request the fault lies.
    pub fn at(self, place: impl std::fmt::Display) -> Self {
        Self { reason: format!("{place}: {}", self.reason), ..self }
    }
}

impl From<Fault> for Error {
    fn from(Fault { code, text }: Fault) -> Self {
        match code {
            ReplyCode::NotFound => Self::not_found(text),
            ReplyCode::AccessRefused | ReplyCode::NotAllowed => Self::not_authorised(text),
            ReplyCode::InternalError => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_server_error", text)
            }
            _ => Self::bad_request(text),
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        refusal.fault.into()
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        json_response(self.status, &json!({"error": self.error, "reason": self.reason}))
    }
}
