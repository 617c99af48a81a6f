//! A queue from which dead entries can be removed, while the live ones keep their order.
//!
//! A ring gives up only its oldest value. So a *compaction* pops every entry in turn, and pushes
//! the live ones to a *front* queue, which later pops try first. Compactions fill two fronts by
//! turns. One runs at a time, and it has at most one entry *in hand*, where no pop can see it.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::ptr;

use super::queue::{Mark, Queue};
use crate::sync::{AcqRel, Acquire, AtomicUsize, OnceArc, Relaxed, Release, SeqCst, fence};

pub(crate) struct CompactingQueue<T> {
    /// Older than any entry in `back`. Most queues never need them.
    fronts: OnceArc<[Queue<T>; 2]>,
    back: Queue<T>,
    /// Twice the compactions that have begun, less one during a compaction.
    compactions: AtomicUsize,
    /// A value of `compactions` at which the fronts were found empty. They stay so until it changes.
    drained_at: AtomicUsize,
}

/// How far the compactions of a queue had got, at one moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Progress(usize);

impl Progress {
    pub(crate) fn is_compacting(self) -> bool {
        self.0 % 2 == 1
    }

    /// The front that the latest compaction fills.
    fn newer_front(self) -> usize {
        self.0.div_ceil(2) % 2
    }
}

impl<T> CompactingQueue<T> {
    pub(crate) fn new(back: Queue<T>) -> Self {
        let (compactions, drained_at) = (AtomicUsize::new(0), AtomicUsize::new(0));
        Self { fronts: OnceArc::default(), back, compactions, drained_at }
    }

    /// See [`Queue::push_with`].
    #[inline(always)]
    pub(crate) fn push_with(
        &self,
        mark: Mark,
        make: impl FnOnce() -> T,
        bound: impl Fn() -> usize,
    ) {
        self.back.push_with(mark, make, bound);
    }

    /// The oldest entry. During a compaction, it may pass the one in hand.
    #[inline(always)]
    pub(crate) fn pop(&self) -> Option<T> {
        if self.has_only_the_back() { self.back.pop() } else { self.pop_past_the_fronts() }
    }

    #[inline(always)]
    fn has_only_the_back(&self) -> bool {
        self.drained_at.load(Relaxed) == self.progress().0
    }

    #[inline(never)]
    fn pop_past_the_fronts(&self) -> Option<T> {
        // ORDERING: pairs with the end of `compact`, so that all that it has moved is seen.
        let progress = Progress(self.compactions.load(Acquire));
        if !progress.is_compacting() && self.fronts.get().into_iter().flatten().all(Queue::is_empty)
        {
            self.drained_at.store(progress.0, Relaxed);
        }
        self.pop_if(&|_| true)
    }

    /// Pops the oldest entry, if `wanted` says so at a time when no entry in sight is older.
    #[inline(never)]
    pub(crate) fn pop_if(&self, wanted: &dyn Fn(Mark) -> bool) -> Option<T> {
        loop {
            let (progress, was_passed) = (self.progress(), Cell::new(false));
            for queue in self.queues(progress) {
                let was_declined = Cell::new(false);
                let popped = queue.pop_if(|mark| {
                    // A compaction may have moved older entries to a queue that we found empty.
                    let mut older = self.queues(progress).take_while(|&it| !ptr::eq(it, queue));
                    was_passed.set(!older.all(Queue::is_empty) || self.progress() != progress);
                    was_declined.set(was_passed.get() || !wanted(mark));
                    !was_declined.get()
                });
                if popped.is_some() {
                    return popped;
                } else if was_declined.get() {
                    break;
                }
            }
            if !was_passed.get() {
                return None;
            }
        }
    }

    /// Pops every entry, in order. Any compaction must have been told to stop, and may be left with
    /// the entry in its hand.
    pub(crate) fn take_all(&self) -> Vec<T> {
        // ORDERING: pairs with the fence in `compact`. Either we see which front is being filled,
        // or that compaction sees that it must stop.
        fence(SeqCst);
        self.queues(self.progress()).flat_map(|queue| std::iter::from_fn(|| queue.pop())).collect()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        if self.has_only_the_back() {
            return self.back.is_empty();
        }
        self.queues(self.progress()).all(Queue::is_empty)
    }

    /// See [`Queue::warm`].
    #[inline]
    pub(crate) fn warm(&self) {
        self.back.warm();
    }

    /// Dead entries count too. Exact at rest.
    pub(crate) fn len(&self) -> usize {
        self.queues(self.progress()).map(Queue::len).sum()
    }

    pub(crate) fn progress(&self) -> Progress {
        Progress(self.compactions.load(Relaxed))
    }

    /// Shows `sift` each entry in order, and keeps those that it gives back. False, at once, if
    /// another compaction is under way.
    ///
    /// `next` is called before each step and at the end. By then the last entry is in sight again,
    /// so that is the time to wake anybody who may have missed it. If it breaks, this compaction
    /// and all later ones are given up.
    #[cold]
    pub(crate) fn compact(
        &self,
        mut sift: impl FnMut(T) -> Option<(T, Mark)>,
        mut next: impl FnMut() -> ControlFlow<()>,
    ) -> bool {
        // ORDERING: pairs with the addition below. If we leave the work to another thread, its caller
        // sees afterwards what ours had seen.
        let before = Progress(self.compactions.fetch_or(1, Release));
        if before.is_compacting() {
            return false;
        }
        let fronts = self.fronts.get_or_init(|| [16, 16].map(Queue::new));
        let (old, new) = (&fronts[before.newer_front()], &fronts[1 - before.newer_front()]);
        // ORDERING: pairs with the fence in `take_all`, and with the addition below, so that the
        // last compaction's moves are all seen. Also with the fence of a thread that is about to
        // sleep: either it sees the fronts linked, or `next` sees it waiting. And with a
        // `SeqCst` load after a push: either we find the entry, or its pusher sees why we looked.
        fence(SeqCst);
        let mut entries = [old, &self.back].into_iter().flat_map(Queue::drain);
        loop {
            if next().is_break() {
                // Leave the in-progress bit set: a later compaction would swap the fronts, and
                // reorder what `take_all` returns.
                return true;
            }
            let Some(entry) = entries.next() else { break };
            if let Some((entry, mark)) = sift(entry) {
                new.push_with(mark, || entry, || 0);
            }
        }
        // ORDERING: pairs with the next compaction's fence, and with the `fetch_or` above.
        self.compactions.fetch_add(1, AcqRel);
        true
    }

    /// Oldest first.
    #[inline]
    fn queues(&self, progress: Progress) -> impl Iterator<Item = &Queue<T>> {
        let newer = progress.newer_front();
        let fronts = self.fronts.get().map(|fronts| [&fronts[newer], &fronts[1 - newer]]);
        fronts.into_iter().flatten().chain([&self.back])
    }
}
