//! The sizes of a pool, and the order in which it uses them.

/// The most threads that a pool can have.
pub(crate) const MAX_THREADS: usize = u16::MAX as usize;

/// The largest queue capacity, and the largest allowance for forced tasks.
pub(crate) const MAX_PLACES: usize = 1 << 24;

/// Whether a busy pool first queues a task or first adds a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Growth {
    /// Java's order: a new core thread, the queue, a new thread up to the maximum, the policy.
    ///
    /// A pool with a target delay, lanes or keys grows sooner: if work that could run would otherwise be
    /// refused or miss its target, or if a lane has such work, nothing running and no idle thread.
    #[default]
    QueueFirst,
    /// Tomcat's order: an idle thread, a new thread up to the maximum, the queue, the policy.
    ThreadsFirst,
}

/// The sizes that admission must respect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) core: usize,
    pub(crate) max: usize,
    pub(crate) capacity: usize,
}
