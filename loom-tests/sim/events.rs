//! The rules that are checked as things happen, and at the end.

use super::ledger::{Books, Entry, Via, id_of};
use super::plan::{LANE_NAMES, NAME};
use crate::config::MAX_THREADS;
use crate::sync::scheduler::{self, fail, thread_number, time};
use crate::{RunningTask, Stats};

pub(super) fn task_started(books: &mut Books, id: usize, is_on_a_worker: bool) {
    books.last_activity = time();
    let thread = Some(thread_number());
    let is_outermost = books.count(|it| it.thread == thread) == 0;
    let (has_a_worker, name) = (is_on_a_worker && is_outermost, scheduler::thread_name());
    books.entries[id].started = thread.zip(Some(books.stamp()));
    let entry = &mut books.entries[id];
    // An overflow thread is named as a worker is.
    entry.shown = (is_outermost && name.starts_with(NAME)).then(|| (name, time()));
    (entry.thread, entry.has_a_worker) = (thread, has_a_worker);
    entry.runs += 1;
    entry.took_a_place |= entry.via.is_a_future();
    if entry.is_accepted() || entry.via.is_a_batch() {
        books.lanes[entry.lane].joined_outside += u64::from(!is_on_a_worker);
    }
    if entry.is_ruled_out || (entry.runs > 1 && entry.via != Via::Series) {
        fail("a task has one fate", format!("task {id} has started: {entry:?}"));
    }
    if is_outermost && entry.shown.is_none() && entry.is_accepted() && !entry.may_be_awaited() {
        fail("an outside thread runs only the task that it joins", format!("task {id}"));
    }
    if entry.not_before.is_some_and(|earliest| time() < earliest) {
        fail("no timer runs early", format!("task {id}"));
    }
    caps_allow_start(books, id);
    order_allows_start(books, id);
}

/// Caps count threads of every kind. Only a task that is awaited may go beyond one, and only if a
/// holder has been blocked. An ordered key's turn is never lent.
fn caps_allow_start(books: &mut Books, id: usize) {
    let entry = &books.entries[id];
    let (cap, since) = (books.lanes[entry.lane].loosest_cap, books.round_began);
    let has_lender = |shares: &dyn Fn(&Entry) -> bool| {
        books.count(|it| shares(it) && it.blocked_until > since.max(entry.offered_at)) > 0
    };
    // The tasks of an ordered key that come before an awaited one are awaited too.
    let may_borrow = !entry.has_a_worker
        || entry.may_be_awaited()
        || (entry.is_ordered() && books.count(|it| it.is_peer_of(entry) && it.is_awaited) > 0);
    // A pool with no cap does not know which other threads are running its tasks.
    let is_unseen = cap == MAX_THREADS && books.plan.lanes == 1 && !entry.has_a_worker;
    let of_lane = is_unseen || (may_borrow && has_lender(&|it| it.lane == entry.lane));
    let of_key = may_borrow && !entry.is_ordered() && has_lender(&|it| it.is_peer_of(entry));
    (books.entries[id].may_exceed_lane, books.entries[id].may_exceed_key) = (of_lane, of_key);

    let entry = &books.entries[id];
    let running =
        books.count(|it| it.thread.is_some() && it.lane == entry.lane && !it.may_exceed_lane);
    if !of_lane && running > cap {
        fail("no lane runs more than `max_running`", format!("task {id} makes {running}"));
    }
    let running =
        books.count(|it| it.thread.is_some() && it.is_peer_of(entry) && !it.may_exceed_key);
    if entry.key.is_some_and(|key| running > key.concurrency()) {
        fail("no key runs more than its concurrency", format!("task {id} makes {running}"));
    }
}

fn order_allows_start(books: &Books, id: usize) {
    let entry = &books.entries[id];
    let Some(turn) = entry.in_turn_at.filter(|_| entry.is_ordered()) else { return };
    // A forced task may pass those who wait, and so may a follow-up under a target.
    let has_had_a_target = books.lanes[entry.lane].has_had_a_target;
    let passes_waiters =
        |it: &Entry| it.via == Via::Forced || (it.is_follow_up && has_had_a_target);
    let may_have_waited = entry.is_patient || entry.via.is_a_future();
    let has_passed = |it: &Entry| {
        it.runs > 0 && it.offered_at > turn && !(passes_waiters(it) && may_have_waited)
    };
    if let Some(later) = books.entries.iter().position(|it| it.is_peer_of(entry) && has_passed(it))
    {
        fail("a key's tasks start in order", format!("task {later} has passed task {id}"));
    }
}

pub(super) fn task_ended(books: &mut Books, id: usize) {
    books.last_activity = time();
    let entry = &mut books.entries[id];
    (entry.thread, entry.has_a_worker, entry.shown) = (None, false, None);
}

/// The pool has said that the task was refused, or will never run.
pub(super) fn task_ruled_out(books: &mut Books, id: usize) {
    let entry = &mut books.entries[id];
    entry.is_ruled_out = true;
    if entry.runs > 0 {
        fail("a task has one fate", format!("task {id} is said not to have run: {entry:?}"));
    }
}

/// Whether the delay settings must leave it alone.
pub(super) fn is_protected(entry: &Entry) -> bool {
    !entry.may_be_shed || entry.is_ordered()
}

pub(super) fn may_expire(books: &Books, id: usize) -> bool {
    let entry = &books.entries[id];
    let lane = &books.lanes[entry.lane];
    let has_had_a_limit = lane.live.longest_wait().is_some() || lane.last_expiry >= entry.round;
    entry.start_by.is_some() || (has_had_a_limit && !is_protected(entry))
}

