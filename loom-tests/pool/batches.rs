//! `scope`, `map` and `invoke_any`.

use std::time::Duration;

use super::{asleep, build, gated, sized};
use crate::loom_tests::harness::{Plain, model, race, rest, spawn};
use crate::pool::parker::Parker;
use crate::sync::thread_number;
use crate::{RunState, current};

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
fn a_parked_owner_sees_what_it_was_woken_for() {
    model(4, 2).reaches([1], || {
        let (pool, work) = (build(sized(1, 1, 0)), Plain::new());
        let ((parker, waker), task) = (Parker::new(&pool.pool), work.task());
        race();
        spawn(&waker, |waker| {
            task();
            waker.wake();
        });
        parker.park();
        work.get()
    });
}

#[test]
fn a_child_that_races_its_parents_cancellation_is_asked_to_stop() {
    model(2, 1).reaches([true], || {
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
