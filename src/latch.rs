//! A count of unfinished tasks that one thread waits on.

use crate::sync::{self, Acquire, AtomicUsize, Relaxed, Release, Thread};

pub(crate) struct Latch {
    open: AtomicUsize,
    owner: Thread,
}

impl Latch {
    /// A latch that unparks the calling thread whenever its count falls to 0.
    pub(crate) fn new() -> Self {
        Self { open: AtomicUsize::new(0), owner: sync::current_thread() }
    }

    pub(crate) fn count_up(&self) {
        self.open.fetch_add(1, Relaxed);
    }

    pub(crate) fn count_down(&self) {
        // ORDERING: pairs with `count`: the task is done with all that it borrowed.
        if self.open.fetch_sub(1, Release) == 1 {
            self.wake_owner();
        }
    }

    pub(crate) fn count(&self) -> usize {
        // ORDERING: pairs with `count_down`.
        self.open.load(Acquire)
    }

    pub(crate) fn wake_owner(&self) {
        self.owner.unpark();
    }
}
