//! Who waits on the pool, and for what.

use crossbeam_utils::CachePadded;

use crate::lockfree::wait_queue::WaitQueue;
use crate::sync::{AtomicUsize, Relaxed};

/// Something that can be waited for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    /// There is a free place, or the pool has been shut down.
    Room,
    /// The pool holds no task.
    Idle,
    /// The pool has been shut down, in either way.
    Shutdown,
    Stopped,
    Terminated,
}

pub(crate) struct Waiters {
    /// Indexed by `Event`.
    queues: [WaitQueue; 5],
    /// Threads that wait for room, for each of which a permit is kept.
    kept: CachePadded<AtomicUsize>,
    /// Those of them that would rather be woken for a batch of permits.
    batching: AtomicUsize,
}

impl Waiters {
    pub(crate) fn new() -> Self {
        let queues = std::array::from_fn(|_| WaitQueue::new());
        Self { queues, kept: CachePadded::default(), batching: AtomicUsize::new(0) }
    }

    #[inline]
    pub(crate) fn of(&self, event: Event) -> &WaitQueue {
        &self.queues[event as usize]
    }

    pub(crate) fn add_kept(&self) {
        self.kept.fetch_add(1, Relaxed);
    }

    pub(crate) fn remove_kept(&self) {
        self.kept.fetch_sub(1, Relaxed);
    }

    pub(crate) fn threads(&self) -> usize {
        self.kept.load(Relaxed)
    }

    /// Permits that callers who do not wait must leave for waiting threads. There are none while a
    /// future waits too: it may hold up those threads for ever, by not being polled.
    pub(crate) fn kept_permits(&self) -> usize {
        let threads = self.threads();
        if threads > 0 && threads >= self.of(Event::Room).len() { threads } else { 0 }
    }

    pub(crate) fn batching(&self, wait: impl FnOnce()) {
        self.batching.fetch_add(1, Relaxed);
        wait();
        self.batching.fetch_sub(1, Relaxed);
    }

    pub(crate) fn all_are_batching(&self) -> bool {
        self.batching.load(Relaxed) >= self.of(Event::Room).len()
    }
}
