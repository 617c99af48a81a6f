//! Giving room to the waiters, in order.
//!
//! Whoever frees a place, joins the wait queue or leaves it calls [`hand_over`]. A waiting task is
//! queued there and then, so nothing depends on a future being polled. A waiting caller is woken,
//! and finds the permit already its own.

use std::cell::Cell;
use std::ptr;

use super::lane::Lane;
use super::notify::notify_if_deadlocked;
use super::permits::{return_permit, set_aside, wake_worker};
use super::{Pool, keys};
use crate::error::Cause;
use crate::state::mailbox::{KeyRef, Mailbox};
use crate::state::waiters::{Caller, Grant, Patience, Waiter};
use crate::sync::{self, Arc};
use crate::task::{Claimed, Job, NoValue, Origin, Standing, TaskRef, Timing, Tombstone};

sync::thread_local! {
    /// The lane for which this thread is in `serve`, and may be running a waker or a destructor.
    static SERVING: Cell<*const Lane> = const { Cell::new(ptr::null()) };
}

/// Grants permits while there is room. After shutdown, it refuses every waiter.
#[inline(never)]
pub(super) fn hand_over(pool: &Pool, lane: &Lane) {
    serve(pool, lane, |task, timing| enqueue(pool, lane, task, timing));
}

/// The same, straight after a `SeqCst` write has freed a place.
#[inline]
pub(super) fn hand_over_if_waited_for(pool: &Pool, lane: &Lane) {
    // A waker that drops its future frees a place. The call that ran the waker goes on serving; to
    // do so here would take stack for every waiter.
    let is_waited_for = lane.waiters.len() > 0 || !lane.full_keys.is_empty();
    if is_waited_for && !ptr::eq(SERVING.with(Cell::get), lane) {
        hand_over(pool, lane);
    }
}

/// The same in every lane, after a change that bears on them all.
pub(super) fn hand_over_everywhere(pool: &Pool) {
    pool.lanes.iter().for_each(|lane| hand_over(pool, lane));
}

/// The same, for a thread that has just started. It runs the first task that it makes room for,
/// unless lanes or keys decide what runs next.
pub(super) fn hand_over_to_new_thread(pool: &Pool) -> Option<Job> {
    let (lane, mut first) = (pool.lane(0), None);
    if lane.settings.is_indirect() {
        hand_over_everywhere(pool);
        return None;
    }
    serve(pool, lane, |task, timing| match first {
        None if !matches!(task.origin, Origin::Key(_)) => first = Some(Job::of(task, timing)),
        _ => enqueue(pool, lane, task, timing),
    });
    first
}

fn serve(pool: &Pool, lane: &Lane, mut send: impl FnMut(TaskRef, Timing)) {
    let decide = |waiting, needed| {
        let load = pool.admission.load();
        if !load.ctl.is_running() {
            return Some(Err(Cause::ShutDown));
        }
        // The task will have a thread: the waiter's permit keeps the last one from retiring.
        let limits = lane.limits();
        let threads = if lane.settings.is_indirect() { limits.max } else { load.ctl.started() };
        let has_room =
            lane.in_flight(|| load.in_flight) + needed <= threads + limits.capacity + waiting;
        (load.ctl.started() > 0 && has_room).then_some(Ok(()))
    };
    let mut give = |waiter, verdict: &Result<(), Cause>| match (waiter, verdict) {
        (Waiter::Task { task, timing, .. }, Ok(())) => {
            let is_placed = match Mailbox::of(&task) {
                None => task.set_standing(Standing::Placed).is_ok(),
                Some(mailbox) => place_under_key(pool, lane, &mailbox, &task),
            };
            if is_placed {
                lane.metrics.waiting_changed(-1);
                lane.metrics.permit_is_settled();
                lane.metrics.task_queued();
                send(task, timing);
            }
            is_placed
        }
        (Waiter::Caller(grant), Ok(())) => grant_permit(pool, lane, &grant),
        (waiter, Err(cause)) => {
            Refusal::claim(pool, lane, &waiter).map(|it| it.deliver(pool, lane, cause)).is_some()
        }
    };
    let outer = SERVING.with(|serving| serving.replace(lane));
    lane.waiters.queue.serve(decide, &mut give);
    while !lane.full_keys.is_empty() && keys::advance_full_keys(pool, lane) {
        lane.waiters.queue.serve(decide, &mut give);
    }
    SERVING.with(|serving| serving.set(outer));
    notify_if_deadlocked(pool);
}

fn place_under_key(pool: &Pool, lane: &Lane, mailbox: &Arc<Mailbox>, task: &TaskRef) -> bool {
    // The waiter may have left, and let go of the key.
    let _key = KeyRef::new(mailbox);
    // Counted first, since whoever cancels a placed task takes it off the key's count.
    keys::add_task(lane, mailbox);
    let is_placed = task.set_standing(Standing::Placed).is_ok();
    if !is_placed {
        keys::task_is_gone(pool, lane, mailbox);
    }
    is_placed
}

