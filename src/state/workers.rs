//! What the workers are doing when they are not running a task, and how they are told news.
//!
//! A worker reads one word, the *version*, before each task. It changes with anything other than
//! a new task that a worker must act on: a shutdown, a drain, new settings, upkeep.

use crossbeam_utils::CachePadded;

use crate::lockfree::idle::{IdleHandle, IdleSet};
use crate::sync::{self, Acquire, AtomicU64, AtomicUsize, Relaxed, SeqCst, Tally};

/// The version's low half counts drains in progress, and its high half all changes.
const ONE_CHANGE: u64 = 1 << 32;

pub(crate) struct Workers {
    idle: IdleSet,
    version: AtomicU64,
    /// Workers that nap through a flood, outside the idle set.
    napping: CachePadded<AtomicUsize>,
    /// Threads that are starting, or have yet to look for their first task.
    new_threads: Tally,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Version(u64);

impl Version {
    /// Whether a call to `shutdown_now` is in progress.
    #[inline]
    pub(crate) fn has_drain(self) -> bool {
        self.0 % ONE_CHANGE != 0
    }
}

impl Workers {
    pub(crate) fn new() -> Self {
        let idle = IdleSet::new(sync::wake_up_bound());
        Self {
            idle,
            version: AtomicU64::new(0),
            napping: CachePadded::default(),
            new_threads: Tally::new(),
        }
    }

    pub(crate) fn idle_handle(&self, index: usize) -> IdleHandle<'_> {
        self.idle.handle(index)
    }

    /// Wakes one worker, if any is idle, for a task that has just been pushed.
    #[inline]
    pub(crate) fn wake_one(&self) {
        self.idle.wake_one();
    }

    /// Has every worker look again at the state and the settings.
    pub(crate) fn notify_all(&self) {
        self.add_to_version(ONE_CHANGE);
        self.idle.wake_all();
    }

    /// Has at least one worker look again.
    pub(crate) fn notify_one(&self) {
        self.add_to_version(ONE_CHANGE);
        self.idle.wake_one();
    }

    /// Runs `drain`, and has the workers leave the queue alone meanwhile.
    pub(crate) fn draining<R>(&self, drain: impl FnOnce() -> R) -> R {
        self.add_to_version(1);
        let result = drain();
        self.add_to_version(ONE_CHANGE - 1);
        result
    }

    #[inline]
    pub(crate) fn version(&self) -> Version {
        // ORDERING: pairs with `add_to_version`, so that the change behind it is visible.
        Version(self.version.load(Acquire))
    }

    fn add_to_version(&self, amount: u64) {
        // ORDERING: pairs with `version`. It is `SeqCst` because `IdleSet::wake_one` needs that.
        self.version.fetch_add(amount, SeqCst);
    }

    pub(crate) fn new_thread_is_coming(&self) {
        self.new_threads.add(1);
    }

    /// It has looked for a task, or has failed to start.
    pub(crate) fn new_thread_is_done(&self) {
        self.new_threads.subtract(1);
    }

    /// How many tasks are excused from the target delay, since a thread is starting for each.
    pub(crate) fn excused(&self) -> usize {
        self.new_threads.get() as usize
    }

    /// Runs `nap`, given how many others nap, unless that would leave none of `started` awake.
    pub(crate) fn napping(&self, started: usize, nap: impl FnOnce(usize)) -> bool {
        let not_last = |others| (others + 1 < started).then_some(others + 1);
        let Ok(others) = self.napping.fetch_update(Relaxed, Relaxed, not_last) else {
            return false;
        };
        nap(others);
        self.napping.fetch_sub(1, Relaxed);
        true
    }
}
