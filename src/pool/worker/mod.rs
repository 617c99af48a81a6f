//! The worker loop: take a task, run it, and otherwise wait or leave.

mod flood;
mod wait;

use std::time::Duration;

use super::Pool;
use super::finish::{finish_on_worker, remove_tombstone};
use super::handle::compact;
use super::watch::wake_monitor;
use crate::config::{Limits, Settings};
use crate::error::JoinError;
use crate::lockfree::idle::Woken;
use crate::observe::hooks::TaskInfo;
use crate::state::admission::Stripe;
use crate::state::ctl::{Leave, Stay};
use crate::state::workers::Version;
use crate::stats::{Fate, RunState};
use crate::sync::{self, Arc, Deadline, SeqCst, fence};
use crate::task::{Claimed, Ended, Job, Outcome, Tombstone};
use crate::util::time::Tick;
use wait::IdleWait;

/// The least time before a worker that was needed asks to leave again. It is only needed while a
/// task is on its way to it, or is being cancelled, so it is nearly always woken first.
const MIN_KEEP_ALIVE: Duration = Duration::from_millis(1);

/// A worker looks this often at whether a producer, whose unpark was put off, should be woken.
const TASKS_PER_LOOK: u32 = 16;

struct Worker<'a> {
    pool: &'a Arc<Pool>,
    idle: IdleWait<'a>,
    stripe: &'a Stripe,
    /// The version at which `settings` and `is_running` were read.
    version: Version,
    settings: Settings<()>,
    is_running: bool,
    /// Whether its tasks are timed or sampled.
    is_observed: bool,
    keep_alive: KeepAlive,
    /// Whether something is left over that a worker must see to between tasks.
    has_chores: bool,
    tasks_run: u32,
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

/// Runs tasks until this thread has retired.
pub(super) fn work(pool: &Arc<Pool>, index: usize, first: Option<Job>) {
    let version = pool.workers.version();
    let mut worker = Worker {
        pool,
        idle: IdleWait::new(pool, index),
        stripe: pool.admission.stripe(index),
        version,
        settings: pool.lane.settings.for_workers(),
        is_running: pool.admission.ctl().is_running(),
        is_observed: pool.times_tasks() || pool.hooks.samples_tasks(),
        keep_alive: KeepAlive::NotStarted,
        has_chores: false,
        tasks_run: 0,
    };
    if let Some(job) = first {
        worker.run(job);
    }
    worker.work();
    pool.lane.metrics.thread_retired();
    // This worker may have been woken for a task that it now leaves behind. And after a shutdown,
    // it is how the next idle worker learns that it may go.
    pool.workers.notify_one();
}

/// Whether `shutdown_now` is emptying the queue, which workers then leave alone.
#[inline]
fn is_draining(pool: &Pool, version: Version) -> bool {
    version.has_drain() && pool.state() >= RunState::Stop
}

