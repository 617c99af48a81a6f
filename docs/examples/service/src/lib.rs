//! The service's work, which its tests and benchmarks share: hashing, and a ledger in SQLite.

mod failure;
mod job;
pub mod ledger;
pub mod store;

pub use failure::Failure;
pub use job::{Job, MAX_BYTES, MAX_ROUNDS};
