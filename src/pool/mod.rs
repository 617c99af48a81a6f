//! The pool: one struct that puts the owners of its state together, and the operations on it.
//!
//! Operations are free functions, so each dependency shows as a `use` line. A file uses only those
//! that are declared before it. `docs/architecture.md` follows one task through them.

pub(crate) mod lane;
pub(crate) mod parts;
pub(crate) mod role;

pub(crate) mod notify;
pub(crate) mod running;
pub(crate) mod watch;

mod chores;

pub(crate) mod desk;

mod finish;
pub(crate) mod parker;
pub(crate) mod stats;

pub(crate) mod turn;

pub(crate) mod handle;
pub(crate) mod shutdown;

mod worker;

pub(crate) mod spawn;

mod monitor;
pub(crate) mod resize;
pub(crate) mod submit;

use std::collections::BTreeMap;

use crossbeam_utils::CachePadded;

use crate::config::{LaneSettings, Limits, MAX_THREADS, Options, Settings};
use crate::dispatch::{Id, LaneRules, Rules};
use crate::lockfree::queue::Queue;
use crate::observe::hooks::Hooks;
use crate::observe::metrics::Metrics;
use crate::state::admission::Admission;
use crate::state::board::Board;
use crate::state::events::Events;
use crate::state::monitor::Monitor;
use crate::state::producers::Producers;
use crate::state::reserved::Reserved;
use crate::state::retry::Retry;
use crate::state::run_queue::RunQueue;
use crate::state::running::Running;
use crate::state::threads::Threads;
use crate::state::workers::Workers;
use crate::stats::RunState;
use crate::sync::{self, Arc, Mutex, Weak, handoff};
use crate::task::{Job, Task, Timing, Tombstone};
use crate::util::affinity::Placement;
use desk::Desk;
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
    fn of_lane(pool: &Arc<Pool>, lane: u8) -> Self {
        Self { pool: Arc::clone(pool), lane: Some(lane) }
    }

    /// The lane that this handle submits to.
    #[inline]
    pub(crate) fn target(&self) -> &Lane {
        self.pool.lane(self.lane.unwrap_or(0))
    }
}

pub(crate) struct Pool {
    pub(crate) options: Options,
    pub(crate) hooks: Hooks,
    /// The originals of each lane's settings, which own its handler. This lock comes before the dispatcher's.
    settings: Mutex<Vec<LaneSettings>>,
    /// The default lane first.
    pub(crate) lanes: Box<[Lane]>,
    pub(crate) admission: Admission,
    pub(crate) queue: RunQueue,
    reserved: CachePadded<Reserved>,
    desk: CachePadded<Desk>,
    board: Board,
    producers: Producers,
    /// Where to send each task that `shutdown_now` has returned before its job had come.
    late: Mutex<BTreeMap<Id, handoff::Sender<Task>>>,
    pub(crate) workers: Workers,
    /// Shared with each thread's last destructor, which outlives its hold on the pool.
    pub(crate) threads: Arc<Threads>,
    running: Running,
    retry: Retry,
    events: Events,
    monitor: Monitor,
    upcalls: Upcalls,
    /// Chooses the CPUs of each new thread.
    placement: Placement,
}

/// What the lower modules need of those above them, whose threads call back down.
struct Upcalls {
    pool: Weak<Pool>,
    monitor: fn(&Arc<Pool>),
    grow: fn(&Arc<Pool>, usize),
}

/// The settings of each lane, as the dispatcher takes them.
fn rules_of<'a>(options: &Options, lanes: impl Iterator<Item = &'a Settings> + Clone) -> Rules {
    let Limits { core, max, .. } = lanes.clone().next().expect("there is a lane").limits;
    let of_lane = |lane: &Settings| LaneRules {
        capacity: lane.limits.capacity,
        cap: if lane.max_running < MAX_THREADS { lane.max_running } else { usize::MAX },
        weight: lane.weight,
        target: Some(lane.target_delay).filter(|target| target.as_nanos() < u64::MAX.into()),
    };
    let (growth, force_limit, lanes) =
        (options.growth, options.force_limit, lanes.map(of_lane).collect());
    Rules { core, max, growth, force_limit, key_memory: sync::KEY_MEMORY, lanes }
}

