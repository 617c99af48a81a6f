//! Setting a cap, which has the dispatcher adopt the ring, and raising a cap or the threads.

use super::{asleep, build, busy, cancel_beside, gated, hold, nth, sized};
use crate::config::MAX_THREADS;
use crate::loom_tests::harness::{Plain, model, race, rest, share, spawn};
use crate::sync::Tally;
use crate::{Executor, Keyed, Lane};

fn set_cap(lane: &Executor, tasks: usize) {
    lane.reconfigure().max_running(tasks).apply().unwrap();
}

#[test]
fn a_worker_takes_each_task_once_and_in_order_as_the_ring_is_adopted() {
    model(3, 1).with_epochs().reaches([2], || {
        let ((pool, gate), turns) = (busy(sized(1, 1, 2)), Plain::new());
        (0..2).for_each(|n| pool.execute(nth(&turns, n)).unwrap());
        drop(gate);
        race();
        set_cap(&pool, 1);
        rest();
        turns.get()
    });
}

#[test]
fn a_task_that_reaches_the_ring_after_its_adoption_runs() {
    model(1, 1).with_epochs().reaches([1], || {
        let (pool, work) = (asleep(sized(1, 1, 1)), Plain::new());
        race();
        pool.beside(|pool| set_cap(&pool, 1));
        pool.execute(work.task()).unwrap();
        rest();
        work.get()
    });
}

/// The outcome is how many tasks start while the cap's one turn is held.
#[test]
fn a_permit_from_before_a_cap_keeps_to_it() {
    model(3, 2).with_epochs().reaches([0], || {
        let (pool, started) = (asleep(sized(2, 2, 1)), share(Tally::new()));
        let (gate, permit, count) = (hold(&pool), pool.try_reserve().unwrap(), started.clone());
        set_cap(&pool, 1);
        race();
        permit.execute(move || count.add(1)).unwrap();
        rest();
        let early = started.get();
        drop(gate);
        rest();
        assert_eq!(started.get(), 1);
        early
    });
}

/// With an `earlier` cancel, the task's tombstone keeps its place.
fn cancel_races_adoption(earlier: usize) {
    model(2, 1).with_epochs().reaches([[true, true, false]], move || {
        let (pool, gate) = busy(sized(1, 1, 1));
        (0..earlier).for_each(|_| assert!(pool.submit(|| ()).unwrap().cancel()));
        let task = pool.submit(|| unreachable!()).unwrap();
        race();
        cancel_beside(&task);
        set_cap(&pool, 1);
        rest();
        drop(gate);
        rest();
        [(); 3].map(|()| pool.try_reserve()).map(|permit| permit.is_ok())
    });
}

#[test]
fn a_task_that_is_cancelled_as_it_is_adopted_frees_its_place_once() {
    cancel_races_adoption(0);
}

#[test]
fn a_tombstone_that_keeps_its_place_frees_it_once_as_it_is_adopted() {
    cancel_races_adoption(1);
}

#[test]
fn shutdown_now_finds_a_task_that_is_being_adopted() {
    model(2, 1).with_epochs().reaches([1], || {
        let (pool, _gate) = busy(sized(1, 1, 1));
        pool.execute(|| unreachable!()).unwrap();
        race();
        pool.beside(|pool| set_cap(&pool, 1));
        let returned = pool.shutdown_now().len();
        rest();
        returned
    });
}

#[test]
fn a_task_that_arrives_as_the_cap_is_raised_is_not_stranded() {
    model(1, 1).with_epochs().reaches([1], || {
        let pool = asleep(sized(2, 2, 2).lane("capped", Lane::new().max_running(1)));
        let (lane, work) = (pool.lane("capped").unwrap(), Plain::new());
        let _gate = hold(&lane);
        race();
        spawn(&lane, |lane| set_cap(&lane, 2));
        lane.execute(work.task()).unwrap();
        rest();
        work.get()
    });
}

/// The pool becomes direct, and the worker may still go by the cap.
#[test]
fn a_task_that_arrives_as_the_cap_is_taken_away_is_not_stranded() {
    model(1, 1).with_epochs().reaches([1], || {
        let (pool, work) = (asleep(sized(2, 2, 2)), Plain::new());
        set_cap(&pool, 1);
        let _gate = hold(&pool);
        race();
        pool.beside(|pool| set_cap(&pool, MAX_THREADS));
        pool.execute(work.task()).unwrap();
        rest();
        work.get()
    });
}

/// The only worker calls `submit` as a second is allowed, and then blocks. So its task needs the second.
fn threads_are_raised_beside(lanes: bool, submit: fn(&Executor, Box<dyn FnOnce() + Send>)) {
    model(2, 1).with_epochs().reaches([1], move || {
        let builder = sized(1, 1, 2);
        let pool = build(if lanes { builder.lane("other", Lane::new()) } else { builder });
        let (work, [(start, starts), (_end, ends)]) = (Plain::new(), [gated(), gated()]);
        let (own, task) = (pool.executor(), Box::new(work.task()));
        pool.execute(move || (starts(), submit(&own, task), ends()).2).unwrap();
        rest();
        drop(start);
        race();
        pool.reconfigure().threads(2).apply().unwrap();
        rest();
        work.get()
    });
}

#[test]
fn a_plain_task_that_arrives_as_the_threads_are_raised_gets_one() {
    threads_are_raised_beside(false, |pool, task| pool.execute(task).unwrap());
}

#[test]
fn a_lanes_task_that_arrives_as_the_threads_are_raised_gets_one() {
    threads_are_raised_beside(true, |pool, task| {
        pool.lane("other").unwrap().execute(task).unwrap()
    });
}

#[test]
fn a_keyed_task_that_arrives_as_the_threads_are_raised_gets_one() {
    threads_are_raised_beside(false, |pool, task| Keyed::new(pool).task(()).execute(task).unwrap());
}

/// The worker turns to another task, and stays there.
#[test]
fn a_task_whose_keys_turn_comes_as_the_threads_are_raised_gets_one() {
    model(1, 1).with_epochs().reaches([1], || {
        let (pool, work) = (asleep(sized(1, 1, 4)), Plain::new());
        let (keys, [(first, short), (_gate, long)]) = (Keyed::new(&pool), [gated(), gated()]);
        keys.task(()).execute(short).unwrap();
        rest();
        pool.execute(long).unwrap();
        keys.task(()).execute(work.task()).unwrap();
        drop(first);
        race();
        pool.reconfigure().threads(2).apply().unwrap();
        rest();
        work.get()
    });
}
