//! Whether threads are failing to start, and when to try again.

use std::time::Duration;

use crate::sync::{AtomicU64, AtomicUsize, Relaxed};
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
}

impl Retry {
    /// Says whether this is the first failure in a row.
    pub(crate) fn start_failed(&self) -> bool {
        let earlier = self.failures.fetch_add(1, Relaxed);
        let pause = (FIRST_PAUSE * (1 << earlier.min(16))).min(LONGEST_PAUSE);
        self.not_before.store(Tick::now().after(pause).to_bits(), Relaxed);
        earlier == 0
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
}
