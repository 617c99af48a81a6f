//! The lane and the key of the task that this thread is running, and whether that is ending, so that
//! the thread never waits for what only it could give.

use std::cell::Cell;
use std::ptr;

use super::Pool;
use super::lane::Lane;
use crate::state::admission::Stripe;
use crate::state::mailbox::Mailbox;
use crate::sync;

sync::thread_local! {
    /// The lane, and the one against whose `max_running` this or an outer task counts.
    static LANE: Cell<(*const Lane, *const Lane)> = const { Cell::new((ptr::null(), ptr::null())) };
}

sync::thread_local! {
    static KEY: Cell<*const Mailbox> = const { Cell::new(ptr::null()) };
}

sync::thread_local! {
    /// The pool whose `Admission::publishing` counts this thread.
    static PUBLISHING: Cell<*const Pool> = const { Cell::new(ptr::null()) };
}

/// Dropping it returns this thread to the lane that it was in before.
pub(super) struct InLane((*const Lane, *const Lane));

#[inline]
pub(super) fn enter_lane(lane: &Lane) -> InLane {
    let outer = LANE.with(Cell::get);
    let capped = if outer.1.is_null() && lane.settings.is_capped() { lane } else { outer.1 };
    LANE.with(|current| current.set((lane, capped)));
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
    !LANE.with(Cell::get).1.is_null()
}

/// Runs `wait`, which is for another task. Meanwhile that task's own batches may use the caller's slot
/// in a capped lane, or they would wait for the caller in turn.
pub(super) fn lending_slot<R>(pool: &Pool, wait: impl FnOnce() -> R) -> R {
    let capped = LANE.with(Cell::get).1;
    let lane = pool.lanes.iter().find(|&lane| ptr::eq(lane, capped));
    let Some((lane, shared)) = lane.and_then(|lane| Some((lane, lane.shared.as_ref()?))) else {
        return wait();
    };
    shared.share.lend();
    lane.wake_helpers();
    let result = wait();
    shared.share.end_lending();
    result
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

/// Runs `publish`, in which a worker returns a permit and resolves a handle. It must not unwind.
#[inline(always)]
pub(super) fn while_publishing(pool: &Pool, stripe: &Stripe, publish: impl FnOnce()) {
    PUBLISHING.with(|current| current.set(pool));
    stripe.begin_publishing();
    publish();
    stripe.end_publishing();
    PUBLISHING.with(|current| current.set(ptr::null()));
}

/// Runs `wait`, in which a worker is blocked. If a waker has called it, the worker is no longer about
/// to resolve a handle, and nobody may count on that.
pub(super) fn while_blocked<R>(pool: &Pool, wait: impl FnOnce() -> R) -> R {
    if ptr::eq(PUBLISHING.with(Cell::get), pool) {
        pool.workers.while_in_a_waker(wait)
    } else {
        wait()
    }
}
