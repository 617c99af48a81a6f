//! The rules that a pool must keep, judged from its public `Stats` and the scenario's ledger.
//!
//! A new rule for a pool at rest is a function, and a row of [`AT_REST`].

use std::time::Duration;

use super::ledger::{Books, Entry, Via};
use super::plan::NAME;
use crate::sync::scheduler::{self, fail, time};
use crate::{Growth, RunState, Stats};

/// How late the pool may act on a deadline: the 10 ms that expiry is allowed, and a little more.
const LATENESS: Duration = Duration::from_millis(15);

/// A pool whose threads are all blocked, with no start or stop under way.
pub(super) struct Rest<'a> {
    pub(super) stats: Stats,
    pub(super) state: RunState,
    pub(super) books: &'a Books,
    /// The tasks whose handle has not resolved, or whose polled future has not been woken.
    pub(super) unresolved: &'a [usize],
}

/// A rule, and the function that says whether it holds.
type Rule = (&'static str, fn(&Rest) -> bool);

const AT_REST: &[Rule] = &[
    ("each accepted task is counted once", counts_add_up),
    ("no task is queued while a thread is idle", idle_thread_means_no_queue),
    ("no task is queued while the growth rule calls for a thread", pool_has_grown),
    ("`waiting` counts those who wait", waiters_are_counted),
    ("nobody waits while there is room", waiters_have_no_room),
    ("waiters are served in order", nobody_passed_a_waiter),
    ("no thread above the maximum is idle", excess_threads_have_left),
    ("surplus threads retire after the keep-alive", surplus_threads_have_retired),
    ("a task past its deadline resolves", late_tasks_have_expired),
    ("a task that has ended resolves", ended_tasks_have_resolved),
];

impl Rest<'_> {
    pub(super) fn broken_rule(&self) -> Option<&'static str> {
        AT_REST.iter().find(|(_, holds)| !holds(self)).map(|&(rule, _)| rule)
    }

    pub(super) fn describe(&self) -> String {
        let outstanding = self.books.entries.iter().enumerate().filter(|it| it.1.is_outstanding());
        let outstanding: Vec<_> = outstanding.map(|(id, entry)| (id, entry.via)).collect();
        let Self { stats, state, unresolved, .. } = self;
        format!("{state}, {stats:?}, outstanding {outstanding:?}, unresolved {unresolved:?}")
    }

    pub(super) fn has_idle_thread(&self) -> bool {
        self.stats.active < self.stats.threads
    }

    /// How many tasks may ever have been taken from under the queue, and have left their place
    /// taken. A worker that runs a queued task by joining it must free the place, so is left out.
    pub(super) fn withdrawn(&self) -> u64 {
        self.stats.cancelled + self.stats.expired + self.books.joined_outside
    }

    /// The most places that withdrawn tasks can hold. A worker that finds the queue empty has
    /// freed them all, and so has the last one to retire.
    pub(super) fn dead_places(&self) -> usize {
        let since = self.withdrawn() - self.books.withdrawn_before;
        if self.has_idle_thread() || self.stats.threads == 0 { 0 } else { since as usize }
    }

    /// The closures, timers aside, that must be either in the queue or waiting for room.
    fn in_line(&self) -> impl Iterator<Item = &Entry> {
        let books = self.books;
        let may_fail = books.last_failed_start.is_some() || books.plan.max_queue_wait.is_some();
        books.entries.iter().filter(|it| it.is_outstanding()).filter(move |it| match it.via {
            Via::Call | Via::Forced | Via::Batch => true,
            // A future that has been refused may keep its closure until it is polled.
            Via::Run => !(it.is_woken && may_fail),
            Via::TryRun => !it.is_woken,
            Via::HeldBatch | Via::Timer | Via::Series => false,
        })
    }

    /// The fewest who can be waiting for room. Due timers wait one at a time, so they count as one.
    fn fewest_waiters(&self) -> usize {
        let is_due = |it: &Entry| it.due.is_some_and(|due| due + LATENESS < time());
        let timer = self.books.entries.iter().any(|it| it.is_outstanding() && is_due(it));
        (self.in_line().count() + usize::from(timer)).saturating_sub(self.stats.queued)
    }
}

fn counts_add_up(&Rest { stats, .. }: &Rest) -> bool {
    let Stats { completed, panicked, discarded, cancelled, expired, returned, .. } = stats;
    let ended = completed + panicked + discarded + cancelled + expired + returned;
    stats.accepted == ended + stats.ran_outside + (stats.active + stats.queued) as u64
}

fn idle_thread_means_no_queue(rest: &Rest) -> bool {
    rest.stats.queued == 0 || (rest.stats.threads > 0 && !rest.has_idle_thread())
}

fn pool_has_grown(&Rest { stats, state, books, .. }: &Rest) -> bool {
    let wanted = match books.plan.growth {
        Growth::QueueFirst => stats.core_threads,
        Growth::ThreadsFirst => stats.max_threads,
    };
    state != RunState::Running || stats.queued == 0 || stats.threads >= wanted
}

fn waiters_are_counted(rest: &Rest) -> bool {
    match rest.state {
        RunState::Running => rest.stats.waiting >= rest.fewest_waiters(),
        _ => rest.stats.waiting == 0,
    }
}

