//! Spinning before a sleep, but only while that has been paying off.

use std::time::Duration;

/// How long one spin lasts.
pub(crate) const LIMIT: Duration = Duration::from_micros(50);

/// Failures that cost nothing. Random arrivals leave some long gaps at any rate.
const FORGIVEN: u8 = 3;

/// One thread's recent luck. Once spins keep failing, it skips the next 1, 3, 7, … 255.
#[derive(Clone, Copy)]
pub(crate) struct Habit {
    /// Each failure adds one, and each success halves it.
    doubt: u8,
    skips_left: u8,
}

impl Habit {
    pub(crate) const HOPEFUL: Self = Self { doubt: 0, skips_left: 0 };

    /// Whether to spin this time. If so, `record` the result.
    pub(crate) fn should_spin(&mut self) -> bool {
        let spin = self.skips_left == 0;
        self.skips_left = self.skips_left.saturating_sub(1);
        spin
    }

    pub(crate) fn record(&mut self, paid_off: bool) {
        if paid_off {
            self.doubt /= 2;
        } else {
            self.doubt = (self.doubt + 1).min(FORGIVEN + 8);
            self.skips_left = ((1_u16 << self.doubt.saturating_sub(FORGIVEN)) - 1) as u8;
        }
    }
}
