//! A pool's counters. There is one method for each event, and it feeds both [`Stats`] and the
//! `metrics` facade, so that the two cannot disagree.

use std::sync::atomic::{self, AtomicU64};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::facade::Facade;
use crate::config::Limits;
use crate::error::Reason;
use crate::stats::{Fate, Stats};
use crate::sync::{Acquire, Relaxed, Release, Tally};
use crate::util::time::Tick;

pub(crate) struct Metrics {
    counters: CachePadded<Counters>,
    /// Tasks accepted other than by taking a permit for themselves. Submitters write it.
    accepted: CachePadded<Tally>,
    facade: Facade,
}

/// A direct task that is accepted and completes writes none of these. `Admission` counts it, which it
/// has to anyway.
#[derive(Default)]
struct Counters {
    /// Permits that were taken for anything but a task that is accepted by that very step.
    provisional: Tally,
    /// The highest `accepted` that has been read.
    highest: Tally,
    rejected: Tally,
    slow: Tally,
    spawn_failed: Tally,
    largest_threads: Tally,
    /// Indexed by `Fate`.
    fates: [Tally; Fate::RanOutside as usize + 1],
    /// The tick before which no further warning is logged.
    next_warning: AtomicU64,
}

impl Metrics {
    /// Whether the facade wants to know how long tasks wait and run.
    pub(crate) const TIMES_TASKS: bool = Facade::TIMES_TASKS;

    /// `lane` is named if the pool has several.
    pub(crate) fn new(pool: &str, lane: Option<&str>, limits: Limits) -> Self {
        Self {
            counters: CachePadded::default(),
            accepted: CachePadded::default(),
            facade: Facade::new(pool, lane, limits),
        }
    }

    /// A task has been accepted, and is on its way to a worker.
    #[inline]
    pub(crate) fn task_queued(&self) {
        self.facade.accepted();
        self.facade.enqueued();
    }

    /// Counts a task that has no permit, or a provisional one, as accepted. It runs no user code.
    #[inline]
    pub(crate) fn count_accepted(&self) {
        // ORDERING: pairs with the fence in `read`, which then sees any permit too.
        atomic::fence(Release);
        self.accepted.add(1);
    }

    pub(crate) fn counted_as_accepted(&self) -> u64 {
        self.accepted.get()
    }

    /// Keeps the permits that `take` takes, all or none, from counting as accepted tasks.
    #[inline]
    pub(crate) fn provisionally<T, E>(
        &self,
        permits: usize,
        take: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.counters.provisional.add(permits as u64);
        take().inspect_err(|_| (0..permits).for_each(|_| self.count_accepted()))
    }

    pub(crate) fn waiting_changed(&self, by: isize) {
        self.facade.waiting_changed(by);
    }

    pub(crate) fn reserved_changed(&self, by: isize) {
        self.facade.reserved_changed(by);
    }

    /// A task has been accepted that never holds a permit, and so has its fate at once.
    pub(crate) fn task_bypassed(&self, fate: Fate) {
        self.count_accepted();
        self.facade.accepted();
        self.task_ended(fate);
    }

    #[inline]
    pub(crate) fn task_dequeued(&self) {
        self.facade.dequeued();
    }

    /// A task has left the queue other than to a worker, and so has its fate at once.
    pub(crate) fn task_removed(&self, fate: Fate) {
        self.task_dequeued();
        self.task_ended(fate);
    }

    pub(crate) fn task_began(&self, queue_wait: Duration) {
        self.facade.task_began(queue_wait);
    }

    pub(crate) fn task_ran(&self, run_time: Duration) {
        self.facade.task_ran(run_time);
    }

    /// A task that was offered at this time has expired.
    pub(crate) fn task_expired(&self, offered: Tick) {
        if Self::TIMES_TASKS {
            self.facade.task_expired(Tick::now().since(offered));
        }
    }

    #[inline]
    pub(crate) fn task_ended(&self, fate: Fate) {
        self.counters.fates[fate as usize].add(1);
        self.facade.ended(fate);
    }

    /// A direct task has completed, which `Admission` counts.
    #[inline]
    pub(crate) fn direct_task_completed(&self) {
        self.facade.ended(Fate::Completed);
    }

    pub(crate) fn task_rejected(&self, reason: Reason) {
        self.counters.rejected.bump();
        self.facade.rejected(reason);
    }

    pub(crate) fn task_is_slow(&self) {
        self.counters.slow.bump();
        self.facade.slow();
    }

    /// A worker has started, which makes this many `threads`.
    pub(crate) fn thread_started(&self, threads: usize) {
        let largest = self.counters.largest_threads.raise_to(threads as u64);
        self.facade.thread_started(threads.saturating_sub(largest as usize));
    }

    pub(crate) fn thread_retired(&self) {
        self.facade.thread_retired();
    }

    pub(crate) fn spawn_failed(&self) {
        self.counters.spawn_failed.bump();
        self.facade.spawn_failed();
    }

    pub(crate) fn limits_changed(&self, old: Limits, new: Limits) {
        self.facade.limits_changed(old, new);
    }

    pub(crate) fn queue_limit_is(&self, limit: usize) {
        self.facade.queue_limit_is(limit);
    }

    /// Whether to log a warning now. It says yes at most once a second.
    pub(crate) fn may_warn(&self) -> bool {
        let now = Tick::now();
        let next = now.after(Duration::from_secs(1)).to_bits();
        let if_due = |due| (now.to_bits() >= due).then_some(next);
        self.counters.next_warning.fetch_update(Relaxed, Relaxed, if_due).is_ok()
    }

    /// The most threads that there have been, and the starts that have failed.
    pub(crate) fn read_threads(&self) -> (usize, u64) {
        (self.counters.largest_threads.get() as usize, self.counters.spawn_failed.get())
    }

    /// The figures about tasks. `direct` reads the permits that have been given out, and the direct tasks
    /// that have completed.
    pub(crate) fn read(&self, direct: impl FnOnce() -> (u64, u64)) -> Stats {
        let counters = &self.counters;
        let [completed, panicked, discarded, cancelled, expired, returned, ran_outside] =
            counters.fates.each_ref().map(Tally::get);
        // In this order the sum can only be too low, and so its highest value is right.
        let counted = self.accepted.get();
        // ORDERING: pairs with `count_accepted`.
        atomic::fence(Acquire);
        let (admitted, directly) = direct();
        let accepted = (counted + admitted).saturating_sub(counters.provisional.get());
        Stats {
            accepted: counters.highest.raise_to(accepted).max(accepted),
            rejected: counters.rejected.get(),
            slow: counters.slow.get(),
            completed: completed + directly,
            panicked,
            discarded,
            cancelled,
            expired,
            returned,
            ran_outside,
            ..Stats::default()
        }
    }
}
