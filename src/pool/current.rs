//! The lane and the key of the task that this thread is running, so that it never waits for what only
//! its own end could give.

use std::cell::Cell;
use std::ptr;

use super::lane::Lane;
use crate::state::mailbox::Mailbox;
use crate::sync;

sync::thread_local! {
    /// The lane, and whether this or an outer task counts against a `max_running`.
    static LANE: Cell<(*const Lane, bool)> = const { Cell::new((ptr::null(), false)) };
}

sync::thread_local! {
    static KEY: Cell<*const Mailbox> = const { Cell::new(ptr::null()) };
}

/// Dropping it returns this thread to the lane that it was in before.
pub(super) struct InLane((*const Lane, bool));

#[inline]
pub(super) fn enter_lane(lane: &Lane, max_threads: usize) -> InLane {
    let outer = LANE.with(Cell::get);
    LANE.with(|current| current.set((lane, outer.1 || lane.is_capped(max_threads))));
    InLane(outer)
}

impl Drop for InLane {
    #[inline]
    fn drop(&mut self) {
        LANE.with(|current| current.set(self.0));
    }
}

pub(super) fn is_in_lane(lane: &Lane) -> bool {
    ptr::eq(LANE.with(Cell::get).0, lane)
}

pub(super) fn is_in_a_capped_lane() -> bool {
    LANE.with(Cell::get).1
}

/// Runs a task, which must not unwind.
#[inline]
pub(super) fn within_key<R>(key: &Mailbox, run: impl FnOnce() -> R) -> R {
    let outer = KEY.with(|current| current.replace(key));
    let result = run();
    KEY.with(|current| current.set(outer));
    result
}

pub(super) fn is_in_key(key: &Mailbox) -> bool {
    ptr::eq(KEY.with(Cell::get), key)
}
