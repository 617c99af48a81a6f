//! The pool's counts: how many places have been given up, and what became of each task.
//!
//! A task has *finished* when it gives up its place. That count is spread over cache lines, one
//! for each worker, and only summed when a cached sum no longer shows room.

use crossbeam_utils::CachePadded;

use super::Pool;
use crate::stats::Stats;
use crate::sync::{self, Acquire, AtomicU64, AtomicUsize, Relaxed, SeqCst, Tally};
use crate::task::{Outcome, Tombstone};

const STRIPES: usize = 2 * sync::STRIPES;

/// The one outcome that counts an accepted task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Completed,
    Panicked,
    Discarded,
    Cancelled,
    Expired,
    Returned,
    RanOutside,
}

impl From<Outcome> for Fate {
    #[inline]
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Completed => Self::Completed,
            Outcome::Panicked => Self::Panicked,
        }
    }
}

#[derive(Default)]
pub(super) struct Stripe {
    /// One addition both counts the usual outcome and frees its place.
    completed: AtomicU64,
    /// Tasks that may have been counted, but whose handles may not have been told.
    settling: AtomicUsize,
}

impl Stripe {
    #[inline]
    pub(super) fn complete(&self) {
        // ORDERING: pairs with `Ledger::finished`. Whoever sees the place free sees the task's
        // work. It is `SeqCst` for the implied fence in `Pool::after_finishing`.
        self.completed.fetch_add(1, SeqCst);
    }

    /// Keeps the pool from seeming idle until `end_settling`. Call it before freeing the place.
    #[inline]
    pub(super) fn begin_settling(&self) {
        self.settling.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(super) fn end_settling(&self) {
        // ORDERING: pairs with `Ledger::is_settled`. Whoever sees the pool idle sees the handle
        // resolved.
        // It is `SeqCst` for the implied fence in `Pool::after_finishing`.
        self.settling.fetch_sub(1, SeqCst);
    }
}

pub(super) struct Ledger {
    stripes: [CachePadded<Stripe>; STRIPES],
    /// A past value of `finished`. Since that never falls, this is always safe to admit on.
    cached: CachePadded<AtomicU64>,
    others: CachePadded<Others>,
}

#[derive(Default)]
struct Others {
    /// Places given up other than by completing.
    released: AtomicU64,
    /// Cancelled tasks that the queue still lists: those with no place, and those with one.
    freed: AtomicUsize,
    lingering: AtomicUsize,
    /// Tasks accepted without a ticket of their own.
    unticketed: Tally,
    rejected: Tally,
    spawn_failed: Tally,
    largest_threads: Tally,
    /// By `Fate`. The stripes count `Completed`.
    fates: [Tally; Fate::RanOutside as usize + 1],
}

impl Ledger {
    pub(super) fn new() -> Self {
        let stripes = std::array::from_fn(|_| CachePadded::default());
        Self { stripes, cached: CachePadded::default(), others: CachePadded::default() }
    }

    #[inline]
    pub(super) fn stripe(&self, number: usize) -> &Stripe {
        &self.stripes[number % STRIPES]
    }

    fn completed(&self) -> u64 {
        // ORDERING: see `finished`.
        self.stripes.iter().map(|stripe| stripe.completed.load(Acquire)).sum()
    }

    /// How many places have ever been given up.
    pub(super) fn finished(&self) -> u64 {
        // ORDERING: pairs with `Stripe::complete` and `release`. Each task counted here took its
        // ticket before, so a later reading of `ctl` includes it.
        self.completed() + self.others.released.load(Acquire)
    }

    #[inline]
    pub(super) fn finished_cached(&self) -> u64 {
        self.cached.load(Relaxed)
    }

    /// Reads `finished`, and caches it.
    pub(super) fn refresh(&self) -> u64 {
        let finished = self.finished();
        if finished > self.finished_cached() {
            self.cached.fetch_max(finished, Relaxed);
        }
        finished
    }

    pub(super) fn is_settled(&self) -> bool {
        // ORDERING: pairs with `Stripe::end_settling`.
        self.stripes.iter().all(|stripe| stripe.settling.load(Acquire) == 0)
    }

