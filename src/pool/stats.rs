//! Reading a pool's figures. It takes no lock, and delays no worker.

use super::demand::runnable_in;
use super::lane::Lane;
use super::{Executor, Pool};
use crate::state::admission::Load;
use crate::stats::Stats;
use crate::task::Tombstone;

/// A lane's part on its handle, and the total on the pool's own.
pub(crate) fn executor_stats(executor: &Executor) -> Stats {
    match executor.lane {
        Some(_) => lane_stats(&executor.pool, executor.target()),
        None => total_stats(&executor.pool),
    }
}

pub(crate) fn total_stats(pool: &Pool) -> Stats {
    pool.lanes
        .iter()
        .map(|lane| lane_stats(pool, lane))
        .reduce(Stats::with_lane)
        .expect("there is a lane")
}

/// The lane's tasks, and the pool's threads.
fn lane_stats(pool: &Pool, lane: &Lane) -> Stats {
    let counted =
        lane.metrics.read(|| pool.admission.load().admitted, || pool.admission.completed());
    let Load { ctl, in_flight, .. } = pool.admission.load();
    let waiting = lane.waiters.len();
    let placed = lane.in_flight(|| in_flight).saturating_sub(waiting + lane.reserved.count());
    let (active, queued) = active_and_queued(lane, placed, ctl.started());
    let (largest_threads, spawn_failed) = pool.metrics().read_threads();
    let limits = pool.settings.without_policy().limits;
    Stats {
        threads: ctl.started(),
        active,
        queued,
        waiting: waiting + lane.keys.waiting(),
        largest_threads: largest_threads.max(ctl.started()),
        core_threads: limits.core,
        max_threads: limits.max,
        queue_capacity: lane.settings.limits().capacity,
        queue_limit: lane.queue_limit(),
        spawn_failed,
        ..counted
    }
}

/// Divides the permits that belong to accepted tasks.
fn active_and_queued(lane: &Lane, placed: usize, threads: usize) -> (usize, usize) {
    let dead = lane.queue.tombstones(Tombstone::Lingering);
    if lane.settings.is_indirect() {
        let threads = lane.shared.as_ref().map_or(threads, |shared| shared.share.active());
        let active = runnable_in(lane, placed).min(threads);
        return (active, placed.saturating_sub(active + dead));
    }
    // A task that was let in because a worker was idle is that worker's, popped yet or not.
    let may_wait = lane.settings.limits().capacity.max(placed.saturating_sub(threads)).min(placed);
    let in_queue = lane.queue.len().min(may_wait);
    ((placed - in_queue).min(threads), in_queue.saturating_sub(dead))
}
