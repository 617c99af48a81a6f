//! A wake-up for one thread, whose every sleep has a number of its own.
//!
//! So whoever has noted that the thread is asleep can later tell, with one load, that it has been woken,
//! and the waker has nobody else to tell.

use std::task::Wake;

use crate::sync::{self, Acquire, Arc, AtomicUsize, Deadline, Release, Thread};

const RUNG: usize = 1;

pub(crate) struct Bell {
    /// `| sleeps so far | RUNG: 1 |`
    state: AtomicUsize,
    thread: Thread,
}

/// The number of one sleep.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Sleep(usize);

impl Bell {
    pub(crate) fn for_this_thread() -> Self {
        Self { state: AtomicUsize::new(0), thread: sync::current_thread() }
    }

    /// Blocks until the bell has been rung since the last call, or until the deadline. `before` is told
    /// of the sleep, unless it is not needed.
    pub(crate) fn wait(&self, until: Deadline, before: impl FnOnce(Sleep)) {
        let sleep = self.now();
        if sleep.0 & RUNG == 0 {
            before(sleep);
            while self.is_in(sleep) && sync::park(until) {}
        }
        // ORDERING: this and `now` pair with `wake_by_ref`, so that what it was rung for is visible.
        self.state.swap((sleep.0 | RUNG).wrapping_add(1), Acquire);
    }

    pub(crate) fn is_in(&self, sleep: Sleep) -> bool {
        self.now() == sleep
    }

    fn now(&self) -> Sleep {
        Sleep(self.state.load(Acquire))
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.fetch_or(RUNG, Release) & RUNG == 0 {
            self.thread.unpark();
        }
    }
}
