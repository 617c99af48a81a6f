//! When a task was accepted and when it expires, in two words.

use std::time::{Duration, Instant};

use crate::sync;

/// Marks a task that must not be evicted.
const PROTECTED: u64 = 1 << 63;

/// Nanoseconds since [`sync::epoch`], in 63 bits: 292 years.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(u64);

impl Tick {
    pub(crate) const START: Self = Self(0);
    pub(crate) const NEVER: Self = Self(PROTECTED - 1);

    pub(crate) fn now() -> Self {
        Self::at(sync::now())
    }

    pub(crate) fn at(moment: Instant) -> Self {
        Self::START.after(moment.saturating_duration_since(sync::epoch()))
    }

    pub(crate) fn after(self, wait: Duration) -> Self {
        Self((u128::from(self.0) + wait.as_nanos()).min(Self::NEVER.0.into()) as u64)
    }

    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// Reads the clock, unless this is `NEVER`.
    #[inline]
    pub(crate) fn has_passed(self) -> bool {
        self != Self::NEVER && self < Self::now()
    }
}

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
        Self { accepted: accepted.0 | if protected { PROTECTED } else { 0 }, expires }
    }

    pub(crate) fn accepted(self) -> Tick {
        Tick(self.accepted & !PROTECTED)
    }

    #[inline]
    pub(crate) fn is_protected(self) -> bool {
        self.accepted & PROTECTED != 0
    }
}
