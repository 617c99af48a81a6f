//! From `Running` to `Terminated`, and waiting for that.

use super::Pool;
use super::finish::{PermitGoes, finish, remove_tombstone};
use super::hand_over::hand_over;
use super::notify::{notify, wait_for};
use super::role::{Role, act_as, caller_has_a_task, termination_waits_for_caller};
use super::watch::wake_monitor;
use crate::error::WaitError;
use crate::state::events::Event;
use crate::stats::{Fate, RunState};
use crate::sync::{Arc, Deadline};
use crate::task::{Owner, Standing, Task};

pub(crate) fn shutdown(pool: &Arc<Pool>) {
    pool.admission.advance(RunState::Shutdown);
    announce(pool);
}

/// A submitter may have its permit, and not yet have pushed. Nobody waits for it: its task misses
/// the list, and a worker, which the permit keeps from leaving, runs it.
pub(crate) fn shutdown_now(pool: &Arc<Pool>) -> Vec<Task> {
    // The drain begins before the state changes, or a task that stops would free its worker for
    // the next one in the queue.
    let lane = &pool.lane;
    let jobs: Vec<_> = pool.workers.draining(|| {
        pool.admission.advance(RunState::Stop);
        let jobs = lane.queue.take_all().into_iter();
        jobs.map(|job| job.set_standing(Standing::Returned).map(|()| job)).collect()
    });
    pool.threads.notify();
    notify(pool, Event::Stopped);
    let mut unrun = Vec::with_capacity(jobs.len());
    for job in jobs {
        match job {
            Ok(job) => {
                lane.metrics.task_dequeued();
                let give_up = || Task::new(job, Arc::clone(pool) as Arc<dyn Owner>);
                unrun.push(finish(pool, lane, Fate::Returned, PermitGoes::Back, give_up));
            }
            Err(tombstone) => remove_tombstone(pool, lane, tombstone),
        }
    }
    announce(pool);
    unrun
}

fn announce(pool: &Arc<Pool>) {
    pool.workers.notify_all();
    hand_over(pool, &pool.lane);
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