impl Worker<'_> {
    fn work(&mut self) {
        self.do_chores();
        if self.leave_if_excess() {
            return;
        }
        loop {
            let version = self.pool.workers.version();
            if version != self.version {
                self.catch_up(version);
                if self.leave_if_excess() {
                    return;
                }
            }
            if let Some(job) = self.next_job() {
                if job.task().is_some_and(|task| task.timer.is_some()) {
                    self.idle.ran_a_timer();
                }
                self.run(job);
                self.after_task();
            } else if self.leave_or_wait() {
                return;
            }
        }
    }

    #[inline]
    fn next_job(&self) -> Option<Job> {
        if is_draining(self.pool, self.version) { None } else { self.pool.lane.queue.pop() }
    }

    #[cold]
    fn catch_up(&mut self, version: Version) {
        self.version = version;
        self.is_running = self.pool.admission.ctl().is_running();
        self.settings = self.pool.lane.settings.for_workers();
        // The new settings may no longer want this thread.
        self.keep_alive.reconsider();
        self.do_chores();
    }

    #[inline]
    fn after_task(&mut self) {
        self.idle.ran_a_task();
        self.keep_alive = KeepAlive::NotStarted;
        self.tasks_run = self.tasks_run.wrapping_add(1);
        let lane = &self.pool.lane;
        if self.tasks_run % TASKS_PER_LOOK == 0
            && lane.waiters.has_unwoken()
            && lane.has_room_for_a_batch()
        {
            lane.waiters.wake_unwoken();
        }
        if self.has_chores {
            self.do_chores();
        }
    }

    /// Frees the permits that tombstones hold, and starts the monitor thread if that has failed.
    #[cold]
    fn do_chores(&mut self) {
        let (pool, lane) = (self.pool, &self.pool.lane);
        let is_compact = lane.queue.tombstones(Tombstone::Lingering) == 0 || compact(pool, lane);
        if pool.monitor.has_failed() {
            wake_monitor(pool);
        }
        self.has_chores = !is_compact || pool.monitor.has_failed();
    }

    #[inline(always)]
    fn run(&self, job: Job) {
        let (pool, timing) = (self.pool, job.timing);
        let task = match job.claim() {
            Ok(task) => task,
            Err(tombstone) => return remove_tombstone(pool, &pool.lane, tombstone),
        };
        pool.lane.metrics.task_dequeued();
        let (ended, fate) = if timing.expires.has_passed() {
            (task.abandon(JoinError::Expired, &pool.hooks.panics), Fate::Expired)
        } else {
            let (ended, outcome) = if self.is_observed {
                self.run_observed(task, timing.accepted())
            } else {
                task.run()
            };
            (ended, outcome.into())
        };
        finish_on_worker(pool, &pool.lane, self.stripe, fate, ended);
    }

    #[inline(never)]
    fn run_observed(&self, task: Claimed, accepted: Tick) -> (Ended, Outcome) {
        let pool = self.pool;
        let run = || if pool.times_tasks() { self.run_timed(task, accepted) } else { task.run() };
        #[cfg(feature = "advice")]
        if let Some(sampler) = &pool.hooks.sampler {
            return sampler.measure(run, || pool.stats());
        }
        run()
    }

    fn run_timed(&self, task: Claimed, accepted: Tick) -> (Ended, Outcome) {
        let pool = self.pool;
        let mut start = Tick::now();
        let mut info = TaskInfo { queue_wait: start.since(accepted), ended: None };
        pool.lane.metrics.task_began(info.queue_wait);
        if let Some(hook) = &pool.hooks.before_task {
            pool.guard(|| hook(&info));
            start = Tick::now();
        }
        let (ended, outcome) = task.run();
        let run_time = Tick::now().since(start);
        pool.lane.metrics.task_ran(run_time);
        if let Some(hook) = &pool.hooks.after_task {
            info.ended = Some((run_time, outcome));
            pool.guard(|| hook(&info));
        }
        (ended, outcome)
    }

    fn retire(&self, why: impl Fn(Limits) -> Leave) -> Result<(), Stay> {
        self.pool.admission.retire(|| why(self.pool.limits()))
    }

    fn leave_if_excess(&self) -> bool {
        self.retire(|limits| Leave::Excess { max: limits.max }).is_ok()
    }

    /// With the queue empty: true if this worker has retired, false if it should look again.
    fn leave_or_wait(&mut self) -> bool {
        if !self.is_running {
            // ORDERING: pairs with `return_permit`.
            fence(SeqCst);
            if self.retire(|_| Leave::Idle { keep: 0 }).is_ok() {
                return true;
            }
        }
        if self.pool.lane.waiters.has_unwoken() {
            self.pool.lane.waiters.wake_unwoken();
        }
        if self.wait() == Woken::ForWork {
            self.keep_alive.reconsider();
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
        let (pool, seen) = (self.pool, self.version);
        let has_work = || {
            pool.workers.version() != seen
                || (!is_draining(pool, seen) && !pool.lane.queue.is_empty())
        };
        self.idle.wait(has_work, || self.keep_alive.deadline(&self.settings))
    }
}

impl KeepAlive {
    fn reconsider(&mut self) {
        if matches!(self, Self::Kept) {
            *self = Self::NotStarted;
        }
    }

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
