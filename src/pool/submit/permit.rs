//! The right to put one task in the pool.

use std::time::Instant;

use crate::config::Policy;
use crate::pool::Executor;
use crate::pool::finish::release;
use crate::pool::spawn::NewThread;
use crate::task::{Job, Timing};
use crate::util::time::Tick;

/// What is particular about one task.
#[derive(Clone, Copy)]
pub(crate) struct SubmitOptions<'a> {
    /// Instead of the pool's.
    pub(crate) policy: Option<&'a Policy>,
    pub(crate) start_by: Option<Instant>,
    pub(crate) forced: bool,
    /// Exempt from `max_queue_wait` and from eviction.
    pub(crate) no_shed: bool,
}

impl SubmitOptions<'static> {
    pub(crate) const DEFAULT: Self =
        Self { policy: None, start_by: None, forced: false, no_shed: false };
    pub(crate) const TRY: Self = Self { policy: Some(&Policy::Abort), ..Self::DEFAULT };
    pub(crate) const NO_SHED: Self = Self { no_shed: true, ..Self::DEFAULT };
}

impl SubmitOptions<'_> {
    /// Reads the clock only if something needs it.
    #[inline]
    pub(crate) fn timing(self, executor: &Executor, queues: bool) -> Timing {
        let is_protected = self.forced || self.no_shed;
        let max_wait =
            executor.target().settings.max_queue_wait().filter(|_| queues && !is_protected);
        let now = if max_wait.is_some() || executor.pool.times_tasks() {
            Tick::now()
        } else {
            Tick::START
        };
        let too_long = max_wait.map_or(Tick::NEVER, |wait| now.after(wait));
        let too_late = self.start_by.map_or(Tick::NEVER, Tick::at);
        Timing::new(now, too_long.min(too_late), is_protected)
    }
}

/// One place in the pool. A task that has a permit cannot be refused any more. Dropping it unused
/// gives the place back.
#[must_use]
pub(crate) struct Permit<'a> {
    executor: &'a Executor,
    /// The thread that was started for the task, which then skips the queue.
    thread: Option<NewThread>,
    /// Whether `Metrics` has been told that it may never be used.
    is_provisional: bool,
}

impl<'a> Permit<'a> {
    /// Wraps a permit that `Admission` has given out.
    #[inline]
    pub(super) fn new(executor: &'a Executor, thread: Option<NewThread>) -> Self {
        Self { executor, thread, is_provisional: false }
    }

    /// Wraps one that was provisional when it was taken.
    pub(super) fn granted(executor: &'a Executor) -> Self {
        Self { executor, thread: None, is_provisional: true }
    }

    /// Has `acquire` get a permit that may be dropped unused. Until it is sent, `stats` does not
    /// count it as an accepted task.
    pub(crate) fn provisional<E>(
        executor: &'a Executor,
        acquire: impl FnOnce(&'a Executor) -> Result<Self, E>,
    ) -> Result<Self, E> {
        let metrics = &executor.target().metrics;
        metrics.permit_is_provisional();
        let mut permit = acquire(executor).inspect_err(|_| metrics.permit_is_settled())?;
        permit.is_provisional = true;
        Ok(permit)
    }

    /// Accepts the job that `make` returns.
    #[inline(always)]
    pub(crate) fn send<R>(
        mut self,
        options: SubmitOptions<'_>,
        make: impl FnOnce(Timing) -> (Job, R),
    ) -> R {
        let (executor, lane, thread) = (self.executor, self.executor.target(), self.thread.take());
        if self.is_provisional {
            lane.metrics.permit_is_settled();
        }
        std::mem::forget(self);
        lane.metrics.task_queued();
        let timing = options.timing(executor, thread.is_none());
        let mut receipt = None;
        let make = || {
            let (job, its_receipt) = make(timing);
            receipt = Some(its_receipt);
            job
        };
        match thread {
            None => {
                lane.push_with(timing, make);
                executor.pool.workers.wake_one();
            }
            Some(thread) => thread.work(Some(make())),
        }
        receipt.expect("the job has been made")
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        debug_assert!(self.is_provisional, "`stats` has counted this permit as an accepted task");
        release(&self.executor.pool, self.executor.target());
        if let Some(thread) = self.thread.take() {
            thread.work(None);
        }
    }
}
