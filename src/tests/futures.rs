//! The pool from async code.

use std::task::Poll;

use super::*;
use crate::Error;

#[test]
fn run_gives_the_result_or_the_panic_and_does_nothing_until_polled() {
    let pool = sized(1, 1, 0).build().unwrap();
    drop(pool.run(|| ()));
    assert_eq!(pool.stats().accepted, 0);
    assert_is!(block_on(pool.run(|| 7)), Ok(7));
    assert_is!(block_on(pool.try_run(|| fail("oops"))), Err(Error::Join(JoinError::Panicked(_))));
}

#[test]
fn a_handle_wakes_the_waker_of_its_latest_poll() {
    let (pool, gate) = blocked(sized(1, 1, 1));
    let mut handle = pool.submit(|| 7).unwrap();
    let earlier = Polled::pending(&mut handle).wakes;
    let mut latest = Polled::pending(handle);
    gate.open();
    drained(&pool);
    assert_eq!((earlier.get(), latest.wakes.get()), (0, 1));
    assert_is!(latest.poll(), Poll::Ready(Ok(7)));
}

#[test]
fn run_waits_for_room_whatever_the_policy() {
    for policy in [Policy::Abort, Policy::CallerRuns, Policy::Discard] {
        let (pool, gate) = blocked(sized(1, 1, 0).policy(policy));
        let waiter = Polled::pending(pool.run(|| 7));
        gate.open();
        assert_is!(waiter.finish(), Ok(7));
        assert_eq!((drained(&pool).completed, pool.stats().rejected), (2, 0));
    }
}

#[test]
fn threads_and_futures_stand_in_one_line() {
    let (pool, gate) = blocked(sized(1, 1, 0).policy(Policy::Wait(Duration::MAX)));
    let ran = Journal::new();
    thread::scope(|s| {
        for n in 1..=6 {
            let (pool, task) = (&pool, ran.task(n));
            match n % 2 {
                0 => s.spawn(move || pool.execute(task).unwrap()),
                _ => s.spawn(move || block_on(pool.run(task)).unwrap()),
            };
            pool.await_waiters(n);
        }
        gate.open();
    });
    drained(&pool);
    assert_eq!(ran.take(), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn a_dropped_waiter_counts_nowhere_and_holds_up_nobody() {
    let ((pool, gate), ran) = (blocked(sized(1, 1, 0)), Journal::new());
    let [first, second, last] = [0, 1, 2].map(|n| Polled::pending(pool.run(ran.task(n))));
    drop((first, second));
    assert_eq!((pool.stats().waiting, pool.stats().accepted), (1, 1));
    gate.open();
    last.finish().unwrap();
    let stats = drained(&pool);
    assert_eq!((ran.take(), stats.accepted, stats.rejected, stats.cancelled), (vec![2], 2, 0, 0));
}

#[test]
fn dropping_the_future_cancels_a_queued_task_and_stops_a_running_one() {
    let (pool, started, ran) =
        (sized(1, 1, 1).build().unwrap(), Counter::default(), Counter::default());
    let begin = started.task();
    let running = Polled::pending(pool.run(|| (begin(), current::sleep(Duration::MAX))));
    let queued = Polled::pending(pool.try_run(ran.task()));
    eventually("the first starts", || started.get() == 1);
    drop((queued, running));
    let stats = drained(&pool);
    assert_eq!((stats.completed, stats.cancelled, ran.get()), (1, 1, 0));
}

#[test]
fn terminated_resolves_for_every_waiter_and_not_before() {
    let (pool, gate) = blocked(sized(1, 1, 0));
    let mut waiters = [(); 3].map(|()| Polled::pending(pool.terminated()));
    pool.shutdown();
    assert!(waiters.iter_mut().all(|waiter| waiter.poll().is_pending()));
    gate.open();
    pool.await_termination(PATIENCE).unwrap();
    assert!(waiters.iter_mut().all(|waiter| waiter.wakes.get() == 1 && waiter.poll().is_ready()));
    assert!(poll_with(&mut pool.terminated(), || ()).is_ready());
}
