//! A lock-free queue of those who wait for a permit, who are served strictly in order.
//!
//! It pairs a queue of entries with a count of those that still wait. The count is what a giver
//! competes for: it takes one off by CAS, and only then pops. So no permit is given twice, and a
//! giver that stops holds up no other. An entry is *claimed* once, by its giver or by its waiter as
//! it leaves; how is the entry's business. `docs/hand-over.md` has the argument.

use std::cell::RefCell;
use std::ops::ControlFlow;

use super::compacting::CompactingQueue;
use super::queue::{Mark, Queue};
use crate::sync::{AtomicU64, SeqCst, fence};

/// How many more entries of waiters that have left may stay listed than there are waiters.
const SLACK: usize = 16;

/// The count's word has the count in its low half, and in its high half a version that every change
/// raises. The count is biased by `ZERO`, since it dips below 0 when a waiter leaves just as a giver
/// has taken it off.
const ZERO: u64 = 1 << 31;
const ONE_MORE: u64 = (1 << 32) + 1;
const ONE_FEWER: u64 = (1 << 32) - 1;

/// Whoever frees a permit, joins, leaves or sweeps must then [`serve`](Self::serve) the queue.
pub(crate) struct WaitQueue<T> {
    count: AtomicU64,
    entries: CompactingQueue<T>,
}

#[inline]
fn waiting(count: u64) -> usize {
    u64::from(count as u32).saturating_sub(ZERO) as usize
}

impl<T> WaitQueue<T> {
    pub(crate) fn new() -> Self {
        Self { count: AtomicU64::new(ZERO), entries: CompactingQueue::new(Queue::new(SLACK)) }
    }

    /// How many wait.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        // ORDERING: pairs with `change`. It is `SeqCst` so that a `SeqCst` write before it needs no
        // fence: either we see the waiter, or it sees that write as it serves the queue.
        waiting(self.count.load(SeqCst))
    }

    pub(crate) fn join(&self, entry: T) {
        // Counted before it is listed. If a thread stopped in between, an entry that was not counted
        // would use up the turn of a later one.
        self.change(ONE_MORE);
        self.entries.push_with(Mark::Plain, || entry, || 0);
    }

    /// Records that a waiter has claimed its own entry.
    pub(crate) fn leave(&self) {
        self.change(ONE_FEWER);
    }

    /// Whether so many have left that it is time to [`sweep`](Self::sweep).
    pub(crate) fn is_crowded(&self) -> bool {
        self.entries.len() > 2 * self.len() + SLACK
    }

    /// Drops the entries that `keep` declines. They must have been claimed, and have left.
    pub(crate) fn sweep(&self, mut keep: impl FnMut(&T) -> bool) {
        let sift = |entry| keep(&entry).then_some((entry, Mark::Plain));
        self.entries.compact(sift, || ControlFlow::Continue(()));
    }

    /// Serves waiters in order, for as long as there is a verdict for the first.
    ///
    /// `decide` is told how many wait, and how many permits it must find free. `give` hands a
    /// verdict over, and returns false if that waiter had left.
    pub(crate) fn serve<V>(
        &self,
        decide: impl Fn(usize, usize) -> Option<V>,
        mut give: impl FnMut(T, &V) -> bool,
    ) {
        // ORDERING: pairs with itself. Of two threads that each make a change and then serve, one
        // sees what the other did.
        fence(SeqCst);
        loop {
            // ORDERING: pairs with `change`, so that `decide` sees the permits of those counted.
            let count = self.count.load(SeqCst);
            if waiting(count) == 0 {
                return;
            }
            // A sweep may have the first waiter in hand. Leave one permit for it, so that to serve
            // those behind it does it no harm.
            let progress = self.entries.progress();
            let needed = 1 + usize::from(progress.is_compacting());
            let Some(verdict) = decide(waiting(count), needed) else { return };
            let fewer = count.wrapping_add(ONE_FEWER);
            // ORDERING: pairs with `change`. The version shows that `decide` saw this very count.
            if self.count.compare_exchange(count, fewer, SeqCst, SeqCst).is_err() {
                continue;
            }
            // The waiter that was judged may leave, and one that came later be the first instead.
            let verdict = RefCell::new(verdict);
            let may_pop = |_| {
                self.entries.progress() == progress
                    && self.review(fewer, &verdict, |waiting| decide(waiting, needed))
            };
            if !std::iter::from_fn(|| self.entries.pop_if(&may_pop))
                .any(|entry| give(entry, &verdict.borrow()))
            {
                self.change(ONE_MORE);
                // ORDERING: pairs with the fence above. A thread that found no waiter, while we had
                // the count one too low, has its entry seen here.
                fence(SeqCst);
                if self.entries.is_empty() && self.entries.progress() == progress {
                    return;
                }
            }
        }
    }

    /// Decides again if the count is no longer `expected`, as if the caller had not taken a waiter
    /// off it. False if there is now no verdict.
    fn review<V>(
        &self,
        mut expected: u64,
        verdict: &RefCell<V>,
        decide: impl Fn(usize) -> Option<V>,
    ) -> bool {
        loop {
            // ORDERING: as in `serve`.
            let count = self.count.load(SeqCst);
            if count == expected {
                return true;
            }
            let Some(fresh) = decide(waiting(count.wrapping_add(ONE_MORE))) else { return false };
            verdict.replace(fresh);
            expected = count;
        }
    }

    fn change(&self, by: u64) {
        // ORDERING: pairs with `len` and `serve`.
        self.count.fetch_add(by, SeqCst);
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn waiters_keep_their_order_while_those_who_left_are_swept_out() {
        let queue = WaitQueue::new();
        for stayer in 0..5 {
            queue.join(Some(stayer));
            for _ in 0..10 * SLACK {
                queue.join(None);
                queue.leave();
                if queue.is_crowded() {
                    queue.sweep(Option::is_some);
                }
            }
            assert!(queue.entries.len() <= 2 * (stayer + 1) + SLACK);
        }
        let (free, served) = (Cell::new(0), RefCell::new(Vec::new()));
        for round in 1..=5 {
            free.set(1);
            queue.serve(
                |_, needed| (free.get() >= needed).then_some(()),
                |entry, ()| {
                    served.borrow_mut().extend(entry);
                    free.set(usize::from(entry.is_none()));
                    entry.is_some()
                },
            );
            assert_eq!(*served.borrow(), Vec::from_iter(0..round));
            assert_eq!(queue.len(), 5 - round);
        }
    }
}
