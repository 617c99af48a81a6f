//! Why a request got no result, and what its client is told.

use std::fmt;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use ringpool::{Error, Reason, Stopped};
use rusqlite::ErrorCode;

#[derive(Debug)]
pub enum Failure {
    /// The task was refused, expired, was cancelled or panicked.
    Pool(Error),
    /// The task gave up, because it was asked to stop.
    Stopped,
    Database(rusqlite::Error),
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match &self {
            Self::Pool(error) if error.is_overload() => {
                let status = match error.reason() {
                    Some(Reason::KeyFull) => StatusCode::TOO_MANY_REQUESTS,
                    _ => StatusCode::SERVICE_UNAVAILABLE,
                };
                // The header counts whole seconds, and 0 would ask for a retry at once.
                let seconds = error.retry_after().unwrap_or_default().as_secs_f64().ceil().max(1.0);
                let retry_after = [(header::RETRY_AFTER, seconds.to_string())];
                (status, retry_after, error.to_string()).into_response()
            }
            Self::Pool(Error::Join(error)) if error.is_panic() => {
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
            Self::Database(error) => {
                eprintln!("database: {error}");
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
            // The service is shutting down, or cannot start a thread. Nothing says for how long.
            Self::Pool(_) | Self::Stopped => {
                (StatusCode::SERVICE_UNAVAILABLE, self.to_string()).into_response()
            }
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Pool(error)
    }
}

impl From<Stopped> for Failure {
    fn from(_: Stopped) -> Self {
        Self::Stopped
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::OperationInterrupted) => Self::Stopped,
            _ => Self::Database(error),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pool(error) => error.fmt(f),
            Self::Stopped => Stopped.fmt(f),
            Self::Database(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Failure {}
