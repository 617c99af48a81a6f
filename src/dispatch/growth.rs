//! How many threads the pool should have.
//!
//! The *demand* is one thread for each task that is running or could be. Under `ThreadsFirst` the pool
//! wants all of those. Under `QueueFirst` it wants them up to core, and beyond that only for tasks that
//! are *pressing*: without a thread they would overfill a queue, miss the target, or leave a lane idle.
//!
//! A task may be accepted before it has its thread, so a pool grows after a shutdown too: a direct one, only
//! for pressing tasks.

use super::flow::{Flow, Profile};
use super::lane::Load;
use super::{Dispatcher, Parts};
use crate::config::Growth;
use crate::util::time::Tick;

/// A task is late once it has waited for the target over this. It may have waited as long again before
/// the checkpoint that finds it.
const LATE: u32 = 3;

/// Finds tasks that have waited too long, without knowing the age of any.
pub(super) struct Checkpoint {
    /// When it was set. `None` if every task had started then, or was known to be late.
    at: Option<Tick>,
    /// The tasks that the lane had then, running or runnable, less those that have ended since.
    tasks: usize,
    /// What is left of `tasks` from the last checkpoint that fell due.
    overdue: usize,
    /// When to look next for a key that has been passed over.
    next_look: Tick,
}

impl Checkpoint {
    pub(super) const NONE: Self = Self { at: None, tasks: 0, overdue: 0, next_look: Tick::START };

    pub(super) fn count(&mut self, ended: usize) {
        self.tasks = self.tasks.saturating_sub(ended);
        self.overdue = self.overdue.saturating_sub(ended);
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
        let by_right = match self.rules.growth {
            _ if !self.world.is_running && !self.is_managed => 0,
            Growth::ThreadsFirst => demand,
            Growth::QueueFirst => self.rules.core.max(1),
        };
        let for_waits = self.active + self.direct_running() + self.awaited + self.loans();
        let wanted =
            by_right.max(pressing).max(for_waits).max(self.floor).min(demand).min(self.rules.max);
        self.owes_threads &= self.world.starts_fail || wanted > self.world.started;
        Threads { demand, wanted, alarm }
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

    /// How many of a lane's tasks are late, and when to look again.
    fn late(&mut self, id: usize, load: Load) -> (usize, Tick) {
        let is_busy = self.idle_of(self.world.started) == 0;
        let (lane, now) = (&mut self.lanes[id], self.world.now);
        let Some(patience) = lane.rules.target.map(|target| target / LATE) else {
            return (0, Tick::NEVER);
        };
        let (active, checkpoint) = (load.counts.active, &mut lane.checkpoint);
        let tasks = active + load.counts.runnable.min(load.turns);
        let is_due = checkpoint.at.is_some_and(|at| at.after(patience) <= now);
        checkpoint.overdue = tasks.min(if is_due { checkpoint.tasks } else { checkpoint.overdue });
        checkpoint.tasks = checkpoint.tasks.min(tasks);
        if is_due || checkpoint.tasks <= active || checkpoint.at.is_none() {
            checkpoint.at = (tasks > active.max(checkpoint.overdue)).then_some(now);
            checkpoint.tasks = tasks;
        }
        // The counts take tasks to start in order, but others may keep passing a key that has had its share.
        if is_busy && tasks > active && checkpoint.next_look <= now {
            checkpoint.next_look = now.after(patience / 2);
            let is_passed_over =
                |key: &Flow<_>| key.ranked.is_some() && key.ready_since.after(patience) <= now;
            if lane.ready.first(&self.flows, is_passed_over).is_some() {
                let keys =
                    self.flows.iter().filter(|(_, key)| key.lane == id && is_passed_over(key));
                self.floor = self.floor.max(self.world.started + keys.count().min(tasks - active));
            }
        }
        let due = checkpoint.at.map_or(Tick::NEVER, |at| at.after(patience));
        (checkpoint.overdue.saturating_sub(active), due)
    }
}
