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
        let (status, wait) = match &self {
            Self::Pool(Error::Join(error)) if error.is_panic() => {
                return StatusCode::INTERNAL_SERVER_ERROR.into_response();
            }
            Self::Database(error) => {
                eprintln!("database: {error}");
                return StatusCode::INTERNAL_SERVER_ERROR.into_response();
            }
            Self::Pool(error) if error.reason() == Some(Reason::KeyFull) => {
                (StatusCode::TOO_MANY_REQUESTS, error.retry_after())
            }
            // The lane is full or shut down, the task expired, or the grace ran out before it started.
            Self::Pool(error) => (StatusCode::SERVICE_UNAVAILABLE, error.retry_after()),
            Self::Stopped => (StatusCode::SERVICE_UNAVAILABLE, None),
        };
        // The header counts whole seconds, and 0 would ask for a retry at once.
        let seconds = wait.unwrap_or_default().as_secs_f64().ceil().max(1.0);
        (status, [(header::RETRY_AFTER, seconds.to_string())], self.to_string()).into_response()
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
