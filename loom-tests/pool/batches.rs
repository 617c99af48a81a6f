//! `scope`, `map`, task sets and `invoke_any`.

use std::future::poll_fn;
use std::time::Duration;

use super::{asleep, gated, sized};
use crate::loom_tests::harness::{Plain, block_on, model, race, rest, spawn};
use crate::sync::{advance_clock, thread_number};
use crate::{RunState, WaitError, current};

#[test]
fn a_scope_ends_only_after_its_tasks() {
    model(2, 1).reaches([2], || {
        let (pool, work) = (asleep(sized(1, 1, 1)), Plain::new());
        race();
        pool.scope(|scope| (0..2).for_each(|_| drop(scope.spawn(|| work.bump()))));
        work.get()
    });
}

#[test]
fn a_scope_ends_when_shutdown_now_takes_its_task() {
    model(2, 1).reaches([0, 1], || {
        let (pool, work) = (asleep(sized(1, 1, 1)), Plain::new());
        let ran = pool.scope(|scope| {
            let task = scope.spawn(|| work.bump());
            race();
            drop(pool.shutdown_now());
            task.join().is_ok()
        });
        assert_eq!(work.get(), u32::from(ran));
        work.get()
    });
}

/// The outcome is the worker that ran the inner task.
#[test]
fn a_scope_on_a_worker_races_another_worker_for_its_task() {
    model(2, 1).reaches([1, 2], || {
        let pool = asleep(sized(2, 2, 0));
        let executor = pool.executor();
        let outer = pool.submit(move || {
            let mut ran_on = 0;
            race();
            executor.scope(|scope| drop(scope.spawn(|| ran_on = thread_number())));
            ran_on
        });
        rest();
        outer.unwrap().join().unwrap()
    });
}

/// The outcome is the worker that ran the item.
#[test]
fn a_map_on_a_worker_runs_its_item_or_is_woken_for_it() {
    model(2, 1).reaches([1, 2], || {
        let pool = asleep(sized(2, 2, 1));
        let executor = pool.executor();
        let outer = pool.submit(move || {
            race();
            executor.map([()], |()| thread_number()).next().unwrap().unwrap()
        });
        rest();
        outer.unwrap().join().unwrap()
    });
}

/// The outcome is the order of the results.
#[test]
fn a_map_that_turns_unordered_hears_of_a_task_that_ends_meanwhile() {
    model(4, 3).reaches([[0, 1]], || {
        let (pool, (gate, held)) = (asleep(sized(1, 1, 1)), gated());
        let mut map = pool.map([None, Some(held)], |held| held.map_or(0, |held| (held(), 1).1));
        let first = map.next().unwrap().unwrap();
        rest();
        drop(gate);
        race();
        [first, map.unordered().next().unwrap().unwrap()]
    });
}

/// The outcome is how many of the two tasks ran.
#[test]
fn invoke_any_returns_the_first_success_and_cancels_the_rest() {
    model(2, 1).reaches([1, 2], || {
        let pool = asleep(sized(1, 1, 1));
        race();
        assert_eq!(pool.invoke_any([7, 8].map(|value| move || Ok::<_, ()>(value))).unwrap(), 7);
        rest();
        pool.stats().completed
    });
}

#[test]
fn a_child_that_races_its_parents_cancellation_is_asked_to_stop() {
    model(4, 3).reaches([true], || {
        let (pool, (gate, held)) = (asleep(sized(1, 1, 0)), gated());
        let executor = pool.executor();
        let parent = pool.submit(move || {
            held();
            executor.map([()], |()| current::sleep(Duration::MAX)).all(|it| it.unwrap().is_err())
        });
        let parent = parent.unwrap();
        rest();
        drop(gate);
        race();
        parent.cancel();
        rest();
        parent.join().unwrap()
    });
}

#[test]
fn a_join_on_a_worker_that_races_shutdown_now_ends() {
    model(2, 1).reaches([1], || {
        let (pool, (gate, held)) = (asleep(sized(1, 1, 1)), gated());
        let executor = pool.executor();
        let parent = move || {
            let child = executor.submit(|| unreachable!()).unwrap();
            held();
            child.join().unwrap_err();
        };
        pool.execute(parent).unwrap();
        rest();
        drop(gate);
        race();
        let _unrun = pool.shutdown_now();
        rest();
        assert_eq!(pool.state(), RunState::Terminated);
        pool.stats().returned
    });
}

