//! Adding workers, in such a way that a failed start strands nothing.
//!
//! A thread is first *reserved* in `ctl`. It counts as room only once it is *confirmed*, when it is
//! known to have started. A submitter that may block starts a thread for its own task and waits for
//! it. All others call [`grow`], which starts threads in the background.

mod thread;

pub(super) use thread::NewThread;

use super::chores::Starter;
use super::desk::Visit;
use super::finish::Resolving;
use super::parts::KeyRef;
use super::role::{Role, act_as};
use super::shutdown::try_terminate;
use super::turn::{Turn, ask_for};
use super::watch::{ask_for_threads, wake_monitor};
use super::{Executor, Pool, worker};
use crate::dispatch::Caller;
use crate::error::{Cause, Counted, SpawnError};
use crate::state::ctl::Snapshot;
use crate::state::running::Display;
use crate::sync::{Arc, SeqCst, fence};
use crate::task::{Claimed, Job};
use crate::util::time::Tick;
use thread::{Assignment, Presence, spawn, spawn_and_wait};

impl NewThread {
    /// Makes it a worker, beginning with this task.
    pub(super) fn work(self, first: Option<Job>) {
        let work = Box::new(|pool: &Arc<Pool>, index, display: &Display| {
            // It may be room for a waiter. If it has a task, it starts no further thread first.
            let starter = if first.is_some() { Starter::Monitor } else { Starter::Caller };
            Visit::to(pool).started_by(starter).nudge();
            act_as(pool, Role::Worker, || worker::work(pool, index, display, first));
        });
        self.assign(Assignment { work, last: thread_is_gone });
    }
}

/// Starts threads until the pool has as many as are `wanted`, and waits for none.
///
/// While starts fail it leaves that to the monitor, which pauses between tries.
pub(super) fn grow(pool: &Arc<Pool>, wanted: usize) {
    // After a shutdown, threads that find no task leave as fast as they come.
    for _ in 0..wanted {
        if pool.retry.starts_fail() {
            return ask_for_threads(pool);
        } else if !start_in_background(pool, wanted) {
            return;
        }
    }
}

/// Starts a worker if the pool has fewer than are `wanted`.
pub(super) fn start_in_background(pool: &Arc<Pool>, wanted: usize) -> bool {
    if !pool.admission.reserve_thread(|| pool.with_first_tasks(wanted)) {
        return false;
    }
    let pool = Arc::clone(pool);
    spawn(new_worker(&pool), move |started| match started {
        Ok(thread) => {
            let visit = Visit::to(&pool).started_by(Starter::Nobody);
            let ((ctl, _), first) = visit.add_thread(|| count_as_started(&pool, false));
            announce_start(&pool, ctl);
            thread.work(first);
        }
        Err(error) => abandon(&pool, error),
    });
    true
}

/// Starts the worker that the caller has reserved for its own task, and takes that task's permit. `None`
/// if the pool has become managed meanwhile.
pub(super) fn start_for_task(pool: &Arc<Pool>) -> Result<Option<NewThread>, Cause> {
    let started = pool.admission.with_first_task(|| {
        // Submitters that took this thread for room to come must look again.
        pool.threads.notify();
        spawn_and_wait(new_worker(pool))
    });
    let thread =
        started.inspect_err(|error| abandon(pool, error.clone())).map_err(Cause::SpawnFailed)?;
    if confirm(pool, true) {
        return Ok(Some(thread));
    }
    thread.work(None);
    if pool.admission.ctl().is_running() { Ok(None) } else { Err(Cause::ShutDown) }
}

