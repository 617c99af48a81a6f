//! The short step of a pool in which nothing is going on but tasks that come, start and end.
//!
//! A managed pool is *calm* while it has tasks, every entry is a task that holds a place, no thread is
//! blocked on it, no lane has a target delay, and it lacks no thread. A full step would then find nothing
//! to do but count.

use super::{Direct, Dispatcher, Parts};
use crate::util::time::Tick;

/// The part of the [`Outlook`](super::Outlook) that workers read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Work {
    /// Tasks that a worker could start now.
    pub(crate) startable: usize,
    /// The threads that are needed by the tasks that run or could.
    pub(crate) demand: usize,
    /// Tasks that hold a place, or wait for one.
    pub(crate) tasks: usize,
}

impl<P: Parts> Dispatcher<P> {
    /// A [`step`](Self::step) for a pool that was calm after the last, and whose world is the same but for
    /// the time. `show` is told each lane's active and queued tasks.
    ///
    /// If the events have ended the calm there is no [`Work`], and a full step must follow.
    #[inline(always)]
    pub(crate) fn short_step<R>(
        &mut self,
        now: Tick,
        events: impl FnOnce(&mut Self) -> R,
        mut show: impl FnMut(usize, (usize, usize)),
    ) -> (R, Option<Work>) {
        self.world.now = self.world.now.max(now);
        let result = events(self);
        let (mut work, mut idle) =
            (Work::default(), self.world.started.saturating_sub(self.active));
        for (id, lane) in self.lanes.iter().enumerate() {
            let (counts, turns) = (lane.counts, lane.share.turns());
            let startable = counts.ready.min(turns);
            work.startable += startable;
            work.demand += counts.active + counts.runnable.min(turns);
            work.tasks += counts.places();
            show(id, counts.active_and_queued(startable, &mut idle));
        }
        let started = self.world.started;
        let is_calm = self.has_only_tasks(work.tasks)
            && (started >= self.rules.max || self.threads().wanted <= started)
            && !self.must_look_at_idle_keys()
            && self.effects.is_empty();
        (result, is_calm.then_some(work))
    }

    /// Whether it is calm after a full step. Each short step sees for itself whether it lacks a thread.
    pub(super) fn is_calm(&self) -> bool {
        self.is_managed
            && self.world.is_running
            && self.world.direct == Direct::default()
            && self.lanes.iter().all(|lane| lane.rules.target.is_none())
            && self.has_only_tasks(self.lanes.iter().map(|lane| lane.counts.places()).sum())
    }

    #[inline]
    fn has_only_tasks(&self, places: usize) -> bool {
        places > 0 && places == self.entries.len() && self.waits.is_empty()
    }
}