/// Whether the ledger's bounds on the places hold for the whole of the call that offered it. That
/// may have begun, or a future been refused, some rounds ago.
fn can_judge_refusal(books: &Books, id: usize) -> bool {
    let began = books.entries[id].round;
    // A deadline may end the wait of `enqueue` for a thread to start.
    !(books.entries[id].via == Via::Enqueue && books.entries[id].start_by.is_some())
        && began == Some(books.round)
        && books.reloads.last().copied() < began
        && books.last_failed_start < began
}

/// The bound on the places is loose in a race, and close for a lone call after a rest.
pub(super) fn refused_as_full(books: &Books, id: usize) {
    let number = books.entries[id].lane;
    let lane = &books.lanes[number];
    // A place that is on its way to a caller who has given up is taken until the giver sees that.
    let own = usize::from(!books.entries[id].may_give_up);
    let (threads, capacity) = (books.threads_of(number), lane.live.capacity);
    let places = match lane.live.target_delay {
        None => threads + capacity,
        // Other lanes may hold every thread.
        Some(_) if books.plan.lanes > 1 => 1,
        Some(_) => threads + capacity.min(1),
    };
    let others = lane.most_places.saturating_sub(own);
    if can_judge_refusal(books, id) && others < places {
        fail("each `Full` is true", format!("task {id}: at most {others} of {places} were taken"));
    }
}

/// A caller that would wait for ever has been refused. That is right only in a deadlock, for which
/// blocked tasks must hold all the threads, all of a cap, or all the places that permits leave.
pub(super) fn refused_as_deadlocked(books: &Books, id: usize) {
    let (entry, thread) = (&books.entries[id], Some(thread_number()));
    let since = books.round_began.max(entry.offered_at);
    let blocked =
        |picks: &dyn Fn(&Entry) -> bool| books.count(|it| it.blocked_until > since && picks(it));
    let holds_its_key = |it: &Entry| {
        it.key.is_some_and(|key| blocked(&|peer| peer.is_peer_of(it)) >= key.concurrency())
    };
    let is_here = |it: &Entry| it.lane == entry.lane;
    let may_be_stuck = blocked(&|_| true) >= books.live.max
        || blocked(&is_here) >= books.threads_of(entry.lane)
        || blocked(&|it| is_here(it) && holds_its_key(it)) > 0
        || books.plan.has_permits;
    let will_make_room = |it: &Entry| {
        let has_run_all_along = it.has_a_worker && it.started.is_some_and(|(_, at)| at < since);
        has_run_all_along
            && it.blocked_until == 0
            && is_here(it)
            && entry.key.is_none_or(|_| it.key == entry.key)
    };
    let is_true =
        may_be_stuck && blocked(&|it| it.thread == thread) > 0 && books.count(will_make_room) == 0;
    if !is_true && books.last_failed_start.is_none() && books.reloads.last() != Some(&books.round) {
        fail("a patient caller is refused only in a deadlock", format!("task {id}"));
    }
}

/// Its label and its lane must be those of one task, however the reading raced with its worker.
pub(super) fn said_to_be_running(books: &Books, task: &RunningTask) {
    if id_of(task.label()).is_some_and(|id| LANE_NAMES[books.entries[id].lane] != task.lane()) {
        fail("a running task is shown whole", format!("{task:?}"));
    }
}

pub(super) fn reported_as_slow(books: &mut Books, task: &RunningTask) {
    said_to_be_running(books, task);
    let report = |id: usize| std::mem::replace(&mut books.entries[id].is_reported_as_slow, true);
    if id_of(task.label()).is_some_and(report) || task.elapsed() < books.plan.slow_after {
        fail("a slow task is reported once, and not early", format!("{task:?}"));
    }
}

/// `idle` has resolved. These tasks were accepted before it was called.
pub(super) fn said_to_be_idle(books: &Books, accepted: &[usize]) {
    // Those that `shutdown_now` returns are out of the pool before they are dropped.
    let is_in_pool =
        |it: &Entry| it.thread.is_some() || (it.is_outstanding() && !books.was_stopped);
    if let Some(id) = accepted.iter().find(|&&id| is_in_pool(&books.entries[id])) {
        fail("an idle pool holds no task", format!("task {id}: {:?}", books.entries[*id]));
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
pub(super) fn at_the_end(lanes: &[Stats], books: &Books) {
    if let Some(id) = books.entries.iter().position(|entry| !entry.is_dropped) {
        fail("every closure is dropped", format!("task {id}: {:?}", books.entries[id]));
    }
    for (lane, stats) in lanes.iter().enumerate() {
        let left = books.hooked_threads + books.live_keys.len();
        if stats.threads + stats.active + stats.queued + stats.waiting + left != 0 {
            fail("a terminated pool is empty", format!("{stats:?}, keys {:?}", books.live_keys));
        }
        // A series that is cancelled may have one more task, which does not call its closure.
        let series = books.count(|it| it.lane == lane && it.via == Via::Series) as u64;
        let runs: u64 = books.entries.iter().filter(|it| it.lane == lane).map(|it| it.runs).sum();
        // Short items of a map may share a task, and one that is split may be left with none.
        let items = books.count(|it| it.lane == lane && it.via == Via::Item) as u64;
        let counted = stats.completed + stats.panicked + stats.ran_outside;
        if !(runs.saturating_sub(items)..=runs + series + items).contains(&counted) {
            fail("each run is counted once", format!("{runs} runs in lane {lane}, {stats:?}"));
        }
    }
}
