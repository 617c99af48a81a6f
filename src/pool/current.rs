//! The lane and the key of the task that this thread is running, and whether that is ending, so that
//! the thread never waits for what only it could give.

use std::cell::Cell;
use std::ptr;

use super::Pool;
use super::lane::Lane;
use crate::state::admission::Stripe;
use crate::state::mailbox::Mailbox;
use crate::sync;

/// The lanes in which this thread counts as running a task. Each may be null.
#[derive(Clone, Copy)]
struct Lanes {
    innermost: *const Lane,
    outermost: *const Lane,
    /// The first that was capped when the thread entered it. The thread enters none after that.
    capped: *const Lane,
}

sync::thread_local! {
    static LANES: Cell<Lanes> = const {
        Cell::new(Lanes { innermost: ptr::null(), outermost: ptr::null(), capped: ptr::null() })
    };
}

sync::thread_local! {
    static KEY: Cell<*const Mailbox> = const { Cell::new(ptr::null()) };
}

sync::thread_local! {
    /// The pool whose `Admission::publishing` counts this thread.
    static PUBLISHING: Cell<*const Pool> = const { Cell::new(ptr::null()) };
}

/// Dropping it returns this thread to the lane that it was in before.
pub(super) struct InLane(Lanes);

#[inline]
pub(super) fn enter_lane(lane: &Lane, is_capped: bool) -> InLane {
    let outer = LANES.with(Cell::get);
    let is_first_capped = outer.capped.is_null() && is_capped;
    let lanes = Lanes {
        innermost: lane,
        outermost: if outer.outermost.is_null() { lane } else { outer.outermost },
        capped: if is_first_capped { lane } else { outer.capped },
    };
    LANES.with(|current| current.set(lanes));
    InLane(outer)
}

impl Drop for InLane {
    #[inline]
    fn drop(&mut self) {
        LANES.with(|current| current.set(self.0));
    }
}

pub(super) fn is_in_lane(lane: &Lane) -> bool {
    ptr::eq(LANES.with(Cell::get).innermost, lane)
}

pub(super) fn is_in_a_capped_lane() -> bool {
    !LANES.with(Cell::get).capped.is_null()
}

/// Runs `wait`, which is for another task. Meanwhile that task's own batches may use the caller's
/// slots, or they would wait for the caller in turn. A lane that has no cap now may get one meanwhile.
pub(super) fn lending_slot<R>(pool: &Pool, wait: impl FnOnce() -> R) -> R {
    let Lanes { outermost, capped, .. } = LANES.with(Cell::get);
    let own = pool.lanes.iter().filter(|&lane| ptr::eq(lane, outermost) || ptr::eq(lane, capped));
    let own = own.filter_map(|lane| Some((lane, &lane.shared.as_ref()?.share)));
    for (lane, share) in own.clone() {
        share.lend();
        lane.wake_helpers_if_a_slot_is_free();
    }
    let result = wait();
    own.for_each(|(_, share)| share.end_lending());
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

/// Runs `wait`, in which a worker is blocked. If a waker has called it, the worker may hold a slot or
/// a key's turn for a task that has ended. Then it is counted already, as the task that would follow.
pub(super) fn while_blocked<R>(pool: &Pool, wait: impl FnOnce() -> R) -> R {
    let has_cap = |lane: &Lane| is_in_lane(lane) && lane.settings.max_running().is_some();
    let holds_back = || !KEY.with(Cell::get).is_null() || pool.lanes.iter().any(has_cap);
    if ptr::eq(PUBLISHING.with(Cell::get), pool) && holds_back() {
        pool.workers.while_in_a_waker(wait)
    } else {
        wait()
    }
}