fn enqueue(pool: &Pool, lane: &Lane, task: TaskRef, timing: Timing) {
    match Mailbox::of(&task) {
        None => {
            lane.push_with(timing, || Job::of(task, timing));
            wake_worker(pool, lane);
        }
        Some(mailbox) => {
            keys::apply(pool, lane, &mailbox, mailbox.push(Job::of(task, timing)));
            keys::waiter_is_done(pool, lane, &mailbox);
        }
    }
}

/// False if the caller has left.
fn grant_permit(pool: &Pool, lane: &Lane, grant: &Grant) -> bool {
    if !claim(pool, lane, grant) {
        return false;
    }
    lane.metrics.waiting_changed(-1);
    if grant.reserves() && !set_aside(pool, lane) {
        grant.set_refusal(&Cause::ShutDown);
    }
    match grant.answered.fire() {
        Ok(None) => {}
        // To wake a producer for each place would cost a system call a task. Its own task starts no
        // later for the delay, having most of a queue ahead of it.
        Ok(Some(thread)) if grant.take_wakes_soon() && !lane.has_room_for_a_batch() => {
            lane.waiters.wake_later(thread);
        }
        Ok(Some(waiter)) => pool.guard(|| waiter.wake()),
        Err(_gave_up) if !grant.reserves() || (grant.answer().is_ok() && lane.reserved.take()) => {
            return_permit(pool, lane)
        }
        // Shutdown has returned the permit.
        Err(_) => {}
    }
    true
}

/// True for the first caller only, which ends the wait.
pub(super) fn claim(pool: &Pool, lane: &Lane, grant: &Grant) -> bool {
    if !grant.claim() {
        return false;
    }
    // Now, and not when it next runs, or another worker could be refused for a deadlock that is
    // already over.
    if grant.take_blocked() {
        pool.workers.unblock();
    }
    match (grant.caller, &lane.shared) {
        (Caller::WorkerOfLane, Some(shared)) => shared.share.unblock(),
        (Caller::Reserver, _) => lane.reserved.end_waiting(),
        _ => {}
    }
    true
}

/// A waiter that has been claimed, in order to be refused.
enum Refusal {
    Caller(Arc<Grant>),
    Task(Claimed, Option<Arc<Mailbox>>),
}

impl Refusal {
    /// `None` if the waiter has left.
    fn claim(pool: &Pool, lane: &Lane, waiter: &Waiter) -> Option<Self> {
        match waiter {
            Waiter::Caller(grant) => claim(pool, lane, grant).then(|| Self::Caller(grant.clone())),
            Waiter::Task { task, .. } => {
                Claimed::withdraw(task, Standing::Waiting, Tombstone::Freed)
                    .map(|claimed| Self::Task(claimed, Mailbox::of(task)))
            }
        }
    }

    fn deliver(self, pool: &Pool, lane: &Lane, cause: &Cause) {
        lane.metrics.waiting_changed(-1);
        return_permit(pool, lane);
        let panics = &pool.hooks.panics;
        match self {
            Self::Task(task, mailbox) => {
                if let Some(mailbox) = mailbox {
                    keys::waiter_is_done(pool, lane, &mailbox);
                }
                task.abandon(NoValue::Refused(cause.clone().into()), panics).publish(panics);
            }
            Self::Caller(grant) => {
                grant.set_refusal(cause);
                if let Ok(Some(waiter)) = grant.answered.fire() {
                    pool.guard(|| waiter.wake());
                }
            }
        }
    }
}

/// Refuses those who will not wait for another try, now that a thread has failed to start. The
/// newest `spared` waiters stay.
pub(super) fn refuse_impatient(pool: &Pool, lane: &Lane, cause: &Cause, spared: usize) {
    let mut refusals = Vec::new();
    lane.waiters.queue.sweep(|waiter| {
        let gives_up = match waiter.patience() {
            _ if spared > 0 && lane.waiters.len() <= spared => false,
            Patience::ForAStart => true,
            Patience::WhileThreadsExist if spared > 0 => pool.admission.ctl().started() == 0,
            Patience::WhileThreadsExist => pool.admission.ctl().threads() == 0,
            Patience::Endless => false,
        };
        if let Some(refusal) = gives_up.then(|| Refusal::claim(pool, lane, waiter)).flatten() {
            lane.waiters.queue.leave();
            refusals.push(refusal);
        }
        !waiter.has_left()
    });
    for refusal in refusals {
        refusal.deliver(pool, lane, cause);
    }
    hand_over(pool, lane);
}

/// Adds a waiter that has taken its permit in advance.
pub(super) fn join(pool: &Pool, lane: &Lane, waiter: Waiter) {
    lane.metrics.waiting_changed(1);
    lane.waiters.queue.join(waiter);
    hand_over(pool, lane);
}

/// Removes a waiter that has claimed its own entry, and returns its permit.
pub(super) fn leave(pool: &Pool, lane: &Lane) {
    let queue = &lane.waiters.queue;
    lane.metrics.waiting_changed(-1);
    queue.leave();
    return_permit(pool, lane);
    if queue.is_crowded() {
        queue.sweep(|waiter| !waiter.has_left());
        hand_over(pool, lane);
    } else {
        hand_over_if_waited_for(pool, lane);
    }
}
