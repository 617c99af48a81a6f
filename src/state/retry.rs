//! Whether threads are failing to start, and when to try again.

use std::time::Duration;

use crate::sync::{Acquire, AtomicU64, AtomicUsize, Relaxed, Release};
use crate::util::time::Tick;

/// The pause after a failed start doubles from the first of these to the second. Nothing announces
/// that threads can start again.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// The writes about one start come before its change to `ctl`, which publishes them.
#[derive(Default)]
pub(crate) struct Retry {
    /// Failed starts since the last one that succeeded.
    failures: AtomicUsize,
    /// The tick before which the monitor does not try again.
    not_before: AtomicU64,
    failures_ever: AtomicU64,
    /// What that was when the pool last had the threads that its backlog called for.
    made_good: AtomicU64,
}

impl Retry {
    /// Says whether this is the first failure in a row.
    pub(crate) fn start_failed(&self) -> bool {
        let earlier = self.failures.fetch_add(1, Relaxed);
        let pause = (FIRST_PAUSE * (1 << earlier.min(16))).min(LONGEST_PAUSE);
        self.not_before.store(Tick::now().after(pause).to_bits(), Relaxed);
        earlier == 0
    }

    /// The failed thread no longer counts in `ctl`. Whoever sees this, and then finds no thread
    /// lacking, has not been misled by it.
    pub(crate) fn fell_behind(&self) {
        // ORDERING: pairs with `failures_ever`.
        self.failures_ever.fetch_add(1, Release);
    }

    pub(crate) fn start_succeeded(&self) {
        if self.starts_fail() {
            self.failures.store(0, Relaxed);
        }
    }

    pub(crate) fn starts_fail(&self) -> bool {
        self.failures.load(Relaxed) > 0
    }

    pub(crate) fn not_before(&self) -> Tick {
        Tick::from_bits(self.not_before.load(Relaxed))
    }

    pub(crate) fn failures_ever(&self) -> u64 {
        // ORDERING: pairs with `fell_behind`.
        self.failures_ever.load(Acquire)
    }

    /// Whether the pool may still lack a thread because a start failed.
    pub(crate) fn is_behind(&self) -> bool {
        self.failures_ever() > self.made_good.load(Relaxed)
    }

    /// The pool has been found to lack no thread, since it had this many `failures_ever`.
    pub(crate) fn caught_up(&self, failures_ever: u64) {
        if failures_ever > self.made_good.load(Relaxed) {
            self.made_good.fetch_max(failures_ever, Relaxed);
        }
    }
}
