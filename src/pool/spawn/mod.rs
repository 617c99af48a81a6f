//! Adding workers, in such a way that a failed start strands nothing.
//!
//! A thread is first *reserved* in `ctl`. It counts as room only once it is *confirmed*, when it is
//! known to have started. A submitter that may block starts a thread for its own task and waits for
//! it. All others call [`grow`], which starts threads in the background.

mod thread;

pub(super) use thread::NewThread;

use super::demand::{lacks_threads, threads_wanted};
use super::hand_over::{hand_over_everywhere, hand_over_to_new_thread, refuse_impatient};
use super::notify::notify;
use super::role::{Role, act_as};
use super::shutdown::try_terminate;
use super::watch::{ask_for_threads, wake_monitor};
use super::{Executor, Pool, worker};
use crate::error::{Cause, SpawnError};
use crate::state::events::Event;
use crate::state::running::Display;
use crate::sync::{Arc, SeqCst, fence};
use crate::task::{Claimed, Job};
use crate::util::time::Tick;
use thread::{Assignment, Presence, spawn, spawn_and_wait};

impl NewThread {
    /// Makes it a worker, beginning with this task.
    pub(super) fn work(self, first: Option<Job>) {
        let work = Box::new(|pool: &Arc<Pool>, index, display: &Display| {
            if pool.retry.is_behind() {
                grow(pool);
            }
            act_as(pool, Role::Worker, || worker::work(pool, index, display, first));
        });
        self.assign(Assignment { work, last: thread_is_gone });
    }
}

/// Starts the threads that the backlog calls for, and waits for none. It must follow anything but a
/// submitter's own start that adds a runnable task or takes a thread away.
///
/// While starts fail it leaves that to the monitor, which pauses between tries.
pub(super) fn grow(pool: &Arc<Pool>) {
    let failures = pool.retry.failures_ever();
    while !pool.retry.starts_fail() {
        if !grow_by_one(pool) {
            return pool.retry.caught_up(failures);
        }
    }
    ask_for_threads(pool);
}

/// The same, after a task that may need a thread has been queued in a lane or under a key.
#[inline]
pub(super) fn grow_if_needed(pool: &Arc<Pool>) {
    if lacks_threads(pool) {
        grow(pool);
    }
}

/// False if the backlog calls for no thread.
pub(super) fn grow_by_one(pool: &Arc<Pool>) -> bool {
    start_in_background(pool, |in_flight| threads_wanted(pool, in_flight))
}

/// Starts a worker if the pool has fewer than `limit` says for the permits in flight.
pub(super) fn start_in_background(pool: &Arc<Pool>, limit: impl Fn(usize) -> usize) -> bool {
    if !pool.admission.reserve_thread(limit) {
        return false;
    }
    let pool = Arc::clone(pool);
    spawn(Presence::new(&pool), move |started| match started {
        Ok(thread) => {
            confirm(&pool, false);
            thread.work(hand_over_to_new_thread(&pool));
        }
        Err(error) => abandon(&pool, error),
    });
    true
}

/// Starts the worker that the caller has reserved for its own task, and takes that task's permit.
pub(super) fn start_for_task(pool: &Arc<Pool>) -> Result<NewThread, Cause> {
    let started = pool.admission.with_first_task(|| {
        // Submitters that took this thread for room to come must look again.
        pool.threads.notify();
        spawn_and_wait(Presence::new(pool))
    });
    let thread =
        started.inspect_err(|error| abandon(pool, error.clone())).map_err(Cause::SpawnFailed)?;
    if confirm(pool, true) {
        hand_over_everywhere(pool);
        // Others may have counted on this thread, before it was known to bring a task.
        grow(pool);
        return Ok(thread);
    }
    thread.work(None);
    Err(Cause::ShutDown)
}

/// Starts up to `most` workers, one by one, while the pool has fewer than `limit`. Returns how
/// many, and the error that cut it short.
pub(crate) fn prestart(
    pool: &Arc<Pool>,
    most: usize,
    limit: usize,
) -> (usize, Result<(), SpawnError>) {
    let mut count = 0;
    while count < most && pool.admission.reserve_thread(|_| limit) {
        match spawn_and_wait(Presence::new(pool)) {
            Ok(thread) => {
                confirm(pool, false);
                hand_over_everywhere(pool);
                thread.work(None);
                count += 1;
            }
            Err(error) => {
                abandon(pool, error.clone());
                return (count, Err(error));
            }
        }
    }
    (count, Ok(()))
}

