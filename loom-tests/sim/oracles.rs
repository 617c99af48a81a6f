//! The rules for a pool at rest, judged from its public `Stats` and the scenario's ledger.
//!
//! A new rule is a function, and a row of [`FOR_THE_POOL`] or [`FOR_EACH_LANE`].

use std::time::Duration;

use super::ledger::{Books, Entry, LaneBooks, Via, id_of};
use super::plan::LANE_NAMES;
use crate::sync::KEY_MEMORY;
use crate::sync::scheduler::time;
use crate::{Growth, RunState, RunningTask, Stats};

/// How late the pool may act on a deadline: the 10 ms that expiry is allowed, and a little more.
const LATENESS: Duration = Duration::from_millis(15);

/// A pool whose threads are all blocked, with no start or stop under way.
pub(super) struct Rest<'a> {
    pub(super) stats: Stats,
    pub(super) lanes: &'a [Stats],
    pub(super) running: &'a [RunningTask],
    pub(super) state: RunState,
    pub(super) books: &'a Books,
    /// The tasks whose handle has not resolved, or whose polled future has not been woken.
    pub(super) unresolved: &'a [usize],
    /// Whether a future from `idle` is pending, and has not been woken.
    pub(super) awaits_idle: bool,
    /// A stamp since which the ring has not been compacted.
    pub(super) compacted_by: u64,
}

/// One of its lanes.
struct Lane<'a> {
    pool: &'a Rest<'a>,
    number: usize,
    stats: Stats,
    books: &'a LaneBooks,
}

/// A rule, and the function that says whether it holds.
type PoolRule = (&'static str, fn(&Rest) -> bool);
type LaneRule = (&'static str, fn(&Lane) -> bool);

const FOR_EACH_LANE: &[LaneRule] = &[
    ("each accepted task is counted once", counts_add_up),
    ("no runnable task is queued while a thread is idle", idle_thread_means_no_queue),
    ("no runnable task is queued while the growth rule calls for a thread", pool_has_grown),
    ("`active` counts the tasks that workers run", active_tasks_are_counted),
    ("`waiting` counts those who wait", waiters_are_counted),
    ("nobody waits while there is room", waiters_have_no_room),
    ("waiters are served in order", nobody_passed_a_waiter),
    ("workers take each queue's tasks in order", no_task_passed_another),
];

const FOR_THE_POOL: &[PoolRule] = &[
    ("no thread above the maximum is idle", excess_threads_have_left),
    ("surplus threads retire after the keep-alive", surplus_threads_have_retired),
    ("a permit keeps a thread", permits_have_a_thread),
    ("a task past its deadline resolves", late_tasks_have_expired),
    ("a task that has ended resolves", ended_tasks_have_resolved),
    ("a cancelled key has no earlier task left", cancelled_tasks_are_gone),
    ("idle keys are forgotten", idle_keys_are_forgotten),
    ("`idle` resolves once the pool holds no task", idle_has_resolved),
    ("`running` lists the tasks that run", running_tasks_are_listed),
    ("a slow task is reported while it runs", slow_tasks_are_reported),
];

impl Rest<'_> {
    pub(super) fn broken_rule(&self) -> Option<&'static str> {
        let of_lanes =
            FOR_EACH_LANE.iter().find(|(_, holds)| !self.each_lane().all(|it| holds(&it)));
        let of_pool = || FOR_THE_POOL.iter().find(|(_, holds)| !holds(self)).map(|rule| rule.0);
        of_lanes.map(|rule| rule.0).or_else(of_pool)
    }

    pub(super) fn describe(&self) -> String {
        let list = |picks: fn(&Entry) -> bool| {
            let picked = self.books.entries.iter().enumerate().filter(|it| picks(it.1));
            picked.map(|(id, it)| (id, it.via, it.lane, it.key)).collect::<Vec<_>>()
        };
        let (outstanding, running) = (list(Entry::is_outstanding), list(|it| it.thread.is_some()));
        let Self { lanes, state, unresolved, .. } = self;
        format!(
            "{state}, {lanes:?}, outstanding {outstanding:?}, running {running:?}, unresolved {unresolved:?}"
        )
    }

    /// For each lane, [`Lane::withdrawn`] and [`Lane::dead_places`].
    pub(super) fn withdrawn(&self) -> Vec<(u64, usize)> {
        self.each_lane().map(|lane| (lane.withdrawn(), lane.dead_places())).collect()
    }

    fn each_lane(&self) -> impl Iterator<Item = Lane<'_>> {
        let both = self.lanes.iter().zip(&self.books.lanes).enumerate();
        both.map(|(number, (&stats, books))| Lane { pool: self, number, stats, books })
    }

    fn is_running(&self) -> bool {
        self.state == RunState::Running
    }

    fn has_idle_thread(&self) -> bool {
        self.books.count(|it| it.has_a_worker) < self.stats.threads
    }
}

