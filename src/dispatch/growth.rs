//! How many threads the pool should have.
//!
//! The *demand* is one thread for each task that is running or could be. Under `ThreadsFirst` the pool
//! wants all of those. Under `QueueFirst` it wants them up to core, and beyond that only for tasks that
//! are *pressing*: without a thread they would overfill a queue, miss the target, or leave a lane idle.

use super::flow::Profile;
use super::lane::Load;
use super::{Dispatcher, Parts};
use crate::config::Growth;
use crate::util::time::Tick;

/// A task is late once it has waited for the target over this. It may have waited as long again before
/// the checkpoint that finds it.
const LATE: u32 = 3;

/// Finds tasks that have waited too long, without knowing the age of any.
#[derive(Default)]
pub(super) struct Checkpoint {
    /// When the lane was last seen to have started all that it had at the checkpoint before.
    at: Option<Tick>,
    /// The tasks that it had then, running or runnable, less those that have ended since.
    tasks: usize,
}

impl Checkpoint {
    pub(super) fn count(&mut self, ended: usize) {
        self.tasks = self.tasks.saturating_sub(ended);
    }
}

/// What the growth rule finds.
pub(super) struct Threads {
    pub(super) demand: usize,
    pub(super) wanted: usize,
    /// When a task that is queued now would be late.
    pub(super) alarm: Tick,
}

impl<P: Parts> Dispatcher<P> {
    /// Asks for one more thread if a task has got in only because the pool could start more.
    #[inline]
    pub(super) fn grow_if_tight(&mut self, lane: usize, flow: Profile) {
        let threads = self.world.started + self.world.starting;
        if flow.has_key && threads < self.rules.max && self.judge(lane, flow, threads, 0).is_err() {
            self.floor = self.floor.max(threads + 1);
        }
    }

    /// A task has found no room, so all that could run get threads.
    pub(super) fn grow_all(&mut self) {
        if self.is_managed {
            self.floor = self.rules.max;
        }
    }

    #[inline]
    pub(super) fn threads(&mut self) -> Threads {
        let (mut demand, mut pressing, mut alarm) = (self.loans(), 0, Tick::NEVER);
        let (mut waiting, may_grow) = (0, self.world.started < self.rules.max);
        for lane in 0..self.lanes.len() {
            let load = self.load(lane);
            // A managed pool has let in every waiter that a thread could help.
            let waiters = if self.is_managed { 0 } else { load.counts.waiting };
            let unserved = (load.counts.runnable + load.permits + waiters).min(load.turns);
            demand += load.counts.active + unserved;
            waiting += load.counts.waiting;
            if may_grow {
                let (late, look_at) = self.late(lane, load);
                let tasks = late.max(self.overflow(lane, load));
                pressing += load.counts.active + tasks.min(unserved);
                alarm = alarm.min(look_at);
            }
        }
        let demand = demand.max(waiting.min(1));
        self.floor = self.floor.min(demand);
        let wanted = match self.rules.growth {
            Growth::ThreadsFirst => demand,
            Growth::QueueFirst => {
                let active = self.active + self.direct_running();
                let pressing = pressing.max(active + self.awaited).max(self.floor);
                pressing.max(self.rules.core.max(1)).min(demand)
            }
        };
        self.owes_threads &=
            self.world.starts_fail || wanted.min(self.rules.max) > self.world.started;
        Threads { demand, wanted: wanted.min(self.rules.max), alarm }
    }

    /// How many of a lane's tasks need a thread for reasons of room.
    fn overflow(&self, lane: usize, load: Load) -> usize {
        let (lane, counts) = (&self.lanes[lane], load.counts);
        if self.is_managed && counts.waiting > 0 {
            return usize::MAX;
        }
        // As in Java, a plain queue that is over its capacity because that was lowered starts no thread.
        let is_plain = !self.is_managed && lane.rules.target.is_none();
        if is_plain && counts.waiting == 0 && !self.owes_threads {
            return 0;
        }
        let queued = load.places() - counts.active + counts.waiting;
        let over_limit = (counts.runnable + counts.waiting).saturating_sub(lane.limits.1);
        queued.saturating_sub(lane.rules.capacity).max(over_limit).max((load.running == 0).into())
    }

    /// How many of a lane's tasks are late, and when to look again if none is.
    fn late(&mut self, lane: usize, load: Load) -> (usize, Tick) {
        let (lane, now) = (&mut self.lanes[lane], self.world.now);
        let Some(target) = lane.rules.target else { return (0, Tick::NEVER) };
        let (active, runnable) = (load.counts.active, load.counts.runnable.min(load.turns));
        let checkpoint = &mut lane.checkpoint;
        checkpoint.tasks = checkpoint.tasks.min(active + runnable);
        if checkpoint.tasks <= active || checkpoint.at.is_none() {
            *checkpoint =
                Checkpoint { at: (runnable > 0).then_some(now), tasks: active + runnable };
        }
        match checkpoint.at.map_or(Tick::NEVER, |at| at.after(target / LATE)) {
            due if due <= now => (checkpoint.tasks - active, Tick::NEVER),
            due => (0, due),
        }
    }
}
