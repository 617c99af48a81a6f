//! What a handle can do to a task that has not started: cancel it, expire it, or run it on the spot.
//!
//! The dispatcher removes a task outright. A ring has no way to, so there the handle claims the task's
//! closure, and the entry stays behind as a *tombstone* for a worker to pop.

use std::ops::ControlFlow;

use super::desk::{Visit, place_is_free, report_ends};
use super::finish::{Resolving, release, remove_tombstone};
use super::parker::Parker;
use super::parts::{Awaited, KeyRef, Taken, entry_of};
use super::role::{Role, caller, caller_is, depends_on_caller, is_own_thread, must_not_wait};
use super::turn::Turn;
use super::watch::retry_monitor;
use super::{Executor, Pool};
use crate::config::Idle;
use crate::dispatch::{Ends, Removed};
use crate::error::JoinError;
use crate::stats::{Fate, RunState};
use crate::sync::{self, Arc, Deadline};
use crate::task::{Claimed, Header, Origin, Owner, Standing, TaskRef, Tombstone};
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
        if self.admission.was_stopped() {
            // `shutdown_now` is about to return the task, which must then not run.
            self.threads.wait_until(None, || !self.workers.version().has_drain());
        }
        // A task moves between the ring and the dispatcher as the pool becomes managed or direct.
        while let Some(standing) = task.standing() {
            let has_progressed = match standing {
                _ if task.deadline().has_passed() => return expire(&self, task),
                Standing::Held => run_held(&self, task),
                Standing::Placed if !is_better_left(&self) => run_unheld(&self, task, standing),
                Standing::Deferred => run_unheld(&self, task, standing),
                // Only a timer waits for room with a handle. Its place may have to come from this very caller.
                Standing::Waiting if !depends_on_caller(&self) => false,
                // Under a cap it may have to wait for a turn, which only a queued task can do. With no cap it
                // would leave a tombstone in the ring, which may have no worker to clear it.
                Standing::Waiting if self.has_caps() => {
                    Visit::to(&self).run(|dispatcher| dispatcher.let_in(entry_of(task)))
                }
                Standing::Waiting => run_unheld(&self, task, standing) || self.has_caps(),
                _ => false,
            };
            if !has_progressed && task.standing() == Some(standing) {
                return;
            }
        }
    }

    fn owns_calling_thread(&self) -> bool {
        is_own_thread(self)
    }

    fn wait_for(self: Arc<Self>, task: TaskRef, until: Deadline) -> bool {
        let done = task.done();
        // The dispatcher must know who awaits a task that it has, or may yet hold back under a cap.
        let may_lend = task.standing().is_some_and(|it| it == Standing::Held || self.has_caps());
        let is_known = may_lend || caller(&self).is_inside();
        let parker = is_known.then(|| Parker::in_lane(&self, task.lane()));
        loop {
            let wake = sync::earlier(until, retry_monitor(&self));
            match &parker {
                None => _ = done.wait(wake),
                Some((_, waker)) if done.poll(waker) => {}
                Some((parker, _)) => {
                    parker.sleep(wake, until.is_some(), || Awaited::AnyOf(vec![task.clone()]))
                }
            }
            if done.is_fired() || sync::time_left(until).is_zero() {
                return done.is_fired();
            }
        }
    }

    fn is_behind_caller(&self, task: &Header) -> bool {
        task.standing() == Some(Standing::Held) && {
            let caller = caller(self);
            caller.turn.is_some() && Visit::to(self).run(|it| it.is_behind(entry_of(task), caller))
        }
    }

    fn allows_spinning(&self) -> bool {
        self.options.idle != Idle::Park
    }
}

/// Past the allowance for tombstones, a task that is run on the spot would keep its permit after its
/// result had been returned. That is not worth it if a worker is on its way.
fn is_better_left(pool: &Pool) -> bool {
    pool.queue.tombstones(Tombstone::Freed) >= pool.limits().capacity
        && !depends_on_caller(pool)
        && pool.has_a_worker_for_each(&pool.lanes[0])
}

/// Runs a task that the dispatcher holds, or an earlier one of its key. False if it may not.
fn run_held(pool: &Arc<Pool>, task: &TaskRef) -> bool {
    let (_resolving, metrics) = (Resolving::new(pool), &pool.lane(task.lane()).metrics);
    let Some((turn, Taken { task, timing })) = Turn::for_held(pool, task.lane(), || entry_of(task))
    else {
        return false;
    };
    if timing.expires.has_passed() {
        metrics.task_expired(timing.accepted());
        metrics.task_removed(Fate::Expired);
        drop(turn);
        task.abandon(JoinError::Expired, pool.panics());
    } else {
        metrics.task_removed(Fate::RanOutside);
        turn.run(task);
    }
    true
}

/// Runs a task that the dispatcher has not queued. False if it has lost this standing, or has no turn.
fn run_unheld(pool: &Arc<Pool>, task: &TaskRef, standing: Standing) -> bool {
    let (executor, _resolving) = (Executor::of_lane(pool, task.lane()), Resolving::new(pool));
    // Under a cap, a task that asks for a turn has the ring adopted, and can then wait for a held task. The
    // monitor and a thread hook do not.
    let turn = if standing == Standing::Deferred
        || (standing == Standing::Placed && must_not_wait(pool))
    {
        Some(Turn::wait_for(&executor))
    } else {
        Turn::take(&executor, None)
    };
    let Some(turn) = turn else { return false };
    let Some(task) = withdraw(pool, task, standing, Fate::RanOutside) else { return false };
    turn.run(task);
    true
}

