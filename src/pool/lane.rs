//! A queue, and all that goes with it: its settings, those who wait for room in it, its figures.

use crate::config::Settings;
use crate::error::DeadTasks;
use crate::lockfree::queue::Queue;
use crate::observe::metrics::Metrics;
use crate::state::run_queue::RunQueue;
use crate::state::settings::LiveSettings;
use crate::state::waiters::Waiters;
use crate::task::{Job, Timing, Tombstone};

pub(crate) struct Lane {
    pub(crate) id: u8,
    pub(crate) settings: LiveSettings,
    pub(crate) queue: RunQueue,
    pub(crate) waiters: Waiters,
    pub(crate) metrics: Metrics,
}

impl Lane {
    pub(super) fn new(pool: &str, settings: Settings) -> Self {
        let limits = settings.limits;
        Self {
            id: 0,
            queue: RunQueue::new(Queue::new(limits.max + limits.capacity)),
            waiters: Waiters::new(),
            metrics: Metrics::new(pool, limits),
            settings: LiveSettings::new(settings),
        }
    }

    /// Queues the job that `make` returns. The caller must then wake a worker.
    #[inline(always)]
    pub(super) fn push_with(&self, timing: Timing, make: impl FnOnce() -> Job) {
        self.queue.push_with(timing, make, || {
            let limits = self.settings.limits();
            limits.max + limits.capacity
        });
    }

    /// Whether a quarter of the queue is free, which makes it worth waking a producer.
    pub(super) fn has_room_for_a_batch(&self) -> bool {
        let capacity = self.settings.limits().capacity;
        self.queue.len() <= capacity - capacity / 4
    }

    pub(super) fn dead_tasks(&self) -> DeadTasks {
        DeadTasks(self.queue.tombstones(Tombstone::Lingering))
    }
}
