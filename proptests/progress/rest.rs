//! What must hold of a pool at rest, given what the script knows of each task.

use std::time::Duration;

use super::script::{LABEL, Setup, Terms, Way};
use crate::proptests::model::Rule;
use crate::tests::support::outcomes;
use crate::{Growth, RunState, Stats};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Queued, or waiting for room.
    Pending,
    Running,
    /// It has started, and is not standing at its cue.
    Moving,
    Ran,
    RanOnCaller,
    Dropped,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct TaskView {
    pub(super) lane: usize,
    pub(super) terms: Terms,
    pub(super) phase: Phase,
    /// It cannot start in time, and has a handle to tell.
    pub(super) is_doomed: bool,
    /// It was the first task of its thread.
    pub(super) opened_a_thread: bool,
    /// Its handle or future has not been told of an end.
    pub(super) is_awaited: bool,
}

#[derive(Debug)]
pub(super) struct LaneView {
    pub(super) stats: Stats,
    /// `max_running`, or `max_threads` if that is lower.
    pub(super) cap: usize,
    pub(super) permits: usize,
    /// `reserve` futures that are pending.
    pub(super) reservers: usize,
    /// The waiters that are not held back by their key.
    pub(super) waiters: usize,
    /// Places that cancelled or expired tasks still hold.
    pub(super) dead: usize,
    /// Results that its task set has yet to give.
    pub(super) in_set: usize,
    /// The labels of its tasks that `running` lists.
    pub(super) listed: Vec<&'static str>,
}

impl LaneView {
    /// Places of live tasks, and of permits.
    pub(super) fn live(&self) -> usize {
        self.stats.active + self.stats.queued + self.permits
    }

    fn held(&self) -> usize {
        self.live() + self.dead
    }

    /// Whether a newcomer would find no place, once the waiters had theirs.
    pub(super) fn is_full(&self) -> bool {
        self.held() + self.waiters >= self.cap + self.stats.queue_limit
    }

    /// The places that a key's share is measured against.
    fn free(&self) -> usize {
        (self.cap + self.stats.queue_capacity).saturating_sub(self.held() + self.waiters)
    }
}

#[derive(Debug)]
pub(super) struct View {
    pub(super) state: RunState,
    pub(super) starts_fail: bool,
    /// Tasks of nested batches, which have all run.
    pub(super) children: u64,
    pub(super) lanes: Vec<LaneView>,
    pub(super) tasks: Vec<TaskView>,
}

/// Returns the words if the condition does not hold.
macro_rules! require {
    ($holds:expr, $($words:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($words)*));
        }
    };
}

impl View {
    /// The first rule that is broken. A pool in motion breaks one, and must get over that by itself.
    pub(super) fn check(&self, setup: &Setup) -> Result<(), String> {
        self.check_tasks(setup)?;
        self.check_threads(setup)?;
        (0..self.lanes.len()).try_for_each(|lane| {
            self.check_figures(lane)
                .and_then(|()| self.check_progress(setup, lane))
                .map_err(|fault| format!("lane {lane}: {fault}"))
        })
    }

    pub(super) fn count(&self, which: impl Fn(&TaskView) -> bool) -> usize {
        self.tasks.iter().filter(|task| which(task)).count()
    }

    fn of_key(&self, lane: usize, key: u8, phase: Phase) -> usize {
        self.count(|task| (task.lane, task.terms.key, task.phase) == (lane, Some(key), phase))
    }

    /// Whether the key has as many tasks that have not started as there are free places, or has a
    /// waiter whom nobody may pass.
    pub(super) fn key_is_full(&self, lane: usize, key: u8) -> bool {
        let is_pending =
            |it: &TaskView| (it.lane, it.terms.key, it.phase) == (lane, Some(key), Phase::Pending);
        let lane = &self.lanes[lane];
        self.count(is_pending) >= lane.free().max(1)
            || (lane.stats.waiting > 0 && self.count(|it| is_pending(it) && may_wait(it)) > 0)
    }

    pub(super) fn active(&self) -> usize {
        self.count(|task| task.phase == Phase::Running)
    }

    fn can_grow(&self) -> bool {
        self.state == RunState::Running && !self.starts_fail
    }

    fn check_tasks(&self, setup: &Setup) -> Result<(), String> {
        for (id, task) in self.tasks.iter().enumerate() {
            require!(task.phase != Phase::Moving, "task {id} is on the move");
            let is_pending = task.phase == Phase::Pending;
            let is_over = !is_pending && task.phase != Phase::Running;
            require!(!(is_over && task.is_awaited), "task {id} is over, and nobody was told");
            require!(!(is_pending && task.is_doomed), "task {id} has not expired");
            require!(!is_pending || self.state < RunState::Stop, "task {id} outlived the stop");
            if let Some((key, most)) = task.terms.key.zip(setup.keys) {
                let running = self.of_key(task.lane, key, Phase::Running);
                require!(running <= most, "key {key} runs {running} tasks");
            }
            let passed = self.tasks[..id].iter().position(|earlier| {
                earlier.phase == Phase::Pending && must_follow(setup, task, earlier)
            });
            let has_started = matches!(task.phase, Phase::Running | Phase::Ran);
            require!(!has_started || passed.is_none(), "task {id} has passed {passed:?}");
        }
        let ran = self.count(|task| matches!(task.phase, Phase::Ran | Phase::RanOnCaller));
        let counted =
            |lane: &LaneView| lane.stats.completed + lane.stats.panicked + lane.stats.ran_outside;
        let counted: u64 = self.lanes.iter().map(counted).sum();
        require!(counted == ran as u64 + self.children, "{counted} tasks are counted as run");
        Ok(())
    }

