//! Telling a flood of tiny tasks from other traffic.
//!
//! In a flood the workers outrun the submitters, and what limits the pool is the cost of catching
//! up: cache lines taken from under the submitters, and a system call for each worker that has gone
//! to sleep. So a worker that runs dry *pauses* to let a batch gather, and one that would sleep
//! *naps* outside the idle set. Both end by themselves, so no wake-up depends on them.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

/// A worker pauses this long for each task that it has just run without a break.
const PAUSE_PER_TASK: Duration = Duration::from_nanos(100);
/// Shorter runs than these are no sign of more to come. Longer ones earn no longer a pause.
const STREAKS: RangeInclusive<u32> = 4..=32;

/// A task is tiny if it takes less than this.
const TINY: Duration = Duration::from_micros(1);
/// What waking costs a worker in cold caches, in tiny tasks.
const WARM_UP: u32 = 4;
/// A flood brings a task at least this often, for at least a `WINDOW`.
const FLOOD_GAP: Duration = Duration::from_micros(5);
const WINDOW: Duration = Duration::from_micros(200);

const LONGEST_NAP: Duration = Duration::from_millis(1);

/// A sleep this short, twice in a row, shows a flood sooner than a `WINDOW` can. Typically the
/// worker shares a CPU with the submitter, and preempts it for every task.
const SHORT_SLEEP: Duration = Duration::from_micros(12);
const SHORT_SLEEPS: u32 = 2;

/// How long to nap when `others` are napping. The more there are, the less often each wakes in
/// vain.
pub(super) fn nap_length(others: usize) -> Duration {
    (WINDOW + Duration::from_micros(50) * others as u32).min(LONGEST_NAP)
}

/// What one worker has seen of the traffic.
pub(super) struct Traffic {
    /// Tasks run since the queue was last found empty.
    streak: u32,
    /// When the worker last woke, put forward by any spin in vain, and the tasks it has run since.
    woke: Instant,
    ran: u32,
    tasks_are_tiny: bool,
    /// When the pool's admissions were last counted, and how many there were.
    counted: (Instant, u64),
    is_fast: bool,
    /// How many of the latest sleeps, in a row, were short.
    short_sleeps: u32,
}

impl Traffic {
    pub(super) fn new(now: Instant, admitted: u64) -> Self {
        let counted = (now, admitted);
        Self {
            streak: 0,
            woke: now,
            ran: 0,
            tasks_are_tiny: false,
            counted,
            is_fast: false,
            short_sleeps: 0,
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
    pub(super) fn is_flood(&mut self, now: Instant, admitted: impl FnOnce() -> u64) -> bool {
        if self.ran > 0 {
            self.tasks_are_tiny = now - self.woke < TINY * self.ran.saturating_add(WARM_UP);
        }
        let (then, before) = self.counted;
        if now - then >= WINDOW {
            self.counted = (now, admitted());
            let arrived = u32::try_from(self.counted.1.saturating_sub(before)).unwrap_or(u32::MAX);
            self.is_fast = FLOOD_GAP * arrived >= now - then;
        }
        (self.is_fast || self.short_sleeps >= SHORT_SLEEPS) && self.tasks_are_tiny
    }

    /// That time was not spent on tasks.
    pub(super) fn spun_in_vain(&mut self, length: Duration) {
        self.woke += length;
    }

    /// The worker has slept or napped from `since` until `now`.
    pub(super) fn woke(&mut self, since: Instant, now: Instant) {
        // A clock that has not moved is too coarse to tell.
        let was_short = since < now && now - since < SHORT_SLEEP;
        self.short_sleeps = if was_short { self.short_sleeps.saturating_add(1) } else { 0 };
        (self.woke, self.ran) = (now, 0);
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests {
    use super::*;

    /// Whether a worker naps after these sleeps, in µs, with one task of `task` µs after each.
    fn naps_after(sleeps: &[u64], task: u64) -> bool {
        let mut now = Instant::now();
        let (mut traffic, mut naps) = (Traffic::new(now, 0), false);
        for &sleep in sleeps {
            let woke = now + Duration::from_micros(sleep);
            traffic.woke(now, woke);
            traffic.ran_a_task();
            traffic.ran_dry();
            now = woke + Duration::from_micros(task);
            naps = traffic.is_flood(now, || 0);
        }
        naps
    }

    #[test]
    fn only_repeated_short_sleeps_between_tiny_tasks_are_a_flood() {
        assert!(naps_after(&[5, 5], 1));
        assert!(!naps_after(&[5], 1));
        assert!(!naps_after(&[5, 5], 10));
        assert!(!naps_after(&[5, 25, 5], 1));
        assert!(!naps_after(&[0, 0], 1));
    }

    #[test]
    fn no_nap_is_longer_than_a_millisecond() {
        assert_eq!(nap_length(0), WINDOW);
        assert_eq!(nap_length(crate::config::MAX_THREADS), Duration::from_millis(1));
    }
}