/// Starts up to `most` workers, one by one, while the pool runs with fewer than `limit`. Returns how
/// many, and the error that cut it short.
pub(crate) fn prestart(
    pool: &Arc<Pool>,
    most: usize,
    limit: usize,
) -> (usize, Result<(), SpawnError>) {
    let mut count = 0;
    let limit = || if pool.admission.ctl().is_running() { limit } else { 0 };
    while count < most && pool.admission.reserve_thread(limit) {
        match spawn_and_wait(new_worker(pool)) {
            Ok(thread) => {
                confirm(pool, false);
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

/// A reserved thread is about to be spawned. [`count_as_started`] or [`abandon`] follows.
fn new_worker(pool: &Arc<Pool>) -> Presence {
    pool.workers.new_thread_is_coming();
    Presence::new(pool)
}

/// A reserved thread has started. Says whether its first task, if it brings one, has a permit.
fn confirm(pool: &Pool, with_task: bool) -> bool {
    let (ctl, has_permit) = count_as_started(pool, with_task);
    announce_start(pool, ctl);
    has_permit
}

fn count_as_started(pool: &Pool, with_task: bool) -> (Snapshot, bool) {
    pool.retry.start_succeeded();
    pool.admission.confirm_thread(with_task)
}

fn announce_start(pool: &Pool, ctl: Snapshot) {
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
}

/// A reserved thread did not start.
#[cold]
fn abandon(pool: &Arc<Pool>, error: SpawnError) {
    let is_news = pool.retry.start_failed();
    pool.admission.abandon_thread();
    pool.threads.notify();
    let cause = Cause::SpawnFailed(error.clone());
    let visit = Visit::to(pool).started_by(Starter::Nobody);
    let wanted = visit.run(|dispatcher| dispatcher.start_failed(&cause, is_news));
    pool.workers.new_thread_is_done();
    let is_lacking = pool.lacks_threads(wanted);
    if is_lacking && is_news {
        let (name, error) = (&pool.options.name, error.as_io());
        pool.guard(|| log::warn!(target: "ringpool", "pool {name:?} could not start a thread, and will try again: {error}"));
    }
    if is_lacking || pool.monitor.is_running() {
        wake_monitor(pool);
    }
    try_terminate(pool);
}

/// A worker that has retired has run its stop hook, so another may now take its place.
fn thread_is_gone(pool: &Arc<Pool>) {
    pool.admission.abandon_thread();
    pool.threads.notify();
    Visit::to(pool).started_by(Starter::Caller).nudge();
}

/// Runs the task that `accept` gives, if any, on a temporary thread outside the pool's limits. The error is
/// `None` if its lane or its key has no turn for it.
pub(super) fn overflow(
    executor: &Executor,
    key: Option<&KeyRef>,
    limit: usize,
    accept: impl FnOnce() -> Option<Claimed>,
) -> Result<(), Option<Cause>> {
    let (pool, lane) = (&executor.pool, executor.target().id);
    let turn = ask_for(executor, key, Caller::default(), |turn| turn).ok_or(None)?;
    if !pool.threads.add_overflow(limit) {
        drop(Turn::enter(pool, turn));
        return Err(Some(Cause::limit(Counted::OverflowThreads, limit)));
    }
    pool.admission.stripe(0).begin_resolving();
    // Present first: either termination waits for this thread, or we see the shutdown.
    let presence = Presence::new(pool);
    let started = if pool.admission.ctl().is_running() {
        spawn_and_wait(presence).map_err(Cause::SpawnFailed)
    } else {
        Err(Cause::ShutDown)
    };
    let (thread, task) = match started.map(|thread| Some(thread).zip(accept())) {
        Ok(Some(both)) => both,
        unstarted => {
            let _resolving = Resolving::take_over(pool, pool.admission.stripe(0));
            drop(Turn::enter(pool, turn));
            pool.threads.remove_overflow();
            return unstarted.map(drop).map_err(Some);
        }
    };
    if let Some((header, turn)) = task.header().zip(turn) {
        // So that the dispatcher knows what a thread that joins the task is waiting for.
        header.entry.set(turn.to_bits());
    }
    let work = Box::new(move |pool: &Arc<Pool>, _, display: &Display| {
        let _resolving = Resolving::take_over(pool, pool.admission.stripe(0));
        let mut turn = Turn::enter(pool, turn);
        display.prepare(lane, Tick::now());
        display.show(task.label());
        let (mut ended, _) = act_as(pool, Role::Outside, || task.run());
        ended.clean_up(&pool.hooks.panics);
        display.clear();
        // Its turn and its share of the limit are free before anybody knows that it has ended.
        turn.end(true);
        pool.threads.remove_overflow();
        ended.publish(&pool.hooks.panics);
    });
    thread.assign(Assignment { work, last: |_| () });
    Ok(())
}
