//! Where the protocols get their atomics, cells, locks, threads and clock.
//!
//! A release build gets the standard library's. The loom build swaps in modelled ones, and the
//! ordinary test build swaps in atomics at which a test can freeze a thread.
//!
//! The simulation sets `ringpool_sim` as well as `ringpool_loom`: it leaves out the same code as the
//! loom build, and swaps in primitives on a seeded scheduler.

pub(crate) mod handoff;
#[cfg_attr(all(test, ringpool_loom, not(ringpool_sim)), path = "../../loom-tests/shim/mod.rs")]
#[cfg_attr(all(test, ringpool_sim), path = "../../loom-tests/sim/shim/mod.rs")]
mod native;
mod pointers;
mod prefetch;
mod reclaim;
#[cfg(all(test, not(ringpool_loom)))]
pub(crate) mod stepped;

pub(crate) use native::*;
pub(crate) use pointers::{OnceArc, Slot};
pub(crate) use prefetch::{Intent, prefetch, prefetch_whole};
pub(crate) use reclaim::{Pin, Reclaimer, pin};
pub(crate) use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
pub(crate) use std::sync::{Arc, Weak};
#[cfg(all(test, not(ringpool_loom)))]
pub(crate) use stepped::{AtomicPtr, AtomicU64, AtomicUsize, Mutex, fence, park};

use std::time::{Duration, Instant};

/// When a wait gives up. `None` is never.
pub(crate) type Deadline = Option<Instant>;

/// The moment `timeout` from now, or never if the clock cannot express it.
pub(crate) fn deadline_after(timeout: Duration) -> Deadline {
    now().checked_add(timeout)
}

pub(crate) fn earlier(one: Deadline, other: Deadline) -> Deadline {
    one.into_iter().chain(other).min()
}

/// How long it is until the deadline: zero once it has passed, and `MAX` for never.
#[inline]
pub(crate) fn time_left(until: Deadline) -> Duration {
    until.map_or(Duration::MAX, |until| until.saturating_duration_since(now()))
}

/// Takes a lock that is held briefly and often. While it is taken, the caller tries again after each
/// `pause` for a while, so that nobody makes a system call.
#[inline(always)]
pub(crate) fn lock_with_backoff<T>(mutex: &Mutex<T>, pause: Duration) -> MutexGuard<'_, T> {
    #[cold]
    fn contended<T>(mutex: &Mutex<T>, pause: Duration) -> MutexGuard<'_, T> {
        const PATIENCE: Duration = Duration::from_micros(40);
        let start = now();
        while now() - start < PATIENCE {
            spin(pause, || false);
            if let Some(guard) = mutex.try_lock() {
                return guard;
            }
        }
        mutex.lock()
    }
    // To a model, each try is only another way of waiting for the lock.
    if cfg!(ringpool_loom) {
        return mutex.lock();
    }
    mutex.try_lock().unwrap_or_else(|| contended(mutex, pause))
}

/// A count that orders nothing, so no model needs to see it.
#[derive(Default)]
pub(crate) struct Tally(std::sync::atomic::AtomicU64);

impl Tally {
    pub(crate) const fn new() -> Self {
        Self(std::sync::atomic::AtomicU64::new(0))
    }

    /// Adds one, and returns the new figure.
    pub(crate) fn bump(&self) -> u64 {
        self.0.fetch_add(1, Relaxed) + 1
    }

    pub(crate) fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub(crate) fn subtract(&self, amount: u64) {
        self.0.fetch_sub(amount, Relaxed);
    }

    /// Returns the figure, and leaves 0.
    pub(crate) fn take(&self) -> u64 {
        if self.get() == 0 { 0 } else { self.0.swap(0, Relaxed) }
    }

    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// Sets the figure only if it differs, since a store takes the cache line from those who read it.
    #[inline]
    pub(crate) fn change_to(&self, value: u64) {
        if self.get() != value {
            self.set(value);
        }
    }

    /// Raises the figure to at least `value`, and returns the old one.
    pub(crate) fn raise_to(&self, value: u64) -> u64 {
        self.0.fetch_max(value, Relaxed)
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