/// A permit that is held, or whose future has been woken and so may have one.
fn may_hold_a_permit(it: &Entry) -> bool {
    it.via == Via::Permit && it.is_outstanding() && (it.took_a_place || it.is_woken)
}

impl Lane<'_> {
    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.pool.books.entries.iter().filter(|it| it.lane == self.number)
    }

    fn count(&self, picks: impl Fn(&Entry) -> bool) -> usize {
        self.entries().filter(|it| picks(it)).count()
    }

    /// How many tasks may ever have been taken from under the queue, and have left their place
    /// taken. A worker that runs a queued task by joining it must free the place, so is left out.
    fn withdrawn(&self) -> u64 {
        self.stats.cancelled + self.stats.expired + self.books.joined_outside
    }

    /// The most places that withdrawn tasks can hold, which they do only in the ring. A worker that has
    /// nothing to run has freed them all, and so has the last one to retire.
    fn dead_places(&self) -> usize {
        let since = self.withdrawn() - self.books.withdrawn_before;
        let is_stuck = !self.pool.has_idle_thread() && self.stats.threads > 0;
        if is_stuck && self.pool.books.plan.lanes == 1 { since as usize } else { 0 }
    }

    /// The closures, timers aside, that must be either in the queue or waiting for room.
    fn in_line(&self) -> impl Iterator<Item = &Entry> {
        let may_fail = self.pool.books.last_failed_start.is_some();
        self.entries().filter(|it| it.is_outstanding()).filter(move |it| match it.via {
            Via::Call | Via::Forced | Via::Batch => true,
            // A future that has been refused may keep its closure until it is polled.
            Via::Run => !(it.is_woken && may_fail),
            Via::TryRun | Via::Enqueue => !it.is_woken,
            Via::Permit => !may_hold_a_permit(it),
            Via::HeldBatch | Via::Item | Via::Timer | Via::Series => false,
        })
    }

    /// The fewest who can be waiting for room. Due timers wait one at a time, so they count as one.
    fn fewest_waiters(&self) -> usize {
        let is_due = |it: &Entry| it.due.is_some_and(|due| due + LATENESS < time());
        let timer = self.entries().any(|it| it.is_outstanding() && is_due(it));
        (self.in_line().count() + usize::from(timer)).saturating_sub(self.stats.queued)
    }

    /// The most batches that can be waiting for a turn in which to run a task themselves.
    fn may_await_a_turn(&self) -> usize {
        let is_at_cap = self.count(|it| it.thread.is_some()) >= self.books.live.max_running;
        self.count(|it| is_at_cap && it.via.is_a_batch() && it.is_outstanding())
    }

    /// Whether a queued task is surely held back by neither its key nor `max_running`.
    fn has_runnable_task(&self) -> bool {
        let key_is_busy = |it: &Entry| {
            it.key.is_some_and(|key| {
                self.count(|peer| peer.key == it.key && peer.thread.is_some()) >= key.concurrency()
            })
        };
        let is_queued = |it: &Entry| {
            it.is_accepted() && it.is_outstanding() && matches!(it.via, Via::Call | Via::Forced)
        };
        let is_free = self.stats.queued > self.count(|it| it.is_outstanding() && key_is_busy(it))
            // `shutdown_timeout` keeps the tasks that it has taken out, until it returns.
            || self.count(|it| is_queued(it) && !key_is_busy(it)) as u64 > self.stats.returned;
        // A thread that runs a task by joining it counts against the cap too.
        is_free && self.count(|it| it.thread.is_some()) < self.books.live.max_running
    }
}

