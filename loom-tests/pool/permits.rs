//! Places that are reserved for later.

use std::time::Duration;

use super::{asleep, gated, line_up, reason, sized};
use crate::Reason;
use crate::loom_tests::harness::{Plain, block_on, model, race, rest};

#[test]
fn a_permit_that_is_used_during_a_shutdown_runs_its_task_or_is_void() {
    model(2, 1).reaches([(Ok(()), 1), (Err(Reason::ShutDown), 0)], || {
        let (pool, work) = (asleep(sized(1, 1, 0)), Plain::new());
        let permit = pool.try_reserve().unwrap();
        let result = pool.during_a_shutdown(|| reason(permit.execute(work.task())));
        (result, work.get())
    });
}

#[test]
fn a_permit_that_is_taken_during_a_shutdown_does_not_delay_termination() {
    model(2, 1).reaches([Ok(()), Err(Some(Reason::ShutDown))], || {
        let pool = asleep(sized(1, 1, 0));
        let permit = pool.during_a_shutdown(|| pool.try_reserve());
        drop(pool);
        permit.map(drop).map_err(|error| error.reason())
    });
}

#[test]
fn a_permit_that_is_granted_during_a_shutdown_does_not_delay_termination() {
    model(2, 1).reaches([Err(Some(Reason::ShutDown))], || {
        let pool = asleep(sized(1, 1, 0));
        let (first, waiter) = (pool.try_reserve().unwrap(), line_up(pool.reserve()));
        race();
        pool.beside(|pool| pool.shutdown());
        drop(first);
        rest();
        drop(pool);
        block_on(waiter).map(drop).map_err(|error| error.reason())
    });
}

/// The outcome is whether each of two more calls gets a permit.
#[test]
fn a_waiter_that_is_dropped_as_its_permit_comes_frees_one_place() {
    model(4, 2).reaches([[true, false]], || {
        let pool = asleep(sized(1, 1, 0));
        let (first, waiter) = (pool.try_reserve().unwrap(), line_up(pool.reserve()));
        race();
        pool.beside(|_| drop(first));
        drop(waiter);
        rest();
        pool.wait_idle(Duration::ZERO).unwrap();
        [(); 2].map(|()| pool.try_reserve()).map(|permit| permit.is_ok())
    });
}

/// For a moment the permit is in flight and not yet reserved, which looks like a task.
#[test]
fn wait_idle_is_not_delayed_by_a_permit_that_is_being_taken() {
    model(5, 4).with_racing_fences().reaches([Ok(())], || {
        let pool = asleep(sized(1, 1, 0));
        race();
        let holder = pool.beside(|pool| pool.try_reserve().unwrap());
        let result = pool.wait_idle(Duration::MAX);
        rest();
        drop(holder.join());
        result
    });
}

#[test]
fn wait_idle_does_not_take_a_task_for_a_permit_that_is_being_dropped() {
    model(2, 1).reaches([1], || {
        let (pool, work) = (asleep(sized(1, 1, 1)), Plain::new());
        let (permit, (gate, hold), task) = (pool.try_reserve().unwrap(), gated(), work.task());
        pool.execute(|| (hold(), task()).1).unwrap();
        rest();
        race();
        pool.beside(|_| drop((permit, gate)));
        pool.wait_idle(Duration::MAX).unwrap();
        work.get()
    });
}

/// A waiter's permit is in flight, and is no task either.
#[test]
fn wait_idle_is_not_delayed_by_a_caller_that_waits_for_a_permit() {
    model(4, 3).reaches([Ok(())], || {
        let pool = asleep(sized(1, 1, 0));
        let _first = pool.try_reserve().unwrap();
        race();
        let waiter = pool.beside(|pool| line_up(pool.reserve()));
        let result = pool.wait_idle(Duration::MAX);
        rest();
        drop(waiter.join());
        result
    });
}
