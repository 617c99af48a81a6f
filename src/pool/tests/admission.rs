//! Which tasks get in, and which thread takes them.

use std::time::Duration;

use crate::testing::{Counter, Gate, PATIENCE, block_on, eventually, sized};
use crate::{Policy, Reason, RunState};

#[test]
fn a_pool_grows_refuses_drains_and_terminates() {
    let pool = sized(1, 2, 1).build().unwrap();
    let (gate, drops) = (Gate::occupying(&pool, 1), Counter::default());
    let token = drops.token();
    let queued = pool.submit(move || drop(token)).unwrap();
    pool.execute(gate.task()).unwrap();
    gate.await_arrivals(2);
    assert_eq!(pool.execute(|| ()).unwrap_err().reason(), Reason::Full);

    pool.shutdown();
    assert_eq!(pool.execute(|| ()).unwrap_err().reason(), Reason::ShutDown);
    gate.open();
    block_on(queued).unwrap();
    eventually("it terminates", || pool.state() == RunState::Terminated);
    assert_eq!((drops.get(), pool.stats().completed, pool.stats().rejected), (1, 3, 2));
}

#[test]
fn many_submitters_lose_no_task() {
    let each = if cfg!(miri) { 20 } else { 20_000 };
    let pool = sized(3, 3, 4).policy(Policy::Wait(Duration::MAX)).build().unwrap();
    let ran = Counter::default();
    std::thread::scope(|s| {
        for _ in 0..4 {
            s.spawn(|| (0..each).for_each(|_| pool.execute(ran.task()).unwrap()));
        }
    });
    pool.wait_idle(PATIENCE).unwrap();
    assert_eq!((ran.get(), pool.stats().accepted), (4 * each, 4 * each as u64));
}
