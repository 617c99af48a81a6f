//! The right to put one task in the pool.

use super::options::SubmitOptions;
use crate::dispatch::Id;
use crate::pool::chores::{Starter, permit_is_back};
use crate::pool::desk::{Visit, is_direct, place_is_free};
use crate::pool::finish::release;
use crate::pool::parts::{KeyRef, flow_of};
use crate::pool::spawn::NewThread;
use crate::pool::watch::{watch, watch_queue};
use crate::pool::{Executor, Pool};
use crate::state::monitor::Watched;
use crate::task::{Job, Standing, TaskRef, Timing};
use crate::util::time::Tick;

/// Erases the closure that is being offered. Calling it accepts the task, or has it wait for room.
pub(super) type Accept<'a> = &'a mut dyn FnMut(Timing, Standing) -> Job;

/// Lends `closure` to `submit`, which is not generic. Returns the receipt that `erase` has made of it, or
/// else the closure.
#[inline]
pub(super) fn accepting<F, R, T, E>(
    closure: F,
    mut erase: impl FnMut(F, Timing, Standing) -> (Job, R),
    submit: impl FnOnce(Accept<'_>) -> Result<T, E>,
) -> Result<(T, R), (E, F)> {
    let (mut closure, mut receipt) = (Some(closure), None);
    let verdict = submit(&mut |timing, standing| {
        let (job, its_receipt) =
            erase(closure.take().expect("a task is accepted once"), timing, standing);
        receipt = Some(its_receipt);
        job
    });
    match verdict {
        Ok(value) => Ok((value, receipt.expect("an accepted task has been erased"))),
        Err(error) => Err((error, closure.expect("a refused task has not been erased"))),
    }
}

/// One place in the pool, or a spot in line for one. Dropping it unused gives that back.
#[must_use]
pub(crate) struct Permit<'a> {
    executor: &'a Executor,
    place: Place,
}

pub(super) enum Place {
    /// A permit of `ctl`, whose taking has counted a task as accepted.
    Direct,
    /// A permit of `ctl` that counts as no task until it is used.
    Provisional,
    /// An entry of the dispatcher, which may be only a spot in line.
    Entry(Id),
    /// A direct place, with the thread that was started for the task, which then skips the ring.
    OnThread(NewThread),
}

impl<'a> Permit<'a> {
    #[inline]
    pub(super) fn new(executor: &'a Executor, place: Place) -> Self {
        Self { executor, place }
    }

    #[inline]
    pub(super) fn into_place(mut self) -> Place {
        let place = std::mem::replace(&mut self.place, Place::Direct);
        std::mem::forget(self);
        place
    }

    /// Has `acquire` get a direct permit that may be dropped unused.
    pub(super) fn provisional<E>(
        executor: &'a Executor,
        acquire: impl FnOnce() -> Result<Self, E>,
    ) -> Result<Self, E> {
        let permit = executor.pool.metrics().provisionally(1, acquire)?;
        if let Place::OnThread(thread) = permit.into_place() {
            thread.work(None);
        }
        Ok(Self::new(executor, Place::Provisional))
    }

    /// Accepts the job that `make` returns, or has it wait for room.
    #[inline(always)]
    pub(crate) fn send<R>(
        self,
        options: SubmitOptions<'_>,
        make: impl FnOnce(Timing, Standing) -> (Job, R),
    ) -> R {
        let (executor, pool, place) = (self.executor, &*self.executor.pool, self.into_place());
        let timing = options.timing(executor, !matches!(place, Place::OnThread(_)));
        let (mut receipt, mut watched) = (None, None);
        let make = |standing| {
            let (job, its_receipt) = make(timing, standing);
            (receipt, watched) = (Some(its_receipt), to_watch(&job));
            job
        };
        match place {
            Place::Direct | Place::Provisional => {
                if matches!(place, Place::Provisional) {
                    pool.metrics().count_accepted();
                }
                pool.metrics().task_queued();
                pool.push_with(timing, || make(Standing::Placed));
                pool.workers.wake_one();
            }
            Place::OnThread(thread) => {
                pool.metrics().task_queued();
                thread.work(Some(make(Standing::Placed)));
            }
            Place::Entry(id) => send_to_entry(executor, id, make(Standing::Held)),
        }
        if let Some(watched) = watched {
            watch(pool, watched);
        }
        receipt.expect("the job has been made")
    }

    pub(super) fn accept(self, options: SubmitOptions<'_>, accept: Accept<'_>) {
        self.send(options, |timing, standing| (accept(timing, standing), ()));
    }

    /// Accepts a task that was made earlier, unless it has been cancelled since.
    pub(crate) fn send_existing(self, task: TaskRef) {
        if matches!(self.place, Place::Entry(..)) || task.set_standing(Standing::Placed).is_ok() {
            self.send(SubmitOptions::NO_SHED, |timing, _| (Job::of(task, timing), ()));
        }
    }

