//! The right to put one task in the pool.

use std::time::Instant;

use crate::config::Policy;
use crate::pool::Executor;
use crate::pool::finish::release;
use crate::pool::keys;
use crate::pool::notify::notify_if_deadlocked;
use crate::pool::permits::{set_aside, wake_worker};
use crate::pool::spawn::NewThread;
use crate::pool::spawn::grow_if_needed;
use crate::state::mailbox::KeyRef;
use crate::task::{Job, Label, Name, Timing};
use crate::util::time::Tick;

/// What is particular about one task.
#[derive(Clone, Copy)]
pub(crate) struct SubmitOptions<'a> {
    /// Instead of the pool's.
    pub(crate) policy: Option<&'a Policy>,
    pub(crate) start_by: Option<Instant>,
    pub(crate) forced: bool,
    /// Exempt from the delay settings and from eviction.
    pub(crate) no_shed: bool,
    /// Whether anybody would be told if it expired.
    pub(crate) has_handle: bool,
    pub(crate) key: Option<&'a KeyRef>,
    /// Instead of the closure's type name.
    pub(crate) label: Option<Label>,
}

impl SubmitOptions<'static> {
    pub(crate) const DEFAULT: Self = Self {
        policy: None,
        start_by: None,
        forced: false,
        no_shed: false,
        has_handle: false,
        key: None,
        label: None,
    };
    pub(crate) const TRY: Self = Self { policy: Some(&Policy::Abort), ..Self::DEFAULT };
    pub(crate) const NO_SHED: Self = Self { no_shed: true, ..Self::DEFAULT };
}

impl SubmitOptions<'_> {
    pub(crate) const fn with_handle(self) -> Self {
        Self { has_handle: true, ..self }
    }

    /// For a closure that only wraps the user's `F`.
    pub(crate) const fn named_after<F>(self) -> Self {
        Self { label: Some(Name::of::<F>()), ..self }
    }

    /// Whether its key runs tasks strictly in order, so that none may overtake or be left out.
    #[inline]
    pub(super) fn is_ordered(self) -> bool {
        self.key.is_some_and(|key| key.concurrency == 1)
    }

    /// Reads the clock only if something needs it.
    #[inline(always)]
    pub(crate) fn timing(self, executor: &Executor, queues: bool) -> Timing {
        let is_protected = self.forced || self.no_shed || self.is_ordered();
        let may_expire = queues && !is_protected;
        let max_wait =
            executor.target().settings.longest_wait(self.has_handle).filter(|_| may_expire);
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

    /// Keeps a provisional permit for later, as one of the lane's reserved ones. False if the pool
    /// has been shut down.
    pub(crate) fn set_aside(mut self) -> bool {
        let (executor, thread) = (self.executor, self.thread.take());
        std::mem::forget(self);
        if let Some(thread) = thread {
            thread.work(None);
        }
        let is_reserved = set_aside(&executor.pool, executor.target());
        grow_if_needed(&executor.pool);
        is_reserved
    }

    /// One of the permits that were set aside, unless shutdown has voided them.
    pub(crate) fn take_reserved(executor: &'a Executor) -> Option<Self> {
        executor.target().reserved.take().then(|| Self::granted(executor))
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
        let (pool, mut receipt) = (&executor.pool, None);
        let make = || {
            let (job, its_receipt) = make(timing);
            receipt = Some(its_receipt);
            job
        };
        match (thread, options.key) {
            (None, None) => {
                lane.push_with(timing, make);
                wake_worker(pool, lane);
                if lane.settings.is_indirect() {
                    grow_if_needed(pool);
                }
            }
            (Some(thread), None) => thread.work(Some(make())),
            (thread, Some(key)) => {
                debug_assert!(thread.is_none(), "a lane with keys starts no thread for one task");
                // Counted first, since the monitor may expire the task as soon as it has been made.
                let is_runnable = keys::add_task(lane, key);
                keys::apply(pool, lane, key, key.push(make()));
                // One that cannot run yet still fills the queue, in which others may lack a thread.
                grow_if_needed(pool);
                if !is_runnable {
                    notify_if_deadlocked(pool);
                }
            }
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
