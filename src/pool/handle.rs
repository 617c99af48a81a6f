//! What a handle can do to a task that has not started: cancel it, expire it, or run it on the spot.
//!
//! A ring has no way to remove an entry. So the handle claims the task's closure, and the entry
//! stays behind as a *tombstone* for a worker to pop.

use std::ops::ControlFlow;

use super::current::{is_in_a_capped_lane, lending_slot};
use super::finish::{PermitGoes, finish, remove_tombstone, while_resolving};
use super::hand_over::{hand_over_if_waited_for, leave};
use super::lane::Lane;
use super::parker::Parker;
use super::role::{Role, act_as, caller_is, depends_on_caller, holds_up_tasks, is_own_thread};
use super::slot::slot_for;
use super::watch::{ask_for_threads, stand_in};
use super::{Pool, keys};
use crate::config::Idle;
use crate::error::JoinError;
use crate::state::mailbox::{KeyRef, Mailbox};
use crate::stats::{Fate, RunState};
use crate::sync::{self, Arc, Deadline};
use crate::task::{Claimed, Done, Ended, Job, Owner, Standing, TaskRef, Tombstone};
use crate::util::panic::PanicSink;

impl Owner for Pool {
    fn panics(&self) -> &PanicSink {
        &self.hooks.panics
    }

    fn cancel(&self, task: &TaskRef) -> bool {
        let cancelled = cancel_if(self, task, &Standing::ANY);
        if !cancelled {
            task.request_stop();
        }
        cancelled
    }

    fn run_here(self: Arc<Self>, task: &TaskRef) {
        let lane = self.lane(task.lane);
        // Past the allowance, the task would keep its permit after its result had been returned.
        // That is not worth it if a worker is on its way.
        let is_better_left = || {
            task.standing() == Some(Standing::Placed)
                && lane.queue.tombstones(Tombstone::Freed) >= lane.settings.limits().capacity
                && !depends_on_caller(&self)
                && self.has_a_worker_for_each(lane)
        };
        if task.is_claimed() || is_better_left() {
            return;
        }
        if self.admission.was_stopped() {
            // `shutdown_now` is about to return the task, which must then not run.
            self.threads.wait_until(None, || !self.workers.version().has_drain());
        }
        if task.deadline.has_passed() {
            expire(&self, task);
            return;
        }
        let Some(_slot) = slot_for(&self, lane, task) else { return };
        // A key's task takes one of the key's turns. Where that would be the only one, it could
        // overtake an earlier task.
        let mailbox = Mailbox::of(task);
        if mailbox.as_ref().is_some_and(|it| it.concurrency == 1 || !it.begin_turn_early()) {
            return;
        }
        // It gives up its place as it starts, but counts for its key until it ends.
        if let Some(mailbox) = &mailbox {
            let _key = KeyRef::new(mailbox);
            keys::add_task(lane, mailbox);
        }
        let run = |task: Claimed| act_as(&self, Role::Outside, || task.run()).0;
        withdraw(&self, task, &[Standing::Placed, Standing::Deferred], Fate::RanOutside, run);
        if let Some(mailbox) = mailbox {
            keys::apply(&self, lane, &mailbox, mailbox.end_turn());
            keys::task_is_gone(&self, lane, &mailbox);
            hand_over_if_waited_for(&self, lane);
            ask_for_threads(&self);
        }
    }

    fn owns_calling_thread(&self) -> bool {
        is_own_thread(self)
    }

    fn wait_for(self: Arc<Self>, done: Done<'_>, until: Deadline) -> bool {
        // The task may itself be waiting for room, or for the caller's slot in a capped lane.
        let may_deadlock = until.is_none() || is_in_a_capped_lane();
        let counts_as_blocked = may_deadlock && holds_up_tasks(&self);
        loop {
            let wake = sync::earlier(until, stand_in(&self));
            let is_done = if counts_as_blocked {
                let (parker, waker) = Parker::new(&self);
                if !done.poll(&waker) {
                    parker.park_until(wake);
                }
                done.is_fired()
            } else {
                lending_slot(&self, || done.wait(wake))
            };
            if is_done || wake == until {
                return is_done;
            }
        }
    }

    fn allows_spinning(&self) -> bool {
        self.options.idle != Idle::Park
    }
}

/// Cancels the task if its standing is among `from`, and says whether it did.
pub(crate) fn cancel_if(pool: &Pool, task: &TaskRef, from: &[Standing]) -> bool {
    withdraw(pool, task, from, Fate::Cancelled, |task| {
        task.abandon(JoinError::Cancelled, pool.panics())
    })
}

pub(super) fn expire(pool: &Pool, task: &TaskRef) {
    let abandon = |task: Claimed| task.abandon(JoinError::Expired, pool.panics());
    withdraw(
        pool,
        task,
        &[Standing::Placed, Standing::Waiting, Standing::WaitingForKey],
        Fate::Expired,
        abandon,
    );
}

