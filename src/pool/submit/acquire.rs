//! Getting a permit without waiting for room: in the queue, or on a new thread.

use std::io;

use super::permit::Permit;
use crate::config::Limits;
use crate::error::Cause;
use crate::pool::Pool;
use crate::pool::role::{Role, caller_is};
use crate::pool::spawn::start_worker;
use crate::state::ctl::{Admit, Snapshot};
use crate::state::waiters::Event;
use crate::sync::Arc;

/// The room that a caller must leave for others.
#[derive(Clone, Copy)]
pub(super) enum Margin {
    Permits(usize),
    /// The permits that are kept for waiting threads.
    Kept,
}

/// The fast path: a place in the queue, if there is one beyond those that others wait for.
#[inline]
pub(super) fn acquire_quickly(pool: &Pool) -> Option<Permit<'_>> {
    let (limits, waiting) = (pool.limits(), pool.waiters.of(Event::Room).len());
    pool.admission.try_admit(limits, pool.options.growth, waiting).then(|| Permit::new(pool, None))
}

/// A permit now, or a refusal.
pub(crate) fn try_acquire(pool: &Arc<Pool>) -> Result<Permit<'_>, Cause> {
    acquire(pool, pool.limits(), Margin::Kept)
}

pub(super) fn acquire(
    pool: &Arc<Pool>,
    limits: Limits,
    margin: Margin,
) -> Result<Permit<'_>, Cause> {
    match attempt(pool, limits, margin) {
        // A thread that did not start is no loss if there is another, and room in the queue.
        Err(failed @ Cause::SpawnFailed(_)) => {
            match acquire_in_queue(pool, limits.capacity, margin) {
                Err(Cause::Full { .. }) => Err(failed),
                other => {
                    pool.guard(|| drop(failed));
                    other
                }
            }
        }
        other => other,
    }
}

/// Starts no thread, and acts as if the queue had this `capacity`.
pub(super) fn acquire_in_queue(
    pool: &Arc<Pool>,
    capacity: usize,
    margin: Margin,
) -> Result<Permit<'_>, Cause> {
    attempt(pool, Limits { core: 0, max: 0, capacity }, margin)
}

/// Whether `cause` only means that the threads there are have enough to do. A pool that cannot grow
/// is as full as one that may not.
pub(super) fn lacks_room(pool: &Pool, cause: &Cause) -> bool {
    match cause {
        Cause::Full { .. } => true,
        Cause::SpawnFailed(_) => pool.admission.ctl().started() > 0,
        _ => false,
    }
}

fn attempt(pool: &Arc<Pool>, limits: Limits, margin: Margin) -> Result<Permit<'_>, Cause> {
    let margin = || match margin {
        Margin::Permits(permits) => permits,
        Margin::Kept => pool.waiters.kept_permits(),
    };
    loop {
        match pool.admission.admit(limits, pool.options.growth, margin) {
            (_, Admit::Queue) => return Ok(Permit::new(pool, None)),
            (_, Admit::Start) => {
                let thread = start_worker(pool, true).map_err(Cause::SpawnFailed)?;
                return Ok(Permit::new(pool, Some(thread.ok_or(Cause::ShutDown)?)));
            }
            (seen, Admit::Pending) => await_start(pool, seen)?,
            (_, Admit::Full) => {
                return Err(Cause::Full { threads: limits.max, capacity: limits.capacity });
            }
            (_, Admit::ShutDown) => return Err(Cause::ShutDown),
        }
    }
}

/// Waits until a thread that was starting in `seen` has started or failed.
#[cold]
fn await_start(pool: &Pool, seen: Snapshot) -> Result<(), Cause> {
    if caller_is(pool, Role::Starting) {
        let error =
            io::Error::other("the task was submitted from the start of a thread that it needs");
        return Err(Cause::SpawnFailed(error));
    }
    let no_prestart = || seen.started() > 0 && !pool.admission.is_prestarting();
    pool.threads.wait_until(None, || pool.admission.ctl() != seen || no_prestart());
    Ok(())
}
