//! Keeping out of the submitters' way during a flood of tiny tasks.
//!
//! Workers then outrun the submitters, and what limits the pool is the cost of catching up with
//! them: cache lines taken from under them, and a system call for each worker that has gone to
//! sleep. So a worker that runs dry *pauses* to let a batch gather, and one that would sleep
//! *naps* outside the idle set. Both end by themselves, so no wake-up depends on them.

use std::time::{Duration, Instant};

/// A worker pauses this long for each task that it has just run without a break.
const PAUSE_PER_TASK: Duration = Duration::from_nanos(100);
/// Shorter runs than this are no sign of more to come. Longer ones earn no longer a pause.
const STREAKS: std::ops::RangeInclusive<u32> = 4..=32;

/// How long a worker naps, and how long it watches before it calls the traffic a flood.
pub(super) const NAP: Duration = Duration::from_micros(200);
/// A task is tiny if it takes less than this, and a flood brings them at least this often.
const TINY: Duration = Duration::from_micros(1);

/// What one worker has seen of the traffic.
pub(super) struct Traffic {
    /// Tasks run since the queue was last found empty.
    streak: u32,
    /// When the worker last woke, and the tasks it has run since.
    woke: Instant,
    ran: u32,
    tasks_are_tiny: bool,
    /// When the pool's tickets were last counted, and how many there were.
    counted: (Instant, u64),
    is_flood: bool,
}

impl Traffic {
    pub(super) fn new(now: Instant, tickets: u64) -> Self {
        Self {
            streak: 0,
            woke: now,
            ran: 0,
            tasks_are_tiny: false,
            counted: (now, tickets),
            is_flood: false,
        }
    }

    #[inline]
    pub(super) fn ran_a_task(&mut self) {
        self.streak = self.streak.saturating_add(1);
    }

    /// The queue is empty. How long to pause before looking again, if at all.
    #[inline]
    pub(super) fn ran_dry(&mut self) -> Option<Duration> {
        let streak = std::mem::take(&mut self.streak);
        self.ran = self.ran.saturating_add(streak);
        (streak >= *STREAKS.start()).then(|| PAUSE_PER_TASK * streak.min(*STREAKS.end()))
    }

    /// The worker is about to sleep. Whether to nap instead.
    pub(super) fn is_flood(&mut self, now: Instant, tickets: impl FnOnce() -> u64) -> bool {
        if self.ran > 0 {
            self.tasks_are_tiny = now - self.woke < TINY * self.ran.saturating_add(4);
        }
        let (then, before) = self.counted;
        if now - then >= NAP {
            self.counted = (now, tickets());
            self.is_flood = u128::from(self.counted.1.saturating_sub(before)) * TINY.as_nanos()
                >= (now - then).as_nanos();
        }
        self.is_flood && self.tasks_are_tiny
    }

    pub(super) fn woke(&mut self, now: Instant) {
        (self.woke, self.ran) = (now, 0);
    }
}
