//! From `Running` to `Terminated`, and waiting for that.

use std::time::Duration;

use super::finish::{PermitGoes, finish, remove_tombstone};
use super::hand_over::{hand_over, hand_over_if_waited_for};
use super::lane::Lane;
use super::notify::{notify, wait_for};
use super::permits::return_permit;
use super::role::{Role, act_as, caller_has_a_task, termination_waits_for_caller};
use super::watch::wake_monitor;
use super::{Pool, keys};
use crate::error::WaitError;
use crate::state::events::Event;
use crate::state::mailbox::Mailbox;
use crate::stats::{Fate, RunState};
use crate::sync::{self, Arc, Deadline};
use crate::task::{Job, Owner, Standing, Task, Tombstone};

/// How long `shutdown_now` waits for submitters that have a permit under an ordered key. Were their
/// tasks to miss the list, they would run ahead of those on it.
const STRAGGLERS: Duration = Duration::from_millis(100);

pub(crate) fn shutdown(pool: &Arc<Pool>) {
    pool.admission.advance(RunState::Shutdown);
    announce(pool);
}

/// A submitter may have its permit, and not yet have pushed. Unless it has a key, nobody waits for it: its task
/// misses the list, and a worker, which the permit keeps from leaving, runs it.
pub(crate) fn shutdown_now(pool: &Arc<Pool>) -> Vec<Task> {
    // The drain begins before the state changes, or a task that stops would free its worker for
    // the next one in the queue.
    let jobs: Vec<_> = pool.workers.draining(|| {
        pool.admission.advance(RunState::Stop);
        pool.lanes
            .iter()
            .flat_map(|lane| take_all(pool, lane).map(move |job| (lane, job)))
            .collect()
    });
    pool.threads.notify();
    notify(pool, Event::Stopped);
    let mut unrun = Vec::with_capacity(jobs.len());
    for (lane, taken) in jobs {
        match taken {
            Taken::Task(job, mailbox) => {
                lane.metrics.task_dequeued();
                if let Some(mailbox) = mailbox {
                    keys::task_is_gone(pool, lane, &mailbox);
                }
                let give_up = || Task::new(job, Arc::clone(pool) as Arc<dyn Owner>);
                unrun.push(finish(pool, lane, Fate::Returned, PermitGoes::Back, give_up));
            }
            Taken::Tombstone(tombstone) => remove_tombstone(pool, lane, tombstone),
            Taken::Token(mailbox) => {
                // A task that has come too late for the list may be counting on it.
                keys::push_token(lane, mailbox);
                pool.workers.wake_one();
            }
        }
    }
    announce(pool);
    unrun
}

enum Taken {
    Task(Job, Option<Arc<Mailbox>>),
    Tombstone(Tombstone),
    Token(Arc<Mailbox>),
}

/// Empties the run queue and then the mailboxes, and marks their tasks as returned.
fn take_all(pool: &Pool, lane: &Lane) -> impl Iterator<Item = Taken> + use<> {
    let mut taken = Vec::new();
    for job in lane.queue.take_all() {
        taken.push(match job.set_standing(Standing::Returned) {
            _ if job.is_token() => {
                Taken::Token(Mailbox::from_any(job.into_mailbox().expect("it is a token")))
            }
            Ok(()) => Taken::Task(job, None),
            Err(tombstone) => Taken::Tombstone(tombstone),
        });
    }
    let until = sync::deadline_after(STRAGGLERS);
    for mailbox in keys::mailboxes(lane) {
        if mailbox.concurrency == 1 && mailbox.is_being_entered() {
            // Those who wait for a permit are refused, and so stop entering.
            hand_over(pool, lane);
            pool.threads.wait_until(until, || mailbox.tasks() == 0 || !mailbox.is_being_entered());
        }
        let (jobs, effect) = mailbox.take_all();
        keys::apply(pool, lane, &mailbox, effect);
        let live = jobs.into_iter().filter(|job| job.set_standing(Standing::Returned).is_ok());
        taken.extend(live.map(|job| Taken::Task(job, Some(Arc::clone(&mailbox)))));
    }
    taken.into_iter()
}

fn announce(pool: &Arc<Pool>) {
    for lane in &pool.lanes {
        lane.task_is_taken_out();
        (0..lane.reserved.void()).for_each(|_| return_permit(pool, lane));
        hand_over(pool, lane);
        keys::mailboxes(lane).iter().for_each(|mailbox| keys::advance_line(pool, lane, mailbox));
        hand_over_if_waited_for(pool, lane);
    }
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
