//! Spinning before a sleep, but only while that has been paying off.

use std::time::Duration;

/// How long one spin lasts.
pub(crate) const LIMIT: Duration = Duration::from_micros(50);

/// Failures that cost nothing. Random arrivals leave some long gaps at any rate.
const FREE_MISSES: u8 = 3;

/// Whether one thread's recent spins have paid off. Once spins keep failing, it skips the next 1, 3, 7, … 255.
#[derive(Clone, Copy)]
pub(crate) struct AdaptiveSpin {
    /// Each failure adds one, and each success halves it.
    misses: u8,
    skips_left: u8,
}

impl AdaptiveSpin {
    pub(crate) const fn new() -> Self {
        Self { misses: 0, skips_left: 0 }
    }

    /// Whether to spin this time. If so, `record` the result.
    pub(crate) fn should_spin(&mut self) -> bool {
        let spin = self.skips_left == 0;
        self.skips_left = self.skips_left.saturating_sub(1);
        spin
    }

    pub(crate) fn record(&mut self, paid_off: bool) {
        if paid_off {
            self.misses /= 2;
        } else {
            self.misses = (self.misses + 1).min(FREE_MISSES + 8);
            self.skips_left = ((1_u16 << self.misses.saturating_sub(FREE_MISSES)) - 1) as u8;
        }
    }
}
