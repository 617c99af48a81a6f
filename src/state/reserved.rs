//! Direct permits that users hold for later. They are not tasks, and shutdown takes them all back.

use crate::sync::{AtomicUsize, SeqCst};

/// In place of the count, once the permits have been voided.
const VOID: usize = usize::MAX;

#[derive(Default)]
pub(crate) struct Reserved(AtomicUsize);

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
        Some(self.0.swap(VOID, SeqCst)).filter(|&count| count != VOID).unwrap_or(0)
    }

    pub(crate) fn count(&self) -> usize {
        Some(self.0.load(SeqCst)).filter(|&count| count != VOID).unwrap_or(0)
    }

    fn change(&self, change: impl Fn(usize) -> usize) -> bool {
        // ORDERING: pairs with `count` and `void`. All are in one order with the counts of `Admission`, which
        // `Admission::is_idle` relies on.
        self.0.fetch_update(SeqCst, SeqCst, |count| (count != VOID).then(|| change(count))).is_ok()
    }
}
