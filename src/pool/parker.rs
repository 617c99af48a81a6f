//! How a thread waits for a task. The dispatcher is told, so that it can lend the thread's turns and find
//! deadlocks.

use std::task::Waker;

use super::desk::report_sleep;
use super::parts::{Awaited, Sleeper};
use super::role::caller;
use super::{Executor, Pool};
use crate::dispatch::Wait;
use crate::state::bell::Bell;
use crate::sync::{Arc, Deadline};
use crate::task::TaskRef;

pub(crate) struct Parker<'a> {
    pool: &'a Pool,
    lane: u8,
    bell: Arc<Bell>,
}

impl<'a> Parker<'a> {
    /// One with which the calling thread waits for tasks of `executor`'s lane, and its waker.
    pub(crate) fn new(executor: &'a Executor) -> (Self, Waker) {
        Self::in_lane(&executor.pool, executor.target().id)
    }

    pub(super) fn in_lane(pool: &'a Pool, lane: u8) -> (Self, Waker) {
        let bell = Arc::new(Bell::for_this_thread());
        (Self { pool, lane, bell: Arc::clone(&bell) }, bell.into())
    }

    /// Blocks until there has been a wake-up since the last call, or until the deadline. `tasks` names those
    /// of the caller's batch whose end would wake it. If the first is queued, it may be lent a turn.
    pub(crate) fn park(&self, until: Deadline, tasks: impl FnOnce() -> Vec<TaskRef>) {
        if self.pool.has_caps() || caller(self.pool).is_inside() {
            self.sleep(until, until.is_some(), || Awaited::AnyOf(tasks()));
        } else {
            self.bell.wait(until, drop);
        }
    }

    /// Like `park`, until a timer is due. That needs nothing of the pool, and so is part of no deadlock.
    pub(crate) fn park_for_a_timer(&self, timer: &TaskRef) {
        self.sleep(None, true, || Awaited::AnyOf(vec![timer.clone()]));
    }

    /// `is_timed` says whether the caller will give up in the end, and not only wake at `until`.
    pub(super) fn sleep(&self, until: Deadline, is_timed: bool, awaited: impl FnOnce() -> Awaited) {
        self.bell.wait(until, |sleep| {
            let (bell, lane, caller) = (Arc::clone(&self.bell), self.lane, caller(self.pool));
            let sleeper = Sleeper { bell, sleep, lane, awaited: awaited() };
            let target = sleeper.target();
            report_sleep(self.pool, Wait { sleeper: Some(sleeper), caller, target, is_timed });
        });
    }
}