/// Takes a task from under whatever holds it, counts it as `fate` and has `end` run or drop it.
/// False if somebody else has claimed it, or its standing is not among `from`.
fn withdraw(
    pool: &Pool,
    task: &TaskRef,
    from: &[Standing],
    fate: Fate,
    end: impl Fn(Claimed) -> Ended,
) -> bool {
    // A failure means that the standing has moved on, which it does only a few times.
    while let Some(standing) = task.standing().filter(|standing| from.contains(standing)) {
        let withdrawn = while_resolving(pool, || {
            let resolve = |task| end(task).publish(pool.panics());
            match standing {
                Standing::Placed => {
                    withdraw_placed(pool, pool.lane(task.lane), task, fate, resolve)
                }
                _ => withdraw_unplaced(pool, pool.lane(task.lane), task, standing, fate)
                    .map(resolve)
                    .is_some(),
            }
        });
        if withdrawn {
            return true;
        }
    }
    false
}

fn withdraw_placed(
    pool: &Pool,
    lane: &Lane,
    task: &TaskRef,
    fate: Fate,
    resolve: impl FnOnce(Claimed),
) -> bool {
    // A worker compacts the queue itself, so its tombstones need no permit to bound them.
    let (is_worker, capacity) = (caller_is(pool, Role::Worker), lane.settings.limits().capacity);
    let allowance = if is_worker { usize::MAX } else { capacity };
    let mailbox = Mailbox::of(task);
    let Some((task, tombstone)) = claim_placed(pool, lane, task, allowance) else { return false };
    lane.metrics.task_dequeued();
    let lingers = tombstone == Some(Tombstone::Lingering);
    finish(
        pool,
        lane,
        fate,
        if lingers { PermitGoes::Elsewhere } else { PermitGoes::Back },
        || {
            if let Some(mailbox) = &mailbox {
                // Only now does the key's rule of admission see the free place.
                keys::advance_line(pool, lane, mailbox);
                hand_over_if_waited_for(pool, lane);
            }
            lane.task_is_taken_out();
            if lingers {
                // The next worker to finish a task compacts the queue.
                pool.workers.notify_one();
            } else if is_worker && lane.queue.tombstones(Tombstone::Freed) > capacity {
                compact(pool, lane);
            }
            resolve(task);
        },
    );
    true
}

/// Also returns the tombstone that this leaves in the run queue, if any. The caller must then
/// advance the line of the task's key.
fn claim_placed(
    pool: &Pool,
    lane: &Lane,
    task: &TaskRef,
    allowance: usize,
) -> Option<(Claimed, Option<Tombstone>)> {
    if let Some(mailbox) = Mailbox::of(task) {
        // Any thread may sweep a mailbox, so the entry there needs no permit to bound it.
        let task = Claimed::withdraw(task, Standing::Placed, Tombstone::Freed)?;
        keys::remove_task(pool, lane, &mailbox);
        return Some((task, keys::bury_token(lane, &mailbox, allowance)));
    }
    let tombstone = lane.queue.add_tombstone(allowance);
    let task = Claimed::withdraw(task, Standing::Placed, tombstone);
    if task.is_none() {
        lane.queue.remove_tombstone(tombstone);
    }
    task.zip(Some(Some(tombstone)))
}

fn withdraw_unplaced(
    pool: &Pool,
    lane: &Lane,
    task: &TaskRef,
    standing: Standing,
    fate: Fate,
) -> Option<Claimed> {
    let claimed = Claimed::withdraw(task, standing, Tombstone::Freed)?;
    // A waiter that is cancelled was never accepted. Any other that the pool has had is counted.
    if fate == Fate::Expired || standing == Standing::Deferred {
        lane.metrics.task_bypassed(fate);
    }
    if standing == Standing::Waiting {
        leave(pool, lane);
    }
    match (standing, Mailbox::of(task)) {
        (Standing::Waiting, Some(mailbox)) => keys::waiter_is_done(pool, lane, &mailbox),
        (Standing::WaitingForKey, Some(mailbox)) => keys::left_line(pool, lane, &mailbox),
        _ => return Some(claimed),
    }
    hand_over_if_waited_for(pool, lane);
    Some(claimed)
}

/// Clears the queue of tombstones. Only a worker may call it. False if another is already at it.
pub(super) fn compact(pool: &Pool, lane: &Lane) -> bool {
    let next = || {
        // The task that was last moved was out of sight, so a worker may have gone to sleep.
        if !lane.queue.is_empty() {
            pool.workers.wake_one();
        }
        if pool.state() >= RunState::Stop {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let removed = |tombstone| remove_tombstone(pool, lane, tombstone);
    let keep = |token: Job| {
        let mailbox = Mailbox::from_any(token.into_mailbox()?);
        mailbox.unbury_token().into_iter().for_each(removed);
        if mailbox.tasks() > 0 {
            return Some(keys::token_for(mailbox));
        }
        keys::apply(pool, lane, &mailbox, mailbox.sweep());
        drop_token(pool, lane, &mailbox).into_iter().for_each(removed);
        None
    };
    let version = pool.workers.version();
    let has_run = lane.queue.compact(removed, keep, next);
    // A worker that was told of a new tombstone meanwhile has left it to this one.
    if has_run && pool.workers.version() != version && lane.queue.has_lingering() {
        pool.workers.notify_one();
    }
    has_run
}

/// Disposes of a token that has left the queue. The key issues another if it lists a task. Returns
/// the tombstone that the caller must remove.
#[must_use]
pub(super) fn drop_token(pool: &Pool, lane: &Lane, mailbox: &Arc<Mailbox>) -> Option<Tombstone> {
    let effect = mailbox.give_up_token();
    keys::apply(pool, lane, mailbox, effect);
    effect.tombstone
}
