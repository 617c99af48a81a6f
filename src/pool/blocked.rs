//! Workers that wait on their own pool.
//!
//! Room is made by workers, so they must not all wait. They are counted while they wait for room or
//! for a task of a batch, and when all do, the last one that waits for room gives up.

use std::task::{Wake, Waker};

use super::role::Role;
use super::{Event, Pool};
use crate::sync::{self, Acquire, Arc, AtomicUsize, Relaxed, Release, SeqCst, Thread, fence};

impl Pool {
    /// Counts the caller as blocked, and says whether every worker now is.
    pub(super) fn block_worker(&self) -> bool {
        // ORDERING: pairs with `break_deadlock`. Loom cannot tell it from `Relaxed`, for the reason
        // given there.
        let before = self.rare.blocked_workers.fetch_add(1, Release);
        // ORDERING: pairs with the fence in `break_deadlock`.
        fence(SeqCst);
        covers(before.wrapping_add(1), self.ctl.load().threads())
    }

    pub(super) fn unblock_worker(&self) {
        self.rare.blocked_workers.fetch_sub(1, Relaxed);
    }

    /// Whether every worker is blocked, apart from this many that are known not to be.
    pub(super) fn all_blocked_but(&self, workers: usize) -> bool {
        let threads = self.ctl.load().threads().max(1);
        covers(self.rare.blocked_workers.load(Relaxed).wrapping_add(workers), threads)
    }

    /// If every worker is blocked, has those who wait for room try again.
    pub(super) fn break_deadlock(&self) {
        // ORDERING: pairs with the fence in `block_worker`. Either we see that worker blocked, or
        // it sees that it is the last.
        fence(SeqCst);
        if self.all_blocked_but(0) {
            // ORDERING: pairs with `block_worker`: whoever is counted there is seen in line.
            // Loom cannot tell it from no fence: there the line's `SeqCst` loads are never stale.
            fence(Acquire);
            self.call_everyone(Event::Room);
        }
    }
}

/// The count is signed: a [`Parker`] can be taken off it just before it is put on.
fn covers(blocked: usize, threads: usize) -> bool {
    blocked as isize >= threads as isize
}

const AWAKE: usize = 0;
const PARKED: usize = 1;
const WOKEN: usize = 2;

/// How a thread waits for the tasks of its batch. A worker stops counting as blocked when it is
/// woken, not when it next runs, or its waker's next task could be refused for a deadlock that is
/// already over.
pub(crate) struct Parker {
    state: AtomicUsize,
    thread: Thread,
    /// The pool, if the thread is one of its workers.
    worker_of: Option<Arc<Pool>>,
}

impl Parker {
    /// One for the calling thread, and its waker.
    pub(crate) fn new(pool: &Arc<Pool>) -> (Arc<Self>, Waker) {
        let parker = Arc::new(Self {
            state: AtomicUsize::new(AWAKE),
            thread: sync::current_thread(),
            worker_of: pool.caller_is(Role::Worker).then(|| Arc::clone(pool)),
        });
        (Arc::clone(&parker), parker.into())
    }

    /// Blocks until there has been a wake-up since the last call.
    pub(crate) fn park(&self) {
        if self.state.compare_exchange(AWAKE, PARKED, Relaxed, Relaxed).is_ok() {
            if let Some(pool) = self.worker_of.as_ref().filter(|pool| pool.block_worker()) {
                pool.break_deadlock();
            }
            while self.state.load(Relaxed) == PARKED {
                sync::park(None);
            }
        }
        // ORDERING: pairs with `wake_by_ref`, so that what it was woken for is visible.
        self.state.swap(AWAKE, Acquire);
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // ORDERING: pairs with the swap in `park`.
        if self.state.swap(WOKEN, Release) == PARKED {
            self.worker_of.iter().for_each(|pool| pool.unblock_worker());
        }
        self.thread.unpark();
    }
}
