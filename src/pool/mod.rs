//! The pool: one struct that puts the owners of its state together, and the operations on it.
//!
//! Operations are free functions, so each dependency shows as a `use` line. A file uses only those
//! that are declared before it. `docs/architecture.md` follows one task through them.

pub(crate) mod lane;
pub(crate) mod role;

pub(crate) mod notify;
pub(crate) mod watch;

mod hand_over;
pub(crate) mod parker;

mod finish;

pub(crate) mod handle;

pub(crate) mod shutdown;
mod worker;

pub(crate) mod spawn;

mod monitor;
pub(crate) mod resize;
pub(crate) mod submit;

use crate::config::Limits;
use crate::config::{Options, Settings};
use crate::observe::hooks::Hooks;
use crate::observe::metrics::Metrics;
use crate::state::admission::{Admission, Load};
use crate::state::events::Events;
use crate::state::monitor::Monitor;
use crate::state::retry::Retry;
use crate::state::threads::Threads;
use crate::state::workers::Workers;
use crate::stats::{RunState, Stats};
use crate::sync::{self, Arc};
use crate::task::Tombstone;
use crate::util::affinity::Affinity;
use lane::Lane;

/// A handle to a pool: cheap to clone, and usable from any thread.
///
/// It does not keep the pool running. Once the [`ThreadPool`](crate::ThreadPool) is dropped, every
/// task is refused with [`Reason::ShutDown`](crate::Reason::ShutDown).
///
/// ```
/// let pool = ringpool::Builder::fixed(2).build()?;
/// let executor = pool.executor().clone();
/// let handle = std::thread::spawn(move || executor.submit(|| 6 * 7)).join().unwrap()?;
/// assert_eq!(handle.join()?, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[doc(alias = "ExecutorService")]
pub struct Executor {
    pub(crate) pool: Arc<Pool>,
}

impl Executor {
    /// The lane that this handle submits to.
    #[inline]
    pub(crate) fn target(&self) -> &Lane {
        &self.pool.lane
    }
}

pub(crate) struct Pool {
    pub(crate) options: Options,
    pub(crate) hooks: Hooks,
    pub(crate) admission: Admission,
    pub(crate) lane: Lane,
    pub(crate) workers: Workers,
    /// Shared with each thread's last destructor, which outlives its hold on the pool.
    pub(crate) threads: Arc<Threads>,
    retry: Retry,
    events: Events,
    monitor: Monitor,
    /// The monitor thread's work, for the layers below it that have to start that thread.
    monitor_main: fn(&Arc<Pool>),
    /// That of the thread that built the pool.
    affinity: Affinity,
}

impl Pool {
    pub(crate) fn new(options: Options, hooks: Hooks, settings: Settings) -> Self {
        // Both set up a static. Do it now, so that no submitter ever waits for another to.
        sync::epoch();
        drop(sync::pin());
        Self {
            admission: Admission::new(),
            lane: Lane::new(&options.name, settings),
            workers: Workers::new(),
            threads: Arc::default(),
            retry: Retry::default(),
            events: Events::default(),
            monitor: Monitor::default(),
            monitor_main: monitor::run,
            affinity: Affinity::of_this_thread(),
            options,
            hooks,
        }
    }

    pub(crate) fn state(&self) -> RunState {
        self.admission.ctl().state()
    }

    #[inline]
    pub(crate) fn limits(&self) -> Limits {
        self.lane.settings.limits()
    }

    /// Runs user code, and sends any panic to `on_panic`.
    pub(crate) fn guard(&self, code: impl FnOnce()) {
        self.hooks.panics.guard(code);
    }

    /// Whether anybody wants to know how long tasks wait and run.
    #[inline]
    pub(crate) fn times_tasks(&self) -> bool {
        Metrics::TIMES_TASKS || self.hooks.before_task.is_some() || self.hooks.after_task.is_some()
    }

    /// How many of these permits in flight belong to tasks that a thread could run, now or as soon
    /// as there is room.
    fn runnable(&self, in_flight: usize) -> usize {
        in_flight.saturating_sub(self.lane.queue.tombstones(Tombstone::Lingering))
    }

    /// Runnable tasks that have no worker running them or on its way to.
    pub(crate) fn tasks_without_a_thread(&self) -> usize {
        let load = self.admission.load();
        self.runnable(load.in_flight).saturating_sub(load.ctl.started())
    }

    pub(crate) fn stats(&self) -> Stats {
        let lane = &self.lane;
        let completed = self.admission.completed();
        let counted = lane.metrics.read(|| self.admission.load().admitted);
        let Load { ctl, in_flight, .. } = self.admission.load();
        let (limits, waiting) = (self.limits(), lane.waiters.len());
        let placed = in_flight.saturating_sub(waiting);
        // A task that was let in because a worker was idle is that worker's, popped yet or not.
        let may_wait = limits.capacity.max(placed.saturating_sub(ctl.started())).min(placed);
        let in_queue = lane.queue.len().min(may_wait);
        Stats {
            threads: ctl.started(),
            active: (placed - in_queue).min(ctl.started()),
            queued: in_queue.saturating_sub(lane.queue.tombstones(Tombstone::Lingering)),
            waiting,
            largest_threads: counted.largest_threads.max(ctl.started()),
            core_threads: limits.core,
            max_threads: limits.max,
            queue_capacity: limits.capacity,
            completed,
            ..counted
        }
    }
}
