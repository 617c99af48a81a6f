//! The pool: one struct that puts the owners of its state together, and the operations on it.
//!
//! Operations are free functions, so each dependency shows as a `use` line. A file uses only those
//! that are declared before it. `docs/architecture.md` follows one task through them.

pub(crate) mod role;

pub(crate) mod notify;

pub(crate) mod parker;

mod finish;

mod handle;

pub(crate) mod shutdown;

mod worker;

pub(crate) mod spawn;

pub(crate) mod submit;

pub(crate) mod resize;

use crate::config::{Limits, Options, Settings};
use crate::observe::hooks::Hooks;
use crate::observe::metrics::Metrics;
use crate::state::admission::{Admission, Load};
use crate::state::run_queue::RunQueue;
use crate::state::settings::LiveSettings;
use crate::state::threads::Threads;
use crate::state::waiters::Waiters;
use crate::state::workers::Workers;
use crate::stats::{RunState, Stats};
use crate::sync::{self, Arc};
use crate::task::Tombstone;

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

pub(crate) struct Pool {
    pub(crate) options: Options,
    pub(crate) hooks: Hooks,
    pub(crate) settings: LiveSettings,
    pub(crate) admission: Admission,
    pub(crate) queue: RunQueue,
    pub(crate) waiters: Waiters,
    pub(crate) workers: Workers,
    /// Shared with each thread's last destructor, which outlives its hold on the pool.
    pub(crate) threads: Arc<Threads>,
    pub(crate) metrics: Metrics,
}

impl Pool {
    pub(crate) fn new(options: Options, hooks: Hooks, settings: Settings) -> Self {
        // Both set up a static. Do it now, so that no submitter ever waits for another to.
        sync::epoch();
        drop(sync::pin());
        Self {
            admission: Admission::new(),
            queue: RunQueue::new(settings.limits.max + settings.limits.capacity),
            waiters: Waiters::new(),
            workers: Workers::new(),
            threads: Arc::default(),
            metrics: Metrics::new(&options.name, settings.limits),
            settings: LiveSettings::new(settings),
            options,
            hooks,
        }
    }

    pub(crate) fn state(&self) -> RunState {
        self.admission.ctl().state()
    }

    #[inline]
    pub(crate) fn limits(&self) -> Limits {
        self.settings.limits()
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

    /// Tasks that have a permit, but no worker running them or on its way to.
    pub(crate) fn tasks_without_a_thread(&self) -> usize {
        let load = self.admission.load();
        load.in_flight.saturating_sub(load.ctl.started())
    }

    pub(crate) fn stats(&self) -> Stats {
        let counted = self.metrics.read();
        let completed = self.admission.completed();
        let Load { ctl, in_flight, admitted } = self.admission.load();
        let limits = self.limits();
        // A task that was let in because a worker was idle is that worker's, popped yet or not.
        let may_wait = limits.capacity.max(in_flight.saturating_sub(ctl.started())).min(in_flight);
        let in_queue =
            self.queue.len().saturating_sub(self.queue.tombstones(Tombstone::Freed)).min(may_wait);
        Stats {
            threads: ctl.started(),
            active: (in_flight - in_queue).min(ctl.started()),
            queued: in_queue.saturating_sub(self.queue.tombstones(Tombstone::Lingering)),
            largest_threads: counted.largest_threads.max(ctl.started()),
            core_threads: limits.core,
            max_threads: limits.max,
            queue_capacity: limits.capacity,
            accepted: admitted + counted.accepted,
            completed,
            ..counted
        }
    }
}
