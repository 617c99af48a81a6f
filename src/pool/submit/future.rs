//! Submitting for a future, which must not block: it waits for no room, hook or factory's thread.

use super::acquire::{Decision, acquire_quickly, acquire_quickly_within, decide, lacks_room};
use super::job::{joinable_job_with, joinable_task};
use super::keyed::{enter_key, send_to_line};
use super::permit::{Permit, SubmitOptions};
use super::wait::Turn;
use crate::config::{Growth, Limits};
use crate::error::Cause;
use crate::pool::Executor;
use crate::pool::spawn::start_in_background;
use crate::state::admission::OnStart;
use crate::state::waiters::Patience;
use crate::task::{JoinHandle, Standing};

/// Queues `closure`, or has it wait for room as a task. Its handle tells if it is refused later.
#[inline]
pub(crate) fn submit_or_wait<T: Send + 'static>(
    executor: &Executor,
    closure: impl FnOnce() -> T + Send + 'static,
    options: SubmitOptions<'_>,
    patience: Patience,
) -> Result<JoinHandle<T>, Cause> {
    let options = options.with_handle();
    match options.key.is_none().then(|| acquire_quickly(executor, 0)).flatten() {
        Some(permit) => Ok(permit.send(options, |timing| {
            joinable_job_with(executor, options, closure, timing, Standing::Placed)
        })),
        None => submit_slowly(executor, closure, options, patience),
    }
}

#[inline(never)]
fn submit_slowly<T: Send + 'static>(
    executor: &Executor,
    closure: impl FnOnce() -> T + Send + 'static,
    options: SubmitOptions<'_>,
    patience: Patience,
) -> Result<JoinHandle<T>, Cause> {
    let (acquired, _pass) = match options.key.map(|key| enter_key(executor, key)) {
        None => (acquire_now(executor, executor.target().limits(), patience), None),
        // A forced task passes the key's line, as it does the lane's.
        Some(Ok(None)) if options.forced && executor.pool.admission.ctl().started() > 0 => {
            (Err(Cause::KeyFull(0)), None)
        }
        Some(Ok(None)) => (Ok(None), None),
        Some(Ok(Some((pass, limits)))) => match acquire_quickly_within(executor, limits) {
            Some(permit) => (Ok(Some(permit)), Some(pass)),
            None => (acquire_now(executor, limits, patience), Some(pass)),
        },
        Some(Err(cause)) => (Err(cause), None),
    };
    Ok(match (or_force(executor, acquired, options, patience)?, options.key) {
        (Some(permit), _) => permit.send(options, |timing| {
            joinable_job_with(executor, options, closure, timing, Standing::Placed)
        }),
        (None, None) => Turn::take(executor, patience)?.send(options, |timing| {
            joinable_task(executor, options, closure, timing, Standing::Waiting)
        }),
        (None, Some(key)) => send_to_line(executor, key, options, patience, |timing| {
            joinable_task(executor, options, closure, timing, Standing::WaitingForKey)
        }),
    })
}

/// A permit, or `None` if there will be one once a thread has started.
fn acquire_now(
    executor: &Executor,
    limits: Limits,
    patience: Patience,
) -> Result<Option<Permit<'_>>, Cause> {
    let (pool, lane) = (&executor.pool, executor.target());
    let starts_at_once = !pool.hooks.delays_starts() && !pool.retry.starts_fail();
    match decide(executor, limits, if starts_at_once { OnStart::Reserve } else { OnStart::Decline })
    {
        // A thread that did not start is no loss if there is another, and room in the queue.
        Decision::Now(Err(failed @ Cause::SpawnFailed(_))) if lacks_room(pool, &failed) => {
            match in_queue(executor, limits.capacity) {
                None if patience == Patience::ForAStart => Err(failed),
                permit => Ok(permit),
            }
        }
        Decision::Now(decided) => decided.map(Some),
        Decision::Later(seen) => {
            // As for any other task, a pool below core starts a thread even if one is idle.
            let is_direct =
                pool.options.growth == Growth::QueueFirst && !lane.settings.is_indirect();
            if is_direct && seen.started() > 0 && !pool.retry.starts_fail() {
                start_in_background(pool, |_| limits.core);
            }
            Ok(None)
        }
    }
}

/// Applies forcing and patience to a verdict. `None` means that the task is to wait.
fn or_force<'a>(
    executor: &'a Executor,
    acquired: Result<Option<Permit<'a>>, Cause>,
    options: SubmitOptions<'_>,
    patience: Patience,
) -> Result<Option<Permit<'a>>, Cause> {
    let Err(full @ (Cause::Full { .. } | Cause::KeyFull(_))) = acquired else { return acquired };
    let (lane, extra) = (executor.target(), executor.pool.options.force_limit);
    let forced =
        || in_queue(executor, lane.settings.limits().capacity + extra + lane.waiters.len());
    match options.forced.then(forced) {
        Some(Some(permit)) => Ok(Some(permit)),
        _ if patience != Patience::ForAStart => Ok(None),
        Some(None) => Err(Cause::Limit("forced tasks", extra)),
        None => Err(full),
    }
}

fn in_queue(executor: &Executor, capacity: usize) -> Option<Permit<'_>> {
    match decide(executor, Limits { core: 0, max: 0, capacity }, OnStart::Decline) {
        Decision::Now(decided) => decided.ok(),
        Decision::Later(_) => None,
    }
}
