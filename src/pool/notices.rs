//! How workers learn of anything other than a new task: a shutdown, a drain, new settings.
//!
//! A worker reads one word before each task. If that has changed, it looks at the rest.

use super::Pool;
use crate::ctl::RunState;
use crate::sync::{Acquire, AtomicU64, SeqCst};

/// The low half counts drains in progress, and the high half notices ever posted.
const ONE_NOTICE: u64 = 1 << 32;

pub(super) struct Notices(AtomicU64);

/// One reading of the word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Seen(u64);

impl Notices {
    pub(super) fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline]
    pub(super) fn read(&self) -> Seen {
        // ORDERING: pairs with `add`, so that the change behind a notice is visible.
        // Loom cannot tell it from `Relaxed`: there a `SeqCst` load of `ctl` is never stale, and
        // the settings are read after a pin, which is a fence.
        Seen(self.0.load(Acquire))
    }

    pub(super) fn begin_drain(&self) {
        self.add(1);
    }

    pub(super) fn end_drain(&self) {
        self.add(ONE_NOTICE - 1);
    }

    fn add(&self, amount: u64) {
        // ORDERING: pairs with `read`. It is `SeqCst` for the implied fence in `IdleSet::wake_one`.
        self.0.fetch_add(amount, SeqCst);
    }
}

impl Pool {
    /// Whether `shutdown_now` is emptying the queue, which workers then leave alone.
    #[inline]
    pub(super) fn is_draining(&self, seen: Seen) -> bool {
        seen.0 % ONE_NOTICE != 0 && self.state() >= RunState::Stop
    }

    /// Has every worker look again at the state and the settings.
    pub(super) fn notify_all_workers(&self) {
        self.notices.add(ONE_NOTICE);
        self.idle.wake_all();
    }

    /// Has at least one worker look again at whether it should leave.
    pub(super) fn notify_one_worker(&self) {
        self.notices.add(ONE_NOTICE);
        self.idle.wake_one();
    }
}
