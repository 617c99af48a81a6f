//! Asking the dispatcher for a place, and choosing between it and the direct path.

use super::direct::{self, NoPlace, await_change};
use super::options::SubmitOptions;
use super::permit::{Accept, Permit, Place, Reservation, to_watch};
use crate::dispatch::{Declined, Id, Kind, Patience, Request, Target, Wait};
use crate::error::Cause;
use crate::pool::chores::Starter;
use crate::pool::desk::{Visit, is_direct};
use crate::pool::parts::{Dispatcher, flow_of};
use crate::pool::role::caller;
use crate::pool::spawn::{prestart, start_in_background};
use crate::pool::watch::watch;
use crate::pool::{Executor, Pool};
use crate::sync::Arc;
use crate::task::{Job, Standing};
use crate::util::time::Tick;

/// How a caller asks.
#[derive(Clone, Copy)]
pub(super) struct Ask {
    pub(super) kind: Kind,
    pub(super) patience: Patience,
    pub(super) waits_as: WaitsAs,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WaitsAs {
    /// Nobody polls: the job is queued in its turn, or tells of its refusal.
    Job,
    Future,
    /// A blocked thread, which may be part of a deadlock.
    Thread,
}

impl Ask {
    pub(super) const fn at_once(kind: Kind) -> Self {
        Self { kind, patience: Patience::None, waits_as: WaitsAs::Job }
    }

    pub(super) const fn in_line(kind: Kind, waits_as: WaitsAs) -> Self {
        Self { kind, patience: Patience::WhileThreadsExist, waits_as }
    }
}

/// An entry, and whether it has a place.
pub(super) struct Entered {
    pub(super) id: Id,
    pub(super) standing: Standing,
}

/// Offers the dispatcher an entry, and has `then` see to it under the same lock.
#[inline]
pub(super) fn enter<R>(
    executor: &Executor,
    options: SubmitOptions<'_>,
    ask: Ask,
    then: impl FnOnce(&mut Dispatcher, Id) -> R,
) -> Result<R, NoPlace> {
    enter_by(Starter::Caller, executor, &options, ask, |_, _| None, |it, new| then(it, new.id))
}

#[inline]
fn enter_by<R>(
    starter: Starter,
    executor: &Executor,
    options: &SubmitOptions<'_>,
    ask: Ask,
    make_job: impl FnOnce(Id, Standing) -> Option<Job>,
    then: impl FnOnce(&mut Dispatcher, Entered) -> R,
) -> Result<R, NoPlace> {
    let (pool, lane) = (&executor.pool, executor.target());
    let (has_target, is_thread) =
        (lane.settings.target_delay().is_some(), ask.waits_as == WaitsAs::Thread);
    let caller = if has_target || is_thread { caller(pool) } else { Default::default() };
    let Ask { kind, patience, waits_as } = ask;
    let (is_forced, is_polled) = (options.forced, waits_as != WaitsAs::Job);
    let mut standing = Standing::Held;
    let is_new_key = options.key.is_some_and(|key| key.flow() == Id::default());
    let now =
        if has_target || is_new_key || kind == Kind::Service { Tick::now() } else { Tick::START };
    let visit = Visit::at(pool, now).for_a_place().started_by(starter);
    let entered = visit.managing(options.key.is_some()).run_routine(|dispatcher| {
        if patience == Patience::None && !dispatcher.is_managed() {
            return Err(NoPlace::OtherPath);
        }
        let flow = flow_of(dispatcher, lane.id, options.key);
        let request = Request { flow, kind, patience, is_forced, is_polled, caller };
        let offered = dispatcher.offer(request, |id, has_place| {
            standing = if has_place { Standing::Held } else { Standing::Waiting };
            make_job(id, standing)
        });
        let id = offered.map_err(|declined| match declined {
            Declined::Refused(cause) => NoPlace::Refused(cause),
            Declined::NoThread => NoPlace::Later(pool.admission.ctl()),
        })?;
        if standing == Standing::Waiting && is_thread && caller.is_inside() {
            let target = Target::Room(id);
            dispatcher.block(Wait { sleeper: None, caller, target, is_timed: false });
        }
        Ok(then(dispatcher, Entered { id, standing }))
    });
    if standing == Standing::Waiting && starter != Starter::Nobody && kind != Kind::Service {
        try_a_start(pool, patience);
    }
    entered
}

/// While starts fail, a waiter whom the next failure would refuse makes that try at once.
fn try_a_start(pool: &Arc<Pool>, patience: Patience) {
    if !pool.retry.starts_fail() {
        return;
    }
    let threads = pool.admission.ctl().threads();
    if patience == Patience::ForAStart || (patience == Patience::WhileThreadsExist && threads == 0)
    {
        start_in_background(pool, threads + 1);
    }
}

/// Like [`enter`], for a task whose job is to go with it. That takes one visit, unless erasing the closure
/// runs user code.
pub(super) fn enter_task(
    executor: &Executor,
    options: &SubmitOptions<'_>,
    ask: Ask,
    accept: Accept<'_>,
) -> Result<Entered, NoPlace> {
    if executor.pool.hooks.propagation.runs_user_code() {
        // In a direct pool a waiter's new thread runs its task, and so must not start before the job is there.
        let is_direct = options.key.is_none() && executor.pool.admission.ctl().is_direct();
        let starter = if is_direct { Starter::Nobody } else { Starter::Caller };
        let entered = enter_by(starter, executor, options, ask, |_, _| None, |_, entered| entered)?;
        let permit = Permit::new(executor, Place::Entry(entered.id));
        permit.send(*options, |timing, _| (accept(timing, entered.standing), ()));
        if is_direct && entered.standing == Standing::Waiting {
            try_a_start(&executor.pool, ask.patience);
        }
        return Ok(entered);
    }
    let (timing, metrics) = (options.timing(executor, true), &executor.target().metrics);
    let mut watched = None;
    let make_job = |id: Id, standing| {
        let job = accept(timing, standing);
        job.set_entry(id.to_bits());
        watched = to_watch(&job);
        if standing == Standing::Held {
            metrics.count_accepted();
        }
        Some(job)
    };
    let entered =
        enter_by(Starter::Caller, executor, options, ask, make_job, |_, entered| entered)?;
    if entered.standing == Standing::Held {
        metrics.task_queued();
    }
    if let Some(watched) = watched {
        watch(&executor.pool, watched);
    }
    Ok(entered)
}

/// Gets a place with no wait for room, though it may wait for a thread to start. `attempt` is told whether to
/// take the direct path.
#[inline]
fn by_either_path<R>(
    executor: &Executor,
    has_key: bool,
    mut attempt: impl FnMut(bool) -> Result<R, NoPlace>,
) -> Result<R, Cause> {
    let pool = &executor.pool;
    loop {
        match attempt(!has_key && is_direct(pool)) {
            Ok(result) => return Ok(result),
            Err(NoPlace::Refused(cause)) => return Err(cause),
            Err(NoPlace::OtherPath) => {}
            Err(NoPlace::Later(_)) => await_first_thread(pool)?,
        }
    }
}

#[cold]
fn await_first_thread(pool: &Arc<Pool>) -> Result<(), Cause> {
    let (first_tasks, seen) = (pool.admission.first_tasks(), pool.admission.ctl());
    match (seen.started(), seen.starting()) {
        (0, 0) => prestart(pool, 1, 1).1.map_err(Cause::SpawnFailed),
        (0, _) => await_change(pool, seen, first_tasks),
        _ => Ok(()),
    }
}

/// Accepts a task now, or says why not.
pub(super) fn try_submit(
    executor: &Executor,
    options: &SubmitOptions<'_>,
    accept: Accept<'_>,
) -> Result<(), Cause> {
    by_either_path(executor, options.key.is_some(), |is_direct| {
        if !is_direct {
            return enter_task(executor, options, Ask::at_once(Kind::Task), accept).map(drop);
        }
        direct::acquire(executor, options.forced).map(|permit| permit.accept(*options, accept))
    })
}

/// A place for a task now, or a refusal. It may be dropped unused.
pub(crate) fn try_acquire(executor: &Executor) -> Result<Permit<'_>, Cause> {
    try_place(executor, SubmitOptions::DEFAULT, Kind::Task)
}

