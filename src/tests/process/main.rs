//! Tests that need the process to themselves: they install an allocator, a logger and a subscriber.
#![cfg(not(ringpool_loom))]

mod logging;
mod memory;
#[allow(unused, reason = "these tests need only some helpers")]
#[path = "../support/mod.rs"]
mod support;
#[cfg(feature = "tracing")]
mod tracing;

use std::sync::{Mutex, MutexGuard, PoisonError};

use ringpool::*;

/// Keeps every other test waiting while it is held.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
