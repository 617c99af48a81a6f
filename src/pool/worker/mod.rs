//! The worker loop: take a task, run it, and otherwise wait or leave.

mod flood;
mod lanes;
mod stopwatch;
mod wait;

use std::time::Duration;

use super::demand::threads_needed;
use super::finish::{finish_on_worker, remove_tombstone};
use super::hand_over::hand_over_if_waited_for;
use super::handle::compact;
use super::lane::Lane;
use super::notify::notify_after_write;
use super::permits::wake_worker;
use super::stats::total_stats;
use super::watch::{ask_for_threads, wake_monitor};
use super::{Pool, current, keys};
use crate::config::{Limits, Settings};
use crate::error::JoinError;
use crate::lockfree::idle::Woken;
use crate::observe::hooks::TaskInfo;
use crate::state::admission::Stripe;
use crate::state::ctl::{Leave, Stay};
use crate::state::events::Event;
use crate::state::mailbox::{KeyRef, Mailbox};
use crate::state::running::Display;
use crate::state::share::stays_in_lane;
use crate::state::workers::Version;
use crate::stats::{Fate, RunState};
use crate::sync::{self, Arc, Deadline, SeqCst, fence};
use crate::task::{Claimed, Ended, Job, Origin, Outcome, Timing, Tombstone};
use crate::util::time::Tick;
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
    /// The version at which `settings` and `is_running` were read.
    version: Version,
    settings: Settings<()>,
    is_running: bool,
    /// Whether its tasks are timed or sampled.
    is_observed: bool,
    stopwatch: Stopwatch,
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
pub(super) fn work(pool: &Arc<Pool>, index: usize, display: &Display, first: Option<Job>) {
    let version = pool.workers.version();
    let mut worker = Worker {
        pool,
        idle: IdleWait::new(pool, index),
        stripe: pool.admission.stripe(index),
        display,
        version,
        settings: pool.settings.without_policy(),
        is_running: pool.admission.ctl().is_running(),
        is_observed: is_observed(pool),
        stopwatch: Stopwatch::default(),
        keep_alive: KeepAlive::NotStarted,
        has_chores: false,
        tasks_run: 0,
    };
    if let Some(job) = first {
        worker.run_job(pool.lane(0), job);
    }
    worker.work();
    pool.metrics().thread_retired();
    // This worker may have been woken for a task that it now leaves behind. And after a shutdown,
    // it is how the next idle worker learns that it may go.
    pool.workers.notify_one();
}