/// A place to keep for later, or a refusal.
pub(crate) fn try_reserve(executor: &Executor) -> Result<Reservation, Cause> {
    try_place(executor, SubmitOptions::DEFAULT, Kind::Permit)?.set_aside().ok_or(Cause::ShutDown)
}

pub(super) fn try_place<'a>(
    executor: &'a Executor,
    options: SubmitOptions<'_>,
    kind: Kind,
) -> Result<Permit<'a>, Cause> {
    let directly = || {
        direct::acquire_quickly(executor, 0).map_or_else(|| direct::acquire(executor, false), Ok)
    };
    by_either_path(executor, options.key.is_some(), |is_direct| {
        if is_direct {
            return Permit::provisional(executor, directly);
        }
        enter(executor, options, Ask::at_once(kind), |_, id| {
            Permit::new(executor, Place::Entry(id))
        })
    })
}

/// A direct permit that may be dropped unused, if there is one without a new thread.
pub(super) fn provisional_now(executor: &Executor) -> Option<Permit<'_>> {
    let acquire = || {
        direct::acquire_quickly(executor, 0).or_else(|| {
            executor.pool.admission.refresh();
            direct::acquire_quickly(executor, 0)
        })
    };
    is_direct(&executor.pool).then(|| Permit::provisional(executor, || acquire().ok_or(())).ok())?
}

/// A place for a timer that is due, or a spot in line.
pub(crate) fn line_up_timer(executor: &Executor) -> Result<Permit<'_>, Cause> {
    if let Some(permit) = provisional_now(executor) {
        return Ok(permit);
    }
    let ask = Ask { kind: Kind::Task, patience: Patience::Endless, waits_as: WaitsAs::Job };
    enter(executor, SubmitOptions::NO_SHED, ask, |_, id| Permit::new(executor, Place::Entry(id)))
        .map_err(NoPlace::into_cause)
}

impl NoPlace {
    /// For a caller that was willing to wait, and so can only have been refused.
    pub(super) fn into_cause(self) -> Cause {
        match self {
            Self::Refused(cause) => cause,
            Self::OtherPath | Self::Later(_) => unreachable!("a patient caller joins the line"),
        }
    }
}
