//! One lane's permits, in a pool that has several lanes.
//!
//! Such a task is counted twice: here, against its lane's bound, and in `Admission`, which decides
//! on threads and shutdown for the whole pool. As there, submitters and workers each write a count
//! of their own, and the order of reading them decides which way the difference errs.

use crossbeam_utils::CachePadded;

use crate::sync::{Acquire, AtomicU64, Relaxed, SeqCst};

#[derive(Default)]
pub(crate) struct LanePlaces {
    /// Permits ever taken, and a past value of `returned`.
    taken: CachePadded<(AtomicU64, AtomicU64)>,
    returned: CachePadded<AtomicU64>,
}

impl LanePlaces {
    /// Takes a permit, unless `bound` were in flight at some instant of the call.
    pub(crate) fn take(&self, bound: usize) -> bool {
        let (taken, cached) = &*self.taken;
        let one_more = |taken: u64| {
            let has_room = |returned| taken.saturating_sub(returned) < bound as u64;
            if !has_room(cached.load(Relaxed)) {
                // ORDERING: pairs with `give_back`. Being read after `taken`, it cannot make the
                // lane seem fuller than it was.
                let returned = self.returned.load(SeqCst);
                cached.store(returned, Relaxed);
                return has_room(returned).then_some(taken + 1);
            }
            Some(taken + 1)
        };
        // ORDERING: pairs with `in_flight`, so that whoever sees a waiter sees its permit.
        taken.fetch_update(SeqCst, SeqCst, one_more).is_ok()
    }

    #[inline]
    pub(crate) fn give_back(&self) {
        // ORDERING: pairs with `take` and `in_flight`. It is `SeqCst` so that the caller can look
        // for waiters without a fence.
        self.returned.fetch_add(1, SeqCst);
    }

    /// It may be too low, and so can prove that the lane was full.
    pub(crate) fn in_flight_at_least(&self) -> usize {
        // ORDERING: as in `take`, and in the same order.
        let taken = self.taken.0.load(SeqCst);
        taken.saturating_sub(self.returned.load(SeqCst)) as usize
    }

    /// It may be too high, and so can prove that there is room.
    pub(crate) fn in_flight(&self) -> usize {
        // ORDERING: pairs with `give_back`, so that `taken` includes each permit counted here.
        let returned = self.returned.load(Acquire);
        // ORDERING: pairs with `take`.
        (self.taken.0.load(SeqCst) - returned) as usize
    }
}
