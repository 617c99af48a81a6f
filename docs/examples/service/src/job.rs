//! A request to hash some bytes, many times over.

use axum::body::to_bytes;
use axum::extract::{FromRequest, Query, Request};
use axum::http::StatusCode;
use ringpool::{Stopped, current};
use serde::Deserialize;
use sha2::{Digest, Sha256};

/// The longest body. With the queue's capacity, it bounds the memory that a backlog takes.
pub const MAX_BYTES: usize = 4096;

/// The most rounds: some seconds of work.
pub const MAX_ROUNDS: u32 = 100_000_000;

/// A request that has been read, and is within the limits.
pub struct Job {
    /// Requests that name no tenant share one.
    pub tenant: Option<u64>,
    data: Vec<u8>,
    rounds: u32,
}

impl Job {
    /// Applies SHA-256 `rounds` times. On a pool, it gives up soon after it is asked to stop.
    pub fn hash(self) -> Result<String, Stopped> {
        let mut digest = Sha256::digest(self.data);
        for round in 1..self.rounds {
            if round % 4096 == 0 && current::stop_requested() {
                return Err(Stopped);
            }
            digest = Sha256::digest(digest);
        }
        Ok(hex::encode(digest) + "\n")
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Params {
    rounds: Option<u32>,
    tenant: Option<u64>,
}

impl<S: Sync> FromRequest<S> for Job {
    type Rejection = (StatusCode, String);

    async fn from_request(request: Request, _: &S) -> Result<Self, Self::Rejection> {
        let bad = |why| (StatusCode::BAD_REQUEST, why);
        let params = Query::<Params>::try_from_uri(request.uri());
        let params = params.map_err(|error| bad(error.body_text()))?;
        let rounds = params.rounds.unwrap_or(100_000);
        if !(1..=MAX_ROUNDS).contains(&rounds) {
            return Err(bad(format!("rounds is {rounds}, but must be from 1 to {MAX_ROUNDS}")));
        }
        let body = to_bytes(request.into_body(), MAX_BYTES).await;
        let unread = |error| bad(format!("expected a body of at most {MAX_BYTES} bytes: {error}"));
        // A copy, because the body may be a slice that keeps a larger buffer alive.
        Ok(Self { tenant: params.tenant, data: body.map_err(unread)?.to_vec(), rounds })
    }
}