fn counts_add_up(&Lane { stats, .. }: &Lane) -> bool {
    let Stats { completed, panicked, discarded, cancelled, expired, returned, .. } = stats;
    let ended = completed + panicked + discarded + cancelled + expired + returned;
    stats.accepted == ended + stats.ran_outside + (stats.active + stats.queued) as u64
}

fn idle_thread_means_no_queue(lane: &Lane) -> bool {
    (lane.stats.threads > 0 && !lane.pool.has_idle_thread()) || !lane.has_runnable_task()
}

fn pool_has_grown(lane: &Lane) -> bool {
    let (stats, books) = (lane.stats, lane.pool.books);
    // With lanes a task is queued first, and gets a thread if the queue is too long or its lane has none.
    let is_pressing = books.plan.lanes > 1
        && (stats.queued > stats.queue_capacity || lane.count(|it| it.thread.is_some()) == 0);
    let wanted = match books.plan.growth {
        Growth::QueueFirst if !is_pressing => books.live.core,
        _ => books.live.max,
    };
    !lane.pool.is_running() || stats.threads >= wanted || !lane.has_runnable_task()
}

fn active_tasks_are_counted(lane: &Lane) -> bool {
    lane.stats.active == lane.count(|it| it.has_a_worker)
}

fn waiters_are_counted(lane: &Lane) -> bool {
    match lane.pool.state {
        RunState::Running => lane.stats.waiting >= lane.fewest_waiters(),
        _ => lane.stats.waiting <= lane.may_await_a_turn(),
    }
}

/// While the lane has room, one may wait only for a full key, or for a turn.
fn waiters_have_no_room(lane: &Lane) -> bool {
    let Stats { active, queued, waiting, queue_limit, queue_capacity, .. } = lane.stats;
    let taken = active + queued + lane.count(may_hold_a_permit) + lane.dead_places();
    let free = (lane.pool.books.threads_of(lane.number) + queue_capacity).saturating_sub(taken);
    let has_target = lane.books.live.target_delay.is_some();
    let is_full = free == 0 || (has_target && queued >= queue_limit.max(1));
    // Whether a key is full is the dispatcher's own judgement, in which no other thread has a part.
    let is_held_back = |it: &Entry| {
        let peers =
            || lane.count(|peer| peer.key == it.key && peer.round.is_some() && !peer.is_dropped);
        it.key.is_some() && it.is_outstanding() && !it.is_accepted() && (has_target || peers() > 1)
    };
    let may_wait = lane.count(is_held_back) + lane.may_await_a_turn();
    !lane.pool.is_running() || is_full || waiting <= may_wait
}

/// Take the newest round in which a task that was offered got a place. All closures from earlier
/// rounds were in line before it, so those that are still outstanding must fit in the queue.
///
/// One that waits for its key holds up nobody, and one behind its key is outside the queue's limit.
/// A call that races with a reload may be admitted by the limits from before it. A forced task may take
/// a waiter's place just after a newcomer has found room for them both.
fn nobody_passed_a_waiter(lane: &Lane) -> bool {
    let raced = |it: &Entry| it.round.is_some_and(|round| lane.pool.books.reloads.contains(&round));
    let may_pass = |it: &Entry| raced(it) || (it.key.is_some() && lane.books.has_had_a_target);
    let placed = lane.entries().filter(|it| it.took_a_place && !may_pass(it));
    let newest = placed.filter_map(|entry| entry.round).max();
    let ahead =
        lane.in_line().filter(|it| (it.round < newest && it.key.is_none()) || it.took_a_place);
    let forced = lane.count(|it| it.via == Via::Forced && it.is_accepted() && it.round == newest);
    !lane.pool.is_running() || ahead.count() <= lane.stats.queued + forced
}

