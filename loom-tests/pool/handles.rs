//! A task's result against whoever waits for it, or has stopped waiting.

use std::panic::resume_unwind;

use super::{asleep, build, sized};
use crate::loom_tests::harness::{Plain, block_on, model, race, rest};
use crate::sync::thread_number;

#[test]
fn a_result_reaches_a_future() {
    model(3, 1).reaches([1], || {
        let (pool, work) = (build(sized(1, 1, 0)), Plain::new());
        let handle = pool.submit(work.task()).unwrap();
        race();
        block_on(handle).unwrap();
        work.get()
    });
}

/// The outcome is the thread that dropped it.
#[test]
fn a_result_whose_handle_is_dropped_is_dropped_once() {
    struct Value(std::sync::mpsc::Sender<usize>);

    impl Drop for Value {
        fn drop(&mut self) {
            self.0.send(thread_number()).unwrap();
        }
    }

    model(3, 2).reaches([vec![0], vec![1]], || {
        let (pool, (drops, droppers)) = (build(sized(1, 1, 0)), std::sync::mpsc::channel());
        let handle = pool.submit(|| Value(drops)).unwrap();
        race();
        drop(handle);
        rest();
        droppers.try_iter().collect()
    });
}

/// The outcome is the thread that reported it.
#[test]
fn a_panic_whose_handle_is_dropped_is_reported_once() {
    model(3, 2).reaches([vec![0], vec![1]], || {
        let (reports, reporters) = std::sync::mpsc::channel();
        let pool = build(sized(1, 1, 0).on_panic(move |_| reports.send(thread_number()).unwrap()));
        let handle = pool.submit(|| resume_unwind(Box::new(()))).unwrap();
        race();
        drop(handle);
        rest();
        reporters.try_iter().collect()
    });
}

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
            pool.beside(|pool| drop(pool.shutdown_now()));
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
