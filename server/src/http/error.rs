//! Refusals, as RabbitMQ's status codes and JSON.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use leveret_core::TooManySteps;
use leveret_core::manage::{Refusal, RefusalKind};
use serde_json::{Value, json};
use tracing::warn;

use crate::parse_error;

pub(super) type Result<T = Response> = std::result::Result<T, Error>;
pub(super) type JsonResult = Result<Json<Value>>;

#[derive(Debug)]
pub(super) struct Error {
    pub status: StatusCode,
    pub reason: String,
}

impl Error {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self { status, reason: reason.into() }
    }

    pub fn invalid(reason: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason.to_string())
    }

    pub fn denied(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, reason)
    }

    /// For a failure of the broker's own disk.
    pub fn internal(error: std::io::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }

    /// Such as "no user 'ann'".
    pub fn no(kind: &str, name: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("no {kind} '{name}'"))
    }

    pub fn no_such(kind: &str, name: &str, vhost: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("no {kind} '{name}' in vhost '{vhost}'"))
    }

    /// For a request that refers to something missing, but is not addressed to it.
    pub fn missing_is_invalid(self) -> Self {
        if self.status == StatusCode::NOT_FOUND { Self::invalid(self.reason) } else { self }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.kind {
            RefusalKind::Denied => StatusCode::UNAUTHORIZED,
            RefusalKind::NotFound => StatusCode::NOT_FOUND,
            RefusalKind::Invalid => StatusCode::BAD_REQUEST,
            RefusalKind::Conflict => StatusCode::PRECONDITION_FAILED,
            RefusalKind::Unavailable | RefusalKind::Interrupted => StatusCode::SERVICE_UNAVAILABLE,
        };
        if refusal.reason.contains(&TooManySteps.to_string()) {
            warn!("an HTTP request is refused: {:?}", refusal.reason);
        }
        Self::new(status, refusal.reason)
    }
}

impl From<QueryRejection> for Error {
    fn from(rejection: QueryRejection) -> Self {
        Self::invalid(parse_error::of_url(&rejection.body_text()))
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let error = match self.status {
            StatusCode::UNAUTHORIZED => "not_authorised".into(),
            StatusCode::NOT_FOUND => "Object Not Found".into(),
            other => other.canonical_reason().unwrap_or_default().to_lowercase().replace(' ', "_"),
        };
        (self.status, Json(json!({"error": error, "reason": self.reason}))).into_response()
    }
}