    /// Gives up a place, other than by completing.
    pub(super) fn release(&self) {
        // ORDERING: pairs with `finished`.
        // It is `SeqCst` for the implied fence in `Pool::after_finishing`.
        self.others.released.fetch_add(1, SeqCst);
    }

    /// Books a tombstone that the caller is about to leave. At most `allowance` of them give up
    /// their places, which bounds the queue's length however many tasks are cancelled.
    pub(super) fn add_tombstone(&self, allowance: usize) -> Tombstone {
        let one_more = |freed| (freed < allowance).then_some(freed + 1);
        if self.others.freed.fetch_update(Relaxed, Relaxed, one_more).is_ok() {
            return Tombstone::Freed;
        }
        self.others.lingering.fetch_add(1, Relaxed);
        Tombstone::Lingering
    }

    pub(super) fn freed_tombstones(&self) -> usize {
        self.others.freed.load(Relaxed)
    }

    pub(super) fn remove_tombstone(&self, tombstone: Tombstone) {
        match tombstone {
            Tombstone::Freed => self.others.freed.fetch_sub(1, Relaxed),
            Tombstone::Lingering => self.others.lingering.fetch_sub(1, Relaxed),
        };
    }
}

impl Pool {
    /// Counts a task's outcome. A worker counts `Completed` on its stripe instead.
    pub(super) fn count(&self, fate: Fate) {
        self.ledger.others.fates[fate as usize].bump();
        self.meter.ended(fate);
    }

    /// Counts a task that is accepted without taking a ticket, and so has its fate at once.
    pub(super) fn count_unplaced(&self, fate: Fate) {
        self.count_unticketed();
        self.meter.accepted();
        self.count(fate);
    }

    pub(super) fn count_unticketed(&self) {
        self.ledger.others.unticketed.bump();
    }

    pub(super) fn count_rejection(&self) {
        self.ledger.others.rejected.bump();
        self.meter.rejected();
    }

    pub(super) fn count_failed_start(&self) {
        self.ledger.others.spawn_failed.bump();
        self.meter.spawn_failed();
    }

    pub(super) fn count_start(&self, threads: usize) {
        let largest = self.ledger.others.largest_threads.raise_to(threads as u64);
        self.meter.thread_started(threads.saturating_sub(largest as usize));
    }

    /// Tasks that have a place, but no worker running them or on its way to.
    pub(crate) fn tasks_without_a_thread(&self) -> usize {
        let finished = self.ledger.finished();
        let ctl = self.ctl.load();
        ctl.held(finished).saturating_sub(ctl.started())
    }

    /// Tickets ever given out.
    pub(super) fn tickets(&self) -> u64 {
        let finished = self.ledger.finished_cached();
        self.ctl.load().tickets(finished)
    }

    pub(crate) fn stats(&self) -> Stats {
        let others = &self.ledger.others;
        let [_, panicked, discarded, cancelled, expired, returned, ran_outside] =
            others.fates.each_ref().map(Tally::get);
        let completed = self.ledger.completed();
        let finished = self.ledger.finished();
        let ctl = self.ctl.load();
        let held = ctl.held(finished);
        let limits = self.limits();
        // A task that was let in because a worker was idle is that worker's, popped yet or not.
        let may_wait = limits.capacity.max(held.saturating_sub(ctl.started())).min(held);
        let placed_in_queue =
            self.backlog.len().saturating_sub(others.freed.load(Relaxed)).min(may_wait);
        Stats {
            threads: ctl.started(),
            active: (held - placed_in_queue).min(ctl.started()),
            queued: placed_in_queue.saturating_sub(others.lingering.load(Relaxed)),
            largest_threads: (others.largest_threads.get() as usize).max(ctl.started()),
            core_threads: limits.core,
            max_threads: limits.max,
            queue_capacity: limits.capacity,
            accepted: ctl.tickets(finished) + others.unticketed.get(),
            rejected: others.rejected.get(),
            spawn_failed: others.spawn_failed.get(),
            completed,
            panicked,
            discarded,
            cancelled,
            expired,
            returned,
            ran_outside,
        }
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests;