fn waiters_have_no_room(rest: &Rest) -> bool {
    let Stats { active, queued, max_threads, queue_capacity, .. } = rest.stats;
    let is_full = active + queued + rest.dead_places() >= max_threads + queue_capacity;
    rest.state != RunState::Running || rest.stats.waiting == 0 || is_full
}

/// Take the newest round in which a task that was offered got a place. All closures from earlier
/// rounds were in line before it, so those that are still outstanding must fit in the queue.
fn nobody_passed_a_waiter(rest: &Rest) -> bool {
    let placed = rest.books.entries.iter().filter(|entry| entry.took_a_place);
    let newest = placed.filter_map(|entry| entry.round).max();
    let ahead = rest.in_line().filter(|entry| entry.round < newest || entry.took_a_place);
    rest.state != RunState::Running || ahead.count() <= rest.stats.queued
}

fn excess_threads_have_left(rest: &Rest) -> bool {
    rest.stats.threads <= rest.stats.max_threads || !rest.has_idle_thread()
}

fn surplus_threads_have_retired(&Rest { stats, books, .. }: &Rest) -> bool {
    let kept = if books.live.core_timeout { 0 } else { stats.core_threads };
    let is_time = time() > books.last_activity + books.live.keep_alive + LATENESS;
    !is_time || stats.threads <= kept.max(stats.active)
}

fn late_tasks_have_expired(rest: &Rest) -> bool {
    let is_late = |it: &Entry| it.deadline.is_some_and(|deadline| deadline + LATENESS < time());
    let mut unresolved = rest.unresolved.iter().map(|&id| &rest.books.entries[id]);
    !unresolved.any(|entry| entry.runs == 0 && is_late(entry))
}

fn ended_tasks_have_resolved(rest: &Rest) -> bool {
    rest.unresolved.iter().all(|&id| !rest.books.entries[id].is_dropped)
}

// The rules that are checked as things happen.

pub(super) fn task_started(books: &mut Books, id: usize) {
    books.last_activity = time();
    let entry = &mut books.entries[id];
    entry.runs += 1;
    entry.took_a_place |= matches!(entry.via, Via::Run | Via::TryRun);
    if matches!(entry.via, Via::Batch | Via::HeldBatch) {
        // An overflow thread is named as a worker is.
        let is_on_a_worker = scheduler::thread_name().starts_with(NAME) && !books.may_overflow;
        books.joined_outside += u64::from(!is_on_a_worker);
    }
    if entry.is_ruled_out || (entry.runs > 1 && entry.via != Via::Series) {
        fail("a task has one fate", format!("task {id} has started: {entry:?}"));
    }
    if entry.not_before.is_some_and(|earliest| time() < earliest) {
        fail("no timer runs early", format!("task {id}"));
    }
}

/// The pool has said that the task was refused, or will never run.
pub(super) fn task_ruled_out(books: &mut Books, id: usize) {
    let entry = &mut books.entries[id];
    entry.is_ruled_out = true;
    if entry.runs > 0 {
        fail("a task has one fate", format!("task {id} is said not to have run: {entry:?}"));
    }
}

/// The bound on the places is loose in a race, and close for a lone call after a rest.
pub(super) fn refused_as_full(books: &Books, id: usize) {
    // A call may have begun, or a future been refused, some rounds ago.
    let began = books.entries[id].round;
    let is_steady = books.last_reload < began && books.last_failed_start < began;
    let (others, places) =
        (books.most_places.saturating_sub(1), books.live.max + books.live.capacity);
    if is_steady && began == Some(books.round) && others < places {
        fail("each `Full` is true", format!("task {id}: at most {others} of {places} were taken"));
    }
}

pub(super) fn thread_started(books: &Books, index: usize) {
    let most = books.highest_max;
    // An overflow thread frees its share of the limit before its stop hook, so those can pile up.
    if !books.may_overflow && (books.hooked_threads > most || index >= most) {
        let detail = format!("thread {} of {most} has index {index}", books.hooked_threads);
        fail("threads between their hooks never outnumber the maximum", detail);
    }
}

/// Runs the poll of a future, which must not wait for a hook.
pub(super) fn without_sleeping<R>(id: usize, poll: impl FnOnce() -> R) -> R {
    let before = scheduler::lulls();
    let result = poll();
    if scheduler::lulls() != before {
        fail("no poll blocks", format!("task {id}"));
    }
    result
}

/// Once the pool has terminated, and every handle and future is gone.
pub(super) fn at_the_end(stats: &Stats, books: &Books) {
    if let Some(id) = books.entries.iter().position(|entry| !entry.is_dropped) {
        fail("every closure is dropped", format!("task {id}: {:?}", books.entries[id]));
    }
    if stats.threads + stats.active + stats.queued + books.hooked_threads != 0 {
        fail("a terminated pool is empty", format!("{stats:?}"));
    }
    // A series that is cancelled may have one more task, which does not call its closure.
    let series = books.entries.iter().filter(|entry| entry.via == Via::Series).count() as u64;
    let runs: u64 = books.entries.iter().map(|entry| entry.runs).sum();
    let counted = stats.completed + stats.panicked + stats.ran_outside;
    if !(runs..=runs + series).contains(&counted) {
        fail("each run is counted once", format!("{runs} runs, {stats:?}"));
    }
}
