//! A task's result against whoever waits for it, or has stopped waiting.

use std::panic::resume_unwind;

use super::{build, sized};
use crate::loom_tests::harness::{Plain, block_on, model, race, rest};
use crate::sync::thread_number;

#[test]
fn a_result_reaches_a_future() {
    model(4, 2).reaches([1], || {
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
