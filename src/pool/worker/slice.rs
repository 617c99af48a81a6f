//! How long a worker keeps one turn.
//!
//! Short tasks of one key or lane may follow each other on one turn, for a *slice* of time. Each is still
//! taken from the dispatcher as it starts, so none is ever held behind another.

use std::time::Duration;

use crate::util::time::Tick;

/// No task starts on a turn that is older than this, or that has been passed on so many times.
const LONGEST: Duration = Duration::from_micros(25);
const MOST_PASSES: u32 = 32;

/// A turn may be passed on once for every so many short tasks lately. So a few tasks keep their exact order.
const EARNED_BY: u32 = 64;

pub(super) struct Slice {
    ends: Tick,
    passes_left: u32,
    /// Rises with each task that is shorter than a slice, and halves with any other.
    short_tasks: u32,
}

impl Slice {
    pub(super) fn new() -> Self {
        Self { ends: Tick::START, passes_left: 0, short_tasks: 0 }
    }

    /// The worker has been given a new turn.
    #[inline]
    pub(super) fn begin(&mut self, now: Tick) {
        (self.ends, self.passes_left) = (now.after(LONGEST), self.short_tasks / EARNED_BY);
    }

    /// A task has run from `start` until `now`. Says whether another may have its turn.
    #[inline]
    pub(super) fn goes_on(&mut self, start: Tick, now: Tick) -> bool {
        self.short_tasks = if now < start.after(LONGEST) {
            (self.short_tasks + 1).min(MOST_PASSES * EARNED_BY)
        } else {
            self.short_tasks / 2
        };
        let goes_on = self.passes_left > 0 && now < self.ends;
        self.passes_left -= u32::from(goes_on);
        goes_on
    }
}
