//! Batches and other groups of tasks, from outside the pool and within its tasks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use ringpool::{Executor, JoinError, Keyed, RunState, Scheduler, Scope};

use crate::chaos::{self, HOT_KEYS};
use crate::ledger::{Mark, Probe, blame, throw, waiting};
use crate::submitter::answer;
use crate::support::block_on;

/// Part of the message of a scope that has lost a task, as it does in a shutdown.
pub(crate) const SCOPE_FAILED: &str = "scoped task(s)";

/// Enough to pass the bound on the stack, if each link ran within the one before.
const LINKS: usize = 400;

/// Runs a few tasks in a set, each of which does the same, down to `depth`.
pub(crate) fn tree(pool: &Executor, mut rng: Rng, depth: u8, is_outside: bool) {
    let mut set = pool.task_set();
    for _ in 0..rng.u8(1..4) {
        let Some(probe) = Probe::never_shed() else { break };
        let (id, pool, its_rng) = (probe.id(), pool.clone(), rng.fork());
        let task = move || {
            let id = probe.run();
            if depth > 0 {
                tree(&pool, its_rng, depth - 1, false);
            }
            id
        };
        match rng.u8(..3) {
            0 => answer(id, set.try_spawn(task)),
            1 if is_outside => answer(id, block_on(set.enqueue(task))),
            _ => answer(id, set.spawn(task)),
        };
    }
    if rng.u8(..8) == 0 {
        set.cancel_all();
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

/// Submits a task from within another, perhaps under a key of this concurrency, and joins it.
pub(crate) fn join_child(pool: &Executor, keys: Option<(Keyed<usize>, usize)>, rng: &mut Rng) {
    let Some(probe) = Probe::new() else { return };
    let options = match &keys {
        None => pool.task(),
        // No task of this ordered key waits for another, so there is no cycle.
        Some((keyed, 1)) => keyed.task(usize::MAX),
        Some((keyed, _)) => keyed.task(rng.usize(..HOT_KEYS)),
    };
    let (id, submit) = (probe.id(), || options.policy(chaos::policy(rng)).submit(|| probe.run()));
    if let Some(handle) = answer(id, waiting(id, matches!(keys, Some((_, 1))), submit)) {
        let result = handle.join_or_run();
        // A worker does not wait for a task that `shutdown_now` has returned, and cancels it instead.
        let is_cancelled = result.as_ref().is_err_and(JoinError::is_cancelled);
        if is_cancelled
            && pool.state() >= RunState::Stop
            && !id.has(Mark::ByHolder)
            && !id.has(Mark::ByCancel)
        {
            id.mark(Mark::ByCancel);
        }
        id.resolve(result);
    }
}

/// Queues a few tasks under a new ordered key, and cancels the key.
pub(crate) fn cancel_key(pool: &Executor, keyed: &Keyed<usize>, rng: &mut Rng) {
    let key = rng.usize(HOT_KEYS..);
    let submit = |probe: Probe| {
        let id = probe.id();
        Some(id).zip(answer(id, keyed.task(key).try_submit(|| probe.run())))
    };
    let handles: Vec<_> = (0..4).map_while(|_| Probe::never_shed()).filter_map(submit).collect();
    let count = keyed.cancel(&key);
    let mut unrun = 0;
    for (id, handle) in handles {
        id.resolve(handle.join());
        unrun += usize::from(!id.has(Mark::Ran));
    }
    assert!(
        count == unrun || pool.state() > RunState::Running,
        "{count} of {unrun} were cancelled"
    );
}

/// Races a few tasks, of which only the second succeeds. It does not tell which were submitted.
pub(crate) fn any(pool: &Executor) {
    let probes: Vec<_> = (0..4).map_while(|_| Probe::never_shed()).collect();
    let winner = probes.get(1).map(Probe::id);
    let attempt = |probe: Probe| {
        probe.id().mark(Mark::Forsaken);
        move || Some(probe.run()).filter(|&id| Some(id) == winner).ok_or(())
    };
    let attempts: Vec<_> = probes.into_iter().map(attempt).collect();
    assert_eq!(pool.invoke_any(attempts).ok(), winner);
}

/// Runs a series with a probe for each run, until the last of them panics.
pub(crate) fn series(scheduler: &Scheduler) {
    let mut probes: Vec<_> = (0..3).map_while(|_| Probe::new()).collect();
    if probes.is_empty() {
        return;
    }
    let run = move || {
        let id = probes.pop().expect("a series ends at its panic").run();
        id.mark(Mark::Accepted);
        if probes.is_empty() {
            id.mark(Mark::Panicked);
            throw();
        }
    };
    let period = Duration::from_micros(50);
    let series = scheduler.at_fixed_rate(period, period, run).expect("the pool is running");
    assert!(series.join().is_err());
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
