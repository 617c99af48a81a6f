//! How many threads the tasks in the pool need.
//!
//! A permit does not always stand for work that a thread could do. Its task may be dead, behind
//! another of its key, or beyond its lane's `max_running`. The rest are *runnable*, and so are
//! waiters and reserved permits, which soon will be.

use super::Pool;
use super::lane::Lane;
use crate::config::Growth;
use crate::task::Tombstone;

/// How many of a lane's permits in flight are runnable.
pub(super) fn runnable_in(lane: &Lane, in_flight: usize) -> usize {
    let live = in_flight.saturating_sub(lane.queue.tombstones(Tombstone::Lingering));
    if !lane.settings.is_indirect() {
        return live;
    }
    let free = live.saturating_sub(lane.keys.dormant());
    let cap = lane.settings.limits().max;
    match &lane.shared {
        // More than the cap may be running, if it has been lowered.
        Some(shared) if free > cap => free.min(cap.max(shared.share.running())),
        _ => free,
    }
}

/// The same for all lanes, given the pool's permits in flight.
pub(super) fn runnable(pool: &Pool, in_flight: usize) -> usize {
    pool.lanes.iter().map(|lane| runnable_in(lane, lane.in_flight(|| in_flight))).sum()
}

/// How many threads may not retire. The last stays while there is any permit, runnable or not.
pub(super) fn threads_needed(pool: &Pool, in_flight: usize) -> usize {
    if pool.lanes[0].settings.is_indirect() {
        // A lane also counts a submitter that the pool is about to refuse. That one wakes nobody as
        // it leaves, so no thread may stay for it alone.
        runnable(pool, in_flight).max(1).min(in_flight)
    } else {
        in_flight
    }
}

/// How many threads the growth rule calls for, with these permits in flight.
pub(super) fn threads_wanted(pool: &Pool, in_flight: usize) -> usize {
    let (limits, in_flight) = (pool.limits(), in_flight + pool.admission.first_tasks());
    let runnable = runnable(pool, in_flight);
    let wanted = match pool.options.growth {
        Growth::ThreadsFirst => runnable,
        Growth::QueueFirst => runnable.min(limits.core.max(1)),
    };
    let for_room = pool
        .lanes
        .iter()
        .map(|lane| threads_for_room(pool, lane, lane.in_flight(|| in_flight)))
        .sum();
    wanted.max(for_room).min(limits.max)
}

/// The threads that a lane has, or needs for the tasks that do not fit in its queue.
fn threads_for_room(pool: &Pool, lane: &Lane, in_flight: usize) -> usize {
    let overflow = in_flight.saturating_sub(lane.limits().capacity);
    if lane.settings.is_indirect() {
        let running = lane.shared.as_ref().map_or(0, |shared| shared.share.running());
        return overflow.max(running).min(runnable_in(lane, in_flight));
    }
    // Otherwise a queue is over its capacity only because that was lowered, which starts no thread.
    if lane.waiters.len() > 0 || pool.retry.is_behind() { overflow } else { 0 }
}

/// Whether the pool is running, and could start another thread.
#[inline]
pub(super) fn may_grow(pool: &Pool) -> bool {
    let ctl = pool.admission.ctl();
    ctl.is_running() && ctl.threads() < pool.limits().max
}

pub(super) fn lacks_threads(pool: &Pool) -> bool {
    may_grow(pool) && {
        // Each of several lanes has a count of its own, which is cheaper to read than the pool's.
        let in_flight = if pool.has_lanes() { 0 } else { pool.admission.load().in_flight };
        pool.admission.ctl().threads() < threads_wanted(pool, in_flight)
    }
}

/// How many blocked threads mean that nobody is left to make room.
pub(super) fn deadlock_at(pool: &Pool) -> usize {
    let load = pool.admission.load();
    if !pool.lanes[0].settings.is_indirect() {
        return load.ctl.threads();
    }
    // Idle threads are no help if every task that they could run already has one.
    let (mut runnable, mut guests) = (0, 0);
    for lane in &pool.lanes {
        let placed = lane.in_flight(|| load.in_flight).saturating_sub(lane.waiters.len());
        let (slots, its_guests) = slots_and_guests(lane);
        runnable += runnable_in(lane, placed).min(slots);
        guests += its_guests;
    }
    // A task that has just ended may be about to free a worker that joins it.
    let ending = pool.admission.publishing().saturating_sub(pool.workers.in_a_waker());
    load.ctl.threads().min(runnable + ending) + guests
}

/// How many of a lane's tasks can have a worker of their own until a joined one ends, and how many
/// threads from outside the pool are running one.
fn slots_and_guests(lane: &Lane) -> (usize, usize) {
    let Some(shared) = &lane.shared else { return (usize::MAX, 0) };
    let (joined, guests) = shared.share.joined();
    let left = |cap: usize| cap.max(shared.share.running()).saturating_sub(joined);
    (lane.settings.max_running().map_or(usize::MAX, left), guests)
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests {
    use crate::Lane;
    use crate::tests::support::{PATIENCE, sized};

    #[test]
    fn submitter_that_only_its_lane_has_counted_does_not_hold_up_termination() {
        let pool = sized(1, 1, 1).lane("other", Lane::new()).prestart(true).build().unwrap();
        assert!(pool.target().shared.as_ref().unwrap().places.take(2));
        pool.shutdown();
        let ended = pool.await_termination(PATIENCE);
        pool.shutdown_background();
        assert_eq!(ended, Ok(()));
    }
}