impl Pool {
    pub(crate) fn new(options: Options, hooks: Hooks, settings: Vec<LaneSettings>) -> Arc<Self> {
        // Both set up a static. Do it now, so that no submitter ever waits for another to.
        sync::epoch();
        drop(sync::pin());
        let has_lanes = settings.len() > 1;
        let rules = rules_of(&options, settings.iter().map(|(_, lane)| lane));
        let places = rules.max + rules.lanes[0].capacity;
        let lanes = (0..)
            .zip(&settings)
            .map(|(id, lane)| Lane::new(&options.name, id, lane, has_lanes))
            .collect();
        Arc::new_cyclic(|pool| Self {
            settings: Mutex::new(settings),
            lanes,
            admission: Admission::new(rules.needs_managing()),
            queue: RunQueue::new(Queue::new(if has_lanes { 1 } else { places })),
            reserved: CachePadded::default(),
            desk: Desk::new(rules).into(),
            board: Board::default(),
            producers: Producers::default(),
            late: Mutex::default(),
            workers: Workers::new(),
            threads: Arc::default(),
            running: Running::default(),
            retry: Retry::default(),
            events: Events::default(),
            monitor: Monitor::default(),
            upcalls: Upcalls { pool: Weak::clone(pool), monitor: monitor::run, grow: spawn::grow },
            placement: Placement::of_builder(),
            options,
            hooks,
        })
    }

    #[inline]
    pub(crate) fn lane(&self, id: u8) -> &Lane {
        &self.lanes[usize::from(id)]
    }

    #[inline]
    fn has_lanes(&self) -> bool {
        self.lanes.len() > 1
    }

    /// Whether it has lanes or a `max_running`, and so is managed whatever its tasks.
    #[inline]
    fn has_caps(&self) -> bool {
        self.has_lanes() || self.lanes[0].settings.max_running().is_some()
    }

    fn shared(&self) -> Arc<Self> {
        self.upcalls.pool.upgrade().expect("the caller holds the pool")
    }

    /// Whether it has fewer than `wanted` threads, and may have more.
    #[inline]
    fn lacks_threads(&self, wanted: usize) -> bool {
        let ctl = self.admission.ctl();
        ctl.may_grow()
            && ctl.threads() < self.limits().max
            && ctl.threads() < self.with_first_tasks(wanted)
    }

    /// The threads to have, if `wanted` are to be free for queued tasks.
    fn with_first_tasks(&self, wanted: usize) -> usize {
        wanted.saturating_add(self.admission.first_tasks()).min(self.limits().max)
    }

    /// Pushes the job that `make` returns to the ring. The caller must then wake a worker.
    #[inline(always)]
    fn push_with(&self, timing: Timing, make: impl FnOnce() -> Job) {
        self.queue.push_with(timing, make, || self.limits().max + self.limits().capacity);
    }

    /// Whether a quarter of the ring's places are free.
    fn has_room_for_a_batch(&self) -> bool {
        let limit = self.lanes[0].queue_limit();
        self.queue.len() <= limit - limit / 4
    }

    /// The places that users hold in a lane for later. Only a pool with one lane has direct ones.
    #[inline]
    fn unused_permits(&self, lane: &Lane) -> usize {
        self.reserved.count() + lane.gauges.get().permits
    }

    /// Where the figures about threads and direct tasks are kept.
    #[inline]
    fn metrics(&self) -> &Metrics {
        &self.lanes[0].metrics
    }

    pub(crate) fn state(&self) -> RunState {
        self.admission.ctl().state()
    }

    #[inline]
    pub(crate) fn limits(&self) -> Limits {
        self.lanes[0].settings.limits()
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
        let unused = self.board.claims()
            + self.reserved.count()
            + self.queue.tombstones(Tombstone::Lingering);
        let (direct, held) = (load.in_flight.saturating_sub(unused), lane.gauges.get());
        held.queued == 0 && direct + held.active <= load.ctl.started()
    }
}
