//! Spinning before a sleep, but only while that has been paying off.

use std::time::Duration;

/// How long one spin lasts.
pub(crate) const LIMIT: Duration = Duration::from_micros(50);

/// One thread's recent luck. After spins that fail in a row, it skips the next 1, 3, 7, … 255.
#[derive(Clone, Copy)]
pub(crate) struct Habit {
    penalty: u8,
    skips_left: u8,
}

impl Habit {
    pub(crate) const HOPEFUL: Self = Self { penalty: 0, skips_left: 0 };

    /// Whether to spin this time. If so, `record` the result.
    pub(crate) fn should_spin(&mut self) -> bool {
        let spin = self.skips_left == 0;
        self.skips_left = self.skips_left.saturating_sub(1);
        spin
    }

    pub(crate) fn record(&mut self, paid_off: bool) {
        self.penalty = if paid_off { 0 } else { (self.penalty << 1) | 1 };
        self.skips_left = self.penalty;
    }
}
