//! The state that a pool's threads and callers share.
//!
//! Each type here owns its atomics, in private fields, and offers the few transitions that keep
//! them consistent. None of them knows the pool: `pool` puts them together.

pub(crate) mod admission;
pub(crate) mod ctl;
pub(crate) mod delay;
pub(crate) mod events;
pub(crate) mod full_keys;
pub(crate) mod key_line;
pub(crate) mod lane_places;
pub(crate) mod mailbox;
pub(crate) mod monitor;
pub(crate) mod reserved;
pub(crate) mod retry;
pub(crate) mod run_queue;
pub(crate) mod running;
pub(crate) mod settings;
pub(crate) mod share;
pub(crate) mod threads;
pub(crate) mod waiters;
pub(crate) mod workers;
