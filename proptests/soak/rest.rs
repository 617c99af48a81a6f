//! Leaks, between waves: a pool at rest holds nothing, and has all of its places.

use ringpool::{Executor, Reason};

use crate::chaos::Rig;
use crate::ledger::{Mark, Probe};

/// Call it on a running pool that is idle, and that nobody else uses.
pub(crate) fn check(rig: &Rig, lane: &Executor) {
    let (pool, before) = (&rig.pool, lane.stats());
    assert_eq!((before.waiting, before.reserved), (0, 0), "an idle pool is awaited: {pool:?}");
    assert!(pool.running().is_empty(), "an idle pool lists a running task: {pool:?}");

    // Taking every place shows one that has leaked, or that a dead task holds.
    let (Some(refusal), mut permits) = (Probe::new(), Vec::new()) else { return };
    let reason = loop {
        match lane.try_reserve() {
            Ok(permit) => permits.push(permit),
            Err(error) => break error.reason(),
        }
    };
    refusal.id().mark(Mark::Refused);
    if reason != Some(Reason::SpawnFailed) || rig.failed_starts.get() == 0 {
        let threads = before.max_threads.min(lane.config().max_running.unwrap());
        let places = threads + before.queue_capacity;
        assert_eq!((reason, permits.len()), (Some(Reason::Full), places), "{lane:?}");
    }
}
