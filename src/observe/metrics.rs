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
    /// Tasks accepted with a permit, and tasks completed. They are counted here only for one lane
    /// among several, since `Admission` counts those of all lanes together.
    of_lane: Option<Box<[CachePadded<Tally>; 2]>>,
    facade: Facade,
}

/// Only slow paths write these. The usual events, a permit taken and a task completed, are counted
/// by `Admission`, which needs them anyway.
#[derive(Default)]
struct Counters {
    /// Tasks accepted without a permit of their own.
    without_permit: Tally,
    /// Permits taken for a task that might never be accepted, and those of them that are accounted
    /// for: the task was accepted, or there was no permit after all.
    provisional: Tally,
    confirmed: Tally,
    /// The highest `accepted` that has been read.
    accepted: Tally,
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
            of_lane: lane.map(|_| Box::default()),
            facade: Facade::new(pool, lane, limits),
        }
    }

    /// A task has been accepted, and is on its way to a worker.
    #[inline]
    pub(crate) fn task_queued(&self) {
        if let Some([accepted, _]) = self.of_lane.as_deref() {
            accepted.bump();
        }
        self.facade.accepted();
        self.facade.enqueued();
    }

    /// Keeps the permit that the caller is about to take from counting as an accepted task.
    pub(crate) fn permit_is_provisional(&self) {
        self.counters.provisional.bump();
    }

    /// Undoes that: the permit's task has been accepted, or the caller got no permit.
    pub(crate) fn permit_is_settled(&self) {
        // ORDERING: pairs with the first fence in `read`, which then sees the permit too.
        atomic::fence(Release);
        self.counters.confirmed.bump();
    }

    /// One more waits for room, or one fewer.
    pub(crate) fn waiting_changed(&self, by: isize) {
        self.facade.waiting_changed(by);
    }

    /// A task has been accepted on the permit of the one that it evicts.
    pub(crate) fn permit_reused(&self) {
        if self.of_lane.is_none() {
            self.counters.without_permit.bump();
        }
    }

    /// A task has been accepted that never holds a permit, and so has its fate at once.
    pub(crate) fn task_bypassed(&self, fate: Fate) {
        self.counters.without_permit.bump();
        self.facade.accepted();
        self.task_ended(fate);
    }

    #[inline]
    pub(crate) fn task_dequeued(&self) {
        self.facade.dequeued();
    }

    pub(crate) fn task_began(&self, queue_wait: Duration) {
        self.facade.task_began(queue_wait);
    }

    pub(crate) fn task_ran(&self, run_time: Duration) {
        self.facade.task_ran(run_time);
    }

    #[inline]
    pub(crate) fn task_ended(&self, fate: Fate) {
        if fate != Fate::Completed {
            self.counters.fates[fate as usize].bump();
        } else if let Some([_, completed]) = self.of_lane.as_deref() {
            completed.bump();
        }
        self.facade.ended(fate);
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

    /// The figures about tasks that are kept here. The closures read the permits that have been given out and
    /// the tasks that have completed, in the whole pool.
    pub(crate) fn read(
        &self,
        admitted: impl FnOnce() -> u64,
        completed: impl FnOnce() -> u64,
    ) -> Stats {
        let counters = &self.counters;
        let [_, panicked, discarded, cancelled, expired, returned, ran_outside] =
            counters.fates.each_ref().map(Tally::get);
        let completed =
            self.of_lane.as_deref().map_or_else(completed, |[_, completed]| completed.get());
        // In this order the sum can only be too low, and so its highest value is right.
        let confirmed = counters.confirmed.get();
        // ORDERING: pairs with `permit_is_settled`.
        atomic::fence(Acquire);
        let permits = match self.of_lane.as_deref() {
            Some([accepted, _]) => accepted.get(),
            None => (confirmed + admitted()).saturating_sub(counters.provisional.get()),
        };
        let accepted = permits + counters.without_permit.get();
        Stats {
            accepted: counters.accepted.raise_to(accepted).max(accepted),
            rejected: counters.rejected.get(),
            slow: counters.slow.get(),
            completed,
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
