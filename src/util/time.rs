//! A moment in one word.

use std::time::{Duration, Instant};

use crate::sync;

/// Nanoseconds since [`sync::epoch`], in 63 bits: 292 years.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(u64);

impl Tick {
    pub(crate) const START: Self = Self(0);
    pub(crate) const NEVER: Self = Self(u64::MAX >> 1);

    /// The inverse of [`to_bits`](Self::to_bits). It ignores the top bit.
    #[inline]
    pub(crate) fn from_bits(bits: u64) -> Self {
        Self(bits & Self::NEVER.0)
    }

    /// A word whose top bit is clear.
    #[inline]
    pub(crate) fn to_bits(self) -> u64 {
        self.0
    }

    #[inline]
    pub(crate) fn now() -> Self {
        Self::at(sync::now())
    }

    #[inline]
    pub(crate) fn at(moment: Instant) -> Self {
        Self::START.after(moment.saturating_duration_since(sync::epoch()))
    }

    #[inline]
    pub(crate) fn after(self, wait: Duration) -> Self {
        let nanos =
            wait.as_secs().saturating_mul(1_000_000_000).saturating_add(wait.subsec_nanos().into());
        Self(self.0.saturating_add(nanos).min(Self::NEVER.0))
    }

    #[inline]
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos_since(earlier))
    }

    #[inline]
    pub(crate) fn nanos_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// This moment, as a deadline for a wait.
    pub(crate) fn deadline(self) -> sync::Deadline {
        (self != Self::NEVER).then(|| sync::epoch().checked_add(self.since(Self::START)))?
    }

    /// Reads the clock, unless this is `NEVER`.
    #[inline]
    pub(crate) fn has_passed(self) -> bool {
        self != Self::NEVER && self < Self::now()
    }
}
