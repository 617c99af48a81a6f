//! From `Running` to `Terminated`, and waiting for that.

use super::Pool;
use super::chores::permit_is_back;
use super::desk::{Visit, close, nudge};
use super::finish::{Resolving, release, remove_tombstone};
use super::notify::{notify, wait_for};
use super::parts::Dispatcher;
use super::role::{Role, act_as, caller_has_a_task, termination_waits_for_caller};
use super::watch::wake_monitor;
use crate::dispatch::Unrun;
use crate::error::WaitError;
use crate::state::events::Event;
use crate::stats::{Fate, RunState};
use crate::sync::{Arc, Deadline, handoff};
use crate::task::{Job, Owner, Standing, Task, Timing};

pub(crate) fn shutdown(pool: &Arc<Pool>) {
    close(pool, RunState::Shutdown);
    announce(pool);
}

/// A submitter may have its place, and not yet have made its job. Nobody waits for it. Unless it has an
/// ordered key, its task misses the list, and a worker, which the place keeps from leaving, runs it.
pub(crate) fn shutdown_now(pool: &Arc<Pool>) -> Vec<Task> {
    let resolving = Resolving::new(pool);
    // The drain begins before the state changes, or a task that stops would free its worker for
    // the next one in the queue.
    let (direct, held) = pool.workers.draining(|| {
        close(pool, RunState::Stop);
        let take_both = |dispatcher: &mut Dispatcher| {
            let mark = |job: Job| job.set_standing(Standing::Returned).map(|()| job);
            let direct: Vec<_> = pool.queue.take_all().into_iter().map(mark).collect();
            (direct, take_held(pool, dispatcher))
        };
        Visit::to(pool).run(take_both)
    });
    pool.threads.notify();
    notify(pool, Event::Stopped);
    let give_up = |job| Task::new(job, Arc::clone(pool) as Arc<dyn Owner>);
    let count = |lane: usize| pool.lanes[lane].metrics.task_removed(Fate::Returned);
    let mut unrun = Vec::with_capacity(direct.len() + held.len());
    for job in direct {
        match job {
            Ok(job) => {
                count(0);
                release(pool);
                unrun.push(give_up(job));
            }
            Err(tombstone) => remove_tombstone(pool, tombstone),
        }
    }
    for (lane, job) in held {
        lane.into_iter().for_each(count);
        unrun.push(give_up(job));
    }
    drop(resolving);
    announce(pool);
    unrun
}

/// The dispatcher's queued jobs, each with its lane. One that is on its way has a stand-in, and no lane,
/// since it has not been counted yet.
fn take_held(pool: &Pool, dispatcher: &mut Dispatcher) -> Vec<(Option<usize>, Job)> {
    let job_of = |(lane, unrun)| match unrun {
        Unrun::<Job>::Job(job) => {
            job.set_standing(Standing::Returned)
                .expect("a held task is claimed only under the lock");
            (Some(lane), job)
        }
        Unrun::Late(id) => {
            let (sender, receiver) = handoff::channel();
            pool.late.lock().insert(id, sender);
            (
                None,
                Job::plain::<Task>(
                    || receiver.receive().into_iter().for_each(Task::run),
                    Timing::NONE,
                ),
            )
        }
    };
    dispatcher.take_all().into_iter().map(job_of).collect()
}

fn announce(pool: &Arc<Pool>) {
    let voided = pool.reserved.void();
    if voided > 0 {
        pool.metrics().reserved_changed(-(voided as isize));
        pool.admission.release(voided);
    }
    permit_is_back(pool);
    nudge(pool);
    pool.workers.notify_all();
    pool.threads.notify();
    notify(pool, Event::Shutdown);
    try_terminate(pool);
}

/// Terminates the pool if it is shut down and its last thread has run its last hook. It must follow
/// anything that can make that so.
pub(super) fn try_terminate(pool: &Arc<Pool>) {
    let is_over = pool.admission.ctl().tidy().is_some() && pool.threads.is_empty();
    if !is_over || !pool.admission.begin_tidying() {
        return;
    }
    let hook = pool.hooks.on_terminated.lock().take();
    if let Some(hook) = hook {
        act_as(pool, Role::Tidying, || pool.guard(hook));
    }
    pool.admission.advance(RunState::Terminated);
    pool.threads.notify();
    if pool.monitor.is_running() {
        wake_monitor(pool);
    }
    notify(pool, Event::Terminated);
}

pub(crate) fn await_termination(pool: &Pool, until: Deadline) -> Result<(), WaitError> {
    wait_from_outside(pool, || {
        pool.threads.wait_until(until, || pool.state() == RunState::Terminated)
            && pool.threads.join_all(until)
    })
}

pub(crate) fn wait_idle(pool: &Arc<Pool>, until: Deadline) -> Result<(), WaitError> {
    if caller_has_a_task(pool) {
        return Err(WaitError::OwnThread);
    }
    wait_from_outside(pool, || wait_for(pool, Event::Idle, until))
}

fn wait_from_outside(pool: &Pool, wait: impl FnOnce() -> bool) -> Result<(), WaitError> {
    if termination_waits_for_caller(pool) {
        return Err(WaitError::OwnThread);
    }
    wait().then_some(()).ok_or(WaitError::TimedOut)
}
