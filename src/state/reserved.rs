//! Permits that users hold for later. They are not tasks, and shutdown takes them all back.

use crate::sync::{AtomicUsize, SeqCst};

/// In place of the count, once the permits have been voided.
const VOID: usize = usize::MAX;

#[derive(Default)]
pub(crate) struct Reserved {
    held: AtomicUsize,
    /// Those taken in advance, by callers that wait for one.
    awaited: AtomicUsize,
}

impl Reserved {
    /// Counts a permit that the caller has. False after shutdown, when it must give that back.
    pub(crate) fn add(&self) -> bool {
        self.change(|count| count + 1)
    }

    /// Gives the caller one of the permits to use or give back. False if it has been voided.
    pub(crate) fn take(&self) -> bool {
        self.change(|count| count - 1)
    }

    /// Returns how many permits the caller must now give back.
    pub(crate) fn void(&self) -> usize {
        // ORDERING: as in `change`.
        Some(self.held.swap(VOID, SeqCst)).filter(|&count| count != VOID).unwrap_or(0)
    }

    pub(crate) fn count(&self) -> usize {
        // ORDERING: pairs with `change`.
        Some(self.held.load(SeqCst)).filter(|&count| count != VOID).unwrap_or(0)
    }

    /// Counts a waiter that has taken its permit in advance.
    pub(crate) fn begin_waiting(&self) {
        // ORDERING: as in `change`.
        self.awaited.fetch_add(1, SeqCst);
    }

    /// It must come before that permit is returned or [added](Self::add).
    pub(crate) fn end_waiting(&self) {
        // ORDERING: as in `change`.
        self.awaited.fetch_sub(1, SeqCst);
    }

    /// Those held and those awaited. In this order, none is counted twice.
    pub(crate) fn count_with_waiters(&self) -> usize {
        // ORDERING: pairs with `end_waiting`.
        self.count() + self.awaited.load(SeqCst)
    }

    fn change(&self, change: impl Fn(usize) -> usize) -> bool {
        // ORDERING: pairs with `count`. It is in one order with the counts of `Admission`, which
        // `Admission::is_idle` relies on.
        self.held
            .fetch_update(SeqCst, SeqCst, |count| (count != VOID).then(|| change(count)))
            .is_ok()
    }
}
