//! A count of unfinished tasks that one thread waits on.

use std::task::Waker;

use crate::sync::{Acquire, AtomicUsize, Relaxed, Release};

pub(crate) struct Latch {
    open: AtomicUsize,
    owner: Waker,
}

impl Latch {
    /// A latch that wakes `owner` whenever its count falls to 0.
    pub(crate) fn new(owner: Waker) -> Self {
        Self { open: AtomicUsize::new(0), owner }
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
        self.owner.wake_by_ref();
    }
}