fn is_observed(pool: &Pool) -> bool {
    pool.times_tasks()
        || pool.hooks.on_slow_task.is_some()
        || pool.hooks.samples_tasks()
        || pool.lane(0).settings.plain_limits().is_none()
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
        if pool.has_lanes() {
            return self.run_next_of_lanes();
        }
        let lane = pool.lane(0);
        let Some(job) = lane.queue.pop() else { return false };
        self.run_job(lane, job);
        true
    }

    #[inline(never)]
    fn run_next_of_lanes(&mut self) -> bool {
        let pool = self.pool;
        let Some((lane, share, job)) = lanes::take_job(pool) else { return false };
        let charge = share.task_started(&pool.clock, lane.settings.weight());
        let has_rival =
            pool.lanes.iter().any(|other| other.id != lane.id && lanes::could_run(other));
        if has_rival {
            // Its job may have been counting on this worker, which freed a slot or pushed a token.
            pool.workers.wake_one();
        }
        // This thread is now taken, which may leave another lane's queue over its capacity.
        ask_for_threads(pool);
        let inside = current::enter_lane(lane, lane.settings.is_capped());
        let (mut job, mut ran) = (job, Duration::ZERO);
        for tasks in 1.. {
            ran += self.run_job(lane, job);
            // Under a cap, others may be waiting for this worker's slot.
            let stays = stays_in_lane(tasks, ran) && !lane.settings.is_capped() && !self.has_news();
            let Some(next) = stays.then(|| lane.queue.pop()).flatten() else { break };
            job = next;
        }
        drop(inside);
        share.task_ended(charge, ran);
        if !has_rival {
            share.forgive(&pool.clock);
        }
        lane.leave_slot();
        true
    }

    #[inline]
    fn has_news(&self) -> bool {
        self.version.has_drain() || self.pool.workers.version() != self.version
    }

    /// Returns how long the task ran, if that was measured.
    #[inline(always)]
    fn run_job(&mut self, lane: &Lane, job: Job) -> Duration {
        let timing = job.timing;
        let ran = match job.claim_if_plain() {
            Ok(task) => self.run(lane, task, timing),
            Err(job) => self.run_job_on_heap(lane, job),
        };
        self.after_task(lane);
        ran
    }

    #[inline(never)]
    fn run_job_on_heap(&mut self, lane: &Lane, job: Job) -> Duration {
        if job.is_token() {
            let mailbox = Mailbox::from_any(job.into_mailbox().expect("it is a token"));
            return self.take_turn(lane, mailbox);
        }
        if let Some(task) = job.task() {
            task.prefetch();
            if matches!(task.origin, Origin::Timer(_)) {
                self.idle.ran_a_timer();
            }
        }
        let timing = job.timing;
        match job.claim() {
            Ok(task) => self.run(lane, task, timing),
            Err(tombstone) => {
                remove_tombstone(self.pool, lane, tombstone);
                Duration::ZERO
            }
        }
    }

    /// Runs a key's oldest task, unless the key should sit this turn out.
    #[inline(never)]
    fn take_turn(&mut self, lane: &Lane, mailbox: Arc<Mailbox>) -> Duration {
        let pool = self.pool;
        if !lane.queue.is_empty() && mailbox.skips_turn() {
            keys::push_token(lane, mailbox);
            // While the token was out of sight, a worker may have gone to sleep.
            wake_worker(pool, lane);
            return Duration::ZERO;
        }
        let (job, effect) = mailbox.begin_turn();
        keys::apply(pool, lane, &mailbox, effect);
        effect.tombstone.into_iter().for_each(|tombstone| remove_tombstone(pool, lane, tombstone));
        let Some(job) = job else { return Duration::ZERO };
        let (timing, mut ran) = (job.timing, Duration::ZERO);
        if let Ok(task) = job.claim() {
            keys::serve_line(pool, lane, &mailbox);
            hand_over_if_waited_for(pool, lane);
            // The key's next task starts only once this one's handle has resolved, and the pool is
            // not idle before the key has been let go.
            let key = KeyRef::new(&mailbox);
            self.stripe.begin_resolving();
            lane.metrics.task_dequeued();
            ran = current::within_key(&mailbox, || {
                // Before its permit is back, or the key's next task would not seem to need a thread.
                self.run_observed(lane, task, timing, || lane.keys.apply(mailbox.remove_task()))
            });
            mailbox.task_ran(ran);
            drop(key);
            self.stripe.end_resolving();
            notify_after_write(pool, Event::Idle);
        }
        keys::apply_quietly(lane, &mailbox, mailbox.end_turn());
        keys::serve_line(pool, lane, &mailbox);
        hand_over_if_waited_for(pool, lane);
        ran
    }

    #[cold]
    fn catch_up(&mut self, version: Version) {
        self.version = version;
        self.is_running = self.pool.admission.ctl().is_running();
        self.settings = self.pool.settings.without_policy();
        self.is_observed = is_observed(self.pool);
        self.display.prepare(0, Tick::NEVER);
        // The new settings may no longer want this thread.
        self.keep_alive.reconsider();
        self.do_chores();
    }

    #[inline]
    fn after_task(&mut self, lane: &Lane) {
        self.idle.ran_a_task();
        self.keep_alive = KeepAlive::NotStarted;
        self.tasks_run = self.tasks_run.wrapping_add(1);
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
        let pool = self.pool;
        let crowded =
            pool.lanes.iter().filter(|lane| lane.queue.tombstones(Tombstone::Lingering) > 0);
        let is_compact = crowded.filter(|lane| !compact(pool, lane)).count() == 0;
        if pool.monitor.has_failed() {
            wake_monitor(pool);
        }
        self.has_chores = !is_compact || pool.monitor.has_failed();
    }

    /// Returns how long the task ran, if that was measured.
    #[inline(always)]
    fn run(&mut self, lane: &Lane, task: Claimed, timing: Timing) -> Duration {
        let pool = self.pool;
        lane.metrics.task_dequeued();
        if self.is_observed || timing.expires != Tick::NEVER {
            return self.run_observed(lane, task, timing, || ());
        }
        self.display.show(task.label());
        let (ended, outcome) = task.run();
        finish_on_worker(pool, lane, (self.stripe, self.display), outcome.into(), ended);
        Duration::ZERO
    }

    /// `has_ended` is called once the task's closure is gone, and before it is finished.
    #[inline(never)]
    fn run_observed(
        &mut self,
        lane: &Lane,
        task: Claimed,
        timing: Timing,
        has_ended: impl FnOnce(),
    ) -> Duration {
        let pool = self.pool;
        if timing.expires.has_passed() {
            let ended = task.abandon(JoinError::Expired, &pool.hooks.panics);
            has_ended();
            finish_on_worker(pool, lane, (self.stripe, self.display), Fate::Expired, ended);
            return Duration::ZERO;
        }
        let is_measured = lane.settings.plain_limits().is_none();
        let began = if pool.times_tasks() || pool.hooks.on_slow_task.is_some() {
            Tick::now()
        } else if is_measured {
            self.stopwatch.start()
        } else {
            Tick::NEVER
        };
        self.display.prepare(lane.id, began);
        self.display.show(task.label());
        let run = || {
            if pool.times_tasks() {
                Self::run_timed(pool, lane, task, timing.accepted(), began)
            } else {
                task.run()
            }
        };
        let (ended, outcome) = pool.hooks.sampled(run, || total_stats(pool));
        let ran = if is_measured { self.stopwatch.stop(pool, lane, began) } else { Duration::ZERO };
        has_ended();
        finish_on_worker(pool, lane, (self.stripe, self.display), outcome.into(), ended);
        ran
    }

    fn run_timed(
        pool: &Pool,
        lane: &Lane,
        task: Claimed,
        accepted: Tick,
        mut start: Tick,
    ) -> (Ended, Outcome) {
        let label = task.label().text();
        let mut info = TaskInfo { label, queue_wait: start.since(accepted), ended: None };
        lane.metrics.task_began(info.queue_wait);
        if let Some(hook) = &pool.hooks.before_task {
            pool.guard(|| hook(&info));
            start = Tick::now();
        }
        let (ended, outcome) = task.run();
        let run_time = Tick::now().since(start);
        lane.metrics.task_ran(run_time);
        if let Some(hook) = &pool.hooks.after_task {
            info.ended = Some((run_time, outcome));
            pool.guard(|| hook(&info));
        }
        (ended, outcome)
    }

    fn retire(&self, why: impl Fn(Limits) -> Leave) -> Result<(), Stay> {
        self.pool
            .admission
            .retire(|| why(self.pool.limits()), |in_flight| threads_needed(self.pool, in_flight))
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
        self.before_waiting();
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

    /// Sees to what must not be left undone while this worker sleeps.
    fn before_waiting(&mut self) {
        let pool = self.pool;
        for lane in pool.lanes.iter().filter(|lane| lane.waiters.has_unwoken()) {
            lane.waiters.wake_unwoken();
        }
        if self.is_observed {
            self.stopwatch.flush_all(pool);
            // Under lanes or keys, this may have been the last task that could make room.
            notify_after_write(pool, Event::Deadlock);
        }
    }

    /// Waits in the idle set. It times out when the keep-alive does.
    fn wait(&mut self) -> Woken {
        let (pool, seen) = (self.pool, self.version);
        let has_work = || {
            pool.workers.version() != seen
                || (!is_draining(pool, seen) && pool.lanes.iter().any(lanes::could_run))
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
