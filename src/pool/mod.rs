//! The pool: one struct that puts the owners of its state together, and the operations on it.
//!
//! Operations are free functions, so each dependency shows as a `use` line. A file uses only those
//! that are declared before it. `docs/architecture.md` follows one task through them.

pub(crate) mod lane;

mod current;

pub(crate) mod role;

mod demand;

pub(crate) mod watch;

pub(crate) mod notify;
pub(crate) mod running;
pub(crate) mod stats;

pub(crate) mod parker;
mod permits;

mod keys;
pub(crate) mod slot;

mod hand_over;

mod finish;

pub(crate) mod handle;

pub(crate) mod shutdown;
mod worker;

pub(crate) mod spawn;

mod monitor;
pub(crate) mod resize;
pub(crate) mod submit;

use crossbeam_utils::CachePadded;

use crate::config::{LaneSettings, Limits, MAX_THREADS, Options, Policy, Settings};
use crate::observe::hooks::Hooks;
use crate::observe::metrics::Metrics;
use crate::state::admission::Admission;
use crate::state::events::Events;
use crate::state::monitor::Monitor;
use crate::state::retry::Retry;
use crate::state::running::Running;
use crate::state::settings::LiveSettings;
use crate::state::share::Clock;
use crate::state::threads::Threads;
use crate::state::workers::Workers;
use crate::stats::RunState;
use crate::sync::{self, Arc, Mutex, Weak};
use crate::util::affinity::Placement;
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
    /// `None` for the pool's own handle, which submits to the first lane.
    pub(crate) lane: Option<u8>,
}

impl Executor {
    /// The lane that this handle submits to.
    #[inline]
    pub(crate) fn target(&self) -> &Lane {
        self.pool.lane(self.lane.unwrap_or(0))
    }
}

pub(crate) struct Pool {
    pub(crate) options: Options,
    pub(crate) hooks: Hooks,
    /// Only those about threads count here. The rest are each lane's.
    settings: LiveSettings,
    /// Held while the settings of the pool and of its lanes are being changed together.
    changing: Mutex<()>,
    pub(crate) admission: Admission,
    /// The default lane first.
    pub(crate) lanes: Box<[Lane]>,
    clock: CachePadded<Clock>,
    pub(crate) workers: Workers,
    /// Shared with each thread's last destructor, which outlives its hold on the pool.
    pub(crate) threads: Arc<Threads>,
    running: Running,
    retry: Retry,
    events: Events,
    monitor: Monitor,
    /// The monitor thread's work, and the pool to give it, for the layers below it that have to
    /// start that thread.
    monitor_main: (fn(&Arc<Pool>), Weak<Pool>),
    /// Chooses the CPUs of each new thread.
    placement: Placement,
}

impl Pool {
    pub(crate) fn new(options: Options, hooks: Hooks, lanes: Vec<LaneSettings>) -> Arc<Self> {
        // Both set up a static. Do it now, so that no submitter ever waits for another to.
        sync::epoch();
        drop(sync::pin());
        let has_lanes = lanes.len() > 1;
        let settings = LiveSettings::new(Self::thread_settings(&lanes[0].1, has_lanes));
        let lanes = (0..)
            .zip(lanes)
            .map(|(id, lane)| Lane::new(&options.name, id, lane, has_lanes))
            .collect();
        Arc::new_cyclic(|pool| Self {
            settings,
            changing: Mutex::default(),
            admission: Admission::new(),
            lanes,
            clock: CachePadded::default(),
            workers: Workers::new(),
            threads: Arc::default(),
            running: Running::default(),
            retry: Retry::default(),
            events: Events::default(),
            monitor: Monitor::default(),
            monitor_main: (monitor::run, Weak::clone(pool)),
            placement: Placement::of_builder(),
            options,
            hooks,
        })
    }

    /// The pool's settings, given its default lane's. If that is the only lane, its `max_running`
    /// simply caps the threads.
    fn thread_settings(default: &Settings, has_lanes: bool) -> Settings {
        let mut settings = default.with(Policy::Abort);
        if has_lanes {
            settings.max_running = MAX_THREADS;
        }
        settings
    }

    #[inline]
    pub(crate) fn lane(&self, id: u8) -> &Lane {
        &self.lanes[usize::from(id)]
    }

    #[inline]
    fn has_lanes(&self) -> bool {
        self.lanes.len() > 1
    }

    /// Where the figures about threads are kept.
    fn metrics(&self) -> &Metrics {
        &self.lanes[0].metrics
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

    /// Whether each of the lane's queued tasks may start, and has a worker on its way.
    pub(crate) fn has_a_worker_for_each(&self, lane: &Lane) -> bool {
        let load = self.admission.load();
        !lane.is_at_cap() && demand::runnable(self, load.in_flight) <= load.ctl.started()
    }
}
