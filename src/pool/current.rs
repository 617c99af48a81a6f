//! The lane and the key of the task that this worker is running, so that it never waits for room
//! that only its own end could make.

use std::cell::Cell;
use std::ptr;

use super::lane::Lane;
use crate::state::mailbox::Mailbox;
use crate::sync;

sync::thread_local! {
    static CURRENT: Cell<(*const Lane, *const Mailbox)> = const { Cell::new((ptr::null(), ptr::null())) };
}

/// Runs a task, which must not unwind. Of the lane and the key, one that is not given stays.
#[inline]
pub(super) fn within<R>(lane: Option<&Lane>, key: Option<&Mailbox>, run: impl FnOnce() -> R) -> R {
    let outer = CURRENT.with(Cell::get);
    CURRENT.with(|current| {
        current.set((lane.map_or(outer.0, ptr::from_ref), key.map_or(outer.1, ptr::from_ref)))
    });
    let result = run();
    CURRENT.with(|current| current.set(outer));
    result
}

/// Whether the caller runs the only task that this lane may run at a time.
pub(super) fn blocks_lane(lane: &Lane) -> bool {
    ptr::eq(CURRENT.with(Cell::get).0, lane) && lane.settings.limits().max == 1
}

/// The same, for a key.
pub(super) fn blocks_key(key: &Mailbox) -> bool {
    ptr::eq(CURRENT.with(Cell::get).1, key) && key.concurrency == 1
}
