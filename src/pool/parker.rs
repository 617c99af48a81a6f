//! How a thread waits for the tasks of its batch, and a worker for any task.

use std::task::{Wake, Waker};

use super::Pool;
use super::current::{lending_slot, while_blocked};
use super::notify::notify;
use super::role::holds_up_tasks;
use crate::state::events::Event;
use crate::sync::{self, Acquire, Arc, AtomicUsize, Deadline, Relaxed, Release, Thread};

const AWAKE: usize = 0;
const PARKED: usize = 1;
const WOKEN: usize = 2;

/// A worker counts as blocked while it is parked here. It stops counting as blocked when it is
/// woken, not when it next runs, or its waker's next task could be refused for a deadlock that is
/// already over.
pub(crate) struct Parker {
    state: AtomicUsize,
    thread: Thread,
    pool: Arc<Pool>,
    is_counted: bool,
}

impl Parker {
    /// One for the calling thread, and its waker.
    pub(crate) fn new(pool: &Arc<Pool>) -> (Arc<Self>, Waker) {
        let parker = Arc::new(Self {
            state: AtomicUsize::new(AWAKE),
            thread: sync::current_thread(),
            pool: Arc::clone(pool),
            is_counted: holds_up_tasks(pool),
        });
        (Arc::clone(&parker), parker.into())
    }

    /// Blocks until there has been a wake-up since the last call.
    pub(crate) fn park(&self) {
        self.park_until(None);
    }

    /// The same, but it also returns once the deadline has passed.
    pub(crate) fn park_until(&self, until: Deadline) {
        if self.state.compare_exchange(AWAKE, PARKED, Relaxed, Relaxed).is_ok() {
            while_blocked(&self.pool, || self.sleep(until));
        }
        // ORDERING: pairs with `set_woken`, so that what it was woken for is visible.
        self.state.swap(AWAKE, Acquire);
    }

    fn sleep(&self, until: Deadline) {
        if self.is_counted {
            self.pool.workers.block();
            notify(&self.pool, Event::Deadlock);
        }
        lending_slot(&self.pool, || {
            while self.state.load(Relaxed) == PARKED {
                if !sync::park(until) {
                    self.set_woken();
                }
            }
        });
    }

    fn set_woken(&self) {
        // ORDERING: pairs with the swap in `park_until`.
        if self.state.swap(WOKEN, Release) == PARKED && self.is_counted {
            self.pool.workers.unblock();
        }
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.set_woken();
        self.thread.unpark();
    }
}
