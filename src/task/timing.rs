//! When a task was accepted and when it expires, in two words.

use crate::util::time::Tick;

/// Marks a task that must not be evicted.
const PROTECTED: u64 = 1 << 63;
/// Marks one that expires at its lane's target delay, unless a thread's start excuses it.
const TARGETED: u64 = 1 << 62;

/// What a task carries through the queue besides its closure.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    /// The tick at which it was accepted, if anybody will ask, and the two marks.
    accepted: u64,
    /// By its `start_by` or `max_queue_wait`, which nothing excuses.
    pub(crate) expires: Tick,
}

impl Timing {
    pub(crate) const NONE: Self = Self { accepted: 0, expires: Tick::NEVER };

    #[inline]
    pub(crate) fn new(accepted: Tick, expires: Tick, protected: bool, targeted: bool) -> Self {
        let marks = (u64::from(protected) * PROTECTED) | (u64::from(targeted) * TARGETED);
        Self { accepted: accepted.to_bits() | marks, expires }
    }

    pub(crate) fn accepted(self) -> Tick {
        Tick::from_bits(self.accepted & !TARGETED)
    }

    #[inline]
    pub(crate) fn is_targeted(self) -> bool {
        self.accepted & TARGETED != 0
    }

    #[inline]
    pub(crate) fn is_protected(self) -> bool {
        self.accepted & PROTECTED != 0
    }
}
