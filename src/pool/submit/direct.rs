//! Getting a place in a direct pool, with no lock and no wait for room: in the ring, or on a new thread.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use super::permit::{Permit, Place};
use crate::config::Limits;
use crate::error::{Bounds, Cause, Counted, SpawnError};
use crate::pool::chores::Starter;
use crate::pool::desk::Visit;
use crate::pool::role::{Role, caller_is};
use crate::pool::spawn::{prestart, start_for_task};
use crate::pool::watch::watch_queue;
use crate::pool::{Executor, Pool};
use crate::state::admission::OnStart;
use crate::state::ctl::{Admit, Snapshot};
use crate::sync;
use crate::task::Tombstone;
use crate::util::time::Tick;

/// Under a target delay, submitters give the dispatcher this many steps in each target, since every
/// worker may be stuck. They give one at least as often as the second.
const SAMPLES: u32 = 128;
const LONGEST_GAP: Duration = Duration::from_millis(1);

/// A thread is in a flood once it has submitted so many tasks with no such gap between its readings of the
/// clock. It then reads the clock for one task in [`TIMES_ONE_IN`], and before any refusal.
const FLOOD: u32 = 256;
const FLOOD_GAP: Duration = Duration::from_micros(4);
const TIMES_ONE_IN: u32 = 8;

sync::thread_local! {
    /// When this thread last read the clock under a target delay, and its tasks since the last gap.
    static STREAK: Cell<(Tick, u32)> = const { Cell::new((Tick::START, 0)) };
}

/// Why a path has given no place.
pub(super) enum NoPlace {
    Refused(Cause),
    /// The pool has become managed, or direct.
    OtherPath,
    /// There will be room once a thread has started or stopped. `ctl` was as given.
    Later(Snapshot),
}

impl From<Cause> for NoPlace {
    fn from(cause: Cause) -> Self {
        Self::Refused(cause)
    }
}

pub(super) type Decision<'a> = Result<Permit<'a>, NoPlace>;

/// The fast path: a place in the ring, if the cached counts show `spare` more besides.
#[inline(always)]
pub(crate) fn acquire_quickly(executor: &Executor, spare: usize) -> Option<Permit<'_>> {
    // The permit is made after the branches have met, so that it never has to be in memory.
    let is_admitted = match executor.target().settings.plain_limits() {
        Some(limits) => admit_quickly(&executor.pool, limits, spare),
        None => admit_under_a_target(&executor.pool, spare),
    };
    is_admitted.then(|| Permit::new(executor, Place::Direct))
}

#[inline(always)]
fn admit_quickly(pool: &Pool, limits: Limits, spare: usize) -> bool {
    let capacity = limits.capacity.saturating_sub(spare);
    let is_admitted = pool.admission.try_admit(Limits { capacity, ..limits }, pool.options.growth);
    if is_admitted {
        queued_under(pool, limits);
    }
    is_admitted
}

#[inline(never)]
fn admit_under_a_target(pool: &Pool, spare: usize) -> bool {
    if !pool.admission.ctl().is_direct() {
        return false;
    }
    let is_admitted = (is_mid_flood() && admit_quickly(pool, limits(pool), spare)) || {
        take_a_sample_if_due(pool);
        admit_quickly(pool, limits(pool), spare)
    };
    if is_admitted {
        watch_queue(pool);
    }
    is_admitted
}

/// Whether this thread submits so fast that it need not read the clock for this task.
#[inline]
fn is_mid_flood() -> bool {
    let (last, streak) = STREAK.with(Cell::get);
    let skips = streak > FLOOD && streak % TIMES_ONE_IN != 0;
    STREAK.with(|it| it.set((last, streak.wrapping_add(1))));
    skips
}

fn take_a_sample_if_due(pool: &Pool) {
    let (now, (last, streak)) = (Tick::now(), STREAK.with(Cell::get));
    STREAK.with(|it| it.set((now, if now < last.after(FLOOD_GAP) { streak } else { 0 })));
    let target = pool.lanes[0].settings.target_delay();
    let gap = || target.map_or(LONGEST_GAP, |target| LONGEST_GAP.min(target / SAMPLES));
    if pool.board.claim_sample(now, gap) {
        Visit::at(pool, now).nudge();
    }
}

/// The limits that admission goes by. A target's limit counts only tasks that could run.
#[inline]
pub(super) fn limits(pool: &Pool) -> Limits {
    let lane = &pool.lanes[0];
    let mut limits = lane.settings.limits();
    if lane.settings.target_delay().is_some() {
        let (permits, dead) = set_aside(pool);
        limits.capacity =
            limits.capacity.min(lane.gauges.get().limit.saturating_add(permits + dead));
    }
    limits
}

/// The places of unused permits, and of dead tasks.
#[inline]
fn set_aside(pool: &Pool) -> (usize, usize) {
    (pool.unused_permits(&pool.lanes[0]), pool.queue.tombstones(Tombstone::Lingering))
}

/// Follows the taking of a permit for the ring, which was judged by `limits`.
#[inline(always)]
fn queued_under(pool: &Pool, limits: Limits) {
    // A change of settings starts threads for the backlog that it finds, which may lack this task.
    if !pool.lanes[0].settings.has_threads_of(limits) {
        grow_for_backlog(pool);
    }
}

