//! From `Running` to `Terminated`.

use super::ledger::Fate;
use super::role::Role;
use super::{Event, Pool};
use crate::ctl::{RunState, Snapshot};
use crate::error::WaitError;
use crate::sync::{Arc, Deadline, Relaxed};
use crate::task::{Owner, Standing, Task};

impl Pool {
    fn advance(&self, state: RunState) {
        self.ctl.update(|ctl| (ctl.advance(state), ()));
    }

    pub(crate) fn shutdown(self: &Arc<Self>) {
        self.advance(RunState::Shutdown);
        self.announce_shutdown();
    }

    /// A submitter may have its ticket, and not yet have pushed. Nobody waits for it: its task
    /// misses the list, and a worker, which the ticket keeps from leaving, runs it.
    pub(crate) fn shutdown_now(self: &Arc<Self>) -> Vec<Task> {
        self.rare.stops.bump();
        // Before the state changes: a task that stops must not free its worker for the next one.
        self.notices.begin_drain();
        self.advance(RunState::Stop);
        let jobs = self.backlog.take_all();
        self.notices.end_drain();
        self.serve(Event::Stopped);
        let mut unrun = Vec::with_capacity(jobs.len());
        for job in jobs {
            match job.set_standing(Standing::Unplaced) {
                Ok(()) => {
                    self.meter.dequeued();
                    self.count(Fate::Returned);
                    self.ledger.release();
                    unrun.push(Task::new(job, Arc::clone(self) as Arc<dyn Owner>));
                }
                Err(tombstone) => self.bury(tombstone),
            }
        }
        self.serve(Event::Idle);
        self.announce_shutdown();
        unrun
    }

    fn announce_shutdown(self: &Arc<Self>) {
        self.notify_all_workers();
        self.serve(Event::Room);
        self.roster.notify();
        self.serve(Event::Shutdown);
        self.try_terminate();
    }

    /// Whether `shutdown_now` has taken effect.
    pub(crate) fn was_stopped(&self) -> bool {
        self.state() >= RunState::Stop && self.rare.stops.get() > 0
    }

    /// Terminates the pool if it is shut down and its last thread has run its last hook. It must
    /// follow anything that can make that so.
    pub(super) fn try_terminate(self: &Arc<Self>) {
        let is_over = self.ctl.load().tidy().is_some() && self.roster.is_deserted();
        if !is_over || !self.ctl.try_update(Snapshot::tidy) {
            return;
        }
        let hook = self.hooks.on_terminated.lock().take();
        if let Some(hook) = hook {
            self.act_as(Role::Tidying, || self.guard(hook));
        }
        self.advance(RunState::Terminated);
        self.roster.notify();
        self.serve(Event::Terminated);
    }

    pub(crate) fn await_termination(&self, until: Deadline) -> Result<(), WaitError> {
        self.wait_from_outside(|| {
            self.roster.wait_until(until, || self.state() == RunState::Terminated)
                && self.roster.join_all(until)
        })
    }

    pub(crate) fn wait_idle(self: &Arc<Self>, until: Deadline) -> Result<(), WaitError> {
        if self.caller_has_a_task() {
            return Err(WaitError::OwnThread);
        }
        self.wait_from_outside(|| self.wait_for(Event::Idle, until))
    }

    fn wait_from_outside(&self, wait: impl FnOnce() -> bool) -> Result<(), WaitError> {
        if self.waits_for_caller() {
            return Err(WaitError::OwnThread);
        }
        wait().then_some(()).ok_or(WaitError::TimedOut)
    }

    /// Tasks that are running on workers and on overflow threads.
    pub(crate) fn running_tasks(&self) -> usize {
        self.stats().active + self.rare.overflow.load(Relaxed)
    }
}
