//! The worker loop: take a task, run it, and otherwise wait or leave.

mod flood;
mod run;
mod slice;
mod stopwatch;
mod wait;

use std::time::Duration;

use super::Pool;
use super::handle::compact;
use super::watch::wake_monitor;
use crate::lockfree::idle::Woken;
use crate::state::admission::Stripe;
use crate::state::ctl::{Leave, Stay};
use crate::state::running::Display;
use crate::state::workers::Version;
use crate::stats::RunState;
use crate::sync::{self, Arc, Deadline, SeqCst, fence};
use crate::task::{Job, Tombstone};
use crate::util::time::Tick;
use slice::Slice;
use stopwatch::Stopwatch;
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
    display: &'a Display,
    /// The version at which `is_capped` and `is_running` were read.
    version: Version,
    is_capped: bool,
    is_running: bool,
    /// Whether its tasks are timed or sampled, or it is new.
    is_observed: bool,
    /// Whether it has yet to look for its first task, which the target delay then excuses.
    is_new: bool,
    stopwatch: Stopwatch,
    slice: Slice,
    keep_alive: KeepAlive,
    /// Whether something is left over that a worker must see to between tasks.
    has_upkeep: bool,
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
pub(super) fn work(pool: &Arc<Pool>, index: usize, display: &Display, first: Option<Job>) {
    let version = pool.workers.version();
    let mut worker = Worker {
        pool,
        idle: IdleWait::new(pool, index),
        stripe: pool.admission.stripe(index),
        display,
        version,
        is_capped: pool.lanes[0].settings.max_running().is_some(),
        is_running: pool.admission.ctl().is_running(),
        is_observed: true,
        is_new: true,
        stopwatch: Stopwatch::default(),
        slice: Slice::new(),
        keep_alive: KeepAlive::NotStarted,
        has_upkeep: false,
        tasks_run: 0,
    };
    if let Some(job) = first {
        worker.run_job(job);
    }
    worker.work();
    worker.is_new_no_more();
    pool.metrics().thread_retired();
    // This worker may have been woken for a task that it now leaves behind. And after a shutdown,
    // it is how the next idle worker learns that it may go.
    pool.workers.notify_one();
}

fn is_observed(pool: &Pool) -> bool {
    pool.times_tasks()
        || pool.hooks.on_slow_task.is_some()
        || pool.hooks.samples_tasks()
        || pool.lanes[0].settings.target_delay().is_some()
}

/// Whether `shutdown_now` is emptying the queue, which workers then leave alone.
#[inline]
fn is_draining(pool: &Pool, version: Version) -> bool {
    version.has_drain() && pool.state() >= RunState::Stop
}

