//! What `src/sync/native.rs` provides, on loom. `loom-tests/README.md` gives the reasons.
//!
//! Loom runs all of a model's threads on one real thread, and switches only at its own operations.
//! So the shim's bookkeeping is plain data, and all that lies between two operations is one step.

mod atomic;
mod lock;
pub(crate) mod search;
mod thread;
pub(crate) mod weaken;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub(crate) use atomic::{AtomicPtr, AtomicU64, AtomicUsize, fence};
pub(crate) use lock::{Condvar, Mutex, MutexGuard};
pub(crate) use loom::cell::UnsafeCell;
pub(crate) use thread::{JoinHandle, Thread, advance_clock, await_rest, run_to_the_end};
pub(crate) use thread::{at_thread_exit, current_thread, now, park, spawn, thread_number};
pub(crate) use thread::{set_thread_home, thread_home};

/// The fewest, so that two threads are enough to run a ring out of spare cells.
pub(crate) const STRIPES: usize = 1;

/// No time, so that a key needs no monitor thread to forget it.
pub(crate) const KEY_MEMORY: Duration = Duration::ZERO;

/// The least, so that two workers are enough for a wake-up to be deferred.
pub(crate) fn wake_up_bound() -> usize {
    1
}

/// Loom's own macro does not take a `const` block.
macro_rules! modelled_thread_local {
    ($(#[$meta:meta])* static $name:ident: $type:ty = $value:expr $(;)?) => {
        loom::thread_local!($(#[$meta])* static $name: $type = $value);
    };
}
pub(crate) use modelled_thread_local as thread_local;

/// Does not yield, since loom then rules out stale reads. A lock-free loop ends without.
pub(crate) struct Backoff;

impl Backoff {
    pub(crate) fn new() -> Self {
        Self
    }

    pub(crate) fn spin(&self) {}
}

/// Polls once. The limit may run out at any moment, so more polls would show nothing new.
pub(crate) fn spin(_limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    done()
}

/// Where the clock stands when an execution begins.
pub(crate) fn epoch() -> Instant {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    *EPOCH
}

/// Under loom a pin is a full fence, which could stand in for a missing one. So only the models
/// that replace the settings really pin.
pub(crate) fn pin() -> crossbeam_epoch::Guard {
    if search::bounds().reclaims {
        return search::in_one_step(crossbeam_epoch::pin);
    }
    // SAFETY: this model retires nothing, and the guard that protects nothing owns nothing.
    unsafe { std::ptr::read(crossbeam_epoch::unprotected()) }
}
