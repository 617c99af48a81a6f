//! The worker loop: take a task, run it, and otherwise wait or leave.

use std::time::Duration;

use super::ledger::{Fate, Stripe};
use super::notices::Seen;
use super::rest::Rest;
use super::{Pool, Settings, TaskInfo};
use crate::ctl::{Leave, Limits, Stay};
use crate::idle::Woken;
use crate::sync::{self, Deadline, SeqCst, fence};
use crate::task::{Claimed, Ended, Job, JoinError, Outcome, Tick};

/// The least time before a worker that was needed asks to leave again. It is only needed while a
/// task is on its way to it, or is being cancelled, so it is nearly always woken first.
const MIN_KEEP_ALIVE: Duration = Duration::from_millis(1);

struct Worker<'a> {
    pool: &'a Pool,
    rest: Rest<'a>,
    stripe: &'a Stripe,
    /// The notices that `settings` and `is_running` take into account.
    seen: Seen,
    settings: Settings<()>,
    is_running: bool,
    keep_alive: KeepAlive,
}

/// Where a worker stands in its present spell without work.
#[derive(Clone, Copy)]
enum KeepAlive {
    /// It has not waited long enough to read the clock.
    NotStarted,
    Since(std::time::Instant),
    /// It has asked to leave, and the pool wants to keep it.
    Kept,
}

impl Pool {
    /// Runs tasks until this thread has retired.
    pub(super) fn work(&self, index: usize, first: Option<Job>) {
        let stripe = self.ledger.stripe(index);
        let seen = self.notices.read();
        let mut worker = Worker {
            pool: self,
            rest: Rest::new(self, index),
            stripe,
            seen,
            settings: self.settings.for_workers(),
            is_running: self.ctl.load().is_running(),
            keep_alive: KeepAlive::NotStarted,
        };
        if let Some(job) = first {
            worker.run(job);
        }
        worker.work();
        self.meter.thread_retired();
        // This worker may have been woken for a task that it now leaves behind. And after a
        // shutdown, it is how the next idle worker learns that it may go.
        self.notify_one_worker();
        self.break_deadlock();
    }
}

impl Worker<'_> {
    fn work(&mut self) {
        if self.leave_if_excess() {
            return;
        }
        loop {
            let notices = self.pool.notices.read();
            if notices != self.seen {
                self.take_notice(notices);
                if self.leave_if_excess() {
                    return;
                }
            }
            if let Some(job) = self.next_job() {
                self.run(job);
                self.rest.ran_a_task();
                self.keep_alive = KeepAlive::NotStarted;
            } else if self.leave_or_wait() {
                return;
            }
        }
    }

    #[inline]
    fn next_job(&self) -> Option<Job> {
        if self.pool.is_draining(self.seen) { None } else { self.pool.backlog.pop() }
    }

    #[cold]
    fn take_notice(&mut self, notices: Seen) {
        self.seen = notices;
        self.is_running = self.pool.ctl.load().is_running();
        self.settings = self.pool.settings.for_workers();
    }

    #[inline]
    fn run(&self, job: Job) {
        let (pool, timing) = (self.pool, job.timing);
        let task = match job.claim() {
            Ok(task) => task,
            Err(tombstone) => return pool.bury(tombstone),
        };
        pool.meter.dequeued();
        let (ended, fate) = if timing.expires.has_passed() {
            (task.abandon(JoinError::Expired, pool), Fate::Expired)
        } else {
            let (ended, outcome) = pool.sampled(|| {
                if pool.times_tasks() {
                    self.run_timed(task, timing.accepted())
                } else {
                    task.run()
                }
            });
            (ended, outcome.into())
        };
        pool.settle(ended, fate, self.stripe);
    }

    fn run_timed(&self, task: Claimed, accepted: Tick) -> (Ended, Outcome) {
        let pool = self.pool;
        let mut start = Tick::now();
        let mut info = TaskInfo { queue_wait: start.since(accepted), ended: None };
        pool.meter.task_began(info.queue_wait);
        if let Some(hook) = &pool.hooks.before_task {
            pool.guard(|| hook(&info));
            start = Tick::now();
        }
        let (ended, outcome) = task.run();
        let run_time = Tick::now().since(start);
        pool.meter.task_ran(run_time);
        if let Some(hook) = &pool.hooks.after_task {
            info.ended = Some((run_time, outcome));
            pool.guard(|| hook(&info));
        }
        (ended, outcome)
    }

    fn retire(&self, why: impl Fn(Limits) -> Leave) -> Result<(), Stay> {
        let pool = self.pool;
        // The limits are read after `ctl`, so they are no older than the threads that it shows.
        pool.ctl.update(|ctl| {
            match ctl.retire(ctl.held(pool.ledger.finished()), why(pool.limits())) {
                Ok(next) => (next, Ok(())),
                Err(stay) => (ctl, Err(stay)),
            }
        })
    }

    fn leave_if_excess(&self) -> bool {
        self.retire(|limits| Leave::Excess { max: limits.max }).is_ok()
    }

    /// With the queue empty: true if this worker has retired, false if it should look again.
    fn leave_or_wait(&mut self) -> bool {
        if !self.is_running {
            // ORDERING: pairs with `Pool::release_place`.
            fence(SeqCst);
            if self.retire(|_| Leave::Idle { keep: 0 }).is_ok() {
                return true;
            }
        }
        if self.wait() == Woken::ForWork {
            if matches!(self.keep_alive, KeepAlive::Kept) {
                self.keep_alive = KeepAlive::NotStarted;
            }
            return false;
        }
        let keep = |limits: Limits| if self.settings.core_timeout { 0 } else { limits.core };
        self.keep_alive = match self.retire(|limits| Leave::Idle { keep: keep(limits) }) {
            Ok(()) => return true,
            Err(Stay::Wanted) => KeepAlive::Kept,
            Err(Stay::Needed) => KeepAlive::Since(sync::now() + MIN_KEEP_ALIVE),
        };
        false
    }

    /// Waits in the idle set. It times out when the keep-alive does.
    fn wait(&mut self) -> Woken {
        let (pool, seen) = (self.pool, self.seen);
        let has_work =
            || pool.notices.read() != seen || (!pool.is_draining(seen) && !pool.backlog.is_empty());
        self.rest.wait(has_work, || self.keep_alive.deadline(&self.settings))
    }
}

impl KeepAlive {
    /// When the worker will ask to leave. Being woken in vain does not put that off.
    fn deadline(&mut self, settings: &Settings<()>) -> Deadline {
        let Settings { limits, keep_alive, core_timeout, .. } = *settings;
        if limits.core == limits.max && !core_timeout {
            return None;
        }
        let since = match *self {
            Self::Kept => return None,
            Self::Since(since) => since,
            Self::NotStarted => sync::now(),
        };
        *self = Self::Since(since);
        since.checked_add(keep_alive)
    }
}
