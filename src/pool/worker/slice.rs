//! How a worker times the tasks that the dispatcher gives it, and how long it keeps one turn for them.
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

/// A task that takes less than this is tiny: its visit to the dispatcher is most of its cost.
const TINY: Duration = Duration::from_nanos(700);
/// One task can seem longer for having waited for the lock, so it takes this many in a row to end a flood.
const END_A_FLOOD: u32 = 3;

pub(super) struct Slice {
    ends: Tick,
    passes_left: u32,
    /// Rises with each task that is shorter than a slice, and halves with any other.
    short_tasks: u32,
    tasks_since_tiny: u32,
}

impl Slice {
    pub(super) fn new() -> Self {
        Self { ends: Tick::START, passes_left: 0, short_tasks: 0, tasks_since_tiny: END_A_FLOOD }
    }

    /// The worker has been given a new turn.
    #[inline]
    pub(super) fn begin(&mut self, now: Tick) {
        (self.ends, self.passes_left) = (now.after(LONGEST), self.short_tasks / EARNED_BY);
    }

    /// When the next task starts. After a tiny one, the clock's `last` reading will do.
    #[inline]
    pub(super) fn start(&self, last: Tick) -> Tick {
        if self.tasks_since_tiny == 0 { last } else { Tick::now() }
    }

    /// A task has run from `start` until `now`. Says whether another may have its turn.
    #[inline]
    pub(super) fn goes_on(&mut self, start: Tick, now: Tick) -> bool {
        let is_tiny = now < start.after(TINY);
        self.tasks_since_tiny = if is_tiny { 0 } else { self.tasks_since_tiny.saturating_add(1) };
        self.short_tasks = if now < start.after(LONGEST) {
            (self.short_tasks + 1).min(MOST_PASSES * EARNED_BY)
        } else {
            self.short_tasks / 2
        };
        let goes_on = self.passes_left > 0 && now < self.ends;
        self.passes_left -= u32::from(goes_on);
        goes_on
    }

    /// Whether its tasks have lately been tiny.
    #[inline]
    pub(super) fn is_flood(&self) -> bool {
        self.tasks_since_tiny < END_A_FLOOD
    }
}