impl Worker<'_> {
    fn work(&mut self) {
        self.do_upkeep();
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
            if !self.run_next() && self.leave_or_wait() {
                return;
            }
        }
    }

    /// Runs one job, if there is one that could start.
    #[inline(always)]
    fn run_next(&mut self) -> bool {
        let pool = self.pool;
        if is_draining(pool, self.version) {
            return false;
        }
        // Under a cap, the dispatcher takes over what is left in the ring.
        if let Some(job) = if self.is_capped { None } else { pool.queue.pop() } {
            self.run_job(job);
            return true;
        }
        (pool.board.notice().startable > 0 || (self.is_capped && !pool.queue.is_empty()))
            && self.run_held()
    }

    #[inline]
    fn has_news(&self) -> bool {
        self.version.has_drain() || self.pool.workers.version() != self.version
    }

    #[inline]
    fn is_new_no_more(&mut self) {
        if std::mem::take(&mut self.is_new) {
            self.is_observed = is_observed(self.pool);
            self.pool.workers.new_thread_is_done();
            if self.pool.monitor.is_running() {
                wake_monitor(self.pool);
            }
        }
    }

    #[cold]
    fn catch_up(&mut self, version: Version) {
        self.version = version;
        self.is_running = self.pool.admission.ctl().is_running();
        self.is_capped = self.pool.lanes[0].settings.max_running().is_some();
        self.is_observed = self.is_new || is_observed(self.pool);
        self.display.prepare(0, Tick::NEVER);
        // The new settings may no longer want this thread.
        self.keep_alive.reconsider();
        self.do_upkeep();
    }

    #[inline]
    fn after_task(&mut self) {
        self.idle.ran_a_task();
        self.keep_alive = KeepAlive::NotStarted;
        self.tasks_run = self.tasks_run.wrapping_add(1);
        if self.tasks_run % TASKS_PER_LOOK == 0 {
            self.pool.producers.count(TASKS_PER_LOOK.into(), || self.pool.has_room_for_a_batch());
        }
        if self.has_upkeep {
            self.do_upkeep();
        }
    }

    /// Frees the permits that tombstones hold, and starts the monitor thread if that has failed.
    #[cold]
    fn do_upkeep(&mut self) {
        let pool = self.pool;
        let is_compact = pool.queue.tombstones(Tombstone::Lingering) == 0 || compact(pool);
        if pool.monitor.has_failed() {
            wake_monitor(pool);
        }
        self.has_upkeep = !is_compact || pool.monitor.has_failed();
    }

    fn retire(&self, why: impl Fn() -> Leave) -> Result<(), Stay> {
        let pool = self.pool;
        // One of a managed pool's permits stands for all that the dispatcher has.
        let needed = |in_flight: usize| {
            if in_flight == 0 { 0 } else { in_flight.max(pool.board.notice().demand.into()) }
        };
        pool.admission.retire(why, needed)
    }

    fn leave_if_excess(&self) -> bool {
        self.retire(|| Leave::Excess { max: self.pool.limits().max }).is_ok()
    }

    /// With the queue empty: true if this worker has retired, false if it should look again.
    fn leave_or_wait(&mut self) -> bool {
        if !self.is_running {
            // ORDERING: pairs with `permit_is_back`.
            fence(SeqCst);
            if self.retire(|| Leave::Idle { keep: 0 }).is_ok() {
                return true;
            }
        }
        self.before_waiting();
        if self.wait() == Woken::ForWork || self.pool.workers.version() != self.version {
            self.keep_alive.reconsider();
            return false;
        }
        let settings = &self.pool.lanes[0].settings;
        self.keep_alive = match self.retire(|| Leave::Idle { keep: settings.kept_threads() }) {
            Ok(()) => return true,
            Err(Stay::Wanted) => KeepAlive::Kept,
            Err(Stay::Needed) => KeepAlive::Since(sync::now() + MIN_KEEP_ALIVE),
        };
        false
    }

    /// Sees to what must not be left undone while this worker sleeps.
    fn before_waiting(&mut self) {
        self.is_new_no_more();
        self.pool.producers.wake_all();
        self.stopwatch.rest(self.pool);
    }

    /// Waits in the idle set. It times out when the keep-alive does.
    fn wait(&mut self) -> Woken {
        let (pool, seen) = (self.pool, self.version);
        let has_work = || {
            pool.workers.version() != seen
                || (!is_draining(pool, seen)
                    && (!pool.queue.is_empty() || pool.board.notice().startable > 0))
        };
        self.idle.wait(has_work, || self.keep_alive.deadline(pool))
    }
}

impl KeepAlive {
    fn reconsider(&mut self) {
        if matches!(self, Self::Kept) {
            *self = Self::NotStarted;
        }
    }

    /// When the worker will ask to leave. Being woken in vain does not put that off.
    fn deadline(&mut self, pool: &Pool) -> Deadline {
        let keep_alive = pool.lanes[0].settings.keep_alive()?;
        let since = match *self {
            Self::Kept => return None,
            Self::Since(since) => since,
            Self::NotStarted => sync::now(),
        };
        *self = Self::Since(since);
        since.checked_add(keep_alive)
    }
}
