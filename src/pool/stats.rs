//! Reading a pool's figures. It waits for no lock, and delays no worker.

use super::desk::catch_up;
use super::lane::Lane;
use super::{Executor, Pool};
use crate::state::admission::Load;
use crate::stats::Stats;
use crate::task::Tombstone;

/// A lane's part on its handle, and the total on the pool's own.
pub(crate) fn executor_stats(executor: &Executor) -> Stats {
    catch_up(&executor.pool);
    match executor.lane {
        Some(_) => lane_stats(&executor.pool, executor.target()),
        None => total_stats(&executor.pool),
    }
}

/// Unlike [`executor_stats`] it only reads, and so runs no user code.
pub(crate) fn total_stats(pool: &Pool) -> Stats {
    pool.lanes
        .iter()
        .map(|lane| lane_stats(pool, lane))
        .reduce(Stats::with_lane)
        .expect("there is a lane")
}

/// The lane's tasks, and the pool's threads.
fn lane_stats(pool: &Pool, lane: &Lane) -> Stats {
    let direct = || (pool.admission.load().admitted, pool.admission.completed());
    let counted = lane.metrics.read(|| if lane.id == 0 { direct() } else { (0, 0) });
    let (Load { ctl, in_flight, .. }, held) = (pool.admission.load(), lane.gauges.get());
    let (reserved, limits) = (pool.reserved.count(), lane.settings.limits());
    let placed =
        if pool.has_lanes() { 0 } else { in_flight.saturating_sub(pool.board.claims() + reserved) };
    let (active, queued) =
        active_and_queued(pool, placed, ctl.started().saturating_sub(held.active));
    let (largest_threads, spawn_failed) = pool.metrics().read_threads();
    Stats {
        threads: ctl.started(),
        active: active + held.active,
        queued: queued + held.queued,
        waiting: held.waiting,
        reserved: reserved + held.permits,
        largest_threads: largest_threads.max(ctl.started()),
        core_threads: limits.core,
        max_threads: limits.max,
        queue_capacity: limits.capacity,
        queue_limit: held.limit.min(limits.capacity),
        spawn_failed,
        ..counted
    }
}

/// Divides the permits that belong to direct tasks.
fn active_and_queued(pool: &Pool, placed: usize, threads: usize) -> (usize, usize) {
    // A task that was let in because a worker was idle is that worker's, popped yet or not.
    let may_wait = pool.limits().capacity.max(placed.saturating_sub(threads)).min(placed);
    let in_queue = pool.queue.len().min(may_wait);
    let dead = pool.queue.tombstones(Tombstone::Lingering);
    ((placed - in_queue).min(threads), in_queue.saturating_sub(dead))
}
