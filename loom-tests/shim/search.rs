//! Steering loom's search: where it branches, and how far.

use std::cell::Cell;

/// How far one model is explored. Within these bounds the search is run to its end.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bounds {
    /// How often, in one execution, a thread that could go on is stopped for another.
    pub(crate) preemptions: usize,
    /// How many loads, in one execution, return a value that has been overwritten.
    pub(crate) stale_loads: usize,
    /// Whether each order of two `SeqCst` fences is tried, even where nothing else tells them apart.
    pub(crate) races_fences: bool,
    /// Whether `try_lock` is tried against each hold of the lock.
    pub(crate) holds_locks: bool,
    /// Whether crossbeam-epoch takes part.
    pub(crate) reclaims: bool,
}

thread_local! {
    static BOUNDS: Cell<Bounds> = Cell::default();
    static STALE_LOADS: Cell<usize> = const { Cell::new(0) };
    static IS_BRANCHING: Cell<bool> = const { Cell::new(false) };
}

/// Begins an execution, with branching off.
pub(crate) fn begin(bounds: Bounds) {
    BOUNDS.set(bounds);
    STALE_LOADS.set(0);
    IS_BRANCHING.set(false);
    super::atomic::forget_all();
}

pub(super) fn bounds() -> Bounds {
    BOUNDS.get()
}

pub(super) fn is_branching() -> bool {
    IS_BRANCHING.get()
}

/// While branching is off, each thread runs until it blocks, and no load is stale.
pub(crate) fn set_branching(on: bool) {
    match (IS_BRANCHING.replace(on), on) {
        (false, true) => loom::explore(),
        (true, false) => loom::stop_exploring(),
        _ => {}
    }
}

/// Joins `code`, which must not block, to the step before it.
pub(super) fn in_one_step<R>(code: impl FnOnce() -> R) -> R {
    let was_branching = is_branching();
    set_branching(false);
    let result = code();
    set_branching(was_branching);
    result
}

pub(super) fn may_load_stale() -> bool {
    is_branching() && STALE_LOADS.get() < bounds().stale_loads
}

pub(super) fn count_stale_load() {
    STALE_LOADS.set(STALE_LOADS.get() + 1);
}

/// Tells loom that the order of some steps matters, without making one happen before another.
#[derive(Default)]
pub(super) struct Conflict(loom::sync::Condvar);

impl Conflict {
    pub(super) fn touch(&self) {
        // With nobody waiting, this is a point at which to switch threads, and nothing else.
        self.0.notify_one();
    }
}
