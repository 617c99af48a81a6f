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
