//! What a pool says about itself: its run state and its figures.

use std::fmt;

/// Where a pool is in its life. It only moves forward, and may skip `Shutdown` or `Stop`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RunState {
    /// Accepts tasks and runs them.
    Running,
    /// Refuses new tasks, and runs those it has accepted.
    Shutdown,
    /// Has given back its queue, and asks running tasks to stop.
    Stop,
    /// Has no task or thread left, and is running its `on_terminated` hook.
    Tidying,
    /// Is done.
    Terminated,
}

impl fmt::Display for RunState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Shutdown => "shutdown",
            Self::Stop => "stop",
            Self::Tidying => "tidying",
            Self::Terminated => "terminated",
        })
    }
}

/// The one outcome that counts an accepted task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Completed,
    Panicked,
    Discarded,
    Cancelled,
    Expired,
    Returned,
    RanOutside,
}

/// Gauges, and counters that never fall. See [`Executor::stats`](crate::Executor::stats).
///
/// The figures are read one by one, so under load they are not one instant's snapshot. At rest,
/// `accepted` is the sum of `active`, `queued` and the seven outcomes from `completed` on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// Workers, busy or idle. Overflow threads are not among them.
    #[doc(alias = "getPoolSize")]
    pub threads: usize,
    /// Tasks that a worker has taken, or is about to take, and has not finished.
    #[doc(alias = "getActiveCount")]
    pub active: usize,
    /// Tasks that have been accepted, and wait for a worker. It can exceed the capacity by forcing, after
    /// a size is lowered and, with lanes or keys, while threads are starting or serve another lane.
    pub queued: usize,
    /// Callers, futures and due timers that wait for room. They have not been accepted yet.
    pub waiting: usize,
    /// Unused [permits](crate::Permit), those of ready tower services among them. Each holds a place.
    pub reserved: usize,
    /// The most workers there have been at once.
    #[doc(alias = "getLargestPoolSize")]
    pub largest_threads: usize,
    /// The current setting.
    #[doc(alias = "getCorePoolSize")]
    pub core_threads: usize,
    /// The current setting.
    #[doc(alias = "getMaximumPoolSize")]
    pub max_threads: usize,
    /// The current setting.
    pub queue_capacity: usize,
    /// How many tasks that could run may queue at present. It moves only under a
    /// [`target_delay`](crate::Builder::target_delay), between 1 and `queue_capacity`. In a lasting
    /// overload, keys that have used little thread time may queue as many again. At a limit of 1 a
    /// second task may queue, so that such a key always has room.
    pub queue_limit: usize,

    /// Tasks that the pool has accepted. A waiter counts once it has a place, or ends as `Expired`.
    #[doc(alias = "getTaskCount")]
    pub accepted: u64,
    /// Refusals, except a [`Scheduler`](crate::Scheduler)'s for its own bound or a zero period.
    pub rejected: u64,
    /// Threads that did not start.
    pub spawn_failed: u64,
    /// Tasks reported to [`on_slow_task`](crate::Builder::on_slow_task).
    pub slow: u64,

    /// Tasks that returned on a worker.
    #[doc(alias = "getCompletedTaskCount")]
    pub completed: u64,
    /// Tasks that panicked on a worker.
    pub panicked: u64,
    /// Tasks that a policy dropped.
    pub discarded: u64,
    /// Tasks cancelled before they started.
    pub cancelled: u64,
    /// Tasks that did not start in time.
    pub expired: u64,
    /// Tasks given up to `shutdown_now` or to a rejection handler.
    pub returned: u64,
    /// Tasks started on the caller or on an overflow thread, however they ended.
    pub ran_outside: u64,
}

impl Stats {
    /// Adds the tasks of another lane.
    pub(crate) fn with_lane(self, lane: Self) -> Self {
        Self {
            active: self.active + lane.active,
            queued: self.queued + lane.queued,
            waiting: self.waiting + lane.waiting,
            reserved: self.reserved + lane.reserved,
            queue_capacity: self.queue_capacity + lane.queue_capacity,
            queue_limit: self.queue_limit + lane.queue_limit,
            accepted: self.accepted + lane.accepted,
            rejected: self.rejected + lane.rejected,
            slow: self.slow + lane.slow,
            completed: self.completed + lane.completed,
            panicked: self.panicked + lane.panicked,
            discarded: self.discarded + lane.discarded,
            cancelled: self.cancelled + lane.cancelled,
            expired: self.expired + lane.expired,
            returned: self.returned + lane.returned,
            ran_outside: self.ran_outside + lane.ran_outside,
            ..self
        }
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests {
    use crate::tests::support::{drained, rounds, sized};

    #[test]
    fn task_on_its_way_to_an_idle_worker_does_not_overfill_the_queue() {
        for capacity in [0, 2] {
            let pool = sized(3, 3, capacity).prestart(true).build().unwrap();
            for _ in 0..rounds(200) {
                for _ in 0..3 + capacity {
                    pool.execute(|| ()).unwrap();
                    assert!(pool.stats().queued <= capacity);
                }
                drained(&pool);
            }
        }
    }
}
