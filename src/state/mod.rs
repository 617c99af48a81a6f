//! The state that a pool's threads and callers share.
//!
//! Each type here owns its atomics, in private fields, and offers the few transitions that keep
//! them consistent. None of them knows the pool: `pool` puts them together.

pub(crate) mod admission;
pub(crate) mod bell;
pub(crate) mod board;
pub(crate) mod ctl;
pub(crate) mod events;
pub(crate) mod monitor;
pub(crate) mod producers;
pub(crate) mod reserved;
pub(crate) mod retry;
pub(crate) mod run_queue;
pub(crate) mod running;
pub(crate) mod settings;
pub(crate) mod threads;
pub(crate) mod workers;