/// A reserved thread has started. Says whether its first task, if it brings one, has a permit.
fn confirm(pool: &Pool, with_task: bool) -> bool {
    pool.retry.start_succeeded();
    let (ctl, has_permit) = pool.admission.confirm_thread(with_task);
    pool.metrics().thread_started(ctl.started());
    // ORDERING: pairs with the fence in `Workers::notify_all`. If the limits have been lowered
    // meanwhile, either we see that, or the workers that are told of it see this thread.
    fence(SeqCst);
    let limits = pool.limits();
    if ctl.started() > limits.max || (limits.core > 0 && ctl.started() == limits.core + 1) {
        // Idle workers that were told to stay may now be surplus.
        pool.workers.notify_all();
    }
    pool.threads.notify();
    has_permit
}

/// A reserved thread did not start.
#[cold]
fn abandon(pool: &Arc<Pool>, error: SpawnError) {
    let is_news = pool.retry.start_failed();
    pool.admission.abandon_thread();
    pool.retry.fell_behind();
    pool.threads.notify();
    // A start that is under way may yet make room for them all. After two failures in a row, each
    // such start keeps only one waiter hoping, or starts that overlap could keep them for ever.
    let under_way = pool.admission.ctl().starting();
    if under_way == 0 || !is_news {
        let cause = Cause::SpawnFailed(error.clone());
        pool.lanes.iter().for_each(|lane| refuse_impatient(pool, lane, &cause, under_way));
    }
    notify(pool, Event::Deadlock);
    if lacks_threads(pool) {
        if is_news {
            let (name, error) = (&pool.options.name, error.as_io());
            pool.guard(|| log::warn!(target: "ringpool", "pool {name:?} could not start a thread, and will try again: {error}"));
        }
        wake_monitor(pool);
    }
    try_terminate(pool);
}

/// A worker that has retired has run its stop hook, so another may now take its place.
fn thread_is_gone(pool: &Arc<Pool>) {
    pool.admission.abandon_thread();
    pool.threads.notify();
    notify(pool, Event::Deadlock);
    grow(pool);
}

/// Runs the task that `accept` gives, if any, on a temporary thread outside the pool's limits.
pub(super) fn overflow(
    executor: &Executor,
    limit: usize,
    accept: impl FnOnce() -> Option<Claimed>,
) -> Result<(), Cause> {
    let (pool, lane) = (&executor.pool, executor.target().id);
    if !pool.threads.add_overflow(limit) {
        return Err(Cause::Limit("overflow threads", limit));
    }
    pool.admission.stripe(0).begin_resolving();
    // Present first: either termination waits for this thread, or we see the shutdown.
    let presence = Presence::new(pool);
    let started = if pool.admission.ctl().is_running() {
        spawn_and_wait(presence).map_err(Cause::SpawnFailed)
    } else {
        Err(Cause::ShutDown)
    };
    let thread = started.inspect_err(|_| end_overflow(pool, || ()))?;
    let Some(task) = accept() else {
        end_overflow(pool, || ());
        return Ok(());
    };
    let work = Box::new(move |pool: &Arc<Pool>, _, display: &Display| {
        display.prepare(lane, Tick::now());
        display.show(task.label());
        let (mut ended, _) = act_as(pool, Role::Outside, || task.run());
        ended.clean_up(&pool.hooks.panics);
        display.clear();
        end_overflow(pool, || ended.publish(&pool.hooks.panics));
    });
    thread.assign(Assignment { work, last: |_| () });
    Ok(())
}

/// Frees an overflow thread's share of the limit before `resolve` lets anybody know.
fn end_overflow(pool: &Pool, resolve: impl FnOnce()) {
    pool.threads.remove_overflow();
    resolve();
    pool.admission.stripe(0).end_resolving();
    notify(pool, Event::Idle);
}