/// The outcome is the order of the results.
#[test]
fn a_set_hears_of_two_tasks_that_end_together() {
    model(2, 0).reaches([[0, 1], [1, 0]], || {
        let pool = asleep(sized(2, 2, 0));
        let mut set = pool.task_set();
        let gates = [0, 1].map(|n| {
            let (gate, held) = gated();
            set.spawn(move || (held(), n).1).unwrap();
            gate
        });
        rest();
        race();
        drop(gates);
        [(); 2].map(|()| set.join_next().unwrap().unwrap())
    });
}

#[test]
fn a_polled_set_is_woken_for_each_task() {
    model(4, 3).reaches([2], || {
        let (pool, work) = (asleep(sized(1, 1, 1)), Plain::new());
        let (mut set, (gate, held)) = (pool.task_set(), gated());
        let first = work.task();
        set.spawn(move || (held(), first()).1).unwrap();
        set.spawn(work.task()).unwrap();
        rest();
        drop(gate);
        race();
        while block_on(poll_fn(|cx| set.poll_join_next(cx))).is_some() {}
        work.get()
    });
}

/// The outcome is how many tasks ran.
#[test]
fn dropping_a_set_races_its_task() {
    model(4, 3).reaches([0, 1], || {
        let (pool, result) = (asleep(sized(1, 1, 1)), std::sync::Arc::new(()));
        let (mut set, copy) = (pool.task_set(), std::sync::Arc::clone(&result));
        race();
        set.spawn(move || copy).unwrap();
        drop(set);
        rest();
        let stats = pool.stats();
        assert_eq!(
            (stats.completed + stats.cancelled, std::sync::Arc::strong_count(&result)),
            (1, 1)
        );
        stats.completed
    });
}

/// The outcome is whether the wait timed out. Either way the result comes once.
#[test]
fn a_time_out_that_races_a_task_of_a_set_loses_no_result() {
    model(4, 3).reaches([false, true], || {
        let (pool, (gate, held)) = (asleep(sized(1, 1, 0)), gated());
        let mut set = pool.task_set();
        set.spawn(held).unwrap();
        let joiner = spawn(&(), move |()| {
            let timed = set.join_next_timeout(Duration::from_secs(1));
            assert_eq!(set.join_next().is_some(), timed.is_err());
            matches!(timed, Err(WaitError::TimedOut))
        });
        rest();
        race();
        drop(gate);
        advance_clock(Duration::from_secs(1));
        joiner.join()
    });
}

/// The outcome is how many tasks `shutdown_now` took before the worker could run them.
#[test]
fn a_set_joined_on_a_worker_ends_though_it_races_shutdown_now() {
    model(2, 1).reaches([0, 1], || {
        let (pool, (gate, held)) = (asleep(sized(1, 1, 1)), gated());
        let mut set = pool.task_set();
        let parent = move || {
            set.spawn(|| ()).unwrap();
            held();
            assert!(set.join_next().is_some());
        };
        let parent = pool.submit(parent).unwrap();
        rest();
        drop(gate);
        race();
        let _unrun = pool.shutdown_now();
        rest();
        assert_eq!(pool.state(), RunState::Terminated);
        parent.join().unwrap();
        pool.stats().returned
    });
}

/// The loser never ends by itself. The outcome is whether the caller began to run it.
#[test]
fn a_winner_stops_the_loser_that_the_caller_of_invoke_any_is_about_to_run() {
    model(1, 1).reaches([0, 1], || {
        let (pool, (gate, held)) = (asleep(sized(2, 2, 1)), gated());
        let (executor, (go, told_to_go)) = (pool.executor(), gated());
        let winner: Box<dyn FnOnce() -> Result<(), ()> + Send> = Box::new(|| {
            held();
            Ok(())
        });
        let loser = std::iter::once_with(|| {
            told_to_go();
            Box::new(|| current::sleep(Duration::MAX).map_err(drop)) as Box<_>
        });
        let attempts = std::iter::once(winner).chain(loser);
        let parent = pool.submit(move || executor.invoke_any(attempts).is_ok()).unwrap();
        rest();
        drop((gate, go));
        race();
        assert!(parent.join().unwrap());
        rest();
        pool.stats().ran_outside
    });
}