/// Cancels the task if its standing is among `from`, and says whether it did.
pub(crate) fn cancel_if(pool: &Pool, task: &TaskRef, from: &[Standing]) -> bool {
    give_up(pool, task, from, Fate::Cancelled)
}

pub(super) fn expire(pool: &Pool, task: &TaskRef) {
    give_up(pool, task, &[Standing::Waiting, Standing::Held, Standing::Placed], Fate::Expired);
}

/// False if somebody else has claimed the task, or its standing is not among `from`.
fn give_up(pool: &Pool, task: &TaskRef, from: &[Standing], fate: Fate) -> bool {
    let mut tried = None;
    while let Some(standing) = task.standing().filter(|&it| from.contains(&it) && Some(it) != tried)
    {
        let _resolving = Resolving::new(pool);
        let Some(claimed) = withdraw(pool, task, standing, fate) else {
            tried = Some(standing);
            continue;
        };
        let why = if fate == Fate::Expired { JoinError::Expired } else { JoinError::Cancelled };
        if let (Fate::Expired, Origin::Expiring(offered, _)) = (fate, task.origin()) {
            pool.lane(task.lane()).metrics.task_expired(offered);
        }
        claimed.abandon(why, pool.panics());
        return true;
    }
    false
}

/// Takes a task from under whatever holds it, counts it as `fate` and frees its place. `None` if it no
/// longer has this standing.
fn withdraw(pool: &Pool, task: &TaskRef, standing: Standing, fate: Fate) -> Option<Claimed> {
    let (claimed, was_accepted) = match standing {
        Standing::Placed => return withdraw_from_ring(pool, task, fate),
        Standing::Held | Standing::Waiting => Visit::to(pool).run(|dispatcher| {
            let id = (task.standing() == Some(standing)).then(|| entry_of(task))?;
            let Removed { job, was_accepted } = if fate == Fate::Expired {
                dispatcher.expire(id)
            } else {
                dispatcher.withdraw(id)
            }?;
            Some((Taken::from(job).task, was_accepted))
        })?,
        _ => (Claimed::withdraw(task, standing, Tombstone::Freed)?, false),
    };
    let metrics = &pool.lane(task.lane()).metrics;
    if was_accepted {
        metrics.task_removed(fate);
    } else if fate != Fate::Cancelled || standing == Standing::Deferred {
        // A waiter that is cancelled was never accepted. Any other that the pool has had is counted.
        metrics.task_bypassed(fate);
    }
    Some(claimed)
}

fn withdraw_from_ring(pool: &Pool, task: &TaskRef, fate: Fate) -> Option<Claimed> {
    // A worker compacts the ring itself, so its tombstones need no permit to bound them.
    let (is_worker, capacity) = (caller_is(pool, Role::Worker), pool.limits().capacity);
    let tombstone = pool.queue.add_tombstone(if is_worker { usize::MAX } else { capacity });
    let Some(claimed) = Claimed::withdraw(task, Standing::Placed, tombstone) else {
        pool.queue.remove_tombstone(tombstone);
        place_is_free(pool);
        return None;
    };
    pool.metrics().task_removed(fate);
    if tombstone == Tombstone::Lingering {
        // The next worker to finish a task compacts the ring.
        pool.workers.notify_one();
        place_is_free(pool);
    } else {
        release(pool);
        // A compaction moves every live task, so it must clear at least as many dead ones.
        let freed = pool.queue.tombstones(Tombstone::Freed);
        if is_worker && freed > capacity && freed >= pool.queue.len() {
            compact(pool);
        }
    }
    if fate == Fate::Expired && pool.lanes[0].settings.target_delay().is_some() {
        report_ends(pool, Ends { expired: 1, ..Ends::default() });
    }
    Some(claimed)
}

/// Cancels all that a key has not started, and counts it.
pub(crate) fn cancel_key(executor: &Executor, key: &KeyRef) -> usize {
    let (pool, metrics) = (&*executor.pool, &executor.target().metrics);
    let _resolving = Resolving::new(pool);
    let (tasks, others) = Visit::to(pool).run(|dispatcher| {
        let (jobs, others) = dispatcher.cancel_key(key.flow());
        (jobs.into_iter().map(Taken::from).collect::<Vec<_>>(), others)
    });
    let count = tasks.len() + others;
    for Taken { task, .. } in tasks {
        metrics.task_removed(Fate::Cancelled);
        task.abandon(JoinError::Cancelled, pool.panics());
    }
    count
}

/// Clears the ring of tombstones. False if another is already at it.
pub(super) fn compact(pool: &Pool) -> bool {
    let next = || {
        // The task that was last moved was out of sight, so a worker may have gone to sleep.
        if !pool.queue.is_empty() {
            pool.workers.wake_one();
        }
        if pool.state() >= RunState::Stop {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    pool.queue.compact(|tombstone| remove_tombstone(pool, tombstone), next)
}
