//! What the workers are doing when they are not running a task, and how they are told news.
//!
//! A worker reads one word, the *version*, before each task. It changes with anything other than
//! a new task that a worker must act on: a shutdown, a drain, new settings, a chore.

use crossbeam_utils::CachePadded;

use crate::lockfree::idle::{IdleHandle, IdleSet};
use crate::sync::{self, Acquire, AtomicU64, AtomicUsize, Relaxed, SeqCst};

/// The version's low half counts drains in progress, and its high half all changes.
const ONE_CHANGE: u64 = 1 << 32;

pub(crate) struct Workers {
    idle: IdleSet,
    version: AtomicU64,
    away: CachePadded<Away>,
}

/// Workers that are neither running nor in the idle set.
#[derive(Default)]
struct Away {
    /// Waiting for room in their own pool, or for one of its tasks. The count is signed: a waker
    /// can take a worker off it just before that worker puts itself on.
    blocked: AtomicUsize,
    /// Those of them that are blocked in a waker, while they publish a task's result and hold back
    /// the next.
    in_a_waker: AtomicUsize,
    /// Napping through a flood.
    napping: AtomicUsize,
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
        Self { idle, version: AtomicU64::new(0), away: CachePadded::default() }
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

    /// Counts the caller as blocked. It must then check for a deadlock, after a `SeqCst` fence.
    pub(crate) fn block(&self) {
        self.away.blocked.fetch_add(1, Relaxed);
    }

    pub(crate) fn unblock(&self) {
        self.away.blocked.fetch_sub(1, Relaxed);
    }

    /// `wait` must check for a deadlock, after a `SeqCst` fence.
    pub(crate) fn while_in_a_waker<R>(&self, wait: impl FnOnce() -> R) -> R {
        self.away.in_a_waker.fetch_add(1, Relaxed);
        let result = wait();
        self.away.in_a_waker.fetch_sub(1, Relaxed);
        result
    }

    pub(crate) fn in_a_waker(&self) -> usize {
        self.away.in_a_waker.load(Relaxed)
    }

    /// Unblocks the caller if at least `threads` are blocked. Of those who race, one succeeds.
    pub(crate) fn unblock_if_all(&self, threads: usize) -> bool {
        let one_fewer = |blocked| (blocked as isize >= threads as isize).then(|| blocked - 1);
        self.away.blocked.fetch_update(Relaxed, Relaxed, one_fewer).is_ok()
    }

    pub(crate) fn blocked(&self) -> isize {
        self.away.blocked.load(Relaxed) as isize
    }

    /// Runs `nap`, given how many others nap, unless that would leave none of `started` awake.
    pub(crate) fn napping(&self, started: usize, nap: impl FnOnce(usize)) -> bool {
        let not_last = |others| (others + 1 < started).then_some(others + 1);
        let Ok(others) = self.away.napping.fetch_update(Relaxed, Relaxed, not_last) else {
            return false;
        };
        nap(others);
        self.away.napping.fetch_sub(1, Relaxed);
        true
    }
}
