//! The end of a task that had a place: counting it, freeing the place and telling its handle, in
//! that order. Also the two ways in which a handle takes its task out of the queue.

use super::Pool;
use super::ledger::{Fate, Stripe};
use super::role::Role;
use crate::ctl::RunState;
use crate::idle::Idle;
use crate::panic::Panic;
use crate::sync::Arc;
use crate::task::{Claimed, Ended, Job, JoinError, Owner, Standing, TaskRef, Tick, Tombstone};

impl Pool {
    /// Ends a task that a worker has taken.
    #[inline]
    pub(super) fn settle(&self, mut ended: Ended, fate: Fate, stripe: &Stripe) {
        ended.tidy(self);
        let has_handle = ended.has_handle();
        if has_handle {
            stripe.begin_settling();
        }
        if fate == Fate::Completed {
            self.meter.ended(fate);
            stripe.complete();
        } else {
            self.count(fate);
            self.ledger.release();
        }
        if has_handle {
            ended.publish(self);
            stripe.end_settling();
        }
        self.after_finishing();
    }

    /// Disposes of a tombstone that has left the queue.
    pub(super) fn bury(&self, tombstone: Tombstone) {
        self.ledger.remove_tombstone(tombstone);
        if tombstone == Tombstone::Lingering {
            self.release_place();
        }
    }

    /// Frees a place that no worker is about to free.
    pub(super) fn release_place(&self) {
        self.ledger.release();
        self.after_finishing();
        // ORDERING: the fence implied there pairs with the one in `Worker::leave_or_wait`. Either
        // we see the shutdown, or a worker that has seen it sees this place free.
        if !self.ctl.load().is_running() {
            self.notify_one_worker();
        }
    }

    /// Takes a task from under the queue, counts it as `fate` and has `finish` end it. False if
    /// somebody else has claimed it.
    fn withdraw(&self, task: &TaskRef, fate: Fate, finish: impl FnOnce(Claimed) -> Ended) -> bool {
        if task.is_claimed() {
            return false;
        }
        let tombstone = self.ledger.add_tombstone(self.limits().capacity);
        self.while_settling(|| {
            let withdrawn = Claimed::withdraw(task, tombstone);
            if let Some((_, Standing::Placed)) = withdrawn {
                self.meter.dequeued();
                self.count(fate);
                match tombstone {
                    Tombstone::Freed => self.release_place(),
                    Tombstone::Lingering => self.compact_if_worker(),
                }
            } else {
                // No queue lists it, and if the pool ever had it, it has been counted.
                self.ledger.remove_tombstone(tombstone);
            }
            withdrawn.map(|(task, _)| finish(task).publish(self)).is_some()
        })
    }

    /// A worker deep in nested work leaves tombstones, and may be the only one who could pop them.
    fn compact_if_worker(&self) {
        if self.caller_is(Role::Worker) {
            let bury =
                |job: Job| job.claim().err().into_iter().for_each(|tombstone| self.bury(tombstone));
            let moved = || self.idle.wake_one();
            self.backlog.compact(bury, moved, || self.state() >= RunState::Stop);
        }
    }
}

impl Owner for Pool {
    #[cold]
    fn report(&self, panic: Panic) {
        self.call_on_panic(panic);
    }

    fn cancel(&self, task: &TaskRef) -> bool {
        let cancelled =
            self.withdraw(task, Fate::Cancelled, |task| task.abandon(JoinError::Cancelled, self));
        if !cancelled {
            task.request_stop();
        }
        cancelled
    }

    fn run_here(self: Arc<Self>, task: &TaskRef, expires: Tick) {
        // Past the allowance, the task would keep its place after its result had been returned.
        // That is not worth it if a worker is on its way.
        let is_better_left = || {
            self.ledger.freed_tombstones() >= self.limits().capacity
                && !self.depends_on_caller()
                && self.tasks_without_a_thread() == 0
        };
        if !task.is_placed() || is_better_left() {
            return;
        }
        if expires.has_passed() {
            self.withdraw(task, Fate::Expired, |task| task.abandon(JoinError::Expired, &*self));
        } else {
            self.withdraw(task, Fate::RanOutside, |task| {
                self.act_as(Role::Outside, || task.run()).0
            });
        }
    }

    fn allows_spinning(&self) -> bool {
        self.options.idle != Idle::Park
    }
}
