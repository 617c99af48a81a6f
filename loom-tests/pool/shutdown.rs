//! Shutting down: each task has one fate, and the pool terminates once.

use std::time::Duration;

use super::{Checked, asleep, build, busy, reason, sized};
use crate::loom_tests::harness::{Plain, block_on, model, race, rest};
use crate::{Builder, Policy, Reason, RunState};

fn races_shutdown(make: fn(Builder) -> Checked) {
    model(2, 1).reaches([(Ok(()), 1), (Err(Reason::ShutDown), 0)], move || {
        let (pool, work) = (make(sized(1, 1, 1)), Plain::new());
        let result = pool.during_a_shutdown(|| reason(pool.execute(work.task())));
        (result, work.get())
    });
}

#[test]
fn a_task_that_races_shutdown_runs_or_is_refused() {
    races_shutdown(asleep);
}

#[test]
fn a_first_task_that_races_shutdown_runs_or_is_refused() {
    races_shutdown(build);
}

#[test]
fn a_task_that_races_shutdown_now_runs_or_is_refused_or_returned() {
    model(2, 0).reaches([(Ok(()), 1, 0), (Ok(()), 0, 1), (Err(Reason::ShutDown), 0, 0)], || {
        let (pool, work) = (asleep(sized(1, 1, 1)), Plain::new());
        race();
        let stopper = pool.beside(|pool| pool.shutdown_now().len());
        let result = reason(pool.execute(work.task()));
        rest();
        (result, work.get(), stopper.join())
    });
}

#[test]
fn shutdown_now_and_a_worker_share_out_the_queue_in_order() {
    model(2, 1).reaches([0, 1, 2], || {
        let (pool, gate) = busy(sized(1, 1, 2));
        let handles = [(); 2].map(|()| pool.submit(|| ()).unwrap());
        race();
        drop(gate);
        let returned = pool.shutdown_now().len();
        rest();
        let ran = handles.map(|handle| handle.join().is_ok());
        assert_eq!(ran.iter().filter(|&&ran| ran).count() + returned, 2);
        returned
    });
}

#[test]
fn a_forced_task_that_races_shutdown_runs_or_is_refused() {
    model(2, 1).reaches([(Ok(()), 1), (Err(Reason::ShutDown), 0)], || {
        let ((pool, gate), work) = (busy(sized(1, 1, 0)), Plain::new());
        race();
        pool.beside(|pool| {
            pool.shutdown();
            drop(gate);
        });
        let result = reason(pool.task().force().execute(work.task()));
        rest();
        (result, work.get())
    });
}

#[test]
fn termination_waits_for_an_overflow_thread() {
    model(2, 1).reaches([Ok(()), Err(Reason::ShutDown)], || {
        let (work, at_the_end) = (Plain::new(), Plain::new());
        let (seen, copy) = (work.clone(), at_the_end.clone());
        let builder = sized(1, 1, 0).policy(Policy::NewThread { limit: 1 });
        let (pool, gate) =
            busy(builder.on_terminated(move || (0..seen.get()).for_each(|_| copy.bump())));
        race();
        pool.beside(|pool| {
            pool.shutdown();
            drop(gate);
        });
        let result = reason(pool.execute(work.task()));
        rest();
        assert_eq!(at_the_end.get(), u32::from(result.is_ok()));
        result
    });
}

#[test]
fn two_leaving_workers_terminate_the_pool_once() {
    model(1, 1).reaches([1], || {
        let hook = Plain::new();
        let pool = asleep(sized(2, 2, 0).on_terminated(hook.task()));
        race();
        pool.shutdown();
        pool.await_termination(Duration::MAX).unwrap();
        hook.get()
    });
}

#[test]
fn racing_shutdowns_terminate_the_pool_once() {
    model(2, 1).reaches([false, true], || {
        let hook = Plain::new();
        let pool = build(sized(1, 1, 0).on_terminated(hook.task()));
        race();
        pool.beside(|pool| pool.shutdown_now().len());
        pool.shutdown();
        let at_once = pool.state() == RunState::Terminated;
        block_on(pool.terminated());
        assert_eq!(hook.get(), 1);
        at_once
    });
}

#[test]
fn a_worker_that_is_going_to_sleep_learns_of_the_shutdown() {
    model(2, 2).reaches([1], || {
        let (pool, work) = (build(sized(1, 1, 0)), Plain::new());
        pool.execute(work.task()).unwrap();
        race();
        pool.shutdown();
        block_on(pool.terminated());
        work.get()
    });
}
