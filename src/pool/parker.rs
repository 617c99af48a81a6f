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

    /// Blocks until there has been a wake-up since the last call.
    pub(crate) fn park(&self) {
        self.sleep(Awaited::Batch, None, false);
    }

    /// Like `park`, with a time limit. A `queued` task is lent the caller's turns meanwhile.
    pub(crate) fn park_until(&self, until: Deadline, queued: Option<TaskRef>) {
        self.sleep(queued.map_or(Awaited::Batch, Awaited::Task), until, until.is_some());
    }

    /// Like `park`, until a timer is due. That needs nothing of the pool, and so is part of no deadlock.
    pub(crate) fn park_for_a_timer(&self, timer: TaskRef) {
        self.sleep(Awaited::Task(timer), None, true);
    }

    /// `is_timed` says whether the caller will give up in the end, and not only wake at `until`.
    pub(super) fn sleep(&self, awaited: Awaited, until: Deadline, is_timed: bool) {
        self.bell.wait(until, |sleep| {
            let caller = caller(self.pool);
            let is_of_interest = match &awaited {
                Awaited::Batch => caller.is_inside(),
                Awaited::Task(task) => caller.is_inside() || self.pool.may_lend_to(task),
                Awaited::Turn(..) => true,
            };
            if is_of_interest {
                let sleeper =
                    Sleeper { bell: Arc::clone(&self.bell), sleep, lane: self.lane, awaited };
                let target = sleeper.target();
                report_sleep(self.pool, Wait { sleeper: Some(sleeper), caller, target, is_timed });
            }
        });
    }
}