/// It holds as tasks move between the ring and the dispatcher too. A new thread may bring its own task,
/// and one worker may pass the task that another has in hand as it compacts the ring.
fn no_task_passed_another(lane: &Lane) -> bool {
    let books = lane.pool.books;
    let opened_a_thread = |it: &Entry| {
        let (thread, at) = it.started.expect("it is running");
        books.count(|other| other.started.is_some_and(|it| it.0 == thread && it.1 < at)) == 0
    };
    let is_queued = |it: &&Entry| it.via == Via::Call && it.is_accepted() && it.is_outstanding();
    let has_passed = |it: &Entry, queued: &Entry| {
        let is_later = it.is_peer_of(queued) && Some(it.offered_at) > queued.accepted_at;
        let met_a_compaction =
            it.offered_at < lane.pool.compacted_by && lane.stats.largest_threads > 1;
        it.has_a_worker
            && is_later
            && !met_a_compaction
            && !it.may_be_awaited()
            && !opened_a_thread(it)
    };
    let mut queued = lane.entries().filter(is_queued);
    books.was_stopped || queued.all(|queued| lane.count(|it| has_passed(it, queued)) == 0)
}

fn excess_threads_have_left(rest: &Rest) -> bool {
    rest.stats.threads <= rest.books.live.max || !rest.has_idle_thread()
}

/// A permit keeps a thread, and so does a waiter, who has taken one in advance.
fn surplus_threads_have_retired(&Rest { stats, books, .. }: &Rest) -> bool {
    let kept = if books.live.core_timeout { 0 } else { stats.core_threads };
    // Tasks that cannot start yet keep one between them.
    let needed =
        stats.active + stats.waiting + stats.queued.min(1) + books.count(may_hold_a_permit);
    let is_time = time() > books.last_activity + books.live.keep_alive + LATENESS;
    !is_time || stats.threads <= kept.max(needed)
}

fn permits_have_a_thread(rest: &Rest) -> bool {
    let held = rest.books.count(|it| may_hold_a_permit(it) && it.took_a_place);
    !rest.is_running() || held == 0 || rest.stats.threads > 0
}

fn late_tasks_have_expired(rest: &Rest) -> bool {
    let is_late = |it: &Entry| it.deadline.is_some_and(|deadline| deadline + LATENESS < time());
    let mut unresolved = rest.unresolved.iter().map(|&id| &rest.books.entries[id]);
    !unresolved.any(|entry| entry.runs == 0 && is_late(entry))
}

fn ended_tasks_have_resolved(rest: &Rest) -> bool {
    rest.unresolved.iter().all(|&id| !rest.books.entries[id].is_dropped)
}

fn cancelled_tasks_are_gone(&Rest { books, .. }: &Rest) -> bool {
    books.was_stopped || books.count(|it| it.is_cancelled && it.is_outstanding()) == 0
}

fn idle_keys_are_forgotten(&Rest { books, .. }: &Rest) -> bool {
    // A future keeps its key until it is dropped.
    let may_keep = |it: &Entry| !it.is_dropped || it.via.is_a_future();
    let is_in_use = |&(lane, key): &(usize, _)| {
        books.count(|it| (it.lane, it.key) == (lane, Some(key)) && may_keep(it)) > 0
    };
    time() < books.last_activity + KEY_MEMORY + LATENESS || books.live_keys.iter().all(is_in_use)
}

fn idle_has_resolved(&Rest { stats, books, awaits_idle, .. }: &Rest) -> bool {
    !awaits_idle || stats.queued + stats.waiting + books.count(|it| it.thread.is_some()) > 0
}

fn running_tasks_are_listed(&Rest { running, books, .. }: &Rest) -> bool {
    let is_listed = |(id, entry): (usize, &Entry)| {
        let Some((thread, _)) = &entry.shown else { return true };
        let expected = (thread.as_str(), LANE_NAMES[entry.lane], entry.is_labelled.then_some(id));
        running.iter().any(|task| (task.thread(), task.lane(), id_of(task.label())) == expected)
    };
    running.len() == books.count(|it| it.shown.is_some())
        && books.entries.iter().enumerate().all(is_listed)
}

fn slow_tasks_are_reported(&Rest { books, .. }: &Rest) -> bool {
    let Some(threshold) = books.plan.slow_after else { return true };
    let is_slow =
        |it: &Entry| it.shown.as_ref().is_some_and(|it| it.1 + threshold + LATENESS < time());
    books.count(|it| it.is_labelled && is_slow(it) && !it.is_reported_as_slow) == 0
}
