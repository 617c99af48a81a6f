//! Thread-locals that the program used before any worker started.
//!
//! Where thread-locals are built on the system's keys, as with the GNU toolchain on Windows, the
//! order of their destructors depends on which the *process* used first. So these tests need a
//! process of their own.
#![cfg(not(ringpool_loom))]

#[allow(unused, reason = "these tests need only some helpers")]
#[path = "support/mod.rs"]
mod support;

use std::cell::Cell;
use std::sync::mpsc;
use std::thread::LocalKey;
use std::time::Duration;

use ringpool::*;
use support::*;

type Farewell = Cell<Option<OnDrop<Box<dyn FnMut()>>>>;

thread_local!(static EARLY: Farewell = const { Cell::new(None) });
thread_local!(static LATE: Farewell = const { Cell::new(None) });

/// Every pool here comes from this, so `EARLY` is older than the pool's own thread-locals.
fn one_worker() -> ThreadPool {
    EARLY.with(|_| ());
    Builder::fixed(1).build().unwrap()
}

/// Has the pool's worker run `code` in the destructor of `local`.
fn as_worker_ends(
    pool: &Executor,
    local: &'static LocalKey<Farewell>,
    code: impl FnOnce() + Send + 'static,
) {
    let mut code = Some(code);
    let once = move || code.take().unwrap()();
    pool.submit(|| local.set(Some(OnDrop(Box::new(once))))).unwrap().join().unwrap();
}

#[test]
fn a_thread_local_of_a_worker_may_own_the_pool() {
    for local in [&EARLY, &LATE] {
        let (pool, (report, reported)) = (one_worker(), mpsc::channel());
        let executor = pool.executor().clone();
        as_worker_ends(&executor, local, move || {
            let waited = pool.wait_idle(Duration::ZERO);
            report.send(waited).unwrap();
            // Otherwise the drop would wait for its own thread, and the test would hang.
            if waited == Err(WaitError::OwnThread) { drop(pool) } else { forget(pool) }
        });
        executor.shutdown();
        assert_eq!(reported.recv_timeout(PATIENCE), Ok(Err(WaitError::OwnThread)));
        assert_eq!(executor.await_termination(PATIENCE), Ok(()));
    }
}

#[test]
fn shutdown_timeout_does_not_wait_for_a_slow_thread_local() {
    for local in [&EARLY, &LATE] {
        let (pool, ending, done) = (one_worker(), Gate::default(), Counter::default());
        let (executor, wait, finish) = (pool.executor().clone(), ending.task(), done.task());
        as_worker_ends(&pool, local, || {
            wait();
            finish();
        });
        pool.shutdown();
        ending.await_arrivals(1);

        let report = pool.shutdown_timeout(Duration::from_millis(2), Duration::from_millis(2));
        assert_eq!((report.terminated, done.get()), (false, 0));
        ending.open();
        assert_eq!((executor.await_termination(PATIENCE), done.get()), (Ok(()), 1));
    }
}
