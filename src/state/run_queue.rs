//! The tasks that wait for a worker, oldest first.

use crossbeam_utils::CachePadded;

use crate::lockfree::queue::Queue;
use crate::sync::{AtomicUsize, OnceBox, Relaxed, Release, SeqCst, fence};
use crate::task::{Job, TaskRef, Tombstone};

pub(crate) struct RunQueue {
    /// Tasks that a compaction has moved, which are older than any in `back`. Compactions fill the
    /// two by turns. Most pools never have one.
    fronts: OnceBox<[Queue<Job>; 2]>,
    back: Queue<Job>,
    /// Tasks that must not be evicted, and are listed or about to be.
    protected: CachePadded<AtomicUsize>,
    /// Twice the compactions that have begun, less one during a compaction.
    compactions: AtomicUsize,
    tombstones: CachePadded<Tombstones>,
}

/// How many of each [`Tombstone`] the queue lists.
#[derive(Default)]
struct Tombstones {
    freed: AtomicUsize,
    lingering: AtomicUsize,
}

impl RunQueue {
    pub(crate) fn new(bound: usize) -> Self {
        Self {
            fronts: OnceBox::default(),
            back: Queue::new(bound),
            protected: CachePadded::default(),
            compactions: AtomicUsize::new(0),
            tombstones: CachePadded::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn push(&self, job: Job, bound: impl Fn() -> usize) {
        if job.timing.is_protected() {
            // ORDERING: the push publishes this to `evict`.
            self.protected.fetch_add(1, Relaxed);
        }
        self.back.push(job, bound);
    }

    #[inline(always)]
    pub(crate) fn pop(&self) -> Option<Job> {
        let job = match self.fronts.get() {
            None => self.back.pop(),
            Some(_) => self.pop_if(&|| true),
        };
        job.inspect(|job| self.unlist(job))
    }

    /// Pops, unless a protected task is listed.
    pub(crate) fn evict(&self) -> Option<Job> {
        // A protected task is counted before it is pushed, and the count is read once the oldest
        // task has been seen. So that task is not a protected one.
        self.pop_if(&|| self.protected.load(Relaxed) == 0)
    }

    /// Pops every task, in order. One that a compaction has in hand may be left behind.
    pub(crate) fn take_all(&self) -> Vec<Job> {
        // ORDERING: pairs with the fence in `compact`. Either we see which front is
        // being filled, or that compaction sees the pool stopped.
        fence(SeqCst);
        let jobs = self.queues().flat_map(|queue| std::iter::from_fn(|| queue.pop()));
        jobs.inspect(|job| self.unlist(job)).collect()
    }

    #[inline(never)]
    fn pop_if(&self, wanted: &dyn Fn() -> bool) -> Option<Job> {
        self.queues().find_map(|queue| queue.pop_if(wanted))
    }

    #[inline]
    fn unlist(&self, job: &Job) {
        if job.timing.is_protected() {
            self.protected.fetch_sub(1, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.queues().all(Queue::is_empty)
    }

    /// See [`Queue::warm`].
    #[inline]
    pub(crate) fn warm(&self) {
        self.back.warm();
    }

    pub(crate) fn len(&self) -> usize {
        self.queues().map(Queue::len).sum()
    }

    /// Counts a tombstone that the caller is about to leave. At most `allowance` of them give up
    /// their permits, which bounds the queue's length however many tasks are cancelled.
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

    pub(crate) fn tombstones(&self, kind: Tombstone) -> usize {
        self.count_of(kind).load(Relaxed)
    }

    fn count_of(&self, kind: Tombstone) -> &AtomicUsize {
        match kind {
            Tombstone::Freed => &self.tombstones.freed,
            Tombstone::Lingering => &self.tombstones.lingering,
        }
    }

    /// Hands every tombstone to `remove`, and moves the live tasks, in order and one at a time, to
    /// a front. Each was out of sight for a moment, so `moved` must wake a worker for it. It gives
    /// up once the pool `is_stopped`, which must come before `take_all`.
    ///
    /// Only a worker may call this. A pop that overlaps it can pass tasks that are being moved, but
    /// those that stay keep their order.
    #[cold]
    pub(crate) fn compact(
        &self,
        remove: impl Fn(Job),
        moved: impl Fn(),
        is_stopped: impl Fn() -> bool,
    ) {
        if self.compactions.fetch_or(1, Relaxed) % 2 == 1 {
            return;
        }
        let [new, old] = self.in_turn(self.fronts.get_or_init(|| [16, 16].map(Queue::new)));
        // ORDERING: pairs with the fence in `take_all`, and with the addition below, so that the
        // last compaction's moves are all seen. Also with the fence in `IdleHandle::sees_work`: either
        // that worker sees the fronts linked, or `moved` sees it enlisted.
        fence(SeqCst);
        let mut jobs = [old, &self.back].into_iter().flat_map(Queue::drain);
        loop {
            if is_stopped() {
                // Leave the in-progress bit set: a later compaction would swap the queues, and
                // reorder what `shutdown_now` returns.
                return;
            }
            let Some(job) = jobs.next() else { break };
            if job.task().is_some_and(TaskRef::is_claimed) {
                self.unlist(&job);
                remove(job);
            } else {
                new.push(job, || 0);
                moved();
            }
        }
        // ORDERING: pairs with the next compaction's fence. Loom cannot tell it from `Relaxed`:
        // there a `SeqCst` load, such as a ring's, is never stale.
        self.compactions.fetch_add(1, Release);
    }

    /// First the front that the latest compaction fills, which has the older tasks.
    fn in_turn<'a>(&self, fronts: &'a [Queue<Job>; 2]) -> [&'a Queue<Job>; 2] {
        let latest = self.compactions.load(Relaxed).div_ceil(2) % 2;
        [&fronts[latest], &fronts[1 - latest]]
    }

    /// Oldest first.
    #[inline]
    fn queues(&self) -> impl Iterator<Item = &Queue<Job>> {
        self.fronts.get().into_iter().flat_map(|fronts| self.in_turn(fronts)).chain([&self.back])
    }
}
