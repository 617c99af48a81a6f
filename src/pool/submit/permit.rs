//! The right to put one task in the pool.

use std::time::Instant;

use crate::config::Policy;
use crate::pool::Pool;
use crate::pool::finish::{PermitGoes, finish};
use crate::pool::spawn::{Assignment, NewThread};
use crate::stats::Fate;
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
    pub(crate) fn timing(self, pool: &Pool, queues: bool) -> Timing {
        let max_wait = pool.options.max_queue_wait.filter(|_| queues && !self.no_shed);
        let now = if max_wait.is_some() || pool.times_tasks() { Tick::now() } else { Tick::START };
        let too_long = max_wait.map_or(Tick::NEVER, |wait| now.after(wait));
        let too_late = self.start_by.map_or(Tick::NEVER, Tick::at);
        Timing::new(now, too_long.min(too_late), self.forced || self.no_shed)
    }
}

/// One place in the pool. A task that has a permit cannot be refused any more. Dropping it unused
/// gives the place back.
#[must_use]
pub(crate) struct Permit<'a> {
    pool: &'a Pool,
    /// The thread that was started for the task, which then skips the queue.
    thread: Option<NewThread>,
}

impl<'a> Permit<'a> {
    /// Wraps a permit that `Admission` has given out.
    #[inline]
    pub(super) fn new(pool: &'a Pool, thread: Option<NewThread>) -> Self {
        Self { pool, thread }
    }

    /// Accepts the job that `make` returns.
    #[inline(always)]
    pub(crate) fn send<R>(
        mut self,
        options: SubmitOptions<'_>,
        make: impl FnOnce(Timing) -> (Job, R),
    ) -> R {
        let (pool, thread) = (self.pool, self.thread.take());
        std::mem::forget(self);
        let (job, receipt) = make(options.timing(pool, thread.is_none()));
        pool.metrics.task_queued();
        match thread {
            None => {
                pool.queue.push(job, || pool.limits().max + pool.limits().capacity);
                pool.workers.wake_one();
            }
            Some(thread) => thread.assign(Assignment::Work(Some(job))),
        }
        receipt
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        // Its task was cancelled before it could be sent. The permit counts as accepted, so it
        // needs an outcome.
        self.pool.metrics.task_queued();
        self.pool.metrics.task_dequeued();
        finish(self.pool, Fate::Cancelled, PermitGoes::Back, || ());
        if let Some(thread) = self.thread.take() {
            thread.assign(Assignment::Work(None));
        }
    }
}
