//! The three rules at the top of `src/pool/desk/mod.rs`, in a direct pool.

use std::task::Waker;

use super::{FOR_EVER, asleep, busy, cancel_beside, gated, line_up, nth, reason, sized};
use crate::Reason;
use crate::loom_tests::harness::{Plain, model, poll, race, rest};

// Places.

/// The outcome is what came of the newcomer, and how many wait.
#[test]
fn a_newcomer_and_a_caller_that_joins_the_line_never_share_the_last_place() {
    model(4, 3).reaches([(Ok(()), 1), (Err(Reason::Full), 0)], || {
        let (pool, gate) = busy(sized(1, 1, 1));
        race();
        let patient = pool.beside(|pool| line_up(pool.run(|| ())));
        let result = reason(pool.try_execute(|| ()));
        rest();
        let (stats, _future) = (pool.stats(), patient.join());
        assert_eq!(stats.queued, 1);
        drop(gate);
        (result, stats.waiting)
    });
}

/// The outcome is what came of the newcomer, which gets in only if it is ahead of the waiter.
#[test]
fn a_place_that_is_freed_as_a_waiter_joins_goes_to_one_caller() {
    model(2, 1).reaches([(Ok(()), 1), (Err(Reason::Full), 0)], || {
        let (pool, _gate) = busy(sized(1, 1, 1));
        let permit = pool.try_reserve().unwrap();
        race();
        let patient = pool.beside(|pool| line_up(pool.run(|| ())));
        drop(permit);
        let result = reason(pool.try_execute(|| ()));
        rest();
        let (stats, _future) = (pool.stats(), patient.join());
        assert_eq!(stats.queued, 1);
        (result, stats.waiting)
    });
}

/// Behind a long ring a worker may leave a free place for a later step. The outcome is what came of the
/// newcomer.
#[test]
fn a_newcomer_does_not_pass_a_job_whose_place_was_left_for_later() {
    model(1, 1).reaches([Ok(()), Err(Reason::Full)], || {
        let ((pool, gate), (last_gate, last)) = (busy(sized(1, 1, 8)), gated());
        let turns = Plain::new();
        pool.execute(|| ()).unwrap();
        pool.execute(last).map_err(drop).unwrap();
        (2..8).for_each(|_| pool.execute(|| ()).unwrap());
        let _job = line_up(pool.run(nth(&turns, 0)));
        race();
        drop(gate);
        let newcomer = pool.beside(move |pool| reason(pool.try_execute(nth(&turns, 1))));
        rest();
        drop(last_gate);
        rest();
        newcomer.join()
    });
}

// News.

/// Behind a long ring a worker leaves a place unclaimed if only jobs wait. Here that stops being so.
#[test]
fn a_place_that_was_left_for_later_is_given_once_a_caller_waits_to_hear() {
    model(2, 1).with_held_locks().with_racing_fences().reaches([()], || {
        let (pool, gate) = busy(sized(1, 1, 8));
        let (_next_gate, next) = gated();
        pool.execute(next).map_err(drop).unwrap();
        (1..8).for_each(|_| pool.execute(|| ()).unwrap());
        let _jobs = [(); 2].map(|()| line_up(pool.run(|| ())));
        let mut caller = pool.enqueue(|| ());
        drop(gate);
        race();
        let _ = poll(&mut caller, Waker::noop());
        rest();
        // To ask `stats` would make up for a lost step.
        assert_eq!(pool.pool.queue.len(), 8);
    });
}

#[test]
fn a_waiter_that_is_joining_gets_the_place_of_a_task_that_ends() {
    model(2, 1).with_held_locks().with_racing_fences().reaches([2], || {
        let (pool, gate) = busy(sized(1, 1, 0));
        drop(gate);
        race();
        let mut future = pool.run(|| ());
        let _ = poll(&mut future, Waker::noop());
        rest();
        pool.stats().completed
    });
}

#[test]
fn a_waiter_that_is_joining_gets_the_place_of_a_task_that_is_cancelled() {
    model(3, 2).with_held_locks().with_racing_fences().reaches([(1, 0)], || {
        let (pool, _gate) = busy(sized(1, 1, 1));
        let queued = pool.submit(|| ()).unwrap();
        race();
        cancel_beside(&queued);
        let _future = line_up(pool.run(|| ()));
        rest();
        (pool.stats().queued, pool.stats().waiting)
    });
}

#[test]
fn a_waiter_that_is_joining_gets_the_place_of_a_permit_that_is_dropped() {
    model(3, 2).with_held_locks().with_racing_fences().reaches([(1, 0)], || {
        let (pool, _gate) = busy(sized(1, 1, 1));
        let permit = pool.try_reserve().unwrap();
        race();
        pool.beside(|_| drop(permit));
        let _future = line_up(pool.run(|| ()));
        rest();
        (pool.stats().queued, pool.stats().waiting)
    });
}

/// The second tombstone keeps its place until the worker takes it out of the ring.
#[test]
fn a_waiter_that_is_joining_gets_the_place_of_a_tombstone() {
    model(2, 1).with_held_locks().reaches([(1, 0)], || {
        let (pool, first) = busy(sized(1, 1, 1));
        let (_gate, long) = gated();
        pool.task().force().execute(long).unwrap();
        (0..2).for_each(|_| assert!(pool.task().force().submit(|| ()).unwrap().cancel()));
        drop(first);
        race();
        let _future = line_up(pool.run(|| ()));
        rest();
        (pool.stats().queued, pool.stats().waiting)
    });
}

// No waiting.

#[test]
fn two_places_that_are_freed_together_reach_two_waiters() {
    model(3, 1).with_held_locks().with_racing_fences().reaches([(2, 0)], || {
        let (pool, _gate) = busy(sized(1, 1, 2));
        let [first, second] = [(); 2].map(|()| pool.try_reserve().unwrap());
        let _futures = [(); 2].map(|()| line_up(pool.run(|| ())));
        race();
        pool.beside(|_| drop(first));
        drop(second);
        rest();
        (pool.stats().queued, pool.stats().waiting)
    });
}

#[test]
fn a_place_that_is_freed_while_another_caller_has_the_lock_reaches_the_waiter() {
    model(3, 2).with_held_locks().with_racing_fences().reaches([(1, 0)], || {
        let (pool, _gate) = busy(sized(1, 1, 1));
        let permit = pool.try_reserve().unwrap();
        let [_first, second] = [(); 2].map(|()| line_up(pool.run(|| ())));
        race();
        pool.beside(|_| drop(permit));
        drop(second);
        rest();
        (pool.stats().queued, pool.stats().waiting)
    });
}

/// One worker waits for room, and the other for that worker's task. Meanwhile a handle that neither
/// awaits is resolving, which puts the verdict off.
#[test]
fn a_deadlock_is_found_once_a_handle_has_resolved() {
    model(1, 2).with_held_locks().reaches([Err(Reason::Full)], || {
        let pool = asleep(sized(2, 2, 0).policy(FOR_EVER));
        let (inner, (gate, held)) = (pool.executor(), gated());
        let child = pool.submit(move || (held(), reason(inner.execute(|| ()))).1).unwrap();
        rest();
        let parent = pool.submit(move || child.join().unwrap()).unwrap();
        rest();
        let bystander = pool.task().force().submit(|| ()).unwrap();
        drop(gate);
        race();
        bystander.cancel();
        rest();
        parent.join().unwrap()
    });
}
