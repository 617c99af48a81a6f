//! When a task was accepted and when it expires, in two words.

use crate::util::time::Tick;

/// Marks a task that must not be evicted.
const PROTECTED: u64 = 1 << 63;

/// What a task carries through the queue besides its closure.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    /// The tick at which it was accepted, if anybody will ask, and the `PROTECTED` bit.
    accepted: u64,
    pub(crate) expires: Tick,
}

impl Timing {
    pub(crate) const NONE: Self = Self { accepted: 0, expires: Tick::NEVER };

    #[inline]
    pub(crate) fn new(accepted: Tick, expires: Tick, protected: bool) -> Self {
        Self { accepted: accepted.to_bits() | if protected { PROTECTED } else { 0 }, expires }
    }

    pub(crate) fn accepted(self) -> Tick {
        Tick::from_bits(self.accepted)
    }

    #[inline]
    pub(crate) fn is_protected(self) -> bool {
        self.accepted & PROTECTED != 0
    }
}
