//! What a handle can do to a task that is still queued: cancel it, or run it on the spot.
//!
//! A ring has no way to remove an entry. So the handle claims the task's closure, and the entry
//! stays behind as a *tombstone* for a worker to pop.

use super::Pool;
use super::finish::{PermitGoes, finish, remove_tombstone, while_resolving};
use super::role::{Role, act_as, caller_is, depends_on_caller};
use crate::config::Idle;
use crate::error::JoinError;
use crate::stats::{Fate, RunState};
use crate::sync::Arc;
use crate::task::{Claimed, Ended, Job, Owner, Standing, TaskRef, Tombstone};
use crate::util::panic::PanicSink;
use crate::util::time::Tick;

impl Owner for Pool {
    fn panics(&self) -> &PanicSink {
        &self.hooks.panics
    }

    fn cancel(&self, task: &TaskRef) -> bool {
        let abandon = |task: Claimed| task.abandon(JoinError::Cancelled, self.panics());
        let cancelled = withdraw(self, task, Fate::Cancelled, abandon);
        if !cancelled {
            task.request_stop();
        }
        cancelled
    }

    fn run_here(self: Arc<Self>, task: &TaskRef, expires: Tick) {
        // Past the allowance, the task would keep its permit after its result had been returned.
        // That is not worth it if a worker is on its way.
        let is_better_left = || {
            self.queue.tombstones(Tombstone::Freed) >= self.limits().capacity
                && !depends_on_caller(&self)
                && self.tasks_without_a_thread() == 0
        };
        if !task.is_placed() || is_better_left() {
            return;
        }
        if expires.has_passed() {
            withdraw(&self, task, Fate::Expired, |task| {
                task.abandon(JoinError::Expired, self.panics())
            });
        } else {
            withdraw(&self, task, Fate::RanOutside, |task| {
                act_as(&self, Role::Outside, || task.run()).0
            });
        }
    }

    fn allows_spinning(&self) -> bool {
        self.options.idle != Idle::Park
    }
}

/// Takes a task from under the queue, counts it as `fate` and has `end` run or drop it. False if
/// somebody else has claimed it.
fn withdraw(pool: &Pool, task: &TaskRef, fate: Fate, end: impl FnOnce(Claimed) -> Ended) -> bool {
    if task.is_claimed() {
        return false;
    }
    let tombstone = pool.queue.add_tombstone(pool.limits().capacity);
    let resolve = |task| end(task).publish(pool.panics());
    while_resolving(pool, || match Claimed::withdraw(task, tombstone) {
        Some((task, Standing::Placed)) => {
            pool.metrics.task_dequeued();
            let permit = match tombstone {
                Tombstone::Freed => PermitGoes::Back,
                Tombstone::Lingering => PermitGoes::Elsewhere,
            };
            finish(pool, fate, permit, || {
                // A worker deep in nested work may be the only one who could pop its tombstones.
                if tombstone == Tombstone::Lingering && caller_is(pool, Role::Worker) {
                    compact(pool);
                }
                resolve(task);
            });
            true
        }
        unlisted => {
            // No queue lists it, and if the pool ever had it, it has been counted.
            pool.queue.remove_tombstone(tombstone);
            unlisted.map(|(task, _)| resolve(task)).is_some()
        }
    })
}

fn compact(pool: &Pool) {
    let remove = |job: Job| {
        if let Err(tombstone) = job.claim() {
            remove_tombstone(pool, tombstone);
        }
    };
    pool.queue.compact(remove, || pool.workers.wake_one(), || pool.state() >= RunState::Stop);
}