    /// Keeps a provisional permit, or an entry for a permit, for later. `None` after shutdown.
    pub(super) fn set_aside(self) -> Option<Reservation> {
        let (executor, pool) = (self.executor, &self.executor.pool);
        let entry = match self.into_place() {
            Place::Entry(id) => Some(id),
            _ if pool.reserved.add() => {
                pool.metrics().reserved_changed(1);
                permit_is_back(pool);
                place_is_free(pool);
                None
            }
            _ => {
                release(pool);
                return None;
            }
        };
        Some(Reservation { executor: Some(executor.clone()), entry })
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        match self.place {
            Place::Entry(id) => _ = Visit::to(&self.executor.pool).run(|it| it.withdraw(id)),
            Place::Provisional => release(&self.executor.pool),
            _ => unreachable!("`stats` has counted this permit as an accepted task"),
        }
    }
}

/// What the monitor must watch so that the job expires on time, even if no worker reaches it.
#[inline(always)]
pub(super) fn to_watch(job: &Job) -> Option<Watched> {
    let task = job.task().filter(|task| task.deadline() != Tick::NEVER)?;
    Some(Watched::Task(task.clone(), job.timing.expires))
}

#[inline(never)]
fn send_to_entry(executor: &Executor, id: Id, job: Job) {
    let visit = Visit::to(&executor.pool).started_by(Starter::Caller);
    let metrics = &executor.target().metrics;
    let is_queued = visit.run_routine(|dispatcher| {
        let standing = if dispatcher.has_place(id) { Standing::Held } else { Standing::Waiting };
        // A timer, or a scope's task, may have just been cancelled.
        if job.task().is_some_and(|task| !attach(task, id, standing)) {
            dispatcher.withdraw(id);
            return false;
        }
        let is_queued = dispatcher.fill(id, job);
        if is_queued {
            metrics.count_accepted();
        }
        is_queued
    });
    if is_queued {
        metrics.task_queued();
    }
}

/// Tells a task's handle where to find it. False if the handle has claimed it.
#[inline]
fn attach(task: &TaskRef, id: Id, standing: Standing) -> bool {
    task.entry.set(id.to_bits());
    task.standing() == Some(standing) || task.set_standing(standing).is_ok()
}

/// A place that is kept for later. Dropping it frees the place, and shutdown voids it.
pub(crate) struct Reservation {
    /// `None` once it has been used.
    executor: Option<Executor>,
    /// `None` for a direct one, which `Reserved` counts.
    entry: Option<Id>,
}

impl Reservation {
    pub(crate) fn executor(&self) -> &Executor {
        self.executor.as_ref().expect("it has not been used")
    }

    /// Has `send` use the place, or gives it `None` after shutdown.
    pub(crate) fn redeem<R>(mut self, send: impl FnOnce(&Executor, Option<Permit<'_>>) -> R) -> R {
        let executor = &self.executor.take().expect("it has not been used");
        let place = match self.entry {
            None => take_reserved(&executor.pool).then(|| reuse_direct_place(executor, None)),
            Some(id) => {
                let is_valid = Visit::to(&executor.pool).run(|dispatcher| dispatcher.redeem(id));
                is_valid.then_some(Place::Entry(id))
            }
        };
        let result = send(executor, place.map(|place| Permit::new(executor, place)));
        if self.entry.is_none() {
            watch_queue(&executor.pool);
            // The task may need a turn or a thread that its unused permit did not.
            place_is_free(&executor.pool);
        }
        result
    }
}

/// Has a direct place that has been kept, or taken from a task, serve a new task. In a managed pool the ring
/// would put that ahead of older ones, so the dispatcher takes the place over.
#[inline]
pub(super) fn reuse_direct_place(executor: &Executor, key: Option<&KeyRef>) -> Place {
    if key.is_none() && is_direct(&executor.pool) {
        return Place::Provisional;
    }
    Place::Entry(Visit::to(&executor.pool).managing(key.is_some()).run(|dispatcher| {
        let flow = flow_of(dispatcher, executor.target().id, key);
        dispatcher.take_over_direct_place(flow)
    }))
}

fn take_reserved(pool: &Pool) -> bool {
    let is_valid = pool.reserved.take();
    if is_valid {
        pool.metrics().reserved_changed(-1);
    }
    is_valid
}

impl Drop for Reservation {
    fn drop(&mut self) {
        match (&self.executor, self.entry) {
            (Some(executor), Some(id)) => _ = Visit::to(&executor.pool).run(|it| it.withdraw(id)),
            (Some(executor), None) if take_reserved(&executor.pool) => release(&executor.pool),
            _ => {}
        }
    }
}