#[cold]
fn grow_for_backlog(pool: &Pool) {
    Visit::to(pool).started_by(Starter::Caller).nudge();
}

/// Words a refusal that was judged by `limits`.
#[inline]
pub(super) fn full(pool: &Pool, limits: Limits) -> Cause {
    let (settings, (permits, dead)) = (&pool.lanes[0].settings, set_aside(pool));
    let (Limits { max, capacity, .. }, target) = (settings.limits(), settings.target_delay());
    let limit =
        (target.is_some() && limits.capacity < capacity).then(|| pool.lanes[0].queue_limit());
    Cause::Full(
        Bounds::new((max, usize::MAX), capacity, target).at_limit(limit).set_aside(permits, dead),
    )
}

/// A permit now, or a refusal. It may wait for a thread to start, and so never says `Later`.
pub(super) fn acquire(executor: &Executor, is_forced: bool) -> Decision<'_> {
    let (pool, ask) = (&executor.pool, |limits| attempt(executor, limits));
    // While starts fail, another try would probably keep this caller waiting in vain.
    let early = pool.retry.starts_fail().then(|| ask(queue_only(limits(pool).capacity)));
    early.filter(Result::is_ok).unwrap_or_else(|| acquire_by(pool, is_forced, ask))
}

/// Has `ask` try for a permit by the pool's limits, and then by any others that the task is entitled to.
pub(super) fn acquire_by<'a>(
    pool: &Pool,
    is_forced: bool,
    ask: impl Fn(Limits) -> Decision<'a>,
) -> Decision<'a> {
    let limits = limits(pool);
    let (capacity, cause) = match ask(limits) {
        Err(NoPlace::Refused(cause @ (Cause::Full(_) | Cause::SpawnFailed(_)))) if is_forced => {
            // It passes the waiters, whose permits are taken but not in use.
            let held = pool.lanes[0].gauges.get();
            let in_line =
                pool.board.claims().saturating_sub(held.permits + held.active + held.queued);
            let (extra, is_full) = (pool.options.force_limit, matches!(cause, Cause::Full(_)));
            let cause = if is_full { Cause::limit(Counted::ForcedTasks, extra) } else { cause };
            (pool.limits().capacity + extra + in_line, cause)
        }
        // A thread that did not start is no loss if there is another, and room in the queue.
        Err(NoPlace::Refused(failed @ Cause::SpawnFailed(_))) => (limits.capacity, failed),
        decided => return decided,
    };
    match ask(queue_only(capacity)) {
        Err(NoPlace::Refused(Cause::Full(_))) => Err(cause.into()),
        decided => decided,
    }
}

/// Limits that allow no new thread. `queued_under` sees that they differ from the settings, and grows the
/// pool in the background.
fn queue_only(capacity: usize) -> Limits {
    Limits { core: 0, max: 0, capacity }
}

/// Asks `Admission` once.
pub(super) fn decide(executor: &Executor, limits: Limits, on_start: OnStart) -> Decision<'_> {
    let pool = &executor.pool;
    let has_waiters = || pool.board.notice().has_waiters;
    match pool.admission.admit(limits, pool.options.growth, on_start, has_waiters) {
        (_, Admit::Queue) => {
            queued_under(pool, limits);
            watch_queue(pool);
            Ok(Permit::new(executor, Place::Direct))
        }
        (_, Admit::Start) => match start_for_task(pool)? {
            Some(thread) => Ok(Permit::new(executor, Place::OnThread(thread))),
            None => Err(NoPlace::OtherPath),
        },
        (seen, Admit::Pending) => Err(NoPlace::Later(seen)),
        (_, Admit::Full) => Err(full(pool, limits).into()),
        (_, Admit::Managed) => Err(NoPlace::OtherPath),
        (_, Admit::ShutDown) => Err(Cause::ShutDown.into()),
    }
}

fn attempt(executor: &Executor, mut limits: Limits) -> Decision<'_> {
    let (pool, has_waiters) = (&executor.pool, || executor.pool.board.notice().has_waiters);
    loop {
        let first_tasks = pool.admission.first_tasks();
        match decide(executor, limits, OnStart::Reserve) {
            Err(NoPlace::Later(seen))
                if seen.threads() < limits.max && (seen.starting() == 0 || has_waiters()) =>
            {
                // Each new thread's place goes to a waiter. Keep starting threads until one is left
                // for this caller.
                prestart(pool, 1, limits.max).1.map_err(Cause::SpawnFailed)?;
            }
            Err(NoPlace::Later(seen)) => await_change(pool, seen, first_tasks)?,
            decided => return decided,
        }
        if limits.max > 0 {
            // The settings may have changed meanwhile.
            limits = self::limits(pool);
        }
    }
}

/// Waits until a thread that was starting or stopping in `seen` has done so, or has turned out to
/// bring a task of its own.
#[cold]
pub(super) fn await_change(pool: &Pool, seen: Snapshot, first_tasks: usize) -> Result<(), Cause> {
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
