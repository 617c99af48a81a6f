//! How a worker runs a task: one from the ring, or those that the dispatcher gives it.

use super::Worker;
use crate::dispatch::{Id, Started};
use crate::error::JoinError;
use crate::observe::hooks::TaskInfo;
use crate::pool::Pool;
use crate::pool::desk::Visit;
use crate::pool::finish::{Resolving, finish_on_worker, remove_tombstone};
use crate::pool::lane::Lane;
use crate::pool::parts::{Dispatcher, Taken};
use crate::pool::role::{Hold, Holding};
use crate::pool::stats::total_stats;
use crate::stats::Fate;
use crate::task::{Claimed, Ended, Job, Origin, Outcome, Timing};
use crate::util::time::Tick;

/// # Direct tasks
impl Worker<'_> {
    #[inline(always)]
    pub(super) fn run_job(&mut self, job: Job) {
        let timing = job.timing;
        match job.claim_if_plain() {
            Ok(task) => self.run_direct(task, timing),
            Err(job) => self.run_job_on_heap(job),
        }
        self.after_task();
    }

    #[inline(never)]
    fn run_job_on_heap(&mut self, job: Job) {
        if let Some(task) = job.task() {
            task.prefetch();
        }
        let timing = job.timing;
        match job.claim() {
            Ok(task) => {
                self.note_origin(&task);
                self.run_direct(task, timing);
            }
            Err(tombstone) => remove_tombstone(self.pool, tombstone),
        }
    }

    #[inline(always)]
    fn run_direct(&mut self, task: Claimed, timing: Timing) {
        let pool = self.pool;
        pool.metrics().task_dequeued();
        if self.is_observed || timing.expires != Tick::NEVER {
            return self.run_direct_observed(task, timing);
        }
        self.display.show(task.label());
        let (mut ended, outcome) = task.run();
        ended.clean_up(&pool.hooks.panics);
        self.display.clear();
        finish_on_worker(pool, self.stripe, outcome.into(), ended, || ());
    }

    #[inline(never)]
    fn run_direct_observed(&mut self, task: Claimed, timing: Timing) {
        let (pool, lane) = (self.pool, &self.pool.lanes[0]);
        let target = lane.settings.target_delay();
        let began = if pool.times_tasks() || pool.hooks.on_slow_task.is_some() {
            Tick::now()
        } else {
            target.map_or(Tick::NEVER, |_| self.stopwatch.start())
        };
        let (ended, fate) = self.run_observed(lane, Taken { task, timing }, began);
        match target {
            Some(_) if fate == Fate::Expired => self.stopwatch.count_expiry(),
            Some(target) => self.stopwatch.count_run(began, target),
            None => {}
        }
        finish_on_worker(pool, self.stripe, fate, ended, || self.stopwatch.report_if_due(pool));
    }
}

/// # Tasks that the dispatcher holds
impl Worker<'_> {
    /// Runs tasks for as long as the dispatcher has any, and there is no news. False if it had none.
    #[inline(never)]
    pub(super) fn run_held(&mut self) -> bool {
        let pool = &**self.pool;
        let (now, mut hand) = (self.stopwatch.resume(), Hand::default());
        Visit::at(pool, now).for_a_task().run_routine(|dispatcher| hand.pick(pool, dispatcher));
        let has_run = hand.job.is_some();
        self.slice.begin(now);
        while let Some(taken) = hand.job.take() {
            let (id, lane, start) = (hand.id, pool.lane(hand.lane), self.stopwatch.start());
            lane.metrics.task_dequeued();
            self.note_origin(&taken.task);
            let (ended, fate) = self.run_observed(lane, taken, start);
            lane.metrics.task_ended(fate);
            let now = self.stopwatch.stop(start);
            let (has_run, keeps_turn) = (fate != Fate::Expired, self.slice.goes_on(start, now));
            pool.board.set_is_flood(self.stopwatch.is_flood());
            // One visit ends this task and takes the next, unless a waker has to run in between.
            let resolving = ended.has_handle().then(|| Resolving::on(pool, self.stripe));
            let goes_on = resolving.is_none() && !self.has_news();
            Visit::at(pool, now).run_routine(|dispatcher| {
                if goes_on && has_run && keeps_turn {
                    if let Some(job) = dispatcher.pass_on(id, |job| job.task().is_none()) {
                        return hand.job = Some(job.into());
                    }
                }
                hand.holding = None;
                dispatcher.finish(id, has_run);
                if goes_on {
                    self.slice.begin(now);
                    hand.pick(pool, dispatcher);
                }
            });
            if let Some(_resolving) = resolving {
                ended.publish(&pool.hooks.panics);
            }
            self.after_task();
        }
        if has_run && !self.is_observed {
            self.display.prepare(0, Tick::NEVER);
        }
        has_run
    }
}

/// The turn that a worker holds, and the task that it is about to run on it.
#[derive(Default)]
struct Hand {
    id: Id,
    lane: u8,
    holding: Option<Holding>,
    job: Option<Taken>,
}

impl Hand {
    #[inline(never)]
    fn pick(&mut self, pool: &Pool, dispatcher: &mut Dispatcher) {
        if dispatcher.defers_to_the_ring() && !pool.queue.is_empty() {
            return;
        }
        if let Some(Started { id, lane, job }) = dispatcher.next() {
            (self.id, self.lane, self.job) = (id, lane as u8, job.map(Taken::from));
            self.holding = Some(Holding::new(pool, Hold::Turn(id)));
        }
    }
}

impl Worker<'_> {
    #[inline]
    fn note_origin(&mut self, task: &Claimed) {
        if task.header().is_some_and(|header| matches!(header.origin(), Origin::Timer(..))) {
            self.idle.ran_a_timer();
        }
    }

    /// Runs a task, or expires it, with all that anybody wants to know about it. `began` is `NEVER` if the
    /// task is not timed.
    #[inline(always)]
    fn run_observed(&mut self, lane: &Lane, taken: Taken, began: Tick) -> (Ended, Fate) {
        let (pool, Taken { task, timing }) = (self.pool, taken);
        let past_target = task.header().is_some_and(|header| header.deadline() < began);
        let is_late = timing.expires.has_passed()
            || (past_target && began != Tick::NEVER && pool.workers.excused() == 0);
        self.is_new_no_more();
        let (mut ended, fate) = if is_late {
            lane.metrics.task_expired(timing.accepted());
            (task.end_unrun(JoinError::Expired, &pool.hooks.panics), Fate::Expired)
        } else {
            self.display.prepare(lane.id, began);
            self.display.show(task.label());
            let (ended, outcome) = if pool.times_tasks() || pool.hooks.samples_tasks() {
                self.run_measured(lane, task, timing, began)
            } else {
                task.run()
            };
            (ended, outcome.into())
        };
        ended.clean_up(&pool.hooks.panics);
        self.display.clear();
        (ended, fate)
    }

    #[inline(never)]
    fn run_measured(
        &self,
        lane: &Lane,
        task: Claimed,
        timing: Timing,
        start: Tick,
    ) -> (Ended, Outcome) {
        let pool = self.pool;
        let run = || {
            if pool.times_tasks() { self.run_timed(lane, task, timing, start) } else { task.run() }
        };
        pool.hooks.sampled(run, || total_stats(pool))
    }

    fn run_timed(
        &self,
        lane: &Lane,
        task: Claimed,
        timing: Timing,
        mut start: Tick,
    ) -> (Ended, Outcome) {
        let (pool, label) = (self.pool, task.label().text());
        let mut info = TaskInfo { label, queue_wait: start.since(timing.accepted()), ended: None };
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
}
