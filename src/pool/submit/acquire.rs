//! Getting a permit without waiting for room: in the queue, or on a new thread.

use std::io;

use super::permit::Permit;
use crate::config::{Limits, MAX_PLACES};
use crate::error::{Cause, SpawnError};
use crate::pool::hand_over::hand_over_if_waited_for;
use crate::pool::permits::return_to_lane;
use crate::pool::role::{Role, caller_is};
use crate::pool::spawn::{grow, prestart, start_for_task};
use crate::pool::{Executor, Pool};
use crate::state::admission::OnStart;
use crate::state::ctl::{Admit, MAX_IN_FLIGHT, Snapshot};

/// The fast path: a place in the queue, if the cached counts show `spare` more besides.
#[inline(always)]
pub(crate) fn acquire_quickly(executor: &Executor, spare: usize) -> Option<Permit<'_>> {
    // The permit is made after the branches have met, so that it never has to be in memory.
    let is_admitted = match executor.target().settings.plain_limits() {
        Some(limits) => admit_quickly(executor, limits, spare),
        None => admit_quickly_within(executor, executor.target().limits(), spare),
    };
    is_admitted.then(|| Permit::new(executor, None))
}

/// The same, by limits that a key has chosen.
pub(super) fn acquire_quickly_within(executor: &Executor, limits: Limits) -> Option<Permit<'_>> {
    admit_quickly_within(executor, limits, 0).then(|| Permit::new(executor, None))
}

#[inline(always)]
fn admit_quickly(executor: &Executor, limits: Limits, spare: usize) -> bool {
    let (pool, capacity) = (&executor.pool, limits.capacity.saturating_sub(spare));
    let is_admitted = pool.admission.try_admit(Limits { capacity, ..limits }, pool.options.growth);
    if is_admitted {
        queued_under(executor, limits);
    }
    is_admitted
}

/// The same under a target delay, lanes or keys.
#[inline(never)]
fn admit_quickly_within(executor: &Executor, limits: Limits, spare: usize) -> bool {
    let (pool, lane) = (&executor.pool, executor.target());
    if !lane.settings.is_indirect() {
        return admit_quickly(executor, limits, spare);
    }
    let places = limits.max + limits.capacity.saturating_sub(spare);
    match &lane.shared {
        None => pool.admission.try_admit_within(places),
        Some(shared) if !shared.places.take(places) => false,
        // The lane has bounded this task. The pool's first bound only keeps the cached count from
        // growing stale enough to wrap, and the second call refreshes it.
        Some(_) => {
            pool.admission.try_admit_within(MAX_PLACES) || {
                let has_permit =
                    pool.admission.admit_within(MAX_IN_FLIGHT, OnStart::Decline).1 == Admit::Queue;
                if !has_permit {
                    give_back_to_lane(executor);
                }
                has_permit
            }
        }
    }
}

/// Undoes the lane's half of a permit, for which the pool had no other half.
fn give_back_to_lane(executor: &Executor) {
    return_to_lane(executor.target());
    hand_over_if_waited_for(&executor.pool, executor.target());
}

/// Follows the taking of a permit for the queue, which was judged by `limits`.
#[inline(always)]
fn queued_under(executor: &Executor, limits: Limits) {
    // A change of settings starts threads for the backlog that it finds, which may lack this task.
    if !executor.target().settings.has_threads_of(limits) {
        grow(&executor.pool);
    }
}

/// A permit now, or a refusal. It may wait for a thread to start.
pub(crate) fn try_acquire(executor: &Executor) -> Result<Permit<'_>, Cause> {
    acquire(executor, executor.target().limits())
}

pub(super) fn acquire(executor: &Executor, limits: Limits) -> Result<Permit<'_>, Cause> {
    let pool = &executor.pool;
    if pool.retry.starts_fail() {
        // Another try would probably keep this caller waiting in vain.
        match acquire_in_queue(executor, limits.capacity) {
            Err(Cause::Full { .. }) => {}
            decided => return decided,
        }
    }
    match attempt(executor, limits) {
        // A thread that did not start is no loss if there is another, and room in the queue.
        Err(failed @ Cause::SpawnFailed(_)) => match acquire_in_queue(executor, limits.capacity) {
            Err(Cause::Full { .. }) => Err(failed),
            decided => decided,
        },
        decided => decided,
    }
}

/// Waits for no start of its own, and acts as if the queue had this `capacity`.
pub(super) fn acquire_in_queue(executor: &Executor, capacity: usize) -> Result<Permit<'_>, Cause> {
    // These limits allow no new thread. `queued_under` sees that they differ from the settings, and
    // grows the pool in the background.
    attempt(executor, Limits { core: 0, max: 0, capacity })
}

