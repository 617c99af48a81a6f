//! Submitting for a future, which must not block: it waits for no room, hook or factory's thread.

use super::direct::{NoPlace, acquire_by, acquire_quickly, decide};
use super::entry::{Ask, WaitsAs, enter_task};
use super::job::joinable_job_with;
use super::options::SubmitOptions;
use super::permit::{Accept, Permit, accepting};
use super::wait::{Spot, lacks_room};
use crate::config::Growth;
use crate::dispatch::{Kind, Patience};
use crate::error::Cause;
use crate::pool::Executor;
use crate::pool::desk::is_direct;
use crate::pool::spawn::{prestart, start_in_background};
use crate::state::admission::OnStart;
use crate::task::{Job, JoinHandle, Standing, Timing};

/// Queues `closure`, or has it wait for room as a task. Its handle tells if it is refused later.
#[inline]
pub(crate) fn submit_or_wait<T: Send + 'static>(
    executor: &Executor,
    closure: impl FnOnce() -> T + Send + 'static,
    options: SubmitOptions<'_>,
    patience: Patience,
) -> Result<JoinHandle<T>, Cause> {
    let options = options.with_handle();
    let erase = |closure, timing, it| joinable_job_with(executor, options, closure, timing, it);
    let ask = Ask { kind: Kind::Task, patience, waits_as: WaitsAs::Job };
    submit(executor, closure, options, ask, erase)
        .map(|(_, handle)| handle)
        .map_err(|(cause, _)| cause)
}

/// Queues the job that `erase` makes, or puts it in line and returns its spot, which must be polled.
#[inline]
pub(crate) fn submit_or_line_up<F, R>(
    executor: &Executor,
    closure: F,
    options: SubmitOptions<'_>,
    erase: impl FnMut(F, Timing, Standing) -> (Job, R),
) -> Result<(Option<Spot>, R), (Cause, F)> {
    submit(executor, closure, options, Ask::in_line(Kind::Task, WaitsAs::Future), erase)
}

#[inline]
fn submit<F, R>(
    executor: &Executor,
    closure: F,
    options: SubmitOptions<'_>,
    ask: Ask,
    mut erase: impl FnMut(F, Timing, Standing) -> (Job, R),
) -> Result<(Option<Spot>, R), (Cause, F)> {
    match options.key.is_none().then(|| acquire_quickly(executor, 0)).flatten() {
        Some(permit) => Ok((None, permit.send(options, |timing, it| erase(closure, timing, it)))),
        None => accepting(closure, erase, |accept| submit_slowly(executor, options, ask, accept)),
    }
}

#[inline(never)]
fn submit_slowly(
    executor: &Executor,
    options: SubmitOptions<'_>,
    ask: Ask,
    accept: Accept<'_>,
) -> Result<Option<Spot>, Cause> {
    let pool = &executor.pool;
    let starts_at_once = !pool.hooks.delays_starts() && !pool.retry.starts_fail();
    if options.key.is_none() && is_direct(pool) {
        if let Some(permit) = acquire_now(executor, options, ask.patience, starts_at_once)? {
            permit.accept(options, accept);
            return Ok(None);
        }
    } else if starts_at_once && pool.admission.ctl().threads() == 0 {
        prestart(pool, 1, 1).1.map_err(Cause::SpawnFailed)?;
    }
    let entered = enter_task(executor, &options, ask, accept).map_err(NoPlace::into_cause)?;
    let is_polled = ask.waits_as == WaitsAs::Future && entered.standing == Standing::Waiting;
    Ok(is_polled.then(|| Spot::new(executor, entered.id)))
}

/// A direct permit, or `None` if the task is to ask the dispatcher, and wait for room or a thread.
fn acquire_now<'a>(
    executor: &'a Executor,
    options: SubmitOptions<'_>,
    patience: Patience,
    starts_at_once: bool,
) -> Result<Option<Permit<'a>>, Cause> {
    let pool = &executor.pool;
    let on_start = if starts_at_once { OnStart::Reserve } else { OnStart::Decline };
    match acquire_by(pool, options.forced, |limits| decide(executor, limits, on_start)) {
        Ok(permit) => Ok(Some(permit)),
        Err(NoPlace::Refused(cause)) => {
            let may_wait = lacks_room(pool, &cause) || matches!(cause, Cause::Limit(..));
            if may_wait && patience != Patience::ForAStart { Ok(None) } else { Err(cause) }
        }
        Err(NoPlace::Later(seen)) => {
            // As for any other task, a pool below core starts a thread even if one is idle.
            let is_java_order = pool.options.growth == Growth::QueueFirst;
            if is_java_order && seen.started() > 0 && !pool.retry.starts_fail() {
                start_in_background(pool, pool.limits().core);
            }
            Ok(None)
        }
        Err(NoPlace::OtherPath) => Ok(None),
    }
}
