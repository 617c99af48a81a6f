//! Progress, between waves: a pool at rest has all of its places, and gives them to waiters in order.

use std::time::Duration;

use ringpool::{Executor, Permit, Reason};

use crate::chaos::Rig;
use crate::ledger::{Mark, Probe};
use crate::submitter::settle_future;
use crate::support::{Journal, PATIENCE, Polled, eventually, settles_on};

const WAITERS: usize = 3;

/// Call it on a running pool that is idle, and that nobody else uses. It leaves the pool idle.
pub(crate) fn check(rig: &Rig, lane: &Executor) {
    let pool = &rig.pool;
    assert_eq!(pool.stats().waiting, 0, "somebody waits for an idle pool: {pool:?}");
    assert!(pool.running().is_empty(), "an idle pool lists a running task: {pool:?}");
    let config = pool.config();
    let may_stay = match (config.keep_alive == Some(Duration::MAX), config.core_timeout) {
        (true, _) => config.max_threads,
        (false, Some(true)) => Some(0),
        (false, _) => config.core_threads,
    };
    eventually("the idle threads have retired", || Some(pool.stats().threads) <= may_stay);

    if let Some(permits) = fill(rig, lane) {
        serve_waiters(lane, permits);
    }
    pool.wait_idle(PATIENCE).unwrap_or_else(|_| panic!("a task is stranded: {pool:?}"));
}

/// Takes every place, so that one which has leaked, or which a dead task holds, shows.
fn fill(rig: &Rig, lane: &Executor) -> Option<Vec<Permit>> {
    let (refusal, before, mut permits) = (Probe::new()?, lane.stats(), Vec::new());
    let reason = loop {
        match lane.try_reserve() {
            Ok(permit) => permits.push(permit),
            Err(error) => break error.reason(),
        }
    };
    refusal.id().mark(Mark::Refused);
    if reason == Some(Reason::SpawnFailed) && rig.failed_starts.get() > 0 {
        return None;
    }
    assert_eq!(reason, Some(Reason::Full));

    // A worker may report its last task, and so move the limit, after the pool has become idle.
    let has_target = lane.config().target_delay != Some(Duration::MAX);
    let least = if has_target { before.queue_capacity.min(1) } else { before.queue_capacity };
    let threads = before.max_threads.min(lane.config().max_running.unwrap_or(usize::MAX));
    let places = threads + least..=threads + before.queue_capacity;
    assert!(places.contains(&permits.len()), "it is full with {} places: {lane:?}", permits.len());
    (!has_target).then_some(permits)
}

/// One free place is enough for every waiter in turn, although nobody polls them.
fn serve_waiters(lane: &Executor, mut permits: Vec<Permit>) {
    let (ran, threads) = (Journal::new(), lane.stats().max_threads);
    let needed = permits.len().saturating_sub(lane.stats().queue_capacity).min(threads);
    eventually("the permits have their threads", || lane.stats().threads >= needed);
    let wait = |probe: Probe| {
        let (id, ran) = (probe.id(), ran.clone());
        let mut future = Polled::new(lane.run(move || {
            ran.note(id);
            probe.run()
        }));
        (id, future.poll(), future)
    };
    let waiters: Vec<_> = (0..WAITERS).map_while(|_| Probe::new()).map(wait).collect();
    assert_eq!(ran.take(), [], "a task ran without a place");

    permits.pop();
    eventually("the waiters are served", || waiters.iter().all(|(id, ..)| id.has(Mark::Dropped)));
    settles_on("nobody waits", 0, || lane.stats().waiting);
    assert!(ran.take().is_sorted(), "a waiter has passed another");
    for (id, polled, future) in waiters {
        settle_future(id, polled, future);
    }
}
