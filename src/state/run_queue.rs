//! The direct tasks that wait for a worker, oldest first, and the tombstones of those that no longer do.

use std::ops::ControlFlow;

use crossbeam_utils::CachePadded;

use crate::lockfree::compacting::CompactingQueue;
use crate::lockfree::queue::{Mark, Queue};
use crate::sync::{AtomicUsize, Relaxed};
use crate::task::{Job, Timing, Tombstone};

pub(crate) struct RunQueue {
    jobs: CompactingQueue<Entry>,
    tombstones: CachePadded<Tombstones>,
}

/// A job on a cache line of its own. Elsewhere that alignment would only slow the allocator.
#[repr(C, align(64))]
pub(crate) struct Entry(Job);

/// How many of each [`Tombstone`] the queue lists.
#[derive(Default)]
struct Tombstones {
    freed: AtomicUsize,
    lingering: AtomicUsize,
}

#[inline]
fn mark(timing: Timing) -> Mark {
    if timing.is_protected() { Mark::Pinned } else { Mark::Plain }
}

impl RunQueue {
    pub(crate) fn new(jobs: Queue<Entry>) -> Self {
        Self { jobs: CompactingQueue::new(jobs), tombstones: CachePadded::default() }
    }

    /// Adds the job that `make` returns, which must have this `timing`.
    #[inline(always)]
    pub(crate) fn push_with(
        &self,
        timing: Timing,
        make: impl FnOnce() -> Job,
        bound: impl Fn() -> usize,
    ) {
        self.jobs.push_with(mark(timing), || Entry(make()), bound);
    }

    #[inline(always)]
    pub(crate) fn pop(&self) -> Option<Job> {
        self.jobs.pop().map(|entry| entry.0)
    }

    /// Pops the oldest task, unless it is protected.
    pub(crate) fn evict(&self) -> Option<Job> {
        self.jobs.pop_if(&|mark| mark == Mark::Plain).map(|entry| entry.0)
    }

    /// Pops every task, in order. One that a compaction has in hand may be left behind.
    pub(crate) fn take_all(&self) -> Vec<Job> {
        self.jobs.take_all().into_iter().map(|entry| entry.0).collect()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// See [`Queue::warm`].
    #[inline]
    pub(crate) fn warm(&self) {
        self.jobs.warm();
    }

    #[cfg(all(test, any(not(ringpool_loom), ringpool_sim)))]
    pub(crate) fn compactions(&self) -> crate::lockfree::compacting::Progress {
        self.jobs.progress()
    }

    /// Entries that hold a permit. Exact at rest.
    pub(crate) fn len(&self) -> usize {
        self.jobs.len().saturating_sub(self.tombstones(Tombstone::Freed))
    }

    /// Counts a tombstone that the caller is about to leave. It gives up its permit only if fewer
    /// than `allowance` have, which bounds the queue's length however many tasks are cancelled.
    pub(crate) fn add_tombstone(&self, allowance: usize) -> Tombstone {
        let one_more = |freed| (freed < allowance).then_some(freed + 1);
        if self.tombstones.freed.fetch_update(Relaxed, Relaxed, one_more).is_ok() {
            return Tombstone::Freed;
        }
        self.tombstones.lingering.fetch_add(1, Relaxed);
        Tombstone::Lingering
    }

    pub(crate) fn remove_tombstone(&self, kind: Tombstone) {
        self.count_of(kind).fetch_sub(1, Relaxed);
    }

    #[inline]
    pub(crate) fn tombstones(&self, kind: Tombstone) -> usize {
        self.count_of(kind).load(Relaxed)
    }

    #[inline]
    fn count_of(&self, kind: Tombstone) -> &AtomicUsize {
        match kind {
            Tombstone::Freed => &self.tombstones.freed,
            Tombstone::Lingering => &self.tombstones.lingering,
        }
    }

    /// Takes the tombstones out, and shows each to `removed`. See [`CompactingQueue::compact`].
    ///
    /// A pop that overlaps it can pass the task in hand. So if a pool has one worker, and thus a strict order,
    /// only that worker may call this.
    pub(crate) fn compact(
        &self,
        removed: impl Fn(Tombstone),
        next: impl FnMut() -> ControlFlow<()>,
    ) -> bool {
        let sift = |Entry(job)| {
            if !job.is_dead() {
                let mark = mark(job.timing);
                return Some((Entry(job), mark));
            }
            removed(job.claim().err().expect("a claim is for good"));
            None
        };
        self.jobs.compact(sift, next)
    }
}
