//! A lock-free line of threads and futures that wait their turn for something.
//!
//! Waiters are *called* in order, and only as many at a time as there are vacancies. A call is an
//! invitation to try, and it stays counted until the waiter leaves. Whoever makes a vacancy, joins,
//! or leaves other than to answer a call must then [`serve`](WaitQueue::serve) the line, after a
//! `SeqCst` fence. Of any two such threads one sees what the other did, so no call is lost.

use crate::lockfree::queue::Queue;
use crate::lockfree::signal::{Signal, Unwanted, Waiter};
use crate::sync::{Arc, AtomicU64, Relaxed, SeqCst, fence};

const ONE_PRESENT: u64 = 1 << 32;
const ONE_CALLED: u64 = 1;

/// Waiters that a new line has room for, and how many more that have left it may go on listing.
const SLACK: usize = 16;

pub(crate) struct WaitQueue {
    /// Waiters present in the high half; calls outstanding in the low half.
    counts: AtomicU64,
    /// Waiters who were called, but found the vacancy gone. They keep their turn.
    front: Queue<Arc<Signal>>,
    /// Waiters that a sweep has moved out of `back`.
    swept: Queue<Arc<Signal>>,
    back: Queue<Arc<Signal>>,
}

#[inline]
fn present(counts: u64) -> usize {
    (counts / ONE_PRESENT) as usize
}

#[inline]
fn called(counts: u64) -> usize {
    (counts % ONE_PRESENT) as usize
}

impl WaitQueue {
    pub(crate) fn new() -> Self {
        let [front, swept, back] = [SLACK; 3].map(Queue::new);
        Self { counts: AtomicU64::new(0), front, swept, back }
    }

    /// Waiters present, called or not.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        present(self.counts.load(Relaxed))
    }

    /// Waiters that have not been called, with those that have left and not been swept out.
    pub(crate) fn listed(&self) -> usize {
        self.queues().map(Queue::len).sum()
    }

    /// Whether serving could achieve anything.
    #[inline]
    pub(crate) fn has_uncalled(&self) -> bool {
        // ORDERING: `SeqCst`, so that a `SeqCst` write before it needs no fence.
        let counts = self.counts.load(SeqCst);
        present(counts) > called(counts)
    }

    /// Adds a waiter, whose signal fires when it is called. It must `leave` in the end.
    pub(crate) fn join(&self, at_front: bool) -> Arc<Signal> {
        let signal = Arc::new(Signal::new());
        self.counts.fetch_add(ONE_PRESENT, Relaxed);
        let queue = if at_front { &self.front } else { &self.back };
        queue.push(Arc::clone(&signal), || 0);
        signal
    }

    /// Removes a waiter, and with it any call that it had. Returns its waker, to be dropped.
    pub(crate) fn leave(&self, signal: &Signal) -> Option<Waiter> {
        let (was_called, waiter) = signal.close();
        let share = if was_called { ONE_PRESENT + ONE_CALLED } else { ONE_PRESENT };
        let present = present(self.counts.fetch_sub(share, Relaxed));
        if !was_called && self.listed() > 2 * present + SLACK {
            self.sweep();
        }
        waiter
    }

    /// Calls waiters until there are as many calls outstanding as `vacancies`.
    pub(crate) fn serve(&self, vacancies: impl Fn() -> usize, wake: impl Fn(Waiter)) {
        while self.has_uncalled() {
            // In this order, a waiter that leaves and fills its vacancy is not counted as both.
            let vacancies = vacancies();
            let counts = self.counts.load(Relaxed);
            if called(counts) >= present(counts).min(vacancies) {
                return;
            }
            if self.counts.compare_exchange(counts, counts + ONE_CALLED, Relaxed, Relaxed).is_err()
            {
                continue;
            }
            match self.call_next() {
                Some(waiter) => waiter.into_iter().for_each(&wake),
                None => {
                    self.counts.fetch_sub(ONE_CALLED, Relaxed);
                    // ORDERING: pairs with the fence after `join`. A newcomer that took our call
                    // for a real one, and so did not serve itself, is seen here.
                    fence(SeqCst);
                    if self.queues().all(Queue::is_empty) {
                        return;
                    }
                }
            }
        }
    }

    /// Calls everyone who is in line now, vacancies or not. Serve the line afterwards.
    pub(crate) fn call_everyone(&self, wake: impl Fn(Waiter)) {
        for signal in self.queues().flat_map(Queue::drain) {
            self.counts.fetch_add(ONE_CALLED, Relaxed);
            match signal.fire() {
                Ok(waiter) => waiter.into_iter().for_each(&wake),
                Err(Unwanted) => _ = self.counts.fetch_sub(ONE_CALLED, Relaxed),
            }
        }
    }

    /// Fires the signal of the first waiter that has not left. `None` if there is none.
    fn call_next(&self) -> Option<Option<Waiter>> {
        loop {
            if let Ok(waiter) = self.queues().find_map(Queue::pop)?.fire() {
                return Some(waiter);
            }
        }
    }

    /// Drops the signals of waiters that have left, which would pile up in a line that never
    /// moves. The others keep their order.
    #[cold]
    fn sweep(&self) {
        for (from, to) in self.queues().zip([&self.front, &self.swept, &self.swept]) {
            from.drain()
                .filter(|signal| !signal.is_closed())
                .for_each(|signal| to.push(signal, || 0));
        }
    }

    /// In the order in which they are served.
    fn queues(&self) -> impl Iterator<Item = &Queue<Arc<Signal>>> {
        [&self.front, &self.swept, &self.back].into_iter()
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests;
