//! Batches, from outside the pool and within its tasks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastrand::Rng;
use ringpool::{Executor, Scope};

use crate::ledger::{Mark, Probe, blame};
use crate::submitter::answer;

/// Part of the message of a scope that has lost a task, as it does in a shutdown.
pub(crate) const SCOPE_FAILED: &str = "scoped task(s)";

/// Enough to pass the bound on the stack, if each link ran within the one before.
const LINKS: usize = 400;

/// Runs a few tasks in a set, each of which does the same, down to `depth`.
pub(crate) fn tree(pool: &Executor, mut rng: Rng, depth: u8) {
    let mut set = pool.task_set();
    for _ in 0..rng.u8(1..4) {
        let Some(probe) = Probe::never_shed() else { break };
        let (id, pool, its_rng) = (probe.id(), pool.clone(), rng.fork());
        let task = move || {
            let id = probe.run();
            if depth > 0 {
                tree(&pool, its_rng, depth - 1);
            }
            id
        };
        answer(id, if rng.bool() { set.spawn(task) } else { set.try_spawn(task) });
    }
    // Dropping the set cancels the rest.
    for _ in 0..rng.u8(..8) {
        if let Some(Ok(id)) = set.join_next() {
            id.resolve(Ok(id));
        }
    }
}

/// Maps a few items, from outside the pool, in order or as they finish.
pub(crate) fn map(pool: &Executor, rng: &mut Rng) {
    let probes: Vec<_> = (0..rng.u8(..24)).map_while(|_| Probe::new()).collect();
    let ids: Vec<_> = probes.iter().map(Probe::id).collect();
    let (map, is_ordered) = (pool.map(probes, Probe::run).window(rng.usize(1..8)), rng.bool());
    let results: Vec<_> = if is_ordered { map.collect() } else { map.unordered().collect() };
    assert_eq!(results.len(), ids.len(), "each item gives one result");
    let values: Vec<_> = results.into_iter().flatten().collect();
    assert!(!is_ordered || values.is_sorted(), "a map's results are out of order");
    values.into_iter().for_each(|id| id.resolve(Ok(id)));
    for id in ids {
        // Nothing may shed an item, so the pool's count of refusals must cover the rest.
        let was_accepted = id.has(Mark::Ran) || id.has(Mark::ByHolder);
        id.mark(if was_accepted { Mark::Accepted } else { Mark::Refused });
    }
}

/// Runs a scope in which each task spawns the next.
pub(crate) fn chain(pool: &Executor) {
    let is_whole = AtomicBool::new(false);
    let run = || pool.scope(|scope| link(scope, LINKS, &is_whole));
    let has_panicked = catch_unwind(AssertUnwindSafe(run)).is_err();
    assert_eq!(has_panicked, !is_whole.into_inner(), "a scope panics if it has lost a task");
}

fn link<'scope>(scope: &'scope Scope<'scope, '_>, left: usize, is_whole: &'scope AtomicBool) {
    let Some(probe) = (left > 0).then(Probe::never_shed).flatten() else {
        return is_whole.store(true, Relaxed);
    };
    let id = probe.id();
    // A scope tells of a refusal only by dropping the closure.
    blame(Some(id), Mark::Refused, || {
        scope.spawn(move || {
            probe.run();
            link(scope, left - 1, is_whole);
        });
    });
    if !id.has(Mark::Refused) {
        id.mark(Mark::Accepted);
    }
}
