//! Waiting for the pool to be idle.

use std::time::Duration;

use super::{asleep, build, sized};
use crate::loom_tests::harness::{Plain, model, race};

#[test]
fn wait_idle_returns_with_the_work_done_and_its_handle_resolved() {
    model(3, 2).with_racing_fences().reaches([1], || {
        let (pool, work) = (build(sized(1, 1, 0)), Plain::new());
        let handle = pool.submit(work.task()).unwrap();
        race();
        pool.wait_idle(Duration::MAX).unwrap();
        assert!(handle.is_finished());
        work.get()
    });
}

#[test]
fn of_two_workers_that_finish_together_one_sees_the_pool_idle() {
    model(1, 1).reaches([[1, 1]], || {
        let (pool, work) = (build(sized(2, 2, 0)), [Plain::new(), Plain::new()]);
        pool.execute(work[0].task()).unwrap();
        pool.execute(work[1].task()).unwrap();
        race();
        pool.wait_idle(Duration::MAX).unwrap();
        work.map(|work| work.get())
    });
}

#[test]
fn wait_idle_sees_the_work_of_a_task_that_panicked() {
    model(3, 3).reaches([1], || {
        let (pool, work) = (asleep(sized(1, 1, 0)), Plain::new());
        let task = work.task();
        let panicking = || {
            task();
            std::panic::resume_unwind(Box::new(()))
        };
        pool.execute(panicking).unwrap();
        race();
        pool.wait_idle(Duration::MAX).unwrap();
        work.get()
    });
}

#[test]
fn wait_idle_sees_the_work_of_a_task_with_no_handle() {
    model(3, 2).with_racing_fences().reaches([1], || {
        let (pool, work) = (build(sized(1, 1, 0)), Plain::new());
        pool.execute(work.task()).unwrap();
        race();
        pool.wait_idle(Duration::MAX).unwrap();
        work.get()
    });
}