/// Whether `cause` only means that the threads there are have enough to do. A pool that cannot grow
/// is as full as one that may not.
pub(super) fn lacks_room(pool: &Pool, cause: &Cause) -> bool {
    match cause {
        Cause::Full { .. } | Cause::KeyFull(_) => true,
        Cause::SpawnFailed(_) => pool.admission.ctl().started() > 0,
        _ => false,
    }
}

#[inline]
pub(super) fn full(executor: &Executor, limits: Limits) -> Cause {
    Cause::Full {
        threads: limits.max,
        capacity: limits.capacity,
        dead: executor.target().dead_tasks(),
    }
}

/// What came of asking `Admission` once.
pub(super) enum Decision<'a> {
    Now(Result<Permit<'a>, Cause>),
    /// There will be room once a thread has started or stopped. `ctl` was as given.
    Later(Snapshot),
}

pub(super) fn decide(executor: &Executor, limits: Limits, on_start: OnStart) -> Decision<'_> {
    let pool = &executor.pool;
    if executor.target().settings.is_indirect() {
        return decide_within(executor, limits, on_start);
    }
    let has_waiters = || executor.target().waiters.len() > 0;
    Decision::Now(match pool.admission.admit(limits, pool.options.growth, on_start, has_waiters) {
        (_, Admit::Queue) => {
            queued_under(executor, limits);
            Ok(Permit::new(executor, None))
        }
        (_, Admit::Start) => start_for_task(pool).map(|thread| Permit::new(executor, Some(thread))),
        (seen, Admit::Pending) => return Decision::Later(seen),
        (_, Admit::Full) => Err(full(executor, limits)),
        (_, Admit::ShutDown) => Err(Cause::ShutDown),
    })
}

/// Under lanes or keys every task is queued, and threads follow the tasks that are runnable. So only
/// the pool's first thread is waited for.
fn decide_within(executor: &Executor, limits: Limits, on_start: OnStart) -> Decision<'_> {
    let (pool, lane, may_start) = (&executor.pool, executor.target(), limits.max > 0);
    let limits = Limits { capacity: limits.capacity, ..lane.settings.limits() };
    let mut places = limits.max + limits.capacity;
    if let Some(shared) = &lane.shared {
        if !shared.places.take(places) {
            let is_running = pool.admission.ctl().is_running();
            return Decision::Now(Err(if is_running {
                full(executor, limits)
            } else {
                Cause::ShutDown
            }));
        }
        places = MAX_IN_FLIGHT;
    }
    let decision = match pool
        .admission
        .admit_within(places, if may_start { on_start } else { OnStart::Decline })
    {
        (_, Admit::Queue) => return Decision::Now(Ok(Permit::new(executor, None))),
        (_, Admit::Start) => match start_for_task(pool) {
            Ok(thread) => {
                thread.work(None);
                return Decision::Now(Ok(Permit::new(executor, None)));
            }
            Err(cause) => Decision::Now(Err(cause)),
        },
        (seen, Admit::Pending) if may_start || seen.starting() > 0 => Decision::Later(seen),
        (_, Admit::Pending | Admit::Full) => Decision::Now(Err(full(executor, limits))),
        (_, Admit::ShutDown) => Decision::Now(Err(Cause::ShutDown)),
    };
    if lane.shared.is_some() {
        give_back_to_lane(executor);
    }
    decision
}

fn attempt(executor: &Executor, mut limits: Limits) -> Result<Permit<'_>, Cause> {
    let (pool, has_waiters) = (&executor.pool, || executor.target().waiters.len() > 0);
    loop {
        let first_tasks = pool.admission.first_tasks();
        match decide(executor, limits, OnStart::Reserve) {
            Decision::Now(decided) => return decided,
            Decision::Later(seen)
                if seen.threads() < limits.max && (seen.starting() == 0 || has_waiters()) =>
            {
                // Room goes to the waiters first, so add threads until there is some left over.
                prestart(pool, 1, limits.max).1.map_err(Cause::SpawnFailed)?;
            }
            Decision::Later(seen) => await_change(pool, seen, first_tasks)?,
        }
        if limits.max > 0 {
            // The settings may have changed meanwhile.
            limits = executor.target().limits();
        }
    }
}

/// Waits until a thread that was starting or stopping in `seen` has done so, or has turned out to
/// bring a task of its own.
#[cold]
fn await_change(pool: &Pool, seen: Snapshot, first_tasks: usize) -> Result<(), Cause> {
    if caller_is(pool, Role::Starting) {
        let error = io::Error::other(
            "the task was submitted from the start or the end of a thread that it needs",
        );
        return Err(Cause::SpawnFailed(SpawnError::new(error, &pool.hooks.panics)));
    }
    pool.threads.wait_until(None, || {
        pool.admission.ctl() != seen || pool.admission.first_tasks() != first_tasks
    });
    Ok(())
}
