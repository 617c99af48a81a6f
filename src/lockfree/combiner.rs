//! Work that many threads ask for, and that one at a time does for them all.

use crate::sync::{AcqRel, AtomicUsize};

/// Counts the requests that have not been seen to. Whoever raises it from 0 sees to them all, so
/// nobody ever waits.
#[derive(Default)]
pub(crate) struct Combiner(AtomicUsize);

impl Combiner {
    /// Ensures that `work` begins after this call: here, or on a thread that is already at it.
    pub(crate) fn run(&self, mut work: impl FnMut()) {
        // ORDERING: pairs with the subtraction below, so that whoever does the work sees our news.
        let mut requests = usize::from(self.0.fetch_add(1, AcqRel) == 0);
        while requests > 0 {
            work();
            // ORDERING: pairs with the addition above.
            requests = self.0.fetch_sub(requests, AcqRel) - requests;
        }
    }
}
