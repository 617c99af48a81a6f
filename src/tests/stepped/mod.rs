//! Tests that stop a thread between two of its atomic steps. See `sync::stepped`.

mod cache_lines;
mod counts;
mod freeze;
mod pending_starts;
mod races;
