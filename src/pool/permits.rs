//! Taking a permit in advance and returning one, in the lane's count and the pool's together.

use super::Pool;
use super::lane::Lane;
use super::notify::notify_after_write;
use crate::state::ctl::{Admit, MAX_WAITERS};
use crate::state::events::Event;

/// Takes a provisional permit for a waiter, unless the lane has `bound` in flight.
pub(super) fn take_ahead(pool: &Pool, lane: &Lane, bound: usize) -> Admit {
    if lane.shared.as_ref().is_some_and(|shared| !shared.places.take(bound)) {
        return if pool.admission.ctl().is_running() { Admit::Full } else { Admit::ShutDown };
    }
    lane.metrics.permit_is_provisional();
    let verdict = pool.admission.admit_ahead(if pool.has_lanes() { MAX_WAITERS } else { bound });
    if verdict != Admit::Queue {
        lane.metrics.permit_is_settled();
        return_to_lane(lane);
    }
    verdict
}

/// Half of returning a permit, for a caller that sees to the pool's count itself.
#[inline]
pub(super) fn return_to_lane(lane: &Lane) {
    if let Some(shared) = &lane.shared {
        shared.places.give_back();
    }
}

/// Returns a permit. The caller must then hand its place over.
pub(super) fn return_permit(pool: &Pool, lane: &Lane) {
    return_to_lane(lane);
    pool.admission.release();
    notify_after_write(pool, Event::Idle);
    // ORDERING: the `SeqCst` release pairs with the fence in `Worker::leave_or_wait`. Either we see
    // the shutdown, or a worker that has seen it sees this permit back.
    if !pool.admission.ctl().is_running() {
        pool.workers.notify_one();
    }
}

/// Has a permit that the caller holds wait for its user. False after shutdown, when it has been
/// returned instead.
pub(super) fn set_aside(pool: &Pool, lane: &Lane) -> bool {
    let is_reserved = lane.reserved.add();
    if is_reserved {
        notify_after_write(pool, Event::Idle);
    } else {
        return_permit(pool, lane);
    }
    is_reserved
}

/// Wakes a worker for a job that has just been pushed, unless it could not start yet.
#[inline]
pub(super) fn wake_worker(pool: &Pool, lane: &Lane) {
    if lane.shared.is_none() || lane.settings.max_running().is_none() {
        pool.workers.wake_one();
    } else if lane.queue.has_lingering() {
        // Its task may have been withdrawn on its way in, where a compaction could not find it. And
        // at the cap, no worker would pop it.
        pool.workers.notify_one();
    } else if !lane.is_at_cap() {
        pool.workers.wake_one();
    }
}