    fn check_threads(&self, setup: &Setup) -> Result<(), String> {
        let Stats { threads, core_threads, max_threads, .. } = self.lanes[0].stats;
        require!(threads <= max_threads.max(self.active()), "a thread in excess stays");
        if self.lanes.iter().all(|lane| lane.held() + lane.stats.waiting == 0) {
            let may_stay = setup.keep_alive > Duration::ZERO || threads <= core_threads;
            require!(may_stay, "an idle thread does not retire");
            let has_ended = matches!(self.state, RunState::Running | RunState::Terminated);
            require!(has_ended, "the pool does not terminate");
        }
        Ok(())
    }

    fn check_figures(&self, id: usize) -> Result<(), String> {
        let (lane, stats) = (&self.lanes[id], &self.lanes[id].stats);
        let count = |which: fn(&TaskView) -> bool| self.count(|it| it.lane == id && which(it));
        let running = count(|task| task.phase == Phase::Running);
        let pending =
            count(|task| task.phase == Phase::Pending && task.terms.way != Way::DistantTimer);
        let in_set = count(|task| {
            task.terms.way == Way::InSet && matches!(task.phase, Phase::Pending | Phase::Running)
        });
        require!(stats.active == running, "{running} tasks are running");
        require!(stats.queued + stats.waiting == pending + lane.reservers, "{pending} are pending");
        let labelled = count(|task| task.phase == Phase::Running && task.terms.way.has_options());
        let listed = (lane.listed.len(), lane.listed.iter().filter(|it| **it == LABEL).count());
        require!(listed == (running, labelled), "`running` lists other tasks");
        require!(lane.in_set <= in_set, "the task set keeps a result back");
        let in_pool = (stats.active + stats.queued) as u64;
        let outcomes = outcomes(stats);
        require!(stats.accepted == outcomes + in_pool, "a task has no outcome, or two");
        require!(self.state == RunState::Running || stats.waiting == 0, "a waiter is left");
        Ok(())
    }

    fn check_progress(&self, setup: &Setup, id: usize) -> Result<(), String> {
        let lane = &self.lanes[id];
        let Stats { threads, core_threads, max_threads, waiting, .. } = lane.stats;
        let has_idle_thread = threads > self.active();
        require!(!has_idle_thread || lane.dead == 0, "a dead task holds a place");

        let has_room = lane.held() < lane.cap + lane.stats.queue_limit;
        require!(!(self.can_grow() && has_room && lane.waiters > 0), "a waiter is kept from room");
        // A key's pending tasks include its waiter.
        let has_its_share =
            (0..2).any(|key| self.of_key(id, key, Phase::Pending) > lane.free().max(1));
        let waits_for_key = waiting > 0 && lane.waiters == 0;
        require!(!waits_for_key || has_its_share, "a waiter is kept from its key's room");

        let could_start = |task: &TaskView| {
            let running = task.terms.key.map(|key| self.of_key(id, key, Phase::Running));
            (task.lane, task.phase) == (id, Phase::Pending)
                && task.terms.way != Way::DistantTimer
                && running.zip(setup.keys).is_none_or(|(running, most)| running < most)
        };
        let is_runnable = lane.stats.active < lane.cap
            && (self.count(could_start) + lane.reservers > waiting
                || self.count(|task| could_start(task) && !may_wait(task)) > 0);
        if is_runnable {
            require!(!has_idle_thread, "a task is queued while a thread is idle");
            let wanted = match setup.growth {
                Growth::QueueFirst => core_threads.max(1),
                Growth::ThreadsFirst => max_threads,
            };
            require!(!self.can_grow() || threads >= wanted, "a task lacks its thread");
            require!(threads > 0 || self.starts_fail, "a task is stranded");
        }
        Ok(())
    }
}

/// Whether it may be waiting for room, and not yet accepted.
fn may_wait(task: &TaskView) -> bool {
    matches!(task.terms.way, Way::Run | Way::TryRun | Way::DueTimer)
}

/// Whether `later` may not start before `earlier` has.
fn must_follow(setup: &Setup, later: &TaskView, earlier: &TaskView) -> bool {
    let share_a_line = (later.lane, later.terms.key) == (earlier.lane, earlier.terms.key);
    // In a plain pool, a new thread starts with the task that it was started for.
    let skips_the_queue = later.opened_a_thread && setup.is_plain();
    let passes_waiters = later.terms.forced || later.terms.way == Way::WithPermit;
    // The new task takes the place of the one that it evicts.
    let evicts = later.terms.rule == Rule::DiscardOldest;
    let is_not_due = earlier.terms.way == Way::DistantTimer;
    share_a_line
        && !(skips_the_queue || is_not_due || ((passes_waiters || evicts) && may_wait(earlier)))
}
