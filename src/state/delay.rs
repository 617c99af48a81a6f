//! Shedding by delay: how many tasks may queue, if each is to start within the target.
//!
//! With `W` threads and tasks that take `r`, a queue of `T·W / r` takes the target `T` to start. The
//! mean `r` is taken over about the last `4·T` of each thread's work. A queue that has not emptied
//! for `5·T` is an overload and not a burst, so it is held to half that length.
//!
//! No clock is read here, so the rule can be tested on a virtual one.

use std::time::Duration;

use crate::sync::{AtomicU64, AtomicUsize, Relaxed, SeqCst};
use crate::util::time::Tick;

/// Tasks that have run, and how long they took in all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Work {
    pub(crate) tasks: f32,
    pub(crate) seconds: f32,
}

impl Work {
    /// Adds `more`, and lets what came before count for less. The two sums are kept apart, since one
    /// running mean would trust the first task too much.
    pub(crate) fn and(self, more: Self, target: Duration, threads: f32) -> Self {
        let keep = 1.0 / (1.0 + more.seconds / (4.0 * target.as_secs_f32() * threads));
        Self {
            tasks: (self.tasks + more.tasks) * keep,
            seconds: (self.seconds + more.seconds) * keep,
        }
    }

    /// The seconds that each queued task adds to the wait of the next.
    pub(crate) fn pace(self, threads: f32) -> f32 {
        self.seconds / (self.tasks * threads)
    }

    fn to_bits(self) -> u64 {
        (u64::from(self.tasks.to_bits()) << 32) | u64::from(self.seconds.to_bits())
    }

    fn from_bits(bits: u64) -> Self {
        Self { tasks: f32::from_bits((bits >> 32) as u32), seconds: f32::from_bits(bits as u32) }
    }
}

/// The rule: how many may queue at this `pace`, when the queue has not been empty for `backlogged`.
pub(crate) fn queue_limit(target: Duration, pace: f32, backlogged: Duration) -> usize {
    let fit = target.as_secs_f32() / pace;
    let limit = if backlogged > target.saturating_mul(5) { fit / 2.0 } else { fit };
    (limit as usize).max(1)
}

/// What workers have measured of one lane, and the limit that follows.
pub(crate) struct DelayLimit {
    work: AtomicU64,
    /// The tick since which the queue has not been seen empty, or `NEVER`.
    backlogged_since: AtomicU64,
    /// The bits of the latest [`Work::pace`].
    pace: AtomicU64,
    limit: AtomicUsize,
}

impl DelayLimit {
    pub(crate) fn new() -> Self {
        Self {
            work: AtomicU64::new(0),
            backlogged_since: AtomicU64::new(Tick::NEVER.to_bits()),
            pace: AtomicU64::new(0),
            limit: AtomicUsize::new(usize::MAX),
        }
    }

    /// `usize::MAX` until a task has been measured.
    #[inline]
    pub(crate) fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    pub(crate) fn is_measured(&self) -> bool {
        self.pace.load(Relaxed) != 0
    }

    pub(crate) fn is_backlogged(&self) -> bool {
        self.backlogged_since.load(Relaxed) != Tick::NEVER.to_bits()
    }

    /// How long so many queued tasks will take to start. `None` until a task has been measured.
    pub(crate) fn time_for(&self, tasks: usize) -> Option<Duration> {
        let pace = f32::from_bits(self.pace.load(Relaxed) as u32);
        Duration::try_from_secs_f32(pace * tasks as f32).ok().filter(|_| self.is_measured())
    }

    /// Takes in work that has just ended. Returns the old limit and the new.
    pub(crate) fn record(
        &self,
        more: Work,
        target: Duration,
        threads: f32,
        now: Tick,
        queue_is_empty: bool,
    ) -> (usize, usize) {
        let add = |bits| Work::from_bits(bits).and(more, target, threads);
        let (Ok(before) | Err(before)) =
            self.work.fetch_update(Relaxed, Relaxed, |bits| Some(add(bits).to_bits()));
        let pace = add(before).pace(threads).max(f32::MIN_POSITIVE);
        self.pace.store(pace.to_bits().into(), Relaxed);

        let since = Tick::from_bits(self.backlogged_since.load(Relaxed));
        let since = if queue_is_empty { Tick::NEVER } else { since.min(now) };
        self.backlogged_since.store(since.to_bits(), Relaxed);
        self.set(queue_limit(target, pace, now.since(since)))
    }

    /// Forgets what has been measured.
    pub(crate) fn reset(&self) {
        self.work.store(0, Relaxed);
        self.pace.store(0, Relaxed);
        self.backlogged_since.store(Tick::NEVER.to_bits(), Relaxed);
        self.set(usize::MAX);
    }

    fn set(&self, limit: usize) -> (usize, usize) {
        // Every submitter reads this, so it is written only when it changes.
        // ORDERING: `SeqCst`, so that the caller can look for waiters without a fence.
        (if self.limit() == limit { limit } else { self.limit.swap(limit, SeqCst) }, limit)
    }
}
