//! What `src/sync/native.rs` provides, on a seeded scheduler. See `../README.md`.
//!
//! All threads are coroutines on one real thread, which switches only at the shim's operations.
//! So all that lies between two operations is one step, and a seed decides the whole execution.

mod atomic;
mod local;
mod lock;
pub(crate) mod scheduler;
pub(crate) mod strategy;
mod thread;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub(crate) use atomic::{AtomicPtr, AtomicU64, AtomicUsize, UnsafeCell, fence};
pub(crate) use local::{LocalKey, simulated_thread_local as thread_local};
pub(crate) use lock::{Condvar, Mutex, MutexGuard};
pub(crate) use scheduler::{pin, thread_number};
pub(crate) use thread::{JoinHandle, Thread, at_thread_exit, current_thread, park, spawn};
pub(crate) use thread::{set_thread_home, thread_home};

/// Few, so that threads both share stripes and have different ones.
pub(crate) const STRIPES: usize = 2;

/// Short, so that a key is often forgotten between rounds, and sometimes just as it is used again.
pub(crate) const KEY_MEMORY: Duration = Duration::from_millis(20);

/// Small, so that wake-ups are often deferred, both to one other and to several.
pub(crate) fn wake_up_bound() -> usize {
    1 + scheduler::below(2)
}

pub(crate) struct Backoff;

impl Backoff {
    pub(crate) fn new() -> Self {
        Self
    }

    pub(crate) fn spin(&self) {
        scheduler::give_way();
    }
}

/// Polls before and after the other threads have had a turn. A spin in vain takes its time, or a
/// thread that spins for a deadline would never reach it.
pub(crate) fn spin(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    const LONGEST: Duration = Duration::from_micros(200);
    if done() {
        return true;
    }
    scheduler::give_way();
    done() || {
        scheduler::advance_clock(limit.min(LONGEST));
        done()
    }
}

/// Where the clock stands when an execution begins.
pub(crate) fn epoch() -> Instant {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    *EPOCH
}

pub(crate) fn now() -> Instant {
    scheduler::step();
    scheduler::time()
}
