//! The pool itself: the state that its threads and handles share, and a file for each thing done
//! with it.

mod admission;
mod adopt;
mod backlog;
mod blocked;
mod config;
mod flood;
mod hooks;
mod launch;
mod ledger;
mod lifecycle;
mod meter;
mod notices;
mod overload;
mod policy;
#[cfg(all(test, not(ringpool_loom)))]
mod race_tests;
mod rest;
mod role;
mod room;
mod roster;
#[cfg(feature = "advice")]
pub(crate) mod sampler;
mod settings;
mod settle;
#[cfg(feature = "tracing")]
mod span;
#[cfg(all(test, feature = "tracing", not(ringpool_loom)))]
mod span_tests;
mod waiting;
mod worker;

use std::time::Duration;

use crossbeam_utils::CachePadded;

pub(crate) use admission::{Place, Terms};
pub(crate) use blocked::Parker;
pub use config::Config;
pub(crate) use config::cpus;
pub(crate) use hooks::{Context, Hooks};
pub use hooks::{TaskInfo, ThreadInfo};
pub use launch::WorkerThread;
pub use overload::Offer;
pub use policy::{Policy, RejectionHandler};
pub(crate) use role::current_pool;
pub(crate) use settings::Settings;
pub(crate) use waiting::{Event, Turn};

use crate::ctl::{Ctl, Growth, RunState, Snapshot};
use crate::idle::{Idle, IdleSet};
use crate::sync::{self, Arc, AtomicUsize, Tally};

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

/// The settings that are fixed for a pool's life.
#[derive(Debug)]
pub(crate) struct Options {
    pub(crate) name: Arc<str>,
    pub(crate) growth: Growth,
    pub(crate) idle: Idle,
    pub(crate) force_limit: usize,
    pub(crate) max_queue_wait: Option<Duration>,
    pub(crate) stack_size: Option<usize>,
}

pub(crate) struct Pool {
    pub(crate) options: Options,
    pub(crate) hooks: Hooks,
    settings: settings::Live,

    ctl: CachePadded<Ctl>,
    ledger: ledger::Ledger,
    backlog: backlog::Backlog,
    idle: IdleSet,
    notices: notices::Notices,
    lines: waiting::Lines,
    roster: Arc<roster::Roster>,

    /// Counts that only the slow paths write, kept off the lines that the fast path reads.
    rare: CachePadded<Rare>,
    meter: meter::Meter,
}

#[derive(Default)]
struct Rare {
    /// 1 if the last attempt to start a worker failed.
    starts_fail: AtomicUsize,
    /// Overflow threads with a task to finish.
    overflow: AtomicUsize,
    /// Threads being started with no first task.
    bare_starts: AtomicUsize,
    /// Workers waiting for room in this pool, or for a task of a batch.
    blocked_workers: AtomicUsize,
    /// Threads in line for room, for each of which a place is kept.
    kept_places: AtomicUsize,
    /// Submitters in line for room that would rather have a batch of it.
    unhurried: AtomicUsize,
    /// Workers that are napping through a flood.
    nappers: AtomicUsize,
    /// Calls to `shutdown_now`.
    stops: Tally,
    /// Threads ever named.
    births: Tally,
    /// When the next warning may be logged, in nanoseconds of `Tick`.
    next_warning: std::sync::atomic::AtomicU64,
}

impl Pool {
    pub(crate) fn new(options: Options, hooks: Hooks, settings: Settings) -> Self {
        // Both set up a static. Do it now, so that no submitter ever waits for another to.
        sync::epoch();
        drop(sync::pin());
        Self {
            ctl: Ctl::new(Snapshot::running(0)).into(),
            ledger: ledger::Ledger::new(),
            backlog: backlog::Backlog::new(settings.limits.max + settings.limits.capacity),
            idle: IdleSet::new(),
            notices: notices::Notices::new(),
            lines: waiting::Lines::new(),
            roster: Arc::default(),
            rare: CachePadded::default(),
            meter: meter::Meter::new(&options.name, settings.limits),
            settings: settings::Live::new(settings),
            options,
            hooks,
        }
    }

    pub(crate) fn state(&self) -> RunState {
        self.ctl.load().state()
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests;
